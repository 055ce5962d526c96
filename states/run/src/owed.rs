//! Reactions that are owed: a watched state changed, and its watcher has not reacted yet.
//!
//! A debt is written before the change and removed after the reaction, so a run that fails or dies in between leaves
//! it to the next. Each is a file named after the watcher and the trigger, holding the trigger's id.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_modules::secrets::Secrets;
use brine_modules::state::Neighbour;
use brine_proto::{Digest, frame};
use parking_lot::Mutex;

const FOLDER: &str = "owed-1";
/// A debt this old belongs to a state that has left the tree.
const EXPIRY: Duration = Duration::from_secs(90 * 86_400);

pub(crate) struct Owed {
    folder: PathBuf,
    /// By the watcher's key.
    debts: Mutex<HashMap<String, Vec<Debt>>>,
}

/// Its file, and its trigger if it comes from an earlier run.
type Debt = (PathBuf, Option<Neighbour>);

fn key(state: &Neighbour) -> String {
    format!("{:016x}", Digest::of(&frame::to_bytes(&(&state.module, &state.id, &state.name))).prefix())
}

impl Owed {
    pub(crate) fn load(data_dir: &Path) -> Self {
        let folder = data_dir.join(FOLDER);
        let mut debts: HashMap<String, Vec<_>> = HashMap::new();
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let age =
                entry.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|time| time.elapsed().ok());
            if age.is_some_and(|age| age > EXPIRY) {
                let _ = fs::remove_file(entry.path());
            } else if let Some((watcher, _)) = entry.file_name().to_string_lossy().split_once('-') {
                // A crash may have left the name without its content. The debt stands all the same.
                let content = fs::read(entry.path()).ok().and_then(|bytes| frame::from_bytes(&bytes).ok());
                let (module, function, id): (String, String, String) = content.unwrap_or_default();
                let trigger = Neighbour { name: id.clone(), id, module, function };
                debts.entry(watcher.to_owned()).or_default().push((entry.path(), Some(trigger)));
            }
        }
        Self { folder, debts: Mutex::new(debts) }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.debts.lock().is_empty()
    }

    /// The states whose changes in earlier runs `watcher` has not reacted to.
    pub(crate) fn inherited(&self, watcher: &Neighbour) -> Vec<Neighbour> {
        self.debts.lock().get(&key(watcher)).into_iter().flatten().filter_map(|(_, trigger)| trigger.clone()).collect()
    }

    /// Returns the files that are new, for [`Owed::cancel`].
    pub(crate) fn record(
        &self,
        watchers: &[Neighbour],
        trigger: &Neighbour,
        secrets: &Secrets,
    ) -> io::Result<Vec<PathBuf>> {
        fs::create_dir_all(&self.folder)?;
        let mut created = Vec::new();
        for watcher in watchers.iter().map(key) {
            let path = self.folder.join(format!("{watcher}-{}", key(trigger)));
            if !path.exists() {
                fs::write(&path, frame::to_bytes(&(&trigger.module, &trigger.function, secrets.redact(&trigger.id))))?;
                self.debts.lock().entry(watcher).or_default().push((path.clone(), None));
                created.push(path);
            }
        }
        File::open(&self.folder)?.sync_all()?;
        Ok(created)
    }

    /// The change did not happen after all.
    pub(crate) fn cancel(files: &[PathBuf]) {
        for path in files {
            let _ = fs::remove_file(path);
        }
    }

    pub(crate) fn settle(&self, watcher: &Neighbour) {
        let debts = self.debts.lock().remove(&key(watcher)).unwrap_or_default();
        Self::cancel(&debts.into_iter().map(|(path, _)| path).collect::<Vec<_>>());
    }
}

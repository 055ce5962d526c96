//! Reactions that are owed: a watched state changed, and its watcher has not reacted yet.
//!
//! A debt is written before the change and removed after the reaction, so a run that fails or dies in between leaves
//! it to the next. Each is named after the watcher and the trigger, and holds the trigger's id. A minion keeps them as
//! files. An orchestration keeps them in the store, since any master may be the one to react.

use std::collections::{HashMap, HashSet};
use std::fs::{self, DirEntry, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_api::reactions::{PendingReaction, ReactionStore};
use brine_api::{Context, Error, Neighbour, Result};
use brine_compile::State;
use brine_proto::{Digest, Map, frame};
use parking_lot::Mutex;

const FOLDER: &str = "owed-1";

pub(crate) struct Owed {
    context: Context,
    folder: Folder,
    /// By the watcher's key.
    debts: Mutex<HashMap<String, Vec<Debt>>>,
}

/// Its name, and its trigger if it comes from an earlier run.
type Debt = (String, Option<Neighbour>);

impl Owed {
    /// A run that cannot read them must not start, or it would report a host as right that still needs a restart.
    pub(crate) fn load(context: &Context) -> Result<Self> {
        let folder = Folder(context.job.settings.data_dir.join(FOLDER));
        let owed = Self { context: context.clone(), folder, debts: Mutex::default() };
        let unreadable = |error| Error::new(format!("the restarts that earlier runs owe are unknown: {error}"));
        for PendingReaction { name, trigger, is_own } in owed.book().pending().map_err(unreadable)? {
            // A crash may have left a file without its content. The debt stands all the same.
            let (module, function, id): (String, String, String) = frame::from_bytes(&trigger).unwrap_or_default();
            owed.remember(name, (!is_own).then(|| Neighbour { name: id.clone(), id, module, function }));
        }
        Ok(owed)
    }

    fn book(&self) -> &dyn ReactionStore {
        self.context.job.services.reaction_store().unwrap_or(&self.folder)
    }

    fn key(&self, state: &State) -> String {
        let name = state.arguments.get("name").map(ToString::to_string);
        let identity = (&state.module, &state.id, name, self.book().variant(&state.arguments));
        format!("{:016x}", Digest::of(&frame::to_bytes(&identity)).prefix())
    }

    fn remember(&self, name: String, trigger: Option<Neighbour>) {
        if let Some((watcher, _)) = name.split_once('-') {
            self.debts.lock().entry(watcher.to_owned()).or_default().push((name, trigger));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.debts.lock().is_empty()
    }

    /// The states whose changes in earlier runs `watcher` has not reacted to.
    pub(crate) fn inherited(&self, watcher: &State) -> Vec<Neighbour> {
        self.debts
            .lock()
            .get(&self.key(watcher))
            .into_iter()
            .flatten()
            .filter_map(|(_, trigger)| trigger.clone())
            .collect()
    }

    /// Returns the debts that are new, for [`Owed::cancel`].
    pub(crate) fn record(&self, watchers: &[&State], trigger: &State) -> Result<Vec<String>> {
        if watchers.is_empty() {
            return Ok(Vec::new());
        }
        let names = watchers.iter().map(|watcher| format!("{}-{}", self.key(watcher), self.key(trigger))).collect();
        let id = self.context.job.secrets.redact(&trigger.id);
        let added = self.book().add_pending(names, &frame::to_bytes(&(&trigger.module, &trigger.function, id)))?;
        added.iter().for_each(|name| self.remember(name.clone(), None));
        Ok(added)
    }

    /// The change did not happen after all.
    pub(crate) fn cancel(&self, names: Vec<String>) {
        if !names.is_empty()
            && let Err(error) = self.book().remove_pending(names)
        {
            self.context.warn(&format!("the next run may make a reaction that is not owed: {error}"));
        }
    }

    /// Settles what `triggers` have made `watcher` owe in this run.
    pub(crate) fn settle_own<'a>(&self, watcher: &State, triggers: impl Iterator<Item = &'a State>) {
        let key = self.key(watcher);
        let names: HashSet<String> = triggers.map(|trigger| format!("{key}-{}", self.key(trigger))).collect();
        let is_settled = |(name, earlier): &mut Debt| earlier.is_none() && names.contains(name);
        let settled = self.debts.lock().get_mut(&key).map(|debts| debts.extract_if(.., is_settled).collect::<Vec<_>>());
        self.cancel(settled.into_iter().flatten().map(|(name, _)| name).collect());
    }

    pub(crate) fn settle(&self, watcher: &State) {
        let debts = self.debts.lock().remove(&self.key(watcher)).unwrap_or_default();
        self.cancel(debts.into_iter().map(|(name, _)| name).collect());
    }
}

/// Removes a minion's debts that are older than `age`. A run cannot, since it cannot tell whether the clock has jumped.
pub fn forget_owed_reactions(data_dir: &Path, age: Duration) {
    for entry in fs::read_dir(data_dir.join(FOLDER)).into_iter().flatten().flatten() {
        let modified = entry.metadata().and_then(|metadata| metadata.modified());
        if modified.is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed > age)) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

struct Folder(PathBuf);

impl ReactionStore for Folder {
    /// A host has one such service or command, even if its arguments have been edited since.
    fn variant(&self, _: &Map) -> Option<Digest> {
        None
    }

    fn pending(&self) -> Result<Vec<PendingReaction>> {
        let debt = |entry: io::Result<DirEntry>| {
            entry.map(|entry| PendingReaction {
                name: entry.file_name().to_string_lossy().into_owned(),
                // It only names the trigger in a comment.
                trigger: fs::read(entry.path()).unwrap_or_default(),
                is_own: false,
            })
        };
        match fs::read_dir(&self.0).and_then(|entries| entries.map(debt).collect()) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            debts => debts.map_err(|cause| Error::cannot("read", &self.0, cause)),
        }
    }

    fn add_pending(&self, mut names: Vec<String>, trigger: &[u8]) -> Result<Vec<String>> {
        names.retain(|name| !self.0.join(name).exists());
        fs::create_dir_all(&self.0)
            .and_then(|()| names.iter().try_for_each(|name| fs::write(self.0.join(name), trigger)))
            .and_then(|()| File::open(&self.0)?.sync_all())
            .map_err(|cause| Error::cannot("write to", &self.0, cause))?;
        Ok(names)
    }

    fn remove_pending(&self, names: Vec<String>) -> Result<()> {
        names.iter().map(|name| self.0.join(name)).try_for_each(|path| match fs::remove_file(&path) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(Error::cannot("remove", path, cause)),
            _ => Ok(()),
        })
    }
}

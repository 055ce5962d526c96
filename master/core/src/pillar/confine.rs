//! Keeps a process, and all that it starts, from reading some paths. It uses Landlock, where the kernel has that.
//!
//! Landlock can only allow. So each folder from `/` down to a protected path has all its other entries allowed, as they
//! are at that moment. Writing is left to the master's own sandbox.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use landlock::{AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, RulesetStatus, path_beneath_rules};
use serde::{Deserialize, Serialize};

/// A dead mount beside a protected path is left out after this long, so that it holds up only those who read it.
const OPEN_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Confinement {
    protected: BTreeSet<PathBuf>,
    /// These paths are allowed, although they may lie within a protected folder.
    exceptions: Vec<PathBuf>,
    /// The folders above the protected paths, each with when its entries last changed.
    above: Vec<(PathBuf, Option<SystemTime>)>,
}

/// Resolves the links in as much of the path as exists.
fn real_path(path: &Path) -> PathBuf {
    let resolve = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    path.ancestors().find_map(resolve).map_or_else(|| path.to_owned(), |real| real.components().collect())
}

fn last_change(folder: &Path) -> Option<SystemTime> {
    folder.metadata().and_then(|found| found.modified()).ok()
}

impl Confinement {
    pub(crate) fn new(protected: &[PathBuf], exceptions: Vec<PathBuf>) -> Self {
        let protected: BTreeSet<PathBuf> = protected.iter().map(|path| real_path(path)).collect();
        let is_open = |folder: &&Path| !protected.iter().any(|path| folder.starts_with(path));
        let above: BTreeSet<&Path> = protected.iter().flat_map(|path| path.ancestors()).filter(is_open).collect();
        let above = above.into_iter().map(|folder| (folder.to_owned(), last_change(folder))).collect();
        Self { protected, exceptions, above }
    }

    /// Whether nothing has appeared since then that the confinement ought to allow.
    pub(crate) fn is_current(&self) -> bool {
        self.above.iter().all(|(folder, changed)| last_change(folder) == *changed)
    }

    /// Confines the calling thread, and returns whether the kernel could.
    pub(crate) fn enter(&self) -> Result<bool, RulesetError> {
        // Moving a file between folders is refused unless it is allowed by name.
        let rights = AccessFs::ReadFile | AccessFs::ResolveUnix | AccessFs::Refer;
        let mut ruleset = Ruleset::default().handle_access(rights)?.create()?;
        let (allowed, mut next) = (Arc::new(self.allowed()), 0);
        while next < allowed.len() {
            let ((sender, opened), own, first, protected) =
                (mpsc::channel(), allowed.clone(), next, self.protected.clone());
            let opener = std::thread::spawn(move || {
                for path in &own[first..] {
                    // A link may lead to a protected path, or to a folder above one. Whatever else it leads to is
                    // allowed in its own place.
                    let is_safe = |real: &PathBuf| !protected.iter().any(|path| path.starts_with(real));
                    let rule = path_beneath_rules(path.canonicalize().ok().filter(is_safe), rights).next();
                    if sender.send(rule).is_err() {
                        return;
                    }
                }
            });
            while let Ok(rule) = opened.recv_timeout(OPEN_TIMEOUT) {
                (ruleset, next) = (ruleset.add_rules(rule)?, next + 1);
            }
            if next == allowed.len() {
                let _ = opener.join();
            }
            next += 1;
        }
        Ok(ruleset.restrict_self()?.ruleset != RulesetStatus::NotEnforced)
    }

    fn allowed(&self) -> Vec<PathBuf> {
        let entries = self.above.iter().flat_map(|(folder, _)| folder.read_dir().into_iter().flatten().flatten());
        let entries = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
        entries.map(|entry| entry.path()).chain(self.exceptions.iter().cloned()).collect()
    }
}

//! Pending reactions: a watched state has changed, and its watcher has not reacted yet.
//!
//! A record is written before the change and removed after the reaction, so a run that fails or dies in between leaves
//! it to the next. Each is named after the watcher and the trigger, and holds the trigger's id. A minion keeps the
//! records as files, unless the job's services supply another store.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::Duration;

use brine_api::reactions::{PendingReaction, ReactionStore};
use brine_api::{Context, Error, Neighbour, Result};
use brine_compile::State;
use brine_host::own_files::{self, Records};
use brine_proto::{Digest, Map, frame};
use parking_lot::Mutex;

const FOLDER: &str = "owed-1";

pub(crate) struct PendingReactions {
    context: Context,
    folder: Folder,
    /// The records, by the watcher's key.
    by_watcher: Mutex<HashMap<String, Vec<Entry>>>,
}

/// A record's name, and its trigger if it comes from an earlier run.
type Entry = (String, Option<Neighbour>);

impl PendingReactions {
    /// For a dry run that asks only whether each state holds.
    pub(crate) fn none(context: &Context) -> Self {
        let folder = Folder(Records(context.job.settings.data_dir.join(FOLDER)));
        Self { context: context.clone(), folder, by_watcher: Mutex::default() }
    }

    /// A run that cannot read the records must not start, or it would report a host as right that still needs a
    /// restart.
    pub(crate) fn load(context: &Context) -> Result<Self> {
        let pending = Self::none(context);
        let unreadable = |error| Error::new(format!("the restarts that earlier runs owe are unknown: {error}"));
        for PendingReaction { name, trigger, is_own } in pending.store().pending().map_err(unreadable)? {
            // A crash may have left a file without its content. The reaction is still pending.
            let (module, function, id): (String, String, String) = frame::from_bytes(&trigger).unwrap_or_default();
            pending.remember(name, (!is_own).then(|| Neighbour { name: id.clone(), id, module, function }));
        }
        Ok(pending)
    }

    fn store(&self) -> &dyn ReactionStore {
        self.context.job.services.reaction_store().unwrap_or(&self.folder)
    }

    fn key(&self, state: &State) -> String {
        let name = state.arguments.get("name").map(ToString::to_string);
        let identity = (&state.module, &state.id, name, self.store().variant(&state.arguments));
        format!("{:016x}", Digest::of(&frame::to_bytes(&identity)).prefix())
    }

    fn remember(&self, name: String, trigger: Option<Neighbour>) {
        if let Some((watcher, _)) = name.split_once('-') {
            self.by_watcher.lock().entry(watcher.to_owned()).or_default().push((name, trigger));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_watcher.lock().is_empty()
    }

    /// The states whose changes in earlier runs `watcher` has not reacted to.
    pub(crate) fn inherited(&self, watcher: &State) -> Vec<Neighbour> {
        self.by_watcher
            .lock()
            .get(&self.key(watcher))
            .into_iter()
            .flatten()
            .filter_map(|(_, trigger)| trigger.clone())
            .collect()
    }

    /// Returns the names of the new records, for [`PendingReactions::cancel`].
    pub(crate) fn record(&self, watchers: &[&State], trigger: &State) -> Result<Vec<String>> {
        if watchers.is_empty() {
            return Ok(Vec::new());
        }
        let names = watchers.iter().map(|watcher| format!("{}-{}", self.key(watcher), self.key(trigger))).collect();
        let id = self.context.job.secrets.redact(&trigger.id);
        let added = self.store().add_pending(names, &frame::to_bytes(&(&trigger.module, &trigger.function, id)))?;
        added.iter().for_each(|name| self.remember(name.clone(), None));
        Ok(added)
    }

    /// Removes records, because the change did not happen or the reaction has.
    pub(crate) fn cancel(&self, names: Vec<String>) {
        if !names.is_empty()
            && let Err(error) = self.store().remove_pending(names)
        {
            self.context.warn(&format!("the next run may make a reaction that is not owed: {error}"));
        }
    }

    /// Clears the reactions of `watcher` that `triggers` have caused in this run.
    pub(crate) fn clear_own<'a>(&self, watcher: &State, triggers: impl Iterator<Item = &'a State>) {
        let key = self.key(watcher);
        let names: HashSet<String> = triggers.map(|trigger| format!("{key}-{}", self.key(trigger))).collect();
        let is_cleared = |(name, earlier): &mut Entry| earlier.is_none() && names.contains(name);
        let cleared =
            self.by_watcher.lock().get_mut(&key).map(|entries| entries.extract_if(.., is_cleared).collect::<Vec<_>>());
        self.cancel(cleared.into_iter().flatten().map(|(name, _)| name).collect());
    }

    pub(crate) fn clear(&self, watcher: &State) {
        let entries = self.by_watcher.lock().remove(&self.key(watcher)).unwrap_or_default();
        self.cancel(entries.into_iter().map(|(name, _)| name).collect());
    }
}

/// Removes a minion's pending reactions that are older than `age`. A run cannot do this, since it cannot tell whether
/// the clock has jumped.
pub fn forget_pending_reactions(data_dir: &Path, age: Duration) {
    own_files::remove_older_than(&data_dir.join(FOLDER), age);
}

/// A minion's store.
struct Folder(Records);

impl ReactionStore for Folder {
    /// A host has one such service or command, even if its arguments have been edited since.
    fn variant(&self, _: &Map) -> Option<Digest> {
        None
    }

    fn pending(&self) -> Result<Vec<PendingReaction>> {
        Ok(self.0.all()?.into_iter().map(|(name, trigger)| PendingReaction { name, trigger, is_own: false }).collect())
    }

    fn add_pending(&self, names: Vec<String>, trigger: &[u8]) -> Result<Vec<String>> {
        self.0.add(names, trigger)
    }

    fn remove_pending(&self, names: Vec<String>) -> Result<()> {
        self.0.remove(&names)
    }
}

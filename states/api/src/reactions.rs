//! Pending reactions: a state under `watch` or `listen` has changed, and its watcher has not reacted yet.

use brine_host::Result;
use brine_proto::{Digest, Map};

/// Keeps pending reactions beyond the run that caused them.
pub trait ReactionStore {
    /// Tells apart watchers with the same module, id and name, if this store can have several such.
    fn variant(&self, arguments: &Map) -> Option<Digest>;

    /// Leaves out those of other running jobs, which may still cancel them or carry them out.
    fn pending(&self) -> Result<Vec<PendingReaction>>;

    /// Returns once the records would survive a crash, with the full names of those that this job may cancel.
    fn add_pending(&self, names: Vec<String>, trigger: &[u8]) -> Result<Vec<String>>;

    fn remove_pending(&self, names: Vec<String>) -> Result<()>;
}

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct PendingReaction {
    /// Begins with the name that it was added under.
    pub name: String,
    pub trigger: Vec<u8>,
    /// This job added it before it was resumed, and so already knows what has changed.
    pub is_own: bool,
}

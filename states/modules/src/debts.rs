//! Where a reaction that is owed to `watch` or `listen` outlasts its run.

use brine_proto::{Digest, Map};

use crate::Result;

pub trait DebtBook {
    /// What tells apart watchers with the same module, id and name, if they can be different ones here.
    fn variant(&self, arguments: &Map) -> Option<Digest>;

    /// Without those of other jobs that are still running, which may yet cancel or pay them.
    fn debts(&self) -> Result<Vec<StoredDebt>>;

    /// Returns once they would survive a crash, with the full names of those that are this job's to cancel.
    fn add_debts(&self, names: Vec<String>, trigger: &[u8]) -> Result<Vec<String>>;

    fn remove_debts(&self, names: Vec<String>) -> Result<()>;
}

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct StoredDebt {
    /// Begins with the name that it was added under.
    pub name: String,
    pub trigger: Vec<u8>,
    /// This job wrote it at another master, and knows by itself what has changed.
    pub is_own: bool,
}

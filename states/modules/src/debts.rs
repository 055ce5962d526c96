//! Where a reaction that is owed to `watch` or `listen` outlasts its run.

use std::time::Duration;

use crate::Result;

pub trait DebtBook {
    fn debts(&self) -> Result<Vec<StoredDebt>>;

    /// Returns the names that are new, once they would survive a crash. The others stay as they are.
    fn add_debts(&self, names: Vec<String>, trigger: &[u8]) -> Result<Vec<String>>;

    fn remove_debts(&self, names: Vec<String>) -> Result<()>;
}

#[derive(Debug)]
pub struct StoredDebt {
    pub name: String,
    pub age: Duration,
    pub trigger: Vec<u8>,
}

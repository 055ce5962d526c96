//! Keeps the reactions that orchestrations owe in the store, where every master sees them.

use std::time::Duration;

use brine_modules::Result;
use brine_modules::debts::{DebtBook, StoredDebt};

use super::conductor::Conductor;
use crate::now_us;
use crate::store::{Debt, Store, Write};

impl Conductor {
    fn write_each(&self, names: &[String], write: impl Fn(String) -> Write) -> Result<()> {
        self.patiently(|| self.record.master.writer.write(names.iter().cloned().map(&write).collect())).map(drop)
    }
}

impl DebtBook for Conductor {
    fn debts(&self) -> Result<Vec<StoredDebt>> {
        let aged = |Debt { name, since_us, cause }| {
            let age = Duration::from_micros(u64::try_from(now_us() - since_us).unwrap_or(0));
            StoredDebt { name, age, trigger: cause }
        };
        Ok(self.patiently(|| self.record.master.read(Store::debts))?.into_iter().map(aged).collect())
    }

    fn add_debts(&self, mut names: Vec<String>, trigger: &[u8]) -> Result<Vec<String>> {
        let standing = self.debts()?;
        names.retain(|name| standing.iter().all(|debt| debt.name != *name));
        self.write_each(&names, |name| Write::Debt(Debt { name, since_us: now_us(), cause: trigger.into() }))?;
        Ok(names)
    }

    fn remove_debts(&self, names: Vec<String>) -> Result<()> {
        self.write_each(&names, |name| Write::DeleteDebt { name })
    }
}

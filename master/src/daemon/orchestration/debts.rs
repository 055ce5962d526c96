//! Keeps the reactions that orchestrations owe in the store, where every master sees them.

use brine_modules::Result;
use brine_modules::debts::{DebtBook, StoredDebt};
use brine_proto::{Digest, Map, frame};

use super::conductor::Conductor;
use crate::now_us;
use crate::store::{Debt, Write};

impl Conductor {
    fn write_each(&self, names: &[String], write: impl Fn(String) -> Write) -> Result<()> {
        self.patiently(|| self.record.master.writer.write(names.iter().cloned().map(&write).collect())).map(drop)
    }
}

impl DebtBook for Conductor {
    /// One SLS serves many targets, by its `pillar=`. The hash is keyed, since arguments may hold secrets.
    fn variant(&self, arguments: &Map) -> Option<Digest> {
        Some(Digest::of(&frame::to_bytes(&(self.record.master.secret.derive("brine owed reaction 1"), arguments))))
    }

    fn debts(&self) -> Result<Vec<StoredDebt>> {
        let stored = |Debt { name, jid, cause, .. }| StoredDebt {
            name,
            trigger: cause,
            is_own: jid == self.record.job.spec.jid,
        };
        let debts = self.patiently(|| {
            let own = self.record.job.spec.jid.clone();
            self.record.master.read(move |store| store.debts_for(&own))
        })?;
        Ok(debts.into_iter().map(stored).collect())
    }

    fn add_debts(&self, names: Vec<String>, trigger: &[u8]) -> Result<Vec<String>> {
        let jid = &self.record.job.spec.jid;
        let names: Vec<_> = names.iter().map(|name| format!("{name}-{jid}")).collect();
        self.write_each(&names, |name| {
            Write::Debt(Debt { name, jid: jid.clone(), since_us: now_us(), cause: trigger.into() })
        })?;
        Ok(names)
    }

    fn remove_debts(&self, names: Vec<String>) -> Result<()> {
        self.write_each(&names, |name| Write::DeleteDebt { name })
    }
}

//! Keeps the reactions that orchestrations owe in the store, where every master sees them.

use brine_api::reactions::PendingReaction;
use brine_proto::{Digest, Map, frame};

use super::conductor::Conductor;
use crate::control::Refusal;
use crate::now_us;
use crate::store::{Debt, Write};

impl Conductor {
    async fn write_each(&self, names: &[String], write: impl Fn(String) -> Write) -> Result<(), Refusal> {
        self.patiently(|| self.record.master.writer.write(names.iter().cloned().map(&write).collect())).await.map(drop)
    }

    /// One SLS serves many targets, by its `pillar=`. The hash is keyed, since arguments may hold secrets.
    pub(super) fn variant(&self, arguments: &Map) -> Digest {
        Digest::of(&frame::to_bytes(&(self.record.master.secret.derive("brine owed reaction 1"), arguments)))
    }

    pub(super) async fn debts(&self) -> Result<Vec<PendingReaction>, Refusal> {
        let stored = |Debt { name, jid, cause, .. }| PendingReaction {
            name,
            trigger: cause,
            is_own: jid == self.record.job.spec.jid,
        };
        let debts = self.patiently(|| {
            let own = self.record.job.spec.jid.clone();
            self.record.master.read(move |store| store.debts_for(&own))
        });
        Ok(debts.await?.into_iter().map(stored).collect())
    }

    pub(super) async fn add_debts(&self, names: &[String], trigger: &[u8]) -> Result<Vec<String>, Refusal> {
        let jid = &self.record.job.spec.jid;
        let names: Vec<_> = names.iter().map(|name| format!("{name}-{jid}")).collect();
        let debt = |name| Write::Debt(Debt { name, jid: jid.clone(), since_us: now_us(), cause: trigger.into() });
        self.write_each(&names, debt).await?;
        Ok(names)
    }

    pub(super) async fn remove_debts(&self, names: &[String]) -> Result<(), Refusal> {
        self.write_each(names, |name| Write::DeleteDebt { name }).await
    }
}

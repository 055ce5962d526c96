//! What operators do with keys.

use std::sync::Arc;

use brine_master_api::{Caller, KeyInfo, Refusal};
use brine_pki::{Fingerprint, KeyState, PublicKey};
use brine_proto::MinionId;
use brine_store::Write;
use brine_store::tables::audit::AuditWrite;
use brine_store::tables::minions::MinionWrite;
use brine_store::tables::trust::TrustWrite;

use super::keys::{KeyChange, Keys, expect_keys, log_changes, writes_for};
use super::master_key::MasterKeys;
use crate::database::Database;
use crate::dispatch::Dispatch;

pub struct KeyAdmin {
    pub(crate) database: Database,
    pub(crate) dispatch: Arc<Dispatch>,
    pub(crate) keys: Arc<Keys>,
    pub(crate) master_keys: Arc<MasterKeys>,
}

pub struct KeyChanges {
    changes: Vec<KeyChange>,
    writes: Vec<Write>,
    /// The minions that are no longer accepted.
    cut_off: Vec<MinionId>,
    user: String,
}

impl KeyChanges {
    pub fn take_writes(&mut self) -> Vec<Write> {
        std::mem::take(&mut self.writes)
    }
}

impl KeyAdmin {
    /// The keys are sorted by id.
    pub fn list(&self, caller: &Caller) -> Result<Vec<KeyInfo>, Refusal> {
        caller.must_see_all("list keys").map(|()| self.keys.list())
    }

    /// Changes the keys that the operator was shown, provided that they are still as shown. A `state` of `None`
    /// deletes them. The future must be awaited to its end, or jobs could stay open for a key that has gone.
    pub async fn set(&self, caller: &Caller, keys: &[KeyInfo], state: Option<KeyState>) -> Result<(), Refusal> {
        let mut changes = self.prepare(caller, keys, state)?;
        self.database.write_all(changes.take_writes()).await?;
        self.finish(changes).await
    }

    /// The first half of [`Self::set`], for a caller that stores the writes itself.
    pub(crate) fn prepare(
        &self,
        caller: &Caller,
        keys: &[KeyInfo],
        state: Option<KeyState>,
    ) -> Result<KeyChanges, Refusal> {
        caller.must_be_unlimited("change keys")?;
        let (mut changes, mut writes, mut cut_off) = (Vec::new(), Vec::new(), Vec::new());
        for shown in keys {
            let (minion, key) = (shown.id.clone(), PublicKey(shown.key));
            if shown.state == KeyState::Denied && state.is_some() {
                return Err(Refusal::invalid(format!("a denied key of {minion} can only be deleted")));
            }
            let mut expected = self.keys.keys_of(&minion);
            expected.retain(|(other, _)| *other != key);
            expected.push((key, shown.state));
            writes.push(expect_keys(&minion, expected));
            if state.is_none() && shown.state != KeyState::Denied {
                writes.push(MinionWrite::Forget { minion: minion.clone() }.into());
            }
            if shown.state == KeyState::Accepted && state != Some(KeyState::Accepted) {
                cut_off.push(minion.clone());
            }
            changes.push((minion, key, state));
        }
        writes.extend(changes.iter().flat_map(|change| writes_for(change.clone(), Some(&caller.name))));
        Ok(KeyChanges { changes, writes, cut_off, user: caller.name.clone() })
    }

    /// Call this once the writes are stored.
    pub async fn finish(&self, KeyChanges { changes, cut_off, user, .. }: KeyChanges) -> Result<(), Refusal> {
        log_changes(changes, Some(&user));
        Ok(self.dispatch.close_all_for(&cut_off).await?)
    }

    pub async fn rotate_master_key(&self, caller: &Caller) -> Result<Fingerprint, Refusal> {
        caller.must_be_unlimited("rotate keys")?;
        let fingerprint = self.master_keys.rotate(&caller.name).await?;
        tracing::info!("{} rotated the master's key, which is now {fingerprint}", caller.name);
        Ok(fingerprint)
    }

    /// Tells each minion that matches the glob to make a new key, now or when it next connects.
    pub async fn rotate_minion_keys(&self, caller: &Caller, pattern: &str) -> Result<Vec<MinionId>, Refusal> {
        caller.must_be_unlimited("rotate keys")?;
        let minions = self.keys.accepted_matching(pattern)?;
        let writes = minions.iter().flat_map(|id| {
            let audit = AuditWrite::record(&caller.name, "key rotation asked", id);
            [TrustWrite::RotationDue { minion: id.clone() }.into(), audit.into()]
        });
        self.database.write_all(writes.collect()).await?;
        Ok(minions)
    }
}

//! Puts each commit into effect in memory, whichever master made it.

use std::sync::Arc;
use std::time::Duration;

use brine_pki::PublicKey;
use brine_setup::RetentionClock;
use brine_store::{Change, Entry, Notice};
use tokio::runtime::Handle;

use crate::cluster::Cluster;
use crate::database::Database;
use crate::dispatch::Dispatch;
use crate::fleet::{Clones, Keys, MasterKeys, RevocationLog};
use crate::jobs::Creator;

#[derive(Clone)]
pub(crate) struct ChangeApplier {
    pub(crate) runtime: Handle,
    pub(crate) database: Database,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) dispatch: Arc<Dispatch>,
    pub(crate) keys: Arc<Keys>,
    pub(crate) master_keys: Arc<MasterKeys>,
    pub(crate) clones: Arc<Clones>,
    pub(crate) revocations: Arc<RevocationLog>,
    pub(crate) creator: Arc<Creator>,
    pub(crate) retention: Arc<RetentionClock>,
}

impl ChangeApplier {
    /// This runs on the store's thread, so it must not wait for a write.
    pub(crate) fn apply(&self, entry: brine_store::Result<Entry>) {
        let Entry { member, lag_us, changes } = match entry {
            Ok(entry) => entry,
            Err(error) => return self.database.note_out_of_step(error),
        };
        let (dispatch, is_own) = (&self.dispatch, member == self.database.member());
        // Revocations come first, so that they are on this master's disk before anything shows that they were made.
        let revoked =
            |change: &Change| if let Change::Revoked(revocation) = change { Some(revocation.clone()) } else { None };
        self.revocations.add(changes.iter().filter_map(revoked).collect());
        for change in changes {
            match change {
                Change::Key { minion, key, state, at_us } => self.keys.changed(&minion, PublicKey(key), state, at_us),
                Change::RotationDue(minion) => {
                    self.keys.mark_for_rotation(&minion);
                    dispatch.presence().order_key_rotation(&minion);
                }
                Change::MasterKey(sealed) => {
                    if let Err(error) = self.master_keys.adopt(&sealed) {
                        tracing::error!("cannot follow the rotation of the masters' key: {error}");
                    }
                }
                Change::Connection { minion, last_seen, is_connected } => {
                    dispatch.connection_stored(member, &minion, last_seen, is_connected)
                }
                Change::Opened { job, age_us, follow } => {
                    self.creator.open(*job, Duration::from_micros(age_us.saturating_add(lag_us)), follow, is_own);
                }
                Change::Status { jid, minion, status, reason } => {
                    if let Some(job) = dispatch.job(&jid) {
                        job.set_status(&minion, status, reason);
                    }
                }
                Change::Released(jid, minions) => dispatch.released(&jid, &minions),
                // This master acted on these before it wrote them.
                Change::KillRequested(..) | Change::Notice(_) if is_own => {}
                Change::KillRequested(jid, minions) => dispatch.pass_on_kill(&jid, &minions),
                Change::Closed(jid, minions) => dispatch.closed(&jid, &minions),
                Change::Deleted(jid) => dispatch.deleted(&jid),
                Change::Claimed(lease) => self.cluster.claimed(lease, member),
                Change::Resigned(lease) => self.cluster.resigned(&lease),
                Change::Joined { name } => self.cluster.joined(member, name),
                Change::Left(gone) => {
                    dispatch.master_left(gone);
                    self.cluster.left(gone, gone == member);
                }
                Change::Revoked(_) => {}
                Change::Stamped(at_us) => self.retention.observe(at_us),
                Change::Notice(notice) => self.take_notice(notice),
            }
        }
    }

    fn take_notice(&self, notice: Notice) {
        match notice {
            Notice::Progress { jid, minion, activity, output } => {
                if let Some(job) = self.dispatch.job(&jid) {
                    job.show(&minion, activity, output);
                }
            }
            Notice::Followed(jid) => self.dispatch.job(&jid).iter().for_each(|job| job.note_followed_elsewhere()),
            Notice::Probe(minion) => drop(self.runtime.spawn(self.clones.clone().answer_probe(minion))),
            Notice::Answered(minion) => self.clones.note_answer(minion),
            Notice::Cloned { minion, address } => drop(self.clones.note_clone(&minion, address)),
        }
    }
}

//! Puts each commit into effect in memory, whichever master made it.

use std::sync::Arc;
use std::time::Duration;

use brine_pki::PublicKey;
use tokio::runtime::Handle;

use super::{Master, cluster, submit};
use crate::store::{Change, Entry, Notice};

impl Master {
    /// Runs on the store's thread, so it must not wait for a write.
    pub(super) fn apply(self: &Arc<Self>, runtime: &Handle, Entry { member, lag_us, changes }: Entry) {
        let (dispatch, is_own) = (&self.dispatch, member == self.store.member());
        // First, so that they are on this master's disk before anything shows that they were made.
        let revoked =
            |change: &Change| if let Change::Revoked(revocation) = change { Some(revocation.clone()) } else { None };
        self.revocations.add(changes.iter().filter_map(revoked).collect());
        for change in changes {
            match change {
                Change::Key { minion, key, state, at_us } => self.keys.changed(&minion, PublicKey(key), state, at_us),
                Change::RotationDue(minion) => {
                    self.keys.mark_for_rotation(&minion);
                    dispatch.rotate_key(&minion);
                }
                Change::OwnKey(sealed) => {
                    if let Err(error) = self.adopt_shared_key(&sealed) {
                        tracing::error!("cannot follow the rotation of the masters' key: {error}");
                    }
                }
                Change::Seat { minion, sighting, taken } => dispatch.seat(member, &minion, sighting, taken),
                Change::Opened { job, age_us, follow } => {
                    let prepared = is_own.then(|| dispatch.take_prepared(&job.spec.jid)).flatten();
                    dispatch.open(&prepared.unwrap_or_else(|| {
                        let age = Duration::from_micros(age_us.saturating_add(lag_us));
                        submit::reopen(&self.config(), &self.secret, *job, age, follow)
                    }));
                }
                Change::Standing { jid, minion, status, reason } => {
                    dispatch.job(&jid).into_iter().for_each(|job| job.set_standing(&minion, status, reason.clone()));
                }
                Change::Released(jid, minions) => dispatch.released(&jid, &minions),
                Change::KillRequested(..) | Change::Notice(_) if is_own => {}
                Change::KillRequested(jid, minions) => dispatch.pass_on_kill(&jid, &minions),
                Change::Closed(jid, minions) => dispatch.closed(&jid, &minions),
                Change::Deleted(jid) => dispatch.forget(&jid),
                Change::Claimed(duty) => self.cluster.claimed(duty, member),
                Change::Resigned(duty) => self.cluster.resigned(&duty),
                Change::Joined { name } => self.cluster.joined(member, name),
                Change::Left(gone) => {
                    dispatch.vacate(gone);
                    self.cluster.left(gone, gone == member);
                }
                Change::Revoked(_) => {}
                Change::Stamped(at_us) => self.retention.observe(at_us),
                Change::Notice(notice) => self.take_notice(runtime, notice),
            }
        }
    }

    fn take_notice(self: &Arc<Self>, runtime: &Handle, notice: Notice) {
        match notice {
            Notice::Progress { jid, minion, activity, output } => {
                if let Some(job) = self.dispatch.job(&jid) {
                    job.show(&minion, activity, output);
                }
            }
            Notice::Followed(jid) => self.dispatch.job(&jid).iter().for_each(|job| job.note_followed_elsewhere()),
            Notice::Probe(minion) => drop(runtime.spawn(cluster::answer_probe(self.clone(), minion))),
            Notice::Answered(minion) => self.dispatch.note_answer(minion),
            Notice::Cloned { minion, address } => drop(self.dispatch.note_clone(&minion, address)),
        }
    }

    /// Has the other masters hear something, if there are any. It is not worth waiting out an outage for.
    pub(super) async fn tell_peers(&self, notice: impl FnOnce() -> Notice) {
        if self.cluster.has_peers() && self.store.is_in_touch() {
            // Each notice is repeated, or is a question that its sender stops waiting for.
            if let Err(error) = self.writer.write(vec![crate::store::Write::Tell(notice())]).await {
                tracing::debug!("the other masters miss a notice: {error}");
            }
        }
    }

    /// Brings memory up to date with all that other masters have committed so far.
    pub(super) async fn catch_up(&self) -> crate::store::Result<()> {
        if self.store.is_shared() { self.writer.write(Vec::new()).await.map(drop) } else { Ok(()) }
    }
}

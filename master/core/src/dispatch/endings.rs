//! How a minion's part in a job ends other than by its result, and what follows from any ending.

use brine_proto::job::Status;
use brine_proto::text::count;
use brine_proto::wire::Order;
use brine_proto::{JobId, MinionId};
use brine_store::Result;
use brine_store::tables::audit::{self, AuditWrite};
use brine_store::tables::jobs::{JobWrite, TargetStatus};

use super::live::LiveJob;
use super::table::Dispatch;

/// The status of a minion that a rollout was still holding back when the job was killed.
pub(crate) fn killed_while_waiting() -> TargetStatus {
    TargetStatus::closed(Status::Skipped, "the job was killed before this minion's turn")
}

impl Dispatch {
    /// The store has closed the job for these minions.
    pub(crate) fn closed(&self, jid: &JobId, minions: &[MinionId]) {
        let mut table = self.table.lock();
        let Some(job) = table.jobs.get(jid).cloned() else { return };
        let mut state = job.state.lock();
        for minion in minions {
            if state.targets.remove(minion).is_some() {
                job.announce(&mut state, minion);
            }
        }
        if state.targets.is_empty() {
            table.jobs.remove(jid);
        }
    }

    pub(crate) fn deleted(&self, jid: &JobId) {
        self.table.lock().jobs.remove(jid);
    }

    /// Notes the kill, and sends it to those of the minions that are connected here.
    pub(crate) fn pass_on_kill(&self, jid: &JobId, minions: &[MinionId]) {
        self.visit(jid, minions, |_, _, target, session| {
            target.kill_requested = true;
            if let Some(session) = session.filter(|_| target.status != Status::Waiting) {
                session.send(&Order::Kill { jid: jid.clone() });
            }
        });
    }

    /// Ends the job on these minions. One that is away is told when it returns, even after a restart of the master.
    pub async fn kill(&self, job: &LiveJob, minions: &[MinionId], user: &str) -> Result<()> {
        let jid = &job.spec.jid;
        let request = |minion: &MinionId| JobWrite::RequestKill { jid: jid.clone(), minion: minion.clone() }.into();
        let audit = AuditWrite::record(user, audit::KILLED, format!("{jid} on {}", count(minions.len(), "minion")));
        let stored = self.database.write_all(minions.iter().map(request).chain([audit.into()]).collect());
        // A full disk must not keep a kill from the minions that can be reached.
        self.pass_on_kill(jid, minions);
        stored.await?;
        let (mut never_sent, mut waiting) = (Vec::new(), Vec::new());
        self.visit(jid, minions, |_, minion, target, _| match target.status {
            Status::Waiting => waiting.push(minion.clone()),
            Status::Offline if target.away_since.is_some() => never_sent.push(minion.clone()),
            _ => {}
        });
        self.close_for(job, &waiting, &killed_while_waiting()).await?;
        self.close_for(job, &never_sent, &TargetStatus::closed(Status::Killed, "killed before it was delivered")).await
    }

    /// Skips those of the minions that a rollout is still holding back.
    pub(crate) async fn stop(&self, job: &LiveJob, minions: &[MinionId], user: &str) -> Result<()> {
        let (jid, reason) = (&job.spec.jid, format!("the rollout was stopped by {user}"));
        let status = TargetStatus::closed(Status::Skipped, reason);
        let skip = |minion: &MinionId| {
            JobWrite::SetStatus { jid: jid.clone(), minion: minion.clone(), status: status.clone() }.into()
        };
        let subject = format!("{jid}, with {} waiting", count(minions.len(), "minion"));
        let audit = AuditWrite::record(user, "rollout stopped", subject);
        self.database.write_all(minions.iter().map(skip).chain([audit.into()]).collect()).await.map(drop)
    }

    /// Closes every job for minions that have lost their keys, so that a later host with the same id gets none of them.
    pub(crate) async fn close_all_for(&self, minions: &[MinionId]) -> Result<()> {
        for job in self.open_jobs().into_iter().filter(|job| !job.spec.over_ssh) {
            let (mut sent, mut unsent) = (Vec::new(), Vec::new());
            self.visit(&job.spec.jid, minions, |_, minion, target, _| match target.status {
                Status::Offline | Status::Waiting => unsent.push(minion.clone()),
                _ => sent.push(minion.clone()),
            });
            for (minions, status) in [(sent, Status::Lost), (unsent, Status::Expired)] {
                self.close_for(&job, &minions, &TargetStatus::closed(status, "its key was rejected or deleted"))
                    .await?;
            }
        }
        Ok(())
    }

    /// Closes the job for minions that will never run it.
    pub(crate) async fn close_for(&self, job: &LiveJob, minions: &[MinionId], status: &TargetStatus) -> Result<()> {
        if minions.is_empty() {
            return Ok(());
        }
        let write = |minion: &MinionId| {
            JobWrite::SetStatus { jid: job.spec.jid.clone(), minion: minion.clone(), status: status.clone() }.into()
        };
        self.database.write_all(minions.iter().map(write).collect()).await.map(drop)
    }
}

//! How a minion's part in a job ends other than by its result, and what follows from any ending.

use brine_console::count;
use brine_proto::job::Status;
use brine_proto::wire::Order;
use brine_proto::{JobId, MinionId};

use super::Dispatch;
use crate::daemon::live::LiveJob;
use crate::daemon::rollout;
use crate::store::{self, AuditEntry, Standing, Write};

impl Dispatch {
    /// The store has the last word on these minions.
    pub(in crate::daemon) fn closed(&self, jid: &JobId, minions: &[MinionId]) {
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

    pub(in crate::daemon) fn forget(&self, jid: &JobId) {
        self.table.lock().jobs.remove(jid);
    }

    /// Tells those of the minions that are here.
    pub(in crate::daemon) fn pass_on_kill(&self, jid: &JobId, minions: &[MinionId]) {
        self.visit(jid, minions, |_, _, target, session| {
            target.kill_requested = true;
            if let Some(session) = session.filter(|_| target.status != Status::Waiting) {
                session.send(&Order::Kill { jid: jid.clone() });
            }
        });
    }

    /// Ends the job on these minions. One that is away is told when it returns, even after a restart of the master.
    pub(in crate::daemon) async fn kill(&self, job: &LiveJob, minions: &[MinionId], user: &str) -> store::Result<()> {
        let jid = &job.spec.jid;
        let requests = minions.iter().map(|minion| Write::KillRequested { jid: jid.clone(), minion: minion.clone() });
        let audit = AuditEntry::now(user, "job killed", format!("{jid} on {}", count(minions.len(), "minion")));
        let stored = self.writer.write(requests.chain([Write::Audit(audit)]).collect());
        // A full disk must not keep a kill from the minions that can be reached.
        self.pass_on_kill(jid, minions);
        stored.await?;
        let (mut never_sent, mut waiting) = (Vec::new(), Vec::new());
        self.visit(jid, minions, |_, minion, target, _| match target.status {
            Status::Waiting => waiting.push(minion.clone()),
            Status::Offline if target.away_since.is_some() => never_sent.push(minion.clone()),
            _ => {}
        });
        self.settle(job, &waiting, &rollout::killed_before_turn()).await?;
        let reason = Some("killed before it was delivered".to_owned());
        self.settle(job, &never_sent, &Standing { status: Status::Killed, reason, open: false }).await
    }

    /// Closes every job for minions that have lost their keys, so that a later host with the same id gets none.
    pub(in crate::daemon) async fn abandon(&self, minions: &[MinionId]) -> store::Result<()> {
        for job in self.open_jobs() {
            let (mut sent, mut unsent) = (Vec::new(), Vec::new());
            self.visit(&job.spec.jid, minions, |_, minion, target, _| {
                if matches!(target.status, Status::Offline | Status::Waiting) { &mut unsent } else { &mut sent }
                    .push(minion.clone());
            });
            for (minions, status) in [(sent, Status::Lost), (unsent, Status::Expired)] {
                let reason = Some("its key was rejected or deleted".to_owned());
                self.settle(&job, &minions, &Standing { status, reason, open: false }).await?;
            }
        }
        Ok(())
    }

    /// Closes the job for minions that will never run it.
    pub(in crate::daemon) async fn settle(
        &self,
        job: &LiveJob,
        minions: &[MinionId],
        standing: &Standing,
    ) -> store::Result<()> {
        if minions.is_empty() {
            return Ok(());
        }
        let write = |minion: &MinionId| Write::Standing {
            jid: job.spec.jid.clone(),
            minion: minion.clone(),
            standing: standing.clone(),
        };
        self.writer.write(minions.iter().map(write).collect()).await.map(drop)
    }
}

//! The sessions of a job over SSH. Each belongs to that one job, so it never disturbs an installed minion of the same id.

use std::sync::Arc;

use brine_master_api::SshTarget;
use brine_proto::MinionId;
use brine_proto::wire::Order;
use tokio::time::Instant;

use super::live::{LiveJob, LiveTarget};
use super::session::Session;
use super::table::Dispatch;

/// While this exists, a process of the operator's is connecting to the job's hosts.
pub(crate) struct Attendance(Arc<LiveJob>);

impl Attendance {
    pub(crate) fn begin(job: Arc<LiveJob>) -> Self {
        let mut state = job.state.lock();
        state.attendants += 1;
        state.targets.values_mut().filter(|target| !target.received).for_each(|target| target.away_since = None);
        drop(state);
        Self(job)
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        let state = &mut *self.0.state.lock();
        state.attendants -= 1;
        for target in state.targets.values_mut().filter(|target| state.attendants == 0 && target.ssh.is_none()) {
            target.away_since.get_or_insert_with(Instant::now);
        }
    }
}

impl Dispatch {
    /// Sends the host its job. The session also takes over the earlier jobs there that nobody attends any more.
    pub(crate) fn attach(&self, SshTarget { jid, minion, .. }: &SshTarget, session: &Arc<dyn Session>) {
        let table = self.table.lock();
        // The host stays until its own job has ended, so that order comes last.
        for job in table.jobs.values().filter(|job| job.spec.over_ssh && job.spec.jid != *jid) {
            let state = &mut *job.state.lock();
            let is_left = |target: &&mut LiveTarget| target.ssh.is_none() && target.away_since.is_some();
            if let Some(target) = state.targets.get_mut(minion).filter(is_left).filter(|_| state.attendants == 0) {
                let jid = job.spec.jid.clone();
                session.send(&if target.kill_requested { Order::Kill { jid } } else { Order::Collect { jid } });
                (target.ssh, target.away_since) = (Some(session.clone()), None);
            }
        }
        let Some(job) = table.jobs.get(jid) else { return };
        if let Some(target) = job.state.lock().targets.get_mut(minion) {
            self.deliver(job, minion, target, &**session);
            target.ssh = Some(session.clone());
        }
    }

    /// Removes the session with this [id](Session::id), unless a newer one has replaced it.
    pub fn detach(&self, minion: &MinionId, session_id: usize) {
        for job in self.table.lock().jobs.values().filter(|job| job.spec.over_ssh) {
            if let Some(target) = job.state.lock().targets.get_mut(minion)
                && target.ssh.take_if(|session| session.id() == session_id).is_some()
            {
                target.away_since = Some(Instant::now());
            }
        }
    }
}

//! The sessions of a job over SSH. Each belongs to that one job, so it never disturbs an installed minion of the same id.

use std::sync::Arc;

use brine_master_api::SshTarget;
use brine_proto::wire::Order;
use tokio::time::Instant;

use super::live::LiveJob;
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
    /// Sends the host its job, and asks it for the results of earlier jobs that nobody waits for any more.
    pub(crate) fn attach(&self, SshTarget { jid, minion, .. }: &SshTarget, session: &Arc<dyn Session>) {
        let table = self.table.lock();
        // The host stays until its own job has ended, so that order comes last.
        for job in table.jobs.values().filter(|job| job.spec.over_ssh && job.spec.jid != *jid) {
            let state = job.state.lock();
            let is_left = |target: &super::live::LiveTarget| target.ssh.is_none() && target.away_since.is_some();
            if state.attendants == 0 && state.targets.get(minion).is_some_and(is_left) {
                session.send(&Order::Collect { jid: job.spec.jid.clone() });
            }
        }
        let Some(job) = table.jobs.get(jid) else { return };
        if let Some(target) = job.state.lock().targets.get_mut(minion) {
            self.deliver(job, minion, target, &**session);
            target.ssh = Some(session.clone());
        }
    }

    /// Removes the session with this [id](Session::id), unless a newer one has replaced it.
    pub fn detach(&self, SshTarget { jid, minion, .. }: &SshTarget, session_id: usize) {
        self.visit(jid, std::slice::from_ref(minion), |_, _, target, _| {
            if target.ssh.take_if(|session| session.id() == session_id).is_some() {
                target.away_since = Some(Instant::now());
            }
        });
    }
}

//! The sessions of a job over SSH. Each belongs to that one job, so it never disturbs an installed minion of the same id.

use std::sync::Arc;

use brine_master_api::SshTarget;
use brine_proto::wire::Order;
use brine_proto::{JobId, MinionId};
use tokio::time::Instant;

use super::live::{LiveJob, LiveTarget};
use super::session::Session;
use super::table::{Dispatch, Table};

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

impl Table {
    /// Gives the session of the job `own` the other jobs on its host that nobody attends any more.
    fn hand_over_left_jobs(&self, own: &JobId, minion: &MinionId, session: &Arc<dyn Session>) {
        for job in self.jobs.values().filter(|job| job.spec.over_ssh && job.spec.jid != *own) {
            let state = &mut *job.state.lock();
            if let Some(target) = state.targets.get_mut(minion).filter(|it| state.attendants == 0 && is_left(it)) {
                let jid = job.spec.jid.clone();
                session.send(&if target.kill_requested { Order::Kill { jid } } else { Order::Collect { jid } });
                (target.ssh, target.away_since) = (Some(session.clone()), None);
            }
        }
    }
}

fn is_left(target: &LiveTarget) -> bool {
    target.ssh.is_none() && target.away_since.is_some()
}

impl Dispatch {
    /// A job can also be left while a later one is already waiting behind it.
    pub(super) fn hand_over_left_jobs(&self) {
        let (table, mut sessions) = (self.table.lock(), Vec::new());
        for job in table.jobs.values().filter(|job| job.spec.over_ssh) {
            let state = job.state.lock();
            let attended = state.targets.iter().filter(|_| state.attendants > 0);
            sessions.extend(
                attended.filter_map(|(minion, target)| Some((&job.spec.jid, minion.clone(), target.ssh.clone()?))),
            );
        }
        sessions.iter().for_each(|(own, minion, session)| table.hand_over_left_jobs(own, minion, session));
    }

    /// Sends the host its job.
    pub(crate) fn attach(&self, SshTarget { jid, minion, .. }: &SshTarget, session: &Arc<dyn Session>) {
        let table = self.table.lock();
        // The host stays until its own job has ended, so that order comes last.
        table.hand_over_left_jobs(jid, minion, session);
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

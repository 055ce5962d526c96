//! Submissions that are not stored yet, as while the trees are being waited for. Their command line has named their
//! id, so they can be looked for and killed by it.

use std::collections::HashMap;
use std::time::Duration;

use brine_proto::JobId;
use parking_lot::Mutex;

use super::service::Caller;

const POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Preparing,
    Killed,
    Storing,
}

/// Each with who submitted it.
#[derive(Default)]
pub(super) struct PendingJobs(Mutex<HashMap<JobId, (String, Stage)>>);

/// The submission is pending until this is dropped.
pub(super) struct Pending<'a>(&'a PendingJobs, JobId);

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

impl PendingJobs {
    /// `None` if another submission has proposed that id.
    pub(super) fn add(&self, jid: &JobId, caller: &Caller) -> Option<Pending<'_>> {
        let mut all = self.0.lock();
        let is_new = !all.contains_key(jid);
        all.entry(jid.clone()).or_insert_with(|| (caller.name.clone(), Stage::Preparing));
        is_new.then(|| Pending(self, jid.clone()))
    }

    /// The newest that the caller could kill.
    pub(super) fn latest(&self, caller: &Caller) -> Option<JobId> {
        let all = self.0.lock();
        let own = all.iter().filter(|(_, (user, _))| caller.scope.grants.is_none() || *user == caller.name);
        own.filter(|(_, (_, stage))| *stage != Stage::Killed).map(|(jid, _)| jid).max().cloned()
    }

    /// Returns whether it came in time. A caller with a scope can kill only its own.
    pub(super) fn kill(&self, jid: &JobId, caller: &Caller) -> bool {
        let mut all = self.0.lock();
        let own = all.get_mut(jid).filter(|(user, _)| caller.scope.grants.is_none() || *user == caller.name);
        own.filter(|(_, stage)| *stage != Stage::Storing).map(|(_, stage)| *stage = Stage::Killed).is_some()
    }

    /// Returns whether it may be stored. From here on it is killed as any job is.
    pub(super) fn begin_storing(&self, jid: &JobId) -> bool {
        let mut all = self.0.lock();
        let Some((_, stage)) = all.get_mut(jid) else { return true };
        if *stage == Stage::Preparing {
            *stage = Stage::Storing;
        }
        *stage == Stage::Storing
    }

    /// Waits until it has been stored, refused or killed.
    pub(super) async fn await_outcome(&self, jid: &JobId) {
        while self.0.lock().get(jid).is_some_and(|(_, stage)| *stage != Stage::Killed) {
            tokio::time::sleep(POLL).await;
        }
    }
}

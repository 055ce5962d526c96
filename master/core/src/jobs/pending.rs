//! Submissions that are not stored yet, for instance while the trees are still changing. Their command line has
//! proposed their id, so they can be looked up and killed by it.

use std::collections::HashMap;
use std::time::Duration;

use brine_master_api::Caller;
use brine_proto::JobId;
use parking_lot::Mutex;

const POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Preparing,
    Killed,
    Storing,
}

struct Entry {
    user: String,
    stage: Stage,
}

impl Entry {
    /// A caller with grants can kill only its own submissions.
    fn can_be_killed_by(&self, caller: &Caller) -> bool {
        !caller.has_grants() || self.user == caller.name
    }
}

#[derive(Default)]
pub(crate) struct PendingJobs(Mutex<HashMap<JobId, Entry>>);

/// The submission is pending until this is dropped.
pub(super) struct Pending<'a>(&'a PendingJobs, JobId);

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

impl PendingJobs {
    /// This is `None` if another submission has proposed the same id.
    pub(super) fn add(&self, jid: &JobId, caller: &Caller) -> Option<Pending<'_>> {
        let mut all = self.0.lock();
        let is_new = !all.contains_key(jid);
        all.entry(jid.clone()).or_insert_with(|| Entry { user: caller.name.clone(), stage: Stage::Preparing });
        is_new.then(|| Pending(self, jid.clone()))
    }

    /// The newest submission that the caller could kill.
    pub(super) fn latest(&self, caller: &Caller) -> Option<JobId> {
        let all = self.0.lock();
        let own = all.iter().filter(|(_, entry)| entry.can_be_killed_by(caller) && entry.stage != Stage::Killed);
        own.map(|(jid, _)| jid).max().cloned()
    }

    /// Returns whether the kill came before the job was being stored.
    pub(super) fn kill(&self, jid: &JobId, caller: &Caller) -> bool {
        let mut all = self.0.lock();
        let found = all.get_mut(jid).filter(|entry| entry.can_be_killed_by(caller) && entry.stage != Stage::Storing);
        found.map(|entry| entry.stage = Stage::Killed).is_some()
    }

    /// Returns whether the job may be stored. From here on it is killed like any other job.
    pub(super) fn begin_storing(&self, jid: &JobId) -> bool {
        let mut all = self.0.lock();
        let Some(entry) = all.get_mut(jid) else { return true };
        if entry.stage == Stage::Preparing {
            entry.stage = Stage::Storing;
        }
        entry.stage == Stage::Storing
    }

    /// Waits until the submission has been stored, refused or killed.
    pub(super) async fn await_outcome(&self, jid: &JobId) {
        while self.0.lock().get(jid).is_some_and(|entry| entry.stage != Stage::Killed) {
            tokio::time::sleep(POLL).await;
        }
    }
}

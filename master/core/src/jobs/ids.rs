//! Gives out job ids, which rise whatever the clock does.

use brine_proto::JobId;
use brine_store::Clock;
use parking_lot::Mutex;

pub(crate) struct JobIds {
    clock: Clock,
    latest: Mutex<Option<JobId>>,
}

impl JobIds {
    pub(crate) fn new(clock: Clock, latest: Option<JobId>) -> Self {
        Self { clock, latest: Mutex::new(latest) }
    }

    /// Returns the id that a command line has proposed if that keeps the ids in order, and the next id otherwise.
    pub(super) fn next(&self, proposed: Option<&JobId>) -> JobId {
        let mut latest = self.latest.lock();
        let next =
            JobId::after(latest.as_ref(), jiff::Timestamp::from_microsecond(self.clock.now_us()).unwrap_or_default());
        let in_order = proposed.filter(|proposed| latest.as_ref() < Some(*proposed) && **proposed <= next);
        latest.insert(in_order.cloned().unwrap_or(next)).clone()
    }

    /// Some master has stored a job with this id.
    pub(crate) fn observe(&self, jid: &JobId) {
        let mut latest = self.latest.lock();
        *latest = latest.take().max(Some(jid.clone()));
    }
}

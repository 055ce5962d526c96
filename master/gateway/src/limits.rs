//! What one minion may ask of the master at a time, over all its connections. Past that, only that minion waits.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use brine_proto::MinionId;
use brine_proto::wire::MAX_UPLOADS;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

/// A minion may make a thousand requests a second, or send 32 MiB.
const COST_OF_REQUEST: Duration = Duration::from_millis(1);
const BYTES_PER_COST: usize = 32 << 10;
const COST_OF_CALL: Duration = Duration::from_millis(50);
const BURST: Duration = Duration::from_secs(1);
const DOWNLOADS: usize = 4;

pub(crate) struct MinionLimits {
    /// Held for a request that is too large to have many of in memory.
    pub(crate) upload: Semaphore,
    /// Held for a pillar, a snapshot, a piece of a pushed file, or a use of the mine or of events.
    pub(crate) render: Semaphore,
    pub(crate) downloads: Semaphore,
    /// Held for a request on its way to the disk.
    pub(crate) resumable_uploads: Semaphore,
    /// Until when the requests so far have used up the rate.
    spent_until: Mutex<Instant>,
}

impl Default for MinionLimits {
    fn default() -> Self {
        Self {
            upload: Semaphore::new(1),
            render: Semaphore::new(1),
            downloads: Semaphore::new(DOWNLOADS),
            resumable_uploads: Semaphore::new(MAX_UPLOADS),
            spent_until: Mutex::new(Instant::now()),
        }
    }
}

impl MinionLimits {
    /// Charges for a request, and returns how long it must wait.
    pub(crate) fn charge(&self, bytes: usize, now: Instant) -> Duration {
        self.spend(COST_OF_REQUEST * (1 + bytes / BYTES_PER_COST) as u32, now)
    }

    /// Does the same for a job that the minion has the master record.
    pub(crate) fn charge_for_call(&self, now: Instant) -> Duration {
        self.spend(COST_OF_CALL, now)
    }

    fn spend(&self, cost: Duration, now: Instant) -> Duration {
        let mut spent_until = self.spent_until.lock();
        let begins = (*spent_until).max(now);
        *spent_until = begins + cost;
        (begins - now).saturating_sub(BURST)
    }
}

/// Limits outlive a connection, so that a minion cannot reset them by connecting again.
#[derive(Default)]
pub(crate) struct LimitsByMinion(Mutex<HashMap<MinionId, Arc<MinionLimits>>>);

impl LimitsByMinion {
    pub(crate) fn of(&self, minion: &MinionId) -> Arc<MinionLimits> {
        self.0.lock().entry(minion.clone()).or_default().clone()
    }

    /// Forgets the limits that are the same as new ones would be.
    pub(crate) fn forget_unused(&self) {
        self.0.lock().retain(|_, limits| Arc::strong_count(limits) > 1 || *limits.spent_until.lock() > Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_free_and_what_follows_is_paced() {
        let (limits, now) = (MinionLimits::default(), Instant::now());
        assert!((0..=1000).all(|_| limits.charge(100, now).is_zero()));
        assert_eq!(limits.charge(32 << 20, now), Duration::from_millis(1));
        assert_eq!(limits.charge(100, now), Duration::from_millis(1026));
        assert!(limits.charge(100, now + Duration::from_secs(2)).is_zero());
    }
}

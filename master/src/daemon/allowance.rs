//! What one minion may ask of the master at a time, over all its connections. Past that it waits, and nobody else does.

use std::time::Duration;

use brine_proto::wire::MAX_UPLOADS;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

/// A thousand requests a second, or 32 MiB.
const COST_OF_REQUEST: Duration = Duration::from_millis(1);
const BYTES_PER_COST: usize = 32 << 10;
const COST_OF_CALL: Duration = Duration::from_millis(50);
const BURST: Duration = Duration::from_secs(1);
const DOWNLOADS: usize = 4;

pub(super) struct Allowance {
    /// A request that is too large to hold many of.
    pub(super) upload: Semaphore,
    /// A pillar, a snapshot, or a use of the mine or of events.
    pub(super) render: Semaphore,
    pub(super) downloads: Semaphore,
    /// A request on its way to the disk.
    pub(super) resumable_uploads: Semaphore,
    /// Until when the requests so far have used up the rate.
    spent_until: Mutex<Instant>,
}

impl Default for Allowance {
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

impl Allowance {
    /// Charges for a request, and returns how long it must wait.
    pub(super) fn charge(&self, bytes: usize, now: Instant) -> Duration {
        self.spend(COST_OF_REQUEST * (1 + bytes / BYTES_PER_COST) as u32, now)
    }

    /// The same for a job that the minion has the master record.
    pub(super) fn charge_for_call(&self, now: Instant) -> Duration {
        self.spend(COST_OF_CALL, now)
    }

    fn spend(&self, cost: Duration, now: Instant) -> Duration {
        let mut spent_until = self.spent_until.lock();
        let begins = (*spent_until).max(now);
        *spent_until = begins + cost;
        (begins - now).saturating_sub(BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_free_and_what_follows_is_paced() {
        let (allowance, now) = (Allowance::default(), Instant::now());
        assert!((0..=1000).all(|_| allowance.charge(100, now).is_zero()));
        assert_eq!(allowance.charge(32 << 20, now), Duration::from_millis(1));
        assert_eq!(allowance.charge(100, now), Duration::from_millis(1026));
        assert!(allowance.charge(100, now + Duration::from_secs(2)).is_zero());
    }
}

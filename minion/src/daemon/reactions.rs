//! Lets a few of the reactor's jobs run at a time. The others wait in memory, so a burst neither fails nor crowds out an
//! operator's job. One that has not started is not journalled, and the master sends it again after a restart.

use std::sync::atomic::{AtomicUsize, Ordering};

use brine_proto::frame;
use brine_proto::wire::JobOrder;
use tokio::sync::{Semaphore, SemaphorePermit, watch};

const RUNNING: usize = 16;
/// What the waiting orders may take in all, and what each counts for at least.
const WAITING_BYTES: usize = 64 << 20;
const LEAST_BYTES: usize = 4 << 10;

pub(super) struct Gate {
    slots: Semaphore,
    room: Semaphore,
    waiting: AtomicUsize,
}

impl Default for Gate {
    fn default() -> Self {
        Self { slots: Semaphore::new(RUNNING), room: Semaphore::new(WAITING_BYTES), waiting: AtomicUsize::new(0) }
    }
}

impl Gate {
    pub(super) fn waiting(&self) -> usize {
        self.waiting.load(Ordering::Relaxed)
    }

    /// Waits for the job's turn, or until it is killed. The error says that too many are waiting.
    pub(super) async fn enter(
        &self,
        order: &JobOrder,
        killed: &mut watch::Receiver<bool>,
    ) -> Result<Option<SemaphorePermit<'_>>, String> {
        let bytes = frame::to_bytes(order).len().clamp(LEAST_BYTES, WAITING_BYTES) as u32;
        let _room = self
            .room
            .try_acquire_many(bytes)
            .map_err(|_| format!("{} reactions are waiting on this minion", self.waiting()))?;
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let slot = tokio::select! {
            slot = self.slots.acquire() => slot.ok(),
            _ = killed.wait_for(|killed| *killed) => None,
        };
        self.waiting.fetch_sub(1, Ordering::Relaxed);
        Ok(slot)
    }
}

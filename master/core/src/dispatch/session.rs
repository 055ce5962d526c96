//! What dispatch needs of a minion's connection. The gateway provides it.

use std::pin::Pin;
use std::sync::Arc;

use brine_master_api::LastSeen;
use brine_proto::frame::{self, MAX_FRAME_BYTES};
use brine_proto::wire::{Order, Transport};

/// The connection of a minion that takes jobs. Dropping the last handle ends it. No method may block.
pub trait Session: Send + Sync {
    /// A number that no other open connection has.
    fn id(&self) -> usize;

    fn address(&self) -> String;

    fn transport(&self) -> Transport;

    /// The release of Brine that the minion runs.
    fn release(&self) -> String;

    /// Queues an encoded order that goes to `recipients` minions in all.
    fn deliver(&self, order: Arc<[u8]>, recipients: usize);

    /// Asks the minion for a sign of life, and resolves to whether one came in time.
    fn probe(&self) -> Pin<Box<dyn Future<Output = bool> + Send>>;

    fn close(&self, reason: &str);
}

impl dyn Session + '_ {
    pub(super) fn send(&self, order: &Order) {
        if let Ok(frame) = frame::encode(order, MAX_FRAME_BYTES) {
            self.deliver(frame.into(), 1);
        }
    }

    pub(crate) fn seen_at(&self, at_us: i64) -> LastSeen {
        LastSeen { at_us, address: self.address(), release: self.release(), transport: self.transport() }
    }
}

//! What all connections share: the core, and the limits on all minions together.

use std::sync::Arc;

use brine_core::MinionService;
use brine_proto::wire::Hello;
use quinn::{Connection, RecvStream, SendStream};
use tokio::sync::Semaphore;

use crate::limits::LimitsByMinion;

/// A job for more minions than this goes out as fast as they answer. Otherwise their answers would overflow the socket.
pub(crate) const DELIVERIES: usize = 1024;
/// All large requests together may take this much memory.
const UPLOAD_BYTES: usize = 256 << 20;
const DOWNLOADS: usize = 256;
/// This many connections may be waiting for their keys to be accepted, or to hear why they are refused.
const UNACCEPTED_CONNECTIONS: usize = 20_000;

pub(crate) struct Shared {
    pub(crate) core: Arc<MinionService>,
    pub(crate) limits: LimitsByMinion,
    pub(crate) deliveries: Semaphore,
    pub(crate) upload_bytes: Semaphore,
    pub(crate) download_slots: Semaphore,
    pub(crate) unaccepted_slots: Semaphore,
}

impl Shared {
    pub(crate) fn new(core: Arc<MinionService>) -> Self {
        Self {
            core,
            limits: LimitsByMinion::default(),
            deliveries: Semaphore::new(DELIVERIES),
            upload_bytes: Semaphore::new(UPLOAD_BYTES),
            download_slots: Semaphore::new(DOWNLOADS),
            unaccepted_slots: Semaphore::new(UNACCEPTED_CONNECTIONS),
        }
    }
}

/// A connection that has said hello, with the two directions of its first stream.
pub(crate) struct Peer {
    pub(crate) connection: Connection,
    pub(crate) orders: SendStream,
    pub(crate) answers: RecvStream,
    pub(crate) hello: Box<Hello>,
}

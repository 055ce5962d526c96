//! What all connections share: the core, and the limits on all minions together.

use std::sync::Arc;

use brine_core::MinionService;
use brine_master_api::SshTarget;
use brine_proto::wire::{Hello, Transport};
use parking_lot::Mutex;
use quinn::{Connection, RecvStream, SendStream, ServerConfig};
use tokio::sync::{Notify, Semaphore};

use crate::acceptor::Handshakes;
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
    /// Each tunnel has an endpoint of its own, which is made from this.
    pub(crate) tunnel_config: Arc<Mutex<ServerConfig>>,
    pub(crate) handshakes: Handshakes,
    pub(crate) limits: LimitsByMinion,
    pub(crate) deliveries: Semaphore,
    pub(crate) upload_bytes: Semaphore,
    pub(crate) download_slots: Semaphore,
    pub(crate) unaccepted_slots: Semaphore,
}

impl Shared {
    pub(crate) fn new(core: Arc<MinionService>, tunnel_config: Arc<Mutex<ServerConfig>>) -> Self {
        Self {
            core,
            tunnel_config,
            handshakes: Handshakes::default(),
            limits: LimitsByMinion::default(),
            deliveries: Semaphore::new(DELIVERIES),
            upload_bytes: Semaphore::new(UPLOAD_BYTES),
            download_slots: Semaphore::new(DOWNLOADS),
            unaccepted_slots: Semaphore::new(UNACCEPTED_CONNECTIONS),
        }
    }
}

/// How a connection has come.
#[derive(Clone)]
pub(crate) enum Via {
    Udp,
    Tcp {
        /// Notified once a key has been accepted on the TCP connection.
        admitted: Arc<Notify>,
    },
    /// An operator's `ssh` has reached the host for one job, and vouches for it in place of a key.
    Ssh(Arc<SshTarget>),
}

impl Via {
    pub(crate) fn transport(&self) -> Transport {
        match self {
            Self::Udp => Transport::Udp,
            Self::Tcp { .. } => Transport::Tcp,
            Self::Ssh(_) => Transport::Ssh,
        }
    }
}

/// A connection that has said hello, with the two directions of its first stream.
pub(crate) struct Peer {
    pub(crate) connection: Connection,
    pub(crate) orders: SendStream,
    pub(crate) answers: RecvStream,
    pub(crate) hello: Box<Hello>,
    pub(crate) via: Via,
}

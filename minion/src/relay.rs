//! Carries a worker's requests to the master: each local connection becomes one stream, byte for byte.

use std::path::Path;
use std::sync::Arc;

use brine_transport::LocalSocket;
use tokio::io::BufReader;
use tokio::net::UnixStream;
use tokio::sync::Semaphore;

use crate::uplink::{Abortable, Uplink};

/// Half of what the master allows, so that downloads can never hold up a result or a ping.
const STREAMS: usize = 16;
/// With a small buffer, a download spends its time in waking the worker.
const REPLY_BUFFER_BYTES: usize = 128 << 10;

pub(crate) fn socket(data_dir: &Path) -> LocalSocket {
    LocalSocket { folder: data_dir.to_owned(), name: "minion.sock" }
}

#[derive(Clone)]
pub(crate) struct Relay {
    uplink: Uplink,
    slots: Arc<Semaphore>,
}

impl Relay {
    pub(crate) fn new(uplink: Uplink) -> Self {
        Self { uplink, slots: Arc::new(Semaphore::new(STREAMS)) }
    }

    /// Closes `local` if there is no master. The worker then waits and asks again.
    pub(crate) async fn carry(self, mut local: UnixStream) {
        let _slot = self.slots.acquire().await;
        let Some(link) = self.uplink.current() else { return };
        let Ok((requests, replies)) = link.connection.open_bi().await else { return };
        // Progress that a worker has given up on must not go on filling a slow link.
        let mut requests = Abortable(requests);
        let mut replies = BufReader::with_capacity(REPLY_BUFFER_BYTES, replies);
        let (mut from_worker, mut to_worker) = local.split();
        // The worker closes its side only when it no longer wants the reply, so the end of either copy ends both.
        tokio::select! {
            _ = tokio::io::copy(&mut from_worker, &mut requests.0) => {}
            _ = tokio::io::copy_buf(&mut replies, &mut to_worker) => {}
        }
    }
}

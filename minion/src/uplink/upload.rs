//! Sends a request that may be large. It resumes where the master can, and dropping it stops its bytes.

use std::sync::atomic::{AtomicBool, Ordering};

use brine_proto::Digest;
use brine_proto::frame::{self, FrameError, MAX_FRAME_BYTES, MAX_GREETING_BYTES};
use brine_proto::wire::{PROTOCOL_WITH_UPLOADS, Reply, Request, SMALL_REQUEST_BYTES, Upload};
use brine_transport::{read_frame, write_frame};
use quinn::{RecvStream, SendStream};

use super::Link;

/// Lets progress and small results overtake an upload.
const BULK_PRIORITY: i32 = -1;

/// A stream whose unsent bytes are discarded when it is dropped. A plain one goes on sending them.
pub(crate) struct Abortable(pub(crate) SendStream);

impl Drop for Abortable {
    fn drop(&mut self) {
        let _ = self.0.reset(0_u8.into());
    }
}

pub(crate) struct Outgoing {
    body: Vec<u8>,
    /// `None` for a small request.
    digest: Option<Digest>,
    is_in_transit: AtomicBool,
}

impl Outgoing {
    pub(crate) fn new(request: &Request) -> Self {
        let body = frame::to_bytes(request);
        let digest = (body.len() > SMALL_REQUEST_BYTES).then(|| Digest::of(&body));
        Self { body, digest, is_in_transit: AtomicBool::new(false) }
    }

    pub(crate) fn length(&self) -> usize {
        self.body.len()
    }

    pub(crate) fn is_large(&self) -> bool {
        self.digest.is_some()
    }

    /// Whether the request is being sent, rather than waiting for a connection or for the master's store.
    pub(crate) fn is_in_transit(&self) -> bool {
        self.is_in_transit.load(Ordering::Relaxed)
    }

    /// `age_us` is the age of the job, if the request is a report.
    pub(crate) async fn send(&self, link: &Link, age_us: Option<u64>) -> Result<Reply, FrameError> {
        if let Some(digest) = self.digest.filter(|_| link.protocol >= PROTOCOL_WITH_UPLOADS) {
            let (mut stream, mut replies) = open(link).await?;
            let upload = Upload { digest, length: self.body.len() as u64, age_us };
            write_frame(&mut stream.0, &Request::Upload(upload), MAX_GREETING_BYTES).await?;
            let mut reply = read_frame(&mut replies, MAX_FRAME_BYTES).await?;
            if let Reply::Resume { offset } = reply {
                reply = self.finish(stream, replies, self.body.get(offset as usize..).unwrap_or_default()).await?;
            }
            if reply != Reply::SendWhole {
                return Ok(reply);
            }
        }
        let (mut stream, replies) = open(link).await?;
        stream.0.write_all(&(self.body.len() as u32).to_be_bytes()).await.map_err(|_| FrameError::Closed)?;
        self.finish(stream, replies, &self.body).await
    }

    async fn finish(&self, mut stream: Abortable, mut replies: RecvStream, rest: &[u8]) -> Result<Reply, FrameError> {
        let transfer = async {
            let _ = stream.0.set_priority(BULK_PRIORITY);
            self.is_in_transit.store(true, Ordering::Relaxed);
            // A master that stops reading says why in its reply.
            if stream.0.write_all(rest).await.is_ok() && stream.0.finish().is_ok() {
                let _ = stream.0.stopped().await;
            }
            self.is_in_transit.store(false, Ordering::Relaxed);
            std::future::pending().await
        };
        let reply = tokio::select! {
            reply = read_frame(&mut replies, MAX_FRAME_BYTES) => reply,
            never = transfer => never,
        };
        self.is_in_transit.store(false, Ordering::Relaxed);
        reply
    }
}

async fn open(link: &Link) -> Result<(Abortable, RecvStream), FrameError> {
    let (stream, replies) = link.connection.open_bi().await.map_err(|_| FrameError::Closed)?;
    Ok((Abortable(stream), replies))
}

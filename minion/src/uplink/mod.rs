//! A minion's link to its master: making requests on whichever connection it has, and coming back when it has none.

pub(crate) mod handshake;
mod roaming;
mod route;
mod session;
mod upload;

use std::sync::Arc;
use std::time::Duration;

use brine_pki::{MasterPin, MinionKey};
use brine_proto::MinionId;
use brine_proto::frame::{self, FrameError, MAX_FRAME_BYTES};
use brine_proto::wire::{MAX_UPLOADS, Reply, Request};
use brine_transport::read_frame;
use quinn::Connection;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

pub use self::roaming::{Dial, Dialed, Failures, ResolvedMaster, await_better, reach};
pub(crate) use self::route::FIRST_UDP_PAUSE;
pub use self::route::Route;
pub use self::session::{Purpose, Session};
pub(crate) use self::upload::{Abortable, Outgoing};

pub struct Credentials {
    pub id: MinionId,
    pub key: MinionKey,
    pub pin: MasterPin,
    pub route: Route,
}

#[derive(Debug, thiserror::Error)]
pub enum UplinkError {
    #[error("{0}")]
    Unreachable(String),
    /// A retry helps only after an operator has acted.
    #[error("{0}")]
    Refused(String),
}

impl From<brine_pki::PkiError> for UplinkError {
    fn from(error: brine_pki::PkiError) -> Self {
        Self::Refused(error.to_string())
    }
}

impl From<FrameError> for UplinkError {
    fn from(error: FrameError) -> Self {
        Self::Unreachable(error.to_string())
    }
}

pub async fn ask(connection: &Connection, request: &Request) -> Result<Reply, FrameError> {
    let encoded = frame::encode(request, MAX_FRAME_BYTES)?;
    let (mut requests, mut replies) = connection.open_bi().await.map_err(|_| FrameError::Closed)?;
    requests.write_all(&encoded).await.map_err(|_| FrameError::Closed)?;
    drop(requests);
    read_frame(&mut replies, MAX_FRAME_BYTES).await
}

/// A connection on which the minion is admitted.
#[derive(Clone)]
pub struct Link {
    pub connection: Connection,
    pub protocol: u32,
}

/// The current link, for tasks that outlive any one of them.
#[derive(Clone)]
pub struct Uplink {
    link: watch::Sender<Option<Link>>,
    /// Limits the large requests under way, so that they leave streams for small ones.
    pub(crate) uploads: Arc<Semaphore>,
}

impl Default for Uplink {
    fn default() -> Self {
        Self { link: watch::Sender::default(), uploads: Arc::new(Semaphore::new(MAX_UPLOADS)) }
    }
}

impl Uplink {
    pub fn set(&self, link: Option<Link>) {
        self.link.send_replace(link);
    }

    pub fn current(&self) -> Option<Link> {
        self.link.borrow().clone()
    }

    /// Waits until there is a connection.
    pub(crate) async fn connected(&self) -> Link {
        let mut links = self.link.subscribe();
        loop {
            if let Some(link) =
                links.borrow_and_update().clone().filter(|link| link.connection.close_reason().is_none())
            {
                return link;
            }
            let _ = links.changed().await;
        }
    }

    /// Asks until the master answers with anything but a failure, however many connections that takes.
    pub async fn ask_until_answered(&self, request: impl Fn() -> Request) -> Reply {
        let attempt = |link: Link| {
            let request = request();
            async move { ask(&link.connection, &request).await }
        };
        self.repeat(attempt).await
    }

    /// Like [`Uplink::ask_until_answered`], for an exchange that the caller supplies.
    pub(crate) async fn repeat<F>(&self, mut attempt: impl FnMut(Link) -> F) -> Reply
    where
        F: Future<Output = Result<Reply, FrameError>>,
    {
        let mut connections = self.link.subscribe();
        loop {
            let link = connections.borrow_and_update().clone();
            if let Some(link) = link {
                match attempt(link).await {
                    Ok(Reply::Failed(cause)) => {
                        tracing::warn!("the master could not take a result, which is kept: {cause}")
                    }
                    Ok(reply) => return reply,
                    Err(error) => tracing::debug!("a request will be made again: {error}"),
                }
            }
            let _ = timeout(Duration::from_secs(2), connections.changed()).await;
        }
    }
}

/// Pauses that double up to a limit, each shortened at random so that a fleet does not return in step.
pub struct Backoff(Duration);

impl Backoff {
    const FIRST: Duration = Duration::from_millis(200);

    pub async fn pause(&mut self, after: &UplinkError) {
        let longest = Duration::from_secs(if matches!(after, UplinkError::Refused(_)) { 10 } else { 2 });
        self.0 = self.0.min(longest);
        tokio::time::sleep(self.0.mul_f64(0.25 + 0.75 * fastrand::f64())).await;
        self.0 *= 2;
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self(Self::FIRST)
    }
}

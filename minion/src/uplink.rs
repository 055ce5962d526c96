//! A minion's session with its master: connecting, being admitted, and making requests.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use brine_config::MasterAddress;
use brine_pki::{Fingerprint, Identity, MasterPin};
use brine_proto::frame::{self, FrameError, MAX_FRAME_BYTES, MAX_GREETING_BYTES};
use brine_proto::wire::{Admission, Hello, Order, PROTOCOL_VERSIONS, Ready, Reply, Request};
use brine_proto::{Digest, MinionId};
use brine_transport::quic::{self, ConnectError};
use brine_transport::{read_frame, write_frame};
use quinn::{Connection, RecvStream, SendStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

const RESOLVE_PATIENCE: Duration = Duration::from_secs(10);
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(5);
const ADDRESSES_TRIED: usize = 8;

pub struct Credentials {
    pub id: MinionId,
    pub identity: Identity,
    pub pin: MasterPin,
}

#[derive(Debug, thiserror::Error)]
pub enum UplinkError {
    #[error("{0}")]
    Unreachable(String),
    /// Trying again helps only once an operator has acted.
    #[error("{0}")]
    Refused(String),
}

impl From<FrameError> for UplinkError {
    fn from(error: FrameError) -> Self {
        Self::Unreachable(error.to_string())
    }
}

pub struct Session {
    pub connection: Connection,
    answers: SendStream,
    orders: RecvStream,
}

impl Session {
    /// Connects and says who this is. The name is resolved afresh, and all its addresses are tried at once.
    pub async fn open(
        master: &MasterAddress,
        credentials: &Arc<Credentials>,
        takes_jobs: bool,
    ) -> Result<Self, UplinkError> {
        let unreachable = |cause: &dyn std::fmt::Display| {
            UplinkError::Unreachable(format!("cannot resolve {}: {cause}", master.host))
        };
        let resolved = timeout(RESOLVE_PATIENCE, tokio::net::lookup_host((master.host.as_str(), master.port))).await;
        let addresses = resolved.map_err(|late| unreachable(&late))?.map_err(|error| unreachable(&error))?;
        let mut attempts: JoinSet<_> =
            addresses.take(ADDRESSES_TRIED).map(|address| handshake(address, credentials.clone())).collect();
        let mut failure = unreachable(&"it has no address");
        while let Some(Ok(attempt)) = attempts.join_next().await {
            match attempt {
                Ok(connection) => return Self::greet(connection, credentials.id.clone(), takes_jobs).await,
                Err(_) if matches!(failure, UplinkError::Refused(_)) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    pub async fn greet(connection: Connection, id: MinionId, takes_jobs: bool) -> Result<Self, UplinkError> {
        let (mut answers, orders) =
            connection.open_bi().await.map_err(|error| UplinkError::Unreachable(error.to_string()))?;
        let hello =
            Hello { protocol: PROTOCOL_VERSIONS, id, release: env!("CARGO_PKG_VERSION").to_owned(), takes_jobs };
        write_frame(&mut answers, &hello, MAX_GREETING_BYTES).await?;
        Ok(Self { connection, answers, orders })
    }

    /// Waits until the key is accepted, and returns the hash of the grains that the master has. `pending` is called
    /// if that takes an operator, and may give up.
    pub async fn admission(
        &mut self,
        pending: impl Fn() -> Result<(), UplinkError>,
    ) -> Result<Option<Digest>, UplinkError> {
        loop {
            match read_frame(&mut self.orders, MAX_GREETING_BYTES).await? {
                Admission::Pending => pending()?,
                Admission::Accepted { grains, .. } => return Ok(grains),
                Admission::Refused { reason } => return Err(UplinkError::Refused(reason)),
            }
        }
    }

    /// Brings the master's copy of the grains up to date, then asks for jobs.
    pub async fn get_ready(&mut self, stored: Option<Digest>, grains: Vec<u8>) -> Result<(), UplinkError> {
        if stored != Some(Digest::of(&grains))
            && let Reply::Failed(cause) = ask(&self.connection, &Request::Grains(grains.into())).await?
        {
            tracing::warn!("the master did not store the grains: {cause}");
        }
        Ok(write_frame(&mut self.answers, &Ready {}, MAX_GREETING_BYTES).await?)
    }

    pub async fn next_order(&mut self) -> Result<Order, UplinkError> {
        let order = read_frame(&mut self.orders, MAX_FRAME_BYTES).await;
        order.map_err(|error| {
            self.connection.close_reason().map_or(error.into(), |reason| UplinkError::Unreachable(reason.to_string()))
        })
    }
}

/// Other handles to the connection must not keep it alive.
impl Drop for Session {
    fn drop(&mut self) {
        self.connection.close(0_u8.into(), b"");
    }
}

async fn handshake(address: SocketAddr, credentials: Arc<Credentials>) -> Result<Connection, UplinkError> {
    let Credentials { identity, pin, .. } = &*credentials;
    let local = |error: &dyn std::fmt::Display| UplinkError::Refused(error.to_string());
    let unreachable = |cause: &dyn std::fmt::Display| UplinkError::Unreachable(cause.to_string());
    let expected = pin.expected().map_err(|error| local(&error))?;
    let endpoint = quic::client_endpoint(address).map_err(|error| unreachable(&error))?;
    let connection = match timeout(HANDSHAKE_PATIENCE, quic::connect(&endpoint, address, identity, expected)).await {
        Ok(Ok(connection)) => connection,
        Ok(Err(ConnectError::WrongKey(seen))) => return Err(wrong_key(pin, seen)),
        Ok(Err(error)) => return Err(unreachable(&error)),
        Err(_) => {
            return Err(unreachable(&format_args!(
                "no answer from UDP {address}; is the master running, and the port open?"
            )));
        }
    };
    let seen = quic::peer_key(&connection).ok_or_else(|| unreachable(&"the master showed no key"))?.fingerprint();
    if pin.settle(seen).map_err(|error| local(&error))? != seen {
        return Err(wrong_key(pin, seen));
    }
    if expected.is_none() {
        tracing::info!("pinned the master's key {seen}");
    }
    Ok(connection)
}

fn wrong_key(pin: &MasterPin, seen: Fingerprint) -> UplinkError {
    let remedy = if pin.configured.is_some() {
        "correct `master_finger`".to_owned()
    } else {
        format!("delete {}", pin.path.display())
    };
    UplinkError::Refused(format!(
        "its key has the fingerprint {seen}, which is not the pinned one; if that change is intended, {remedy}"
    ))
}

pub async fn ask(connection: &Connection, request: &Request) -> Result<Reply, FrameError> {
    let encoded = frame::encode(request, MAX_FRAME_BYTES)?;
    let (mut requests, mut replies) = connection.open_bi().await.map_err(|_| FrameError::Closed)?;
    requests.write_all(&encoded).await.map_err(|_| FrameError::Closed)?;
    drop(requests);
    read_frame(&mut replies, MAX_FRAME_BYTES).await
}

/// The current connection, for tasks that outlive any one of them.
#[derive(Clone, Default)]
pub struct Uplink(watch::Sender<Option<Connection>>);

impl Uplink {
    pub fn set(&self, connection: Option<Connection>) {
        self.0.send_replace(connection);
    }

    pub fn current(&self) -> Option<Connection> {
        self.0.borrow().clone()
    }

    /// Asks until the master answers with anything but a failure, however many connections that takes.
    pub async fn insist(&self, request: impl Fn() -> Request) -> Reply {
        let mut connections = self.0.subscribe();
        loop {
            let connection = connections.borrow_and_update().clone();
            if let Some(connection) = connection {
                match ask(&connection, &request()).await {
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

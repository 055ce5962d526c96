//! From a master's name to a connection on which it has proved the pinned key.

use std::net::SocketAddr;
use std::time::Duration;

use brine_config::MasterAddress;
use brine_pki::{Fingerprint, Identity, MasterPin};
use brine_proto::frame::{FrameError, MAX_GREETING_BYTES};
use brine_proto::wire::{Greeting, MAX_CHAIN_BYTES, Succession, Transport};
use brine_transport::quic::{self, ConnectError};
use brine_transport::{read_frame, write_frame};
use quinn::{Connection, ConnectionError, Endpoint};
use tokio::time::{sleep, timeout};

use super::{Credentials, Dialed, UplinkError};

const RESOLVE_TIMEOUT: Duration = Duration::from_secs(10);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const PROBE_TIME: Duration = Duration::from_millis(1200);
const ADDRESSES_TRIED: usize = 32;

pub(super) fn unreachable(cause: impl std::fmt::Display) -> UplinkError {
    UplinkError::Unreachable(cause.to_string())
}

/// Returns at least one address.
pub(crate) async fn resolve(master: &MasterAddress) -> Result<Vec<SocketAddr>, UplinkError> {
    let unresolved = |cause: &dyn std::fmt::Display| unreachable(format!("cannot resolve {}: {cause}", master.host));
    let resolved = timeout(RESOLVE_TIMEOUT, tokio::net::lookup_host((master.host.as_str(), master.port))).await;
    let addresses = resolved.map_err(|late| unresolved(&late))?.map_err(|error| unresolved(&error))?;
    let addresses: Vec<_> = addresses.take(ADDRESSES_TRIED).collect();
    if addresses.is_empty() { Err(unresolved(&"it has no address")) } else { Ok(addresses) }
}

/// Waits for a handshake. Shortly before the timeout, it probes the path to explain why there is no answer.
async fn or_explain<T>(
    (address, transport): (SocketAddr, Transport),
    handshake: impl Future<Output = T>,
) -> Result<T, UplinkError> {
    if transport != Transport::Udp {
        let silent = |_| unreachable(format!("something takes connections on TCP {address}, but does not answer"));
        return timeout(HANDSHAKE_TIMEOUT, handshake).await.map_err(silent);
    }
    let explanation = async {
        sleep(HANDSHAKE_TIMEOUT.saturating_sub(PROBE_TIME)).await;
        tokio::join!(Box::pin(brine_transport::explain_silence(address)), sleep(PROBE_TIME)).0
    };
    tokio::select! {
        done = handshake => Ok(done),
        cause = explanation => Err(unreachable(cause)),
    }
}

pub(super) async fn handshake(
    Credentials { id, key, pin, .. }: &Credentials,
    endpoint: &Endpoint,
    address: SocketAddr,
    transport: Transport,
) -> Result<Dialed, UplinkError> {
    let ((identity, succession), path) = (key.load_or_create(id)?, (address, transport));
    loop {
        let expected = pin.expected()?;
        match or_explain(path, quic::connect(endpoint, path, &identity, expected)).await? {
            Ok(connection) => {
                let key = quic::peer_key(&connection).ok_or_else(|| unreachable("the master showed no key"))?;
                let seen = key.fingerprint();
                if pin.settle(seen)? != seen {
                    return Err(wrong_key(pin, seen));
                }
                if expected.is_none() {
                    tracing::info!("pinned the master's key {seen}");
                }
                return Ok(Dialed { connection, transport, succession });
            }
            Err(ConnectError::WrongKey(seen)) => {
                let chain = or_explain(path, ask_for_chain(endpoint, path, seen)).await?;
                follow_rotations(pin, &chain?)?;
                if pin.expected()? != Some(seen) {
                    return Err(wrong_key(pin, seen));
                }
            }
            Err(ConnectError::Connection(ConnectionError::LocallyClosed)) => {
                return Err(unreachable(format!("the connection to TCP {address} was closed during the handshake")));
            }
            Err(error) => return Err(unreachable(error)),
        }
    }
}

/// Asks for the master's key rotations. It uses a throwaway key, since this peer is not trusted yet.
async fn ask_for_chain(
    endpoint: &Endpoint,
    path: (SocketAddr, Transport),
    seen: Fingerprint,
) -> Result<Vec<Succession>, UplinkError> {
    let connection = quic::connect(endpoint, path, &Identity::generate(), Some(seen)).await.map_err(unreachable)?;
    question(&connection, &Greeting::WhichKey, MAX_CHAIN_BYTES).await
}

/// Sends one greeting and reads its answer, on a connection that is used for nothing else.
pub(super) async fn question<T: serde::de::DeserializeOwned>(
    connection: &Connection,
    greeting: &Greeting,
    longest_answer: usize,
) -> Result<T, UplinkError> {
    let (mut question, mut answer) = connection.open_bi().await.map_err(|_| FrameError::Closed)?;
    write_frame(&mut question, greeting, MAX_GREETING_BYTES).await?;
    Ok(read_frame(&mut answer, longest_answer).await?)
}

pub(super) fn follow_rotations(pin: &MasterPin, chain: &[Succession]) -> Result<(), UplinkError> {
    if let Some(pinned) = pin.follow(chain)? {
        tracing::info!("the master has rotated its key; pinned {pinned}");
    }
    Ok(())
}

fn wrong_key(pin: &MasterPin, seen: Fingerprint) -> UplinkError {
    let remedy = if pin.configured.is_some() {
        "correct `master_finger`, or join with a new token".to_owned()
    } else {
        format!("delete {}", pin.path.display())
    };
    UplinkError::Refused(format!(
        "its key has the fingerprint {seen}, which is not the pinned one; if that change is intended, {remedy}"
    ))
}

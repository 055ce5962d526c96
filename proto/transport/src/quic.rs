//! QUIC endpoints, tuned for many mostly idle connections.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use aws_lc_rs::hmac;
use brine_pki::{Fingerprint, Identity, MasterSecret, PublicKey, tls};
use brine_proto::wire::Transport;
use quinn::congestion::CubicConfig;
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::rustls::pki_types::CertificateDer;
use quinn::{
    Connection, ConnectionError, Endpoint, EndpointConfig, MtuDiscoveryConfig, Runtime, TokioRuntime, TransportConfig,
};
use quinn_proto::HashedConnectionIdGenerator;
use socket2::{Domain, Socket, Type};
use tokio::runtime::Handle;

use crate::probe::{AnsweringSocket, largest_datagram};
use crate::queue_limit::QueueLimit;
use crate::tunnel::DATAGRAM_BYTES;

/// A peer that has been silent for this long is gone.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// This is also how soon an idle minion learns that its master has restarted.
const KEEP_ALIVE: Duration = Duration::from_secs(3);
const RECEIVE_BUFFER_BYTES: usize = 4 << 20;
/// How many requests one minion may have open.
const STREAMS_PER_MINION: u32 = 32;
/// Used until a round trip is measured. The protocol's default of 333 ms makes one lost handshake packet cost a second.
const INITIAL_RTT: Duration = Duration::from_millis(100);
/// What a peer may have in flight before its key is accepted.
const GREETING_WINDOW_BYTES: u32 = 16 << 10;
/// What one request may send ahead of the master's reading.
const STREAM_WINDOW_BYTES: u32 = 256 << 10;
/// This is more than all streams together, so that waiting streams cannot starve the one being read.
const WINDOW_BYTES: u32 = 2 * STREAMS_PER_MINION * STREAM_WINDOW_BYTES;
/// How much unacknowledged data the master keeps for one minion.
const SEND_WINDOW_BYTES: u64 = 2 << 20;
/// What fits into an Ethernet frame, under IPv6 too.
const USUAL_DATAGRAM_BYTES: u16 = 1452;
/// The master sends these to a minion that has jumbo frames. Quinn hands the kernel ten at a time, which must fit into 64 KiB.
const JUMBO_DATAGRAM_BYTES: u16 = 6500;
/// The usual first window holds only one of those, and a lone packet is acknowledged late.
const FIRST_WINDOW_BYTES: u64 = 6 * JUMBO_DATAGRAM_BYTES as u64;

pub fn listen(address: SocketAddr, identity: &Identity, secret: &MasterSecret) -> io::Result<Endpoint> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    enlarge_receive_buffer(&socket)?;

    // With both keys kept across restarts, a new master can tell the old one's minions at once to reconnect.
    let reset_key = hmac::Key::new(hmac::HMAC_SHA256, &secret.derive("brine stateless reset 1"));
    let id_key = secret.derive("brine connection ids 1").first_chunk().copied().map_or(0, u64::from_le_bytes);
    let mut config = EndpointConfig::new(Arc::new(reset_key));
    config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(id_key)));
    config.min_reset_interval(Duration::ZERO);
    let _on_own_thread = receiving_thread()?.enter();
    let socket = Arc::new(AnsweringSocket(TokioRuntime.wrap_udp_socket(socket.into())?));
    Endpoint::new_with_abstract_socket(
        config,
        Some(server_config(identity, Transport::Udp)?),
        socket,
        Arc::new(TokioRuntime),
    )
}

/// The socket is read here. As one task among thousands, the reader would wait its turn while the buffer overflowed.
fn receiving_thread() -> io::Result<&'static Handle> {
    static THREAD: OnceLock<Handle> = OnceLock::new();
    if let Some(handle) = THREAD.get() {
        return Ok(handle);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name("udp".to_owned()).spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(THREAD.get_or_init(|| handle))
}

pub fn server_config(identity: &Identity, carrier: Transport) -> io::Result<quinn::ServerConfig> {
    let crypto = QuicServerConfig::try_from(tls::server_config(identity).map_err(io::Error::other)?);
    let mut server = quinn::ServerConfig::with_crypto(Arc::new(crypto.map_err(io::Error::other)?));
    let mut transport = common_transport(carrier);
    transport
        .max_concurrent_bidi_streams(1_u8.into())
        .receive_window(GREETING_WINDOW_BYTES.into())
        .stream_receive_window(STREAM_WINDOW_BYTES.into())
        .send_window(SEND_WINDOW_BYTES);
    if carrier == Transport::Udp {
        let mut search = MtuDiscoveryConfig::default();
        search.upper_bound(JUMBO_DATAGRAM_BYTES);
        let mut cubic = CubicConfig::default();
        cubic.initial_window(FIRST_WINDOW_BYTES);
        transport.mtu_discovery_config(Some(search)).congestion_controller_factory(Arc::new(cubic));
    }
    server.transport_config(Arc::new(transport));
    Ok(server)
}

fn enlarge_receive_buffer(socket: &Socket) -> io::Result<()> {
    socket.set_recv_buffer_size(RECEIVE_BUFFER_BYTES)?;
    // Linux reports twice what it grants.
    let granted = socket.recv_buffer_size()? / 2;
    if granted < RECEIVE_BUFFER_BYTES {
        tracing::warn!(
            "the UDP receive buffer is limited to {granted} bytes, which is too small for more than a few hundred \
             minions; raise it with `sysctl net.core.rmem_max={RECEIVE_BUFFER_BYTES}`"
        );
    }
    Ok(())
}

/// Lifts the limits that restrict a peer to sending its greeting.
pub fn open_up(connection: &Connection) {
    connection.set_max_concurrent_bi_streams(STREAMS_PER_MINION.into());
    connection.set_receive_window(WINDOW_BYTES.into());
}

fn common_transport(carrier: Transport) -> TransportConfig {
    let mut transport = TransportConfig::default();
    transport
        .max_idle_timeout(IDLE_TIMEOUT.try_into().ok())
        .initial_rtt(INITIAL_RTT)
        .max_concurrent_uni_streams(0_u8.into())
        .datagram_receive_buffer_size(None);
    if carrier != Transport::Udp {
        // A stream has no MTU to find.
        transport.initial_mtu(DATAGRAM_BYTES).min_mtu(DATAGRAM_BYTES).mtu_discovery_config(None);
        transport.congestion_controller_factory(Arc::new(QueueLimit::up_to(SEND_WINDOW_BYTES)));
    }
    transport
}

/// A socket on a fresh port, from which `master` can be reached.
pub(crate) fn client_socket(master: SocketAddr) -> io::Result<UdpSocket> {
    let any: std::net::IpAddr =
        if master.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    UdpSocket::bind((any, 0))
}

pub fn client_endpoint(master: SocketAddr) -> io::Result<Endpoint> {
    let socket = Socket::from(client_socket(master)?);
    // A larger buffer makes downloads quicker, but they work without it.
    let _ = socket.set_recv_buffer_size(RECEIVE_BUFFER_BYTES);
    // The master probes the path up to this size, so it wastes no probes where the first link is too small for them.
    let accepted = largest_datagram(master).unwrap_or(0).clamp(USUAL_DATAGRAM_BYTES, JUMBO_DATAGRAM_BYTES);
    let mut config = EndpointConfig::default();
    config.max_udp_payload_size(accepted).map_err(io::Error::other)?;
    Endpoint::new(config, None, socket.into(), Arc::new(TokioRuntime))
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("its key has the fingerprint {0}, which is not the pinned one")]
    WrongKey(Fingerprint),
    #[error(transparent)]
    Connection(#[from] ConnectionError),
    #[error("{0}")]
    Setup(String),
}

pub async fn connect(
    endpoint: &Endpoint,
    (master, carrier): (SocketAddr, Transport),
    identity: &Identity,
    expected: Option<Fingerprint>,
) -> Result<Connection, ConnectError> {
    let setup = |error: &dyn std::error::Error| ConnectError::Setup(error.to_string());
    let (tls, check) = tls::client_config(identity, expected).map_err(|error| setup(&error))?;
    let mut config =
        quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).map_err(|error| setup(&error))?));
    let mut transport = common_transport(carrier);
    transport.keep_alive_interval(Some(KEEP_ALIVE)).max_concurrent_bidi_streams(0_u8.into());
    config.transport_config(Arc::new(transport));
    let connecting = endpoint.connect_with(config, master, "master").map_err(|error| setup(&error))?;
    connecting.await.map_err(|error| check.refused().map_or(error.into(), ConnectError::WrongKey))
}

/// The key that the peer proved in the handshake.
pub fn peer_key(connection: &Connection) -> Option<PublicKey> {
    PublicKey::from_der(connection.peer_identity()?.downcast_ref::<Vec<CertificateDer<'_>>>()?.first()?)
}

//! Connects thousands of clients from one process.

use std::net::SocketAddr;
use std::time::Duration;

use brine_pki::Identity;
use brine_transport::quic;
use quinn::{Connection, Endpoint};
use tokio::sync::Semaphore;

/// Few enough that a burst to all of them fits a socket's buffer.
const CLIENTS_PER_SOCKET: usize = 64;
/// Real minions each have a processor for their half of a handshake. These share the server's.
const HANDSHAKES_IN_FLIGHT: usize = 256;
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(5);

pub struct Crowd {
    endpoints: Vec<Endpoint>,
    handshakes: Semaphore,
}

impl Crowd {
    /// For servers of this one's address family.
    pub fn new(server: SocketAddr, clients: usize) -> std::io::Result<Self> {
        let endpoints = (0..clients.div_ceil(CLIENTS_PER_SOCKET)).map(|_| quic::client_endpoint(server));
        Ok(Self { endpoints: endpoints.collect::<Result<_, _>>()?, handshakes: Semaphore::new(HANDSHAKES_IN_FLIGHT) })
    }

    /// Trusts any server.
    pub async fn connect(&self, server: SocketAddr, client: usize, identity: &Identity) -> Result<Connection, String> {
        let _turn = self.handshakes.acquire().await;
        let connecting = quic::connect(
            &self.endpoints[client % self.endpoints.len()],
            (server, brine_proto::wire::Transport::Udp),
            identity,
            None,
        );
        tokio::time::timeout(HANDSHAKE_PATIENCE, connecting)
            .await
            .map_err(|late| late.to_string())?
            .map_err(|error| error.to_string())
    }
}

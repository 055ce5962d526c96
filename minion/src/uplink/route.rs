//! Chooses between UDP and TCP. UDP is preferred, since it has no connection for a middlebox to cut, and a lost packet
//! holds up only one request.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use brine_config::{MasterAddress, MinionConfig};
use brine_host::http::Proxy;
use brine_proto::wire::Transport;
use brine_transport::{blocking, is_answering, quic, tunnel};
use quinn::Connection;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::handshake::{handshake, unreachable};
use super::roaming::{ResolvedMaster, Silence};
use super::{Credentials, Dial, Dialed, UplinkError};

/// UDP has this long by itself, before a probe asks whether it gets through at all.
const HEAD_START: Duration = Duration::from_millis(300);
/// A master that has just started answers both at once.
const PREFERENCE: Duration = Duration::from_millis(150);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// The pauses between tries of UDP while the minion is on TCP.
pub(crate) const FIRST_UDP_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_UDP_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct Route {
    /// `None` leaves the choice to the minion.
    pub only: Option<Transport>,
    pub proxy: Proxy,
}

impl Route {
    pub(crate) fn of(config: &MinionConfig) -> Self {
        Self { only: config.transport.only(), proxy: crate::settings::proxy_of(config) }
    }

    pub(crate) fn may_use_proxy(&self) -> bool {
        self.only != Some(Transport::Udp) && self.proxy.url().is_some()
    }
}

/// Puts `words` before the reason why a master cannot be reached.
fn after(words: &str, error: UplinkError) -> UplinkError {
    match error {
        UplinkError::Unreachable(cause) => unreachable(format!("{words} {cause}")),
        refused @ UplinkError::Refused(_) => refused,
    }
}

impl Credentials {
    async fn over_udp(&self, address: SocketAddr) -> Result<Dialed, UplinkError> {
        handshake(self, &quic::client_endpoint(address).map_err(unreachable)?, address, Transport::Udp).await
    }

    async fn over_stream(&self, stream: TcpStream, address: SocketAddr) -> Result<Dialed, UplinkError> {
        handshake(self, &tunnel::over_tcp(stream, address, None).map_err(unreachable)?, address, Transport::Tcp).await
    }

    async fn over_proxy(&self, master: &MasterAddress, address: SocketAddr) -> Result<Dialed, UplinkError> {
        let (proxy, destination) = (self.route.proxy.clone(), master.to_string());
        let dialed = async {
            let stream = blocking(move || proxy.tunnel(&destination, CONNECT_TIMEOUT)).await.map_err(unreachable)?;
            let stream = stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream));
            self.over_stream(stream.map_err(unreachable)?, address).await
        };
        dialed.await.map_err(|error| after("TCP through the proxy failed:", error))
    }

    /// A proxy that is meant for downloads may refuse the master's port, so the direct way is tried too.
    async fn over_tcp(&self, master: &MasterAddress, address: SocketAddr) -> Result<Dialed, UplinkError> {
        let direct = async {
            match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
                Ok(Ok(stream)) => self.over_stream(stream, address).await,
                Ok(Err(error)) => Err(unreachable(format!("cannot connect to TCP {address}: {error}"))),
                Err(_) => Err(unreachable(format!("no answer from TCP {address}"))),
            }
        };
        if !self.route.may_use_proxy() {
            return direct.await;
        }
        match self.over_proxy(master, address).await {
            Err(UplinkError::Unreachable(cause)) => direct.await.map_err(|error| after(&format!("{cause};"), error)),
            settled => settled,
        }
    }

    async fn over_either(&self, master: &MasterAddress, address: SocketAddr) -> Result<Dialed, UplinkError> {
        let (mut udp, mut tcp) = (pin!(self.over_udp(address)), pin!(self.over_tcp(master, address)));
        let unless_udp_answers = async {
            sleep(HEAD_START).await;
            // A master that is merely busy must not get every minion twice.
            if is_answering(address).await { std::future::pending().await } else { tcp.as_mut().await }
        };
        let (by_udp, by_tcp) = tokio::select! {
            by_udp = &mut udp => match by_udp {
                Err(UplinkError::Unreachable(_)) => (by_udp, tcp.await),
                settled => return settled,
            },
            by_tcp = unless_udp_answers => match by_tcp {
                Ok(dialed) => return Ok(timeout(PREFERENCE, udp).await.ok().and_then(Result::ok).unwrap_or(dialed)),
                Err(UplinkError::Unreachable(_)) => (udp.await, by_tcp),
                refused => return refused,
            },
        };
        match (by_udp, by_tcp) {
            (Err(UplinkError::Unreachable(udp)), Err(UplinkError::Unreachable(tcp))) => {
                Err(unreachable(format!("{udp}; {tcp}")))
            }
            (Err(UplinkError::Unreachable(_)), settled) | (settled, _) => settled,
        }
    }

    /// Returns a connection to the same master by the other transport: by TCP once UDP has fallen silent, and by UDP
    /// once that gets through again. UDP is first tried after `pause`.
    pub(crate) async fn await_other_transport(
        &self,
        (master, address): &ResolvedMaster,
        (present, transport): (&Connection, Transport),
        mut pause: Duration,
    ) -> Dialed {
        if self.route.only.is_some() {
            return std::future::pending().await;
        }
        let mut silence = Silence::of(present);
        loop {
            if transport == Transport::Udp {
                silence.wait().await;
                if let Ok(dialed) = Box::pin(self.over_tcp(master, *address)).await
                    && silence.goes_on()
                {
                    return dialed;
                }
            } else {
                sleep(pause.mul_f64(0.75 + 0.25 * fastrand::f64())).await;
                pause = (2 * pause).min(LONGEST_UDP_PAUSE);
                if *address != tunnel::NO_ADDRESS
                    && is_answering(*address).await
                    && let Ok(dialed) = Box::pin(self.over_udp(*address)).await
                {
                    return dialed;
                }
            }
        }
    }
}

impl Dial for Arc<Credentials> {
    async fn dial(&self, master: &MasterAddress, address: SocketAddr) -> Result<Dialed, UplinkError> {
        match self.route.only {
            Some(Transport::Udp) => Box::pin(self.over_udp(address)).await,
            Some(_) => Box::pin(self.over_tcp(master, address)).await,
            None => Box::pin(self.over_either(master, address)).await,
        }
    }

    async fn dial_by_name(&self, master: &MasterAddress, unresolved: UplinkError) -> Result<Dialed, UplinkError> {
        if !self.route.may_use_proxy() {
            return Err(unresolved);
        }
        let dialed = Box::pin(self.over_proxy(master, tunnel::NO_ADDRESS)).await;
        dialed.map_err(|error| after(&format!("{unresolved};"), error))
    }
}

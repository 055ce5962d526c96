//! The master's side of minions' connections.
//!
//! [`Gateway`] takes QUIC over UDP, over TCP and from operators' `ssh`. It takes each peer's identity from its TLS session, and limits what one minion or one
//! stranger may cost. What a request means is left to the core's [`MinionService`].

mod acceptor;
mod bootstrap;
mod limits;
mod orders;
mod pushes;
mod requests;
mod session;
mod shared;
mod tcp;
mod uploads;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use brine_config::MasterConfig;
use brine_core::MinionService;
use brine_core::fleet::master_key::PresentKey;
use brine_master_api::{Refusal, SshTarget};
use brine_pki::{MasterKey, MasterSecret};
use brine_proto::wire::Transport;
use brine_setup::RetentionClock;
use brine_transport::{blocking, quic, tunnel};
use parking_lot::Mutex;
use quinn::{Endpoint, ServerConfig};
use tokio::net::UnixStream;

use self::shared::{Shared, Via};

const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
const UNFINISHED_UPLOAD_LIFE: Duration = Duration::from_secs(86_400);
/// A master that stops waits this long for its minions to hear of it.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Gateway {
    /// `None` for a master that serves only the hosts that `ssh` reaches.
    endpoint: Option<Endpoint>,
    tunnel_config: Arc<Mutex<ServerConfig>>,
    name: String,
}

/// Takes the sessions that operators carry over SSH.
#[derive(Clone)]
pub struct SshGateway(Arc<Shared>);

impl SshGateway {
    /// The caller has checked that the stream's owner may speak for that host. Returns when the stream has ended.
    pub async fn serve(&self, stream: UnixStream, target: SshTarget) {
        let config = self.0.tunnel_config.lock().clone();
        if let Ok(endpoint) = tunnel::open(stream.into_split(), tunnel::NO_ADDRESS, Some(config)) {
            acceptor::accept(self.0.clone(), endpoint, Via::Ssh(Arc::new(target))).await;
        }
    }
}

impl Gateway {
    /// Opens no port.
    pub fn for_ssh_alone(key: &MasterKey) -> Result<Self, Refusal> {
        let config = quic::server_config(&key.identity, Transport::Tcp).map_err(Refusal::invalid)?;
        let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Ok(Self { endpoint: None, tunnel_config: Arc::new(Mutex::new(config)), name })
    }

    /// Binds the UDP port. Nobody is answered until [`Self::serve`] is called.
    pub fn listen(config: &MasterConfig, key: &MasterKey, secret: &MasterSecret) -> Result<Self, Refusal> {
        let address = SocketAddr::new(config.interface.0, config.port);
        let Self { tunnel_config, name: host, .. } = Self::for_ssh_alone(key)?;
        let name =
            if address.ip().is_unspecified() { format!("{host}:{}", address.port()) } else { address.to_string() };
        // Each master has reset keys of its own, or one could be made to reset the connections of another.
        let endpoint = quic::listen(address, &key.identity, &secret.for_master(&format!("{host} {address}"))).map_err(
            |error| {
                let hint = match error.kind() {
                    ErrorKind::AddrInUse => "stop what uses it, or set `port` in master.yaml",
                    _ => "check `interface` and `port` in master.yaml",
                };
                Refusal::invalid(format!("cannot listen on UDP {address}: {error}")).hint(hint)
            },
        )?;
        Ok(Self { endpoint: Some(endpoint), tunnel_config, name })
    }

    /// The master's name, which is where it listens.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The core calls this when the master's key is rotated.
    pub fn key_presenter(&self) -> PresentKey {
        let (endpoint, tunnel_config) = (self.endpoint.clone(), self.tunnel_config.clone());
        Box::new(move |key| {
            let on_udp = quic::server_config(&key.identity, Transport::Udp)?;
            *tunnel_config.lock() = quic::server_config(&key.identity, Transport::Tcp)?;
            endpoint.as_ref().inspect(|endpoint| endpoint.set_server_config(Some(on_udp)));
            Ok(())
        })
    }

    /// Starts accepting minions. Call this after the HTTP ports are bound, since one of them may have the same number.
    pub fn serve(&self, core: Arc<MinionService>, retention: Arc<RetentionClock>) -> Result<SshGateway, Refusal> {
        let shared = Arc::new(Shared::new(core, self.tunnel_config.clone()));
        if let Some(endpoint) = &self.endpoint {
            let address = endpoint.local_addr().map_err(Refusal::invalid)?;
            tokio::spawn(acceptor::accept(shared.clone(), endpoint.clone(), Via::Udp));
            match tcp::listen(address) {
                Ok(listener) => drop(tokio::spawn(tcp::accept(shared.clone(), listener))),
                Err(error) => {
                    tracing::warn!("no minion can fall back to TCP, since {address} cannot be bound: {error}")
                }
            }
            tracing::info!("listening on UDP {address} with the key {}", shared.core.master_keys.fingerprint());
        }
        let over_ssh = SshGateway(shared.clone());
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(SWEEP_INTERVAL).await;
                shared.limits.forget_unused();
                let (config, idle) = (shared.core.config.get(), retention.safe_age(UNFINISHED_UPLOAD_LIFE));
                blocking(move || uploads::sweep(&config.data_dir, idle)).await;
            }
        });
        Ok(over_ssh)
    }

    /// The tunnels end with the process, which their minions notice at once.
    pub async fn close(self) {
        let Some(endpoint) = self.endpoint else { return };
        endpoint.close(0_u8.into(), b"the master is stopping");
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, endpoint.wait_idle()).await;
    }
}

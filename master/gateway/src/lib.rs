//! The master's side of minions' connections.
//!
//! [`Gateway`] listens for QUIC, takes each peer's identity from its TLS session, and limits what one minion or one
//! stranger may cost. What a request means is left to the core's [`MinionService`].

mod acceptor;
mod limits;
mod orders;
mod pushes;
mod requests;
mod session;
mod shared;
mod uploads;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use brine_config::MasterConfig;
use brine_core::MinionService;
use brine_core::fleet::master_key::PresentKey;
use brine_master_api::Refusal;
use brine_pki::{MasterKey, MasterSecret};
use brine_setup::RetentionClock;
use brine_transport::{blocking, quic};
use quinn::Endpoint;

use self::shared::Shared;

const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
const UNFINISHED_UPLOAD_LIFE: Duration = Duration::from_secs(86_400);
/// A master that stops waits this long for its minions to hear of it.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Gateway {
    endpoint: Endpoint,
    name: String,
}

impl Gateway {
    /// Binds the port. Nobody is answered until [`Self::serve`] is called.
    pub fn listen(config: &MasterConfig, key: &MasterKey, secret: &MasterSecret) -> Result<Self, Refusal> {
        let address = SocketAddr::new(config.interface.0, config.port);
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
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
        Ok(Self { endpoint, name })
    }

    /// The master's name, which is where it listens.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The core calls this when the master's key is rotated.
    pub fn key_presenter(&self) -> PresentKey {
        let endpoint = self.endpoint.clone();
        Box::new(move |key| quic::server_config(&key.identity).map(|server| endpoint.set_server_config(Some(server))))
    }

    /// Starts accepting minions.
    pub fn serve(&self, core: Arc<MinionService>, retention: Arc<RetentionClock>) -> Result<(), Refusal> {
        let address = self.endpoint.local_addr().map_err(Refusal::invalid)?;
        tracing::info!("listening on UDP {address} with the key {}", core.master_keys.fingerprint());
        let shared = Arc::new(Shared::new(core));
        tokio::spawn(acceptor::accept(shared.clone(), self.endpoint.clone()));
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(SWEEP_INTERVAL).await;
                shared.limits.forget_unused();
                let (config, idle) = (shared.core.config.get(), retention.safe_age(UNFINISHED_UPLOAD_LIFE));
                blocking(move || uploads::sweep(&config.data_dir, idle)).await;
            }
        });
        Ok(())
    }

    pub async fn close(self) {
        self.endpoint.close(0_u8.into(), b"the master is stopping");
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.endpoint.wait_idle()).await;
    }
}

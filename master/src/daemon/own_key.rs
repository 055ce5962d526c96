//! The master's own key, which can be replaced while it serves.

use std::sync::Arc;

use brine_config::MasterConfig;
use brine_console::Failure;
use brine_pki::{Fingerprint, MasterKey};
use brine_proto::wire::Succession;
use brine_transport::{DataDir, blocking, quic};
use parking_lot::Mutex;
use quinn::Endpoint;

use crate::control::Refusal;

pub(crate) fn load(config: &MasterConfig) -> Result<MasterKey, Failure> {
    DataDir::create(&config.data_dir).map_err(Failure::usage)?;
    MasterKey::load_or_create(&config.data_dir.join("pki")).map_err(Failure::usage)
}

pub(super) struct OwnKey {
    current: Mutex<Arc<MasterKey>>,
    endpoint: Endpoint,
    rotating: tokio::sync::Mutex<()>,
}

impl OwnKey {
    pub(super) fn new(key: MasterKey, endpoint: Endpoint) -> Self {
        Self { current: Mutex::new(Arc::new(key)), endpoint, rotating: tokio::sync::Mutex::default() }
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        self.current.lock().identity.public_key().fingerprint()
    }

    pub(super) fn chain(&self) -> Vec<Succession> {
        self.current.lock().chain.clone()
    }

    /// Later handshakes show the new key. Sessions that are open go on.
    pub(super) async fn rotate(&self) -> Result<Fingerprint, Refusal> {
        let _alone = self.rotating.lock().await;
        let old = self.current.lock().clone();
        let new = Arc::new(blocking(move || old.rotate()).await.map_err(Refusal::unable)?);
        let server = quic::server_config(&new.identity).map_err(Refusal::unable)?;
        *self.current.lock() = new;
        self.endpoint.set_server_config(Some(server));
        Ok(self.fingerprint())
    }
}

//! The configuration, which a reload replaces while the master runs.

use std::sync::Arc;

use brine_config::MasterConfig;
use tokio::sync::watch;

#[derive(Clone)]
pub struct LiveConfig(watch::Sender<Arc<MasterConfig>>);

impl LiveConfig {
    pub(crate) fn new(config: MasterConfig) -> Self {
        Self(watch::Sender::new(Arc::new(config)))
    }

    /// The configuration as it is now.
    pub fn get(&self) -> Arc<MasterConfig> {
        self.0.borrow().clone()
    }

    /// Signals after each reload.
    pub fn reloads(&self) -> watch::Receiver<Arc<MasterConfig>> {
        self.0.subscribe()
    }

    pub(crate) fn replace(&self, config: MasterConfig) {
        self.0.send_replace(Arc::new(config));
    }
}

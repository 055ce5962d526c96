//! The daemon's grains: detected now and then, and sent to the master when they change.

use std::sync::Arc;
use std::time::Duration;

use brine_modules::grains::{self, Collected, GrainSources};
use brine_proto::wire::{Request, SETTINGS_IN_GRAINS};
use brine_proto::{Map, frame};
use brine_transport::blocking;
use parking_lot::Mutex;

use super::Daemon;
use crate::uplink::{Uplink, ask};

const DETECT_INTERVAL: Duration = Duration::from_secs(600);

pub(super) struct Grains {
    sources: Mutex<GrainSources>,
    detected: Mutex<Collected>,
    /// With the configured and stored grains laid over them.
    encoded: Mutex<Vec<u8>>,
    /// Keeps an older set from overtaking a newer one.
    updating: tokio::sync::Mutex<()>,
}

impl Grains {
    pub(super) async fn detect(sources: GrainSources) -> Self {
        let grains = Self {
            sources: Mutex::new(sources),
            detected: Mutex::default(),
            encoded: Mutex::default(),
            updating: tokio::sync::Mutex::default(),
        };
        grains.update(true, &Uplink::default()).await;
        grains
    }

    pub(super) fn set_sources(&self, sources: GrainSources) {
        *self.sources.lock() = sources;
    }

    pub(super) fn detected(&self) -> (Map, Vec<String>) {
        let Collected { grains, warnings } = self.detected.lock().clone();
        (grains, warnings)
    }

    pub(super) fn encoded(&self) -> Vec<u8> {
        self.encoded.lock().clone()
    }

    /// Reads the grains that a job may have set, after detecting the others again if `detect`.
    pub(super) async fn update(&self, detect: bool, uplink: &Uplink) {
        let _alone = self.updating.lock().await;
        let (sources, known) = (self.sources.lock().clone(), self.detected.lock().clone());
        let (detected, layered) = blocking(move || {
            let detected = if detect { grains::detect(&sources) } else { known };
            let mut found = detected.grains.clone();
            found.extend(grains::persisted::load_trees(&sources.data_dir));
            let mut layered = grains::layer(found, &sources);
            if !sources.reported_settings.is_empty() {
                layered.grains.insert(SETTINGS_IN_GRAINS, sources.reported_settings);
            }
            (detected, layered)
        })
        .await;
        for warning in detected.warnings.iter().chain(&layered.warnings).filter(|_| detect) {
            tracing::warn!("{warning}");
        }
        *self.detected.lock() = detected;
        let encoded = frame::to_bytes(&layered.grains);
        let changed = std::mem::replace(&mut *self.encoded.lock(), encoded.clone()) != encoded;
        // If this does not arrive, the connection has ended, and the next one begins by comparing grains.
        if let Some(connection) = uplink.current().filter(|_| changed) {
            let _ = ask(&connection, &Request::Grains(encoded.into())).await;
        }
    }
}

pub(super) async fn keep_fresh(daemon: Arc<Daemon>) {
    loop {
        tokio::time::sleep(DETECT_INTERVAL).await;
        daemon.grains.update(true, &daemon.uplink).await;
        daemon.worked.notify_one();
    }
}

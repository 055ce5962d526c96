//! The daemon's grains: detected now and then, and sent to the master when they change.

use brine_builtin::grains::{self, Collected, GrainSources};
use brine_proto::wire::{Reply, Request, SETTINGS_IN_GRAINS};
use brine_proto::{Map, frame};
use brine_transport::blocking;
use parking_lot::Mutex;

use crate::uplink::{Outgoing, Uplink};

pub(super) struct Grains {
    sources: Mutex<GrainSources>,
    detected: Mutex<Collected>,
    /// The detected grains with the configured and stored ones laid over them.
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
        if changed {
            send(encoded, uplink).await;
        }
    }

    /// Sends the grains again, because they changed while a session was starting with older ones.
    pub(super) async fn send_again(&self, uplink: &Uplink) {
        let _alone = self.updating.lock().await;
        send(self.encoded(), uplink).await;
    }
}

/// A failure needs no retry: the connection has ended, and the next one begins by comparing grains.
async fn send(encoded: Vec<u8>, uplink: &Uplink) {
    if let Some(link) = uplink.current()
        && let Ok(Reply::Failed(cause)) = Outgoing::new(&Request::Grains(encoded.into())).send(&link, None).await
    {
        tracing::warn!("the master did not store the grains: {cause}");
    }
}

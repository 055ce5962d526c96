//! The daemon's grains: detected now and then, and sent to the master when they change.

use brine_api::standby;
use brine_builtin::grains::{self, Collected};
use brine_extensions::SaltInventory;
use brine_proto::wire::{Reply, Request, SETTINGS_IN_GRAINS, STANDBY};
use brine_proto::{Map, frame};
use brine_transport::blocking;
use parking_lot::Mutex;

use crate::settings::Settings;
use crate::uplink::{Outgoing, Uplink};

pub(super) struct Grains {
    settings: Mutex<Settings>,
    detected: Mutex<Collected>,
    salt: Mutex<Option<SaltInventory>>,
    /// The detected grains with the configured and stored ones laid over them.
    encoded: Mutex<Vec<u8>>,
    /// Keeps an older set from overtaking a newer one.
    updating: tokio::sync::Mutex<()>,
}

impl Grains {
    pub(super) async fn detect(settings: Settings) -> Self {
        let grains = Self {
            settings: Mutex::new(settings),
            salt: Mutex::default(),
            detected: Mutex::default(),
            encoded: Mutex::default(),
            updating: tokio::sync::Mutex::default(),
        };
        grains.update(true, &Uplink::default()).await;
        grains
    }

    pub(super) fn set_settings(&self, settings: Settings) {
        *self.settings.lock() = settings;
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
        let (settings, known, salt) =
            (self.settings.lock().clone(), self.detected.lock().clone(), self.salt.lock().clone());
        let (detected, layered, salt) = blocking(move || {
            let mut sources = settings.grain_sources();
            let detected = if detect { grains::detect(&sources) } else { known };
            let mut found = detected.grains.clone();
            found.extend(grains::persisted::load_trees(&sources.data_dir));
            let mut layered = grains::layer(found, &sources);
            let salt = if detect { settings.salt_inventory(&layered.grains) } else { salt };
            sources.reported_settings.extend(salt.clone().map(|salt| ("salt", salt.0)));
            sources.reported_settings.extend(standby::is_on(&sources.data_dir).then_some((STANDBY, true)));
            if !sources.reported_settings.is_empty() {
                layered.grains.insert(SETTINGS_IN_GRAINS, sources.reported_settings);
            }
            (detected, layered, salt)
        })
        .await;
        for warning in detected.warnings.iter().chain(&layered.warnings).filter(|_| detect) {
            tracing::warn!("{warning}");
        }
        (*self.detected.lock(), *self.salt.lock()) = (detected, salt);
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

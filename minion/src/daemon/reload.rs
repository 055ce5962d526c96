//! SIGHUP: the daemon reads its configuration again. Jobs that have begun keep the settings that they began with.

use std::sync::Arc;

use brine_config::{LogLevel, MinionConfig};
use brine_console::Failure;
use tokio::signal::unix::Signal;

use super::Daemon;
use crate::settings::Settings;
use crate::uplink::Uplink;

pub(super) struct Configured {
    pub(super) config: MinionConfig,
    pub(super) settings: Settings,
}

impl Configured {
    /// `level` is the command line's, which wins.
    pub(super) fn new(mut config: MinionConfig, level: Option<LogLevel>) -> Result<Self, Failure> {
        config.masters()?;
        config.log_level = level.or(config.log_level);
        Ok(Self { settings: Settings::new(&config, "salt-minion")?, config })
    }

    fn read_again(&self, level: Option<LogLevel>) -> Result<Self, Failure> {
        let new = Self::new(MinionConfig::load(Some(&self.config.folder))?, level)?;
        if new.config.data_dir != self.config.data_dir {
            return Err(Failure::usage("a change of `data_dir` needs a restart"));
        }
        Ok(new)
    }

    fn has_same_session(&self, other: &Self) -> bool {
        self.settings.id == other.settings.id
            && self.config.master == other.config.master
            && self.config.master_finger == other.config.master_finger
    }
}

/// Reloads on each signal, and returns once that calls for another session with a master.
pub(super) async fn until_session_changes(daemon: &Daemon, hangups: &mut Signal, level: Option<LogLevel>) {
    loop {
        hangups.recv().await;
        let old = daemon.configured();
        let new = match old.read_again(level) {
            Ok(new) => Arc::new(new),
            Err(failure) => {
                tracing::error!("the configuration was not reloaded, and the old one stays: {}", failure.message);
                continue;
            }
        };
        *daemon.configured.lock() = new.clone();
        daemon.grains.set_sources(new.settings.grain_sources());
        let same_session = new.has_same_session(&old);
        // The grains of a new id are not the old session's to store.
        let uplink = if same_session { daemon.uplink.clone() } else { Uplink::default() };
        daemon.grains.update(true, &uplink).await;
        tracing::info!("reloaded the configuration");
        brine_setup::log_at(new.config.log_level);
        if !same_session {
            return;
        }
    }
}

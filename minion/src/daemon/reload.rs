//! SIGHUP: the daemon reads its configuration again. Jobs that have begun keep the settings that they began with.

use std::sync::Arc;

use brine_config::LogLevel;
use tokio::signal::unix::Signal;

use super::state::Daemon;
use crate::uplink::Uplink;

/// Reloads on each signal, and returns when the new configuration needs a new session with a master.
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
        daemon.grains.set_settings(new.settings.clone());
        let same_session = new.has_same_session(&old);
        // If the id has changed, the old session must not store the new grains.
        let uplink = if same_session { daemon.uplink.clone() } else { Uplink::default() };
        daemon.grains.update(true, &uplink).await;
        daemon.definitions.read(&new).await;
        daemon.definitions.refresh();
        daemon.drift.tell(super::drift::Input::Reloaded);
        tracing::info!("reloaded the configuration");
        brine_setup::log_at(new.config.log_level);
        if !same_session {
            return;
        }
    }
}

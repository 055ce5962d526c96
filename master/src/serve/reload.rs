//! Reads the configuration again on SIGHUP, without dropping a connection.

use std::sync::Arc;

use brine_config::MasterConfig;
use brine_console::Failure;
use brine_core::jobs::schedule;
use brine_core::{Core, database};
use brine_store::Clock;
use brine_transport::{LocalSocket, blocking};
use tokio::signal::unix::Signal;

use super::publishers;
use crate::refusals::startup_failure;
use crate::socket_path::local_socket;

/// The daemon reads these settings only when it starts.
const READ_AT_START: [&str; 8] =
    ["interface", "port", "data_dir", "store", "http", "rest_cherrypy", "returners", "log_level"];

pub(crate) fn validate(config: &MasterConfig) -> Result<(), Failure> {
    config.validate()?;
    database::address(config).map_err(startup_failure)?;
    config
        .listeners()
        .iter()
        .try_for_each(|settings| brine_http::check_certificate(settings, &config.folder))
        .map_err(startup_failure)?;
    brine_http::salt_api::validate(config).map_err(startup_failure)?;
    brine_core::sharing::validate(config).map_err(startup_failure)?;
    schedule::validate(config, &Clock::system()).map_err(startup_failure)?;
    publishers::validate(config)
}

/// With an access list, every user can reach the socket, and the daemon asks the kernel who has connected.
pub(super) fn set_socket_access(socket: &LocalSocket, config: &MasterConfig) -> Result<(), Failure> {
    let opened = socket.open_to_others(!config.publisher_acl.is_empty());
    opened.map_err(|error| Failure::usage(format!("cannot set who may reach {}: {error}", socket.path().display())))
}

pub(super) async fn on_hangup(core: Arc<Core>, mut hangups: Signal) {
    let first = core.config.get();
    while hangups.recv().await.is_some() {
        let (reloaded, first) = (core.clone(), first.clone());
        match blocking(move || reload(&reloaded, &first)).await {
            Ok(()) => {
                // If the store is away, the reactor does this when it is back.
                let _ = brine_workers::prepare_reactor(&core).await;
                tracing::info!("reloaded the configuration");
            }
            Err(failure) => tracing::error!("kept the old configuration: {}", failure.message),
        }
    }
}

fn reload(core: &Core, first: &MasterConfig) -> Result<(), Failure> {
    let mut config = MasterConfig::load(Some(&first.folder))?;
    for key in READ_AT_START.into_iter().filter(|key| config.differs_in(key, first)) {
        tracing::warn!("`{key}` has changed, which takes a restart");
    }
    config.data_dir = first.data_dir.clone();
    validate(&config)?;
    set_socket_access(&local_socket(&config), &config)?;
    core.reload(config);
    Ok(())
}

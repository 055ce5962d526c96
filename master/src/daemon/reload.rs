//! Reads the configuration again on SIGHUP, without dropping a connection.

use std::sync::Arc;

use brine_config::MasterConfig;
use brine_console::Failure;
use brine_transport::{LocalSocket, blocking};
use tokio::signal::unix::Signal;

use super::{Master, http, publishers, schedules, storage};
use crate::control;

/// What the daemon builds once from its settings.
const READ_AT_START: [&str; 7] = ["interface", "port", "data_dir", "store", "http", "returners", "log_level"];

pub(crate) fn validate(config: &MasterConfig) -> Result<(), Failure> {
    config.validate()?;
    storage::address(config)?;
    config.http.iter().try_for_each(|settings| http::check_certificate(settings, &config.folder))?;
    schedules::validate(config)?;
    publishers::validate(config)
}

/// With an access list, every user can reach the socket, and the daemon asks the kernel who has.
pub(super) fn set_socket_access(socket: &LocalSocket, config: &MasterConfig) -> Result<(), Failure> {
    let opened = socket.open_to_others(!config.publisher_acl.is_empty());
    opened.map_err(|error| Failure::usage(format!("cannot set who may reach {}: {error}", socket.path().display())))
}

pub(super) async fn on_hangup(master: Arc<Master>, mut hangups: Signal) {
    let first = master.config();
    while hangups.recv().await.is_some() {
        let (master, first) = (master.clone(), first.clone());
        match blocking(move || reload(&master, &first)).await {
            Ok(()) => tracing::info!("reloaded the configuration"),
            Err(failure) => tracing::error!("kept the old configuration: {}", failure.message),
        }
    }
}

fn reload(master: &Master, first: &MasterConfig) -> Result<(), Failure> {
    let mut config = MasterConfig::load(Some(&first.folder))?;
    for key in READ_AT_START.into_iter().filter(|key| config.differs_in(key, first)) {
        tracing::warn!("`{key}` has changed, which takes a restart");
    }
    config.data_dir = first.data_dir.clone();
    validate(&config)?;
    set_socket_access(&control::socket(&config), &config)?;
    master.files.follow(&config);
    master.dispatch.set_lost_after(config.lost_after.0);
    *master.config.write() = Arc::new(config);
    Ok(())
}

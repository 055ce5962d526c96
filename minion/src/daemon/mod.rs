//! `minion serve`.

mod addresses;
mod beacons;
mod calls;
mod configured;
mod connection;
mod control;
mod data_dir;
mod definitions;
mod drift;
mod footprint;
mod grains;
mod jobs;
mod launch;
mod mine;
pub(crate) mod over_ssh;
mod own_jobs;
mod reactions;
mod reboot;
mod reload;
mod report;
mod schedule;
mod state;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use brine_config::{LogLevel, MinionConfig};
use brine_console::Failure;
use brine_pki::{Fingerprint, MinionKey};
use brine_proto::MinionId;
use brine_setup::notify;
use brine_transport::DataDir;
use tokio::signal::unix::{SignalKind, signal};

use self::addresses::AddressChanges;
use self::configured::Configured;
use self::data_dir::{Claim, Sockets};
use self::grains::Grains;
use self::state::{Daemon, Home};
use crate::relay::Relay;
use crate::uplink::{Credentials, Route, Uplink};

pub(crate) fn credentials(config: &MinionConfig, id: MinionId) -> Result<Arc<Credentials>, Failure> {
    DataDir::create(&config.data_dir).map_err(Failure::usage)?;
    let key = MinionKey { folder: config.data_dir.join("pki") };
    let credentials = Arc::new(Credentials { id, key, pin: config.master_pin(), route: Route::of(config) });
    // A key that cannot be made or read is a fault of this host, not of the connection.
    fingerprint(&credentials).map(|_| credentials)
}

pub(crate) fn fingerprint(credentials: &Credentials) -> Result<Fingerprint, Failure> {
    let (identity, _) = credentials.key.load_or_create(&credentials.id).map_err(Failure::usage)?;
    Ok(identity.public_key().fingerprint())
}

/// `level` comes from the command line, and still applies after a reload.
pub(crate) fn serve(config: MinionConfig, level: Option<LogLevel>) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Failure::usage)?;
    let result = runtime.block_on(run(config, level));
    runtime.shutdown_background();
    result
}

async fn run(config: MinionConfig, level: Option<LogLevel>) -> Result<(), Failure> {
    let _panics = brine_setup::exit_on_panic();
    let mut hangups = signal(SignalKind::hangup()).map_err(Failure::usage)?;
    let configured = Arc::new(Configured::new(config, level)?);
    let Configured { config, settings } = &*configured;
    let claim = DataDir::claim(&config.data_dir, "minion").map_err(Failure::usage)?;
    let credentials = credentials(config, settings.id.clone())?;
    let uplink = Uplink::default();
    let ((controls, connections), (drift, drift_inputs)) =
        (tokio::sync::mpsc::unbounded_channel(), drift::Inbox::new().map_err(Failure::usage)?);
    let claim = Claim::new(config.data_dir.clone(), claim, Sockets { relay: Relay::new(uplink.clone()), controls })
        .map_err(Failure::usage)?;
    let address_changes = AddressChanges::subscribe();
    tracing::info!("{} has the key {}", settings.id, fingerprint(&credentials)?);

    let grains = Grains::detect(settings.clone()).await;
    let daemon = Arc::new(Daemon::new(configured.clone(), Home::DataDir(claim), grains, drift, uplink));
    jobs::resume(&daemon);
    match address_changes {
        Ok(changes) => drop(tokio::spawn(changes.follow(daemon.clone()))),
        Err(error) => tracing::warn!("a changed address will be noticed only within ten minutes: {error}"),
    }
    tokio::spawn(upkeep::keep_checking(daemon.clone()));
    tokio::spawn(upkeep::keep_tidy(daemon.clone()));
    tokio::spawn(footprint::shrink_when_idle(daemon.clone()));
    tokio::spawn(upkeep::keep_grains_fresh(daemon.clone()));
    tokio::spawn(mine::keep_fresh(daemon.clone()));
    tokio::spawn(control::serve(daemon.clone(), connections));
    tokio::spawn(definitions::follow_pillar(daemon.clone()));
    tokio::spawn(schedule::start_up(daemon.clone()));
    tokio::spawn(schedule::follow(daemon.clone()));
    tokio::spawn(beacons::follow(daemon.clone()));
    drift::start(&daemon, drift_inputs).map_err(Failure::usage)?;
    let watched = daemon.clone();
    notify::ready(move || watched.clone().await_sign_of_life());
    let sessions = async {
        loop {
            daemon.await_data_dir().await;
            let Configured { config, settings } = &*daemon.configured();
            let credentials = self::credentials(config, settings.id.clone())?;
            tokio::select! {
                () = connection::stay_connected(&daemon, &config.master.0, &credentials) => {}
                () = reload::until_session_changes(&daemon, &mut hangups, level) => daemon.uplink.set(None),
            }
        }
    };
    tokio::select! {
        failure = sessions => return failure,
        signal = brine_transport::shutdown_signal() => signal.map_err(Failure::usage)?,
    }
    notify::stopping();
    daemon.retention.save();
    tracing::info!("stopping; running jobs go on, and report when the minion is back");
    // Gives the close packet time to leave, so that the master need not wait for a timeout.
    tokio::time::sleep(Duration::from_millis(50)).await;
    Ok(())
}

//! `master serve`: starts the core, the gateway, HTTP, the workers and the local socket, and stops them again.

mod files;
mod on_demand;
mod profiles;
mod publishers;
mod reload;
mod socket;
mod storage;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::Arc;

use brine_config::MasterConfig;
use brine_console::Failure;
use brine_core::fleet::master_key;
use brine_core::{Clock, Core, Inputs};
use brine_gateway::Gateway;
use brine_transport::{DataDir, blocking};
use brine_workers::Workers;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub(crate) use self::on_demand::{end_if_running, marker};
pub(crate) use self::reload::validate;
use crate::refusals::{self, startup_failure};
use crate::registry::REGISTRY;
use crate::socket_path::local_socket;

enum Stop {
    ForGood,
    Restart,
}

pub(crate) fn serve(config: MasterConfig, is_on_demand: bool) -> Result<(), Failure> {
    validate(&config)?;
    if is_on_demand {
        // A Ctrl-C is meant for the command that started it.
        let _ = rustix::process::setsid();
        brine_transport::raise_file_limit();
    }
    // Deeply nested data and targets are read on these threads. Stack that is not used costs nothing.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().thread_stack_size(brine_run::STACK_BYTES).enable_all().build();
    let runtime = runtime.map_err(Failure::usage)?;
    let result = runtime.block_on(run(config, is_on_demand));
    runtime.shutdown_background();
    match result? {
        Stop::ForGood => Ok(()),
        Stop::Restart => Err(Failure::usage(format!("cannot start afresh: {}", replace_process()))),
    }
}

/// Re-executes the master, so that no task acting on stale cluster state survives.
fn replace_process() -> std::io::Error {
    let program = std::env::current_exe().unwrap_or_default();
    // After an upgrade, the new release is at the old one's path.
    let program = program.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map_or(&*program, Path::new);
    std::process::Command::new(program).args(std::env::args_os().skip(1)).exec()
}

async fn run(config: MasterConfig, is_on_demand: bool) -> Result<Stop, Failure> {
    // A panic in any task ends the master, so no task needs a supervisor of its own.
    let _panics = brine_setup::exit_on_panic();
    let claim = if is_on_demand { DataDir::claim(&config.data_dir, "master") } else { on_demand::take_over(&config) };
    let claim = Arc::new(claim.map_err(Failure::usage)?);
    let hangups = signal(SignalKind::hangup()).map_err(Failure::usage)?;
    let key = master_key::load(&config).map_err(startup_failure)?;
    let secret = master_key::load_secret(&config).map_err(startup_failure)?;
    let gateway = if is_on_demand { Gateway::for_ssh_alone(&key) } else { Gateway::listen(&config, &key, &secret) };
    let gateway = gateway.map_err(startup_failure)?;
    let (name, present_key, data_dir) = (gateway.name().to_owned(), gateway.key_presenter(), claim.clone());
    let core = blocking(move || {
        let clock = Clock::system();
        let store = storage::open(&config, &clock)?;
        let inputs = Inputs { name, config, clock, store, data_dir, key, secret, present_key, registry: &REGISTRY };
        Core::open(inputs).map_err(startup_failure)
    });
    let core = Arc::new(core.await?);
    let stop = if is_on_demand {
        serve_on_demand(&core, &gateway, &claim).await
    } else {
        serve_until_stopped(&core, &gateway, &claim, hangups).await
    };

    let _ = std::fs::remove_file(local_socket(&core.config.get()).path());
    core.stop().await;
    gateway.close().await;
    stop
}

async fn listen(core: &Core, claim: &DataDir) -> Result<tokio::net::UnixListener, Failure> {
    core.prepare().await.map_err(startup_failure)?;
    let socket = local_socket(&core.config.get());
    socket
        .listen(claim)
        .map_err(|error| Failure::usage(format!("cannot listen on {}: {error}", socket.path().display())))
}

async fn serve_on_demand(core: &Arc<Core>, gateway: &Gateway, claim: &DataDir) -> Result<Stop, Failure> {
    core.start_on_demand().await;
    let (operators, marker) = (listen(core, claim).await?, marker(&core.config.get()));
    if core.keys.accepted().is_empty() && !marker.exists() {
        std::fs::write(marker, b"").map_err(Failure::usage)?;
    }
    let over_ssh = gateway.serve(core.minions.clone(), core.retention.clone()).map_err(startup_failure)?;
    let clients = on_demand::Clients::new(core.clone());
    brine_workers::start_jobs(core, refusals::word, true);
    let accepting = socket::start(core, operators, over_ssh, Some(clients.clone()));
    tokio::select! {
        () = clients.await_end() => {}
        _ = brine_transport::shutdown_signal() => {}
    }
    accepting.abort();
    on_demand::tidy_if_due(core).await;
    Ok(Stop::ForGood)
}

async fn serve_until_stopped(
    core: &Arc<Core>,
    gateway: &Gateway,
    claim: &DataDir,
    hangups: Signal,
) -> Result<Stop, Failure> {
    let (operators, config) = (listen(core, claim).await?, core.config.get());
    reload::set_socket_access(&local_socket(&config), &config)?;
    // Whatever can fail comes first, so that a master which cannot start has begun no work.
    let workers = Workers::prepare(core).await.map_err(startup_failure)?;
    if let Some(settings) = &config.http {
        let clock = core.database.clock().clone();
        brine_http::start(core.service.clone(), clock, settings, &config.folder).await.map_err(startup_failure)?;
    }
    brine_http::salt_api::start(core.service.clone(), core.config.clone(), core.database.clock().clone())
        .await
        .map_err(startup_failure)?;
    let over_ssh = gateway.serve(core.minions.clone(), core.retention.clone()).map_err(startup_failure)?;
    core.start();
    workers.start(core, refusals::word);
    socket::start(core, operators, over_ssh, None);
    tokio::spawn(reload::on_hangup(core.clone(), hangups));
    let health = core.service.health.clone();
    brine_setup::notify::ready(move || health.clone().await_sign_of_life());
    tokio::select! {
        signal = brine_transport::shutdown_signal() => signal.map_err(Failure::usage)?,
        cause = core.database.out_of_step() => {
            tracing::warn!("{cause}; starting afresh");
            return Ok(Stop::Restart);
        }
    }
    brine_setup::notify::stopping();
    tracing::info!("stopping; running jobs go on, and report when a master is back");
    Ok(Stop::ForGood)
}

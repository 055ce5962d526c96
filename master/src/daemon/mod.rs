//! `master serve`.

mod allowance;
mod calls;
mod changes;
mod cluster;
mod dispatch;
mod doorway;
mod enrolment;
mod files;
mod health;
mod housekeeping;
mod http;
mod keys;
mod live;
mod operator;
mod orchestration;
mod orders;
pub(crate) mod own_key;
mod owners;
mod pending;
mod pillar;
mod pinning;
mod pruning;
mod publishers;
mod reload;
mod reports;
mod requests;
mod returners;
mod revocations;
mod rollout;
mod schedules;
mod sealing;
mod service;
mod session;
mod sharing;
pub(crate) mod storage;
mod submit;
mod targeting;
mod uploads;
mod watch;
mod watchers;
mod web;
mod welcome;
mod workers;

use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::sync::Arc;
use std::time::Duration;

use brine_config::MasterConfig;
use brine_console::Failure;
use brine_pki::MasterSecret;
use brine_setup::RetentionClock;
use brine_transport::{DataDir, blocking, quic};
use quinn::Endpoint;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Semaphore, watch as news};

use self::cluster::Cluster;
use self::dispatch::Dispatch;
use self::files::Files;
use self::keys::Keys;
use self::own_key::OwnKey;
pub(crate) use self::reload::validate;
use crate::control;
use crate::store::{self, Store, StoreError, Write, Writer};

/// Connections of minions that are pending or are being refused.
const LOBBY: usize = 20_000;
/// Open commands of users in the access list, so that they cannot use up the master's files.
const GUESTS: usize = 256;
const READS_IN_FLIGHT: usize = 4;
const MINE_LOOKUPS_IN_FLIGHT: usize = 4;

/// How long a master that stops waits for each of its goodbyes.
const GOODBYE_PATIENCE: Duration = Duration::from_secs(1);

struct Master {
    /// What operators and other masters know it by.
    name: String,
    started_us: i64,
    config: parking_lot::RwLock<Arc<MasterConfig>>,
    own_key: OwnKey,
    secret: MasterSecret,
    store: Arc<Store>,
    writer: Arc<Writer>,
    cluster: Cluster,
    /// Why it must start afresh.
    out_of_step: news::Sender<Option<String>>,
    keys: Keys,
    dispatch: Dispatch,
    files: Files,
    pillar_pool: pillar::Pool,
    passed_secrets: pillar::Passed,
    pending_jobs: pending::PendingJobs,
    mine_slots: Semaphore,
    read_slots: Semaphore,
    deliveries: Semaphore,
    upload_bytes: Semaphore,
    download_slots: Semaphore,
    lobby: Semaphore,
    guest_slots: Semaphore,
    claim: DataDir,
    retention: RetentionClock,
    revocations: revocations::RevocationLog,
    health: health::Health,
    watchers: watchers::Watchers,
    /// The names of its returners' cursors.
    sinks: parking_lot::Mutex<Vec<String>>,
    /// A submission holds the one that its idempotency key picks, so that a retry cannot overtake it.
    submission_locks: [tokio::sync::Mutex<()>; 16],
}

pub(crate) fn serve(config: MasterConfig) -> Result<(), Failure> {
    validate(&config)?;
    // Deeply nested data and targets are read on these threads. Stack that is not used costs nothing.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().thread_stack_size(brine_run::STACK_BYTES).enable_all().build();
    let runtime = runtime.map_err(Failure::usage)?;
    let result = runtime.block_on(run(config));
    runtime.shutdown_background();
    match result? {
        Stop::ForGood => Ok(()),
        Stop::Afresh => Err(Failure::usage(format!("cannot start afresh: {}", replace_process()))),
    }
}

enum Stop {
    ForGood,
    Afresh,
}

/// Nothing that the old process meant to do can outlast this.
fn replace_process() -> std::io::Error {
    let program = std::env::current_exe().unwrap_or_default();
    // After an upgrade, the new release is at the old one's path.
    let program =
        program.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map_or(&*program, std::path::Path::new);
    std::process::Command::new(program).args(std::env::args_os().skip(1)).exec()
}

async fn run(config: MasterConfig) -> Result<Stop, Failure> {
    let _panics = brine_setup::exit_on_panic();
    let claim = DataDir::claim(&config.data_dir, "master").map_err(Failure::usage)?;
    let hangups = signal(SignalKind::hangup()).map_err(Failure::usage)?;
    let (key, secret) = (own_key::load(&config)?, own_key::load_secret(&config)?);
    let address = SocketAddr::new(config.interface.0, config.port);
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let name = if address.ip().is_unspecified() { format!("{host}:{}", address.port()) } else { address.to_string() };
    // With the same keys, one master could be made to reset the connections of another.
    let endpoint =
        quic::listen(address, &key.identity, &secret.for_master(&format!("{host} {address}"))).map_err(|error| {
            let hint = if error.kind() == std::io::ErrorKind::AddrInUse {
                "stop what uses it, or set `port`"
            } else {
                "check `interface` and `port`"
            };
            Failure::usage(format!("cannot listen on UDP {address}: {error}\nhint: {hint} in master.yaml"))
        })?;
    let own_key = OwnKey::new(key, endpoint.clone());
    let master = blocking(move || Master::open(config, claim, name, own_key, secret)).await?;
    let stop = serve_until_stopped(&master, &endpoint, hangups).await;

    let _ = std::fs::remove_file(control::socket(&master.config()).path());
    // The others hear first, so that they expect this master's minions.
    let mut last_writes = master.dispatch.sightings_now();
    last_writes.extend(master.store.is_shared().then(|| Write::Expel { member: master.store.member(), beat: None }));
    if let Ok(Err(error)) = tokio::time::timeout(GOODBYE_PATIENCE, master.writer.write(last_writes)).await {
        tracing::warn!("cannot store that this master stops: {error}");
    }
    master.retention.save();
    endpoint.close(0_u8.into(), b"the master is stopping");
    let _ = tokio::time::timeout(GOODBYE_PATIENCE, endpoint.wait_idle()).await;
    stop
}

async fn serve_until_stopped(master: &Arc<Master>, endpoint: &Endpoint, hangups: Signal) -> Result<Stop, Failure> {
    master.agree_on_key().await?;
    master.reconcile_revocations().await?;
    let socket = control::socket(&master.config());
    let operators = socket
        .listen(&master.claim)
        .map_err(|error| Failure::usage(format!("cannot listen on {}: {error}", socket.path().display())))?;
    reload::set_socket_access(&socket, &master.config())?;
    let address = endpoint.local_addr().map_err(Failure::usage)?;
    tracing::info!("listening on UDP {address} with the key {}", master.own_key.fingerprint());

    returners::start(master).await?;
    if let Some(settings) = &master.config().http {
        http::start(master, settings).await?;
    }
    tokio::spawn(owners::adopt_orphans(master.clone()));
    tokio::spawn(schedules::run(master.clone()));
    tokio::spawn(housekeeping::run(master.clone()));
    tokio::spawn(dispatch::watch_absences(master.clone()));
    tokio::spawn(operator::accept(master.clone(), operators));
    tokio::spawn(doorway::accept(master.clone(), endpoint.clone()));
    tokio::spawn(reload::on_hangup(master.clone(), hangups));
    let watched = master.clone();
    brine_setup::notify::ready(move || watched.clone().await_sign_of_life());
    let mut out_of_step = master.out_of_step.subscribe();
    tokio::select! {
        signal = brine_transport::shutdown_signal() => signal.map_err(Failure::usage)?,
        Ok(cause) = out_of_step.wait_for(Option::is_some) => {
            tracing::warn!("{}; starting afresh", cause.as_deref().unwrap_or_default());
            return Ok(Stop::Afresh);
        }
    }
    brine_setup::notify::stopping();
    tracing::info!("stopping; running jobs go on, and report when a master is back");
    Ok(Stop::ForGood)
}

impl Master {
    fn open(
        config: MasterConfig,
        claim: DataDir,
        name: String,
        own_key: OwnKey,
        secret: MasterSecret,
    ) -> Result<Arc<Self>, Failure> {
        let (store, (writer, queue)) = (Arc::new(storage::open(&config)?), Writer::new());
        let mut world = store.join(&name).map_err(storage::failure)?;
        let cluster = Cluster::new(&store, writer.clone(), &world);
        let dispatch = Dispatch::new(writer.clone(), store.member(), config.lost_after.0, &mut world);
        for job in world.open_jobs {
            let age = submit::age_by_clock(&job.spec);
            dispatch.open(&submit::reopen(&config, &secret, job, age, false));
        }
        let master = Arc::new(Self {
            name,
            started_us: crate::now_us(),
            out_of_step: news::Sender::default(),
            keys: Keys::new(world.keys, writer.clone()),
            files: Files::new(&config, store.clone(), secret.pillar_key()),
            pillar_pool: pillar::Pool::default(),
            passed_secrets: pillar::Passed::default(),
            pending_jobs: pending::PendingJobs::default(),
            mine_slots: Semaphore::new(MINE_LOOKUPS_IN_FLIGHT),
            read_slots: Semaphore::new(READS_IN_FLIGHT),
            claim,
            retention: RetentionClock::open(&config.data_dir),
            revocations: revocations::RevocationLog::new(&config.data_dir),
            health: health::Health::default(),
            watchers: watchers::Watchers::default(),
            sinks: parking_lot::Mutex::default(),
            submission_locks: Default::default(),
            deliveries: Semaphore::new(orders::DELIVERIES),
            upload_bytes: Semaphore::new(requests::UPLOAD_BYTES),
            download_slots: Semaphore::new(requests::DOWNLOADS),
            lobby: Semaphore::new(LOBBY),
            guest_slots: Semaphore::new(GUESTS),
            config: Arc::new(config).into(),
            own_key,
            secret,
            store,
            writer,
            cluster,
            dispatch,
        });
        let (applying, runtime) = (master.clone(), tokio::runtime::Handle::current());
        let apply = move |entry| match entry {
            Ok(entry) => applying.apply(&runtime, entry),
            Err(error) => applying.start_afresh(&error),
        };
        let started = master.writer.clone().start(queue, master.store.clone(), apply);
        started.and_then(|()| cluster::start(&master)).map_err(Failure::usage)?;
        Ok(master)
    }

    fn start_afresh(&self, cause: &StoreError) {
        self.out_of_step.send_replace(Some(cause.to_string()));
    }

    /// As it is now. A reload replaces it.
    fn config(&self) -> Arc<MasterConfig> {
        self.config.read().clone()
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> store::Result<T> + Send + 'static,
    ) -> store::Result<T> {
        let _slot = self.read_slots.acquire().await;
        let store = self.store.clone();
        blocking(move || read(&store)).await
    }
}

//! `master serve`.

mod allowance;
mod dispatch;
mod doorway;
mod enrolment;
mod files;
mod housekeeping;
mod http;
mod keys;
mod live;
mod operator;
mod orchestration;
mod orders;
pub(crate) mod own_key;
mod publishers;
mod reload;
mod requests;
mod returners;
mod rollout;
mod schedules;
mod service;
mod session;
mod sharing;
mod submit;
mod targeting;
mod watch;
mod web;
mod welcome;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use brine_config::MasterConfig;
use brine_console::Failure;
use brine_pki::MasterSecret;
use brine_transport::{DataDir, blocking, quic};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;

use self::dispatch::Dispatch;
use self::files::Files;
use self::keys::Keys;
use self::own_key::OwnKey;
pub(crate) use self::reload::validate;
use crate::control;
use crate::store::{self, JobFilter, SqliteStore, Store, Writer};

/// Connections of minions that are pending or are being refused.
const LOBBY: usize = 20_000;
/// Open commands of users in the access list, so that they cannot use up the master's files.
const GUESTS: usize = 256;
const READS_IN_FLIGHT: usize = 4;

struct Master {
    config: parking_lot::RwLock<Arc<MasterConfig>>,
    own_key: OwnKey,
    secret: MasterSecret,
    store: Arc<dyn Store>,
    writer: Arc<Writer>,
    keys: Keys,
    dispatch: Dispatch,
    files: Files,
    pillar_slots: Arc<Semaphore>,
    read_slots: Semaphore,
    deliveries: Semaphore,
    upload_bytes: Semaphore,
    download_slots: Semaphore,
    lobby: Semaphore,
    guest_slots: Semaphore,
    /// A job for each operator who is waiting for one.
    watched: parking_lot::Mutex<Vec<brine_proto::JobId>>,
    /// A submission holds the one that its idempotency key picks, so that a retry cannot overtake it.
    submission_locks: [tokio::sync::Mutex<()>; 16],
}

pub(crate) fn serve(config: MasterConfig) -> Result<(), Failure> {
    validate(&config)?;
    // Pillar renders on the blocking pool. Stack that is not used costs nothing.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().thread_stack_size(brine_run::STACK_BYTES).enable_all().build();
    let runtime = runtime.map_err(Failure::usage)?;
    let result = runtime.block_on(run(config));
    runtime.shutdown_background();
    result
}

async fn run(config: MasterConfig) -> Result<(), Failure> {
    let claim = DataDir::claim(&config.data_dir, "master").map_err(Failure::usage)?;
    let hangups = signal(SignalKind::hangup()).map_err(Failure::usage)?;
    let key = own_key::load(&config)?;
    let secret = MasterSecret::load_or_create(&config.data_dir.join("pki/master.secret")).map_err(Failure::usage)?;
    let address = SocketAddr::new(config.interface.0, config.port);
    let endpoint = quic::listen(address, &key.identity, &secret).map_err(|error| {
        let hint = if error.kind() == std::io::ErrorKind::AddrInUse {
            "stop what uses it, or set `port`"
        } else {
            "check `interface` and `port`"
        };
        Failure::usage(format!("cannot listen on UDP {address}: {error}\nhint: {hint} in master.yaml"))
    })?;
    let master = Arc::new(Master::open(config, OwnKey::new(key, endpoint.clone()), secret).map_err(Failure::usage)?);
    let socket = control::socket(&master.config());
    let operators = socket
        .listen(&claim)
        .map_err(|error| Failure::usage(format!("cannot listen on {}: {error}", socket.path().display())))?;
    reload::set_socket_access(&socket, &master.config())?;
    let address = endpoint.local_addr().unwrap_or(address);
    tracing::info!("listening on UDP {address} with the key {}", master.own_key.fingerprint());

    returners::start(&master).await?;
    if let Some(settings) = &master.config().http {
        http::start(&master, settings).await?;
    }
    for job in master.dispatch.open_jobs() {
        rollout::take_up(&master, &job);
        if job.spec.is_orchestration() {
            tokio::spawn(orchestration::end_as_interrupted(master.clone(), job));
        }
    }
    tokio::spawn(schedules::run(master.clone()));
    tokio::spawn(housekeeping::run(master.clone()));
    tokio::spawn(dispatch::watch_absences(master.clone()));
    tokio::spawn(operator::accept(master.clone(), operators));
    tokio::spawn(doorway::accept(master.clone(), endpoint.clone()));
    tokio::spawn(reload::on_hangup(master.clone(), hangups));
    brine_setup::notify::ready();
    brine_transport::shutdown_signal().await.map_err(Failure::usage)?;
    brine_setup::notify::stopping();

    tracing::info!("stopping; running jobs go on, and report when the master is back");
    let _ = std::fs::remove_file(socket.path());
    let last_writes = master.writer.write(master.dispatch.sightings_now());
    endpoint.close(0_u8.into(), b"the master is stopping");
    let _ =
        tokio::time::timeout(Duration::from_secs(1), async { tokio::join!(endpoint.wait_idle(), last_writes) }).await;
    Ok(())
}

fn pillar_slot_count() -> usize {
    2 * std::thread::available_parallelism().map_or(1, usize::from)
}

impl Master {
    fn open(config: MasterConfig, own_key: OwnKey, secret: MasterSecret) -> Result<Self, Box<dyn std::error::Error>> {
        let store: Arc<dyn Store> = Arc::new(SqliteStore::open(&config.data_dir.join("store.sqlite"))?);
        let writer = Arc::new(Writer::start(store.clone())?);
        let latest = store.jobs(&JobFilter { limit: 1, ..JobFilter::default() })?.pop().map(|job| job.spec.jid);
        let dispatch = Dispatch::new(writer.clone(), config.lost_after.0, store.sightings()?, latest);
        for job in store.open_jobs()? {
            dispatch.open(&submit::reopen(&config, &secret, job));
        }
        Ok(Self {
            keys: Keys::new(store.keys()?, writer.clone()),
            files: Files::new(&config),
            pillar_slots: Arc::new(Semaphore::new(pillar_slot_count())),
            read_slots: Semaphore::new(READS_IN_FLIGHT),
            watched: parking_lot::Mutex::default(),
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
            dispatch,
        })
    }

    /// As it is now. A reload replaces it.
    fn config(&self) -> Arc<MasterConfig> {
        self.config.read().clone()
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&dyn Store) -> store::Result<T> + Send + 'static,
    ) -> store::Result<T> {
        let _slot = self.read_slots.acquire().await;
        let store = self.store.clone();
        blocking(move || read(&*store)).await
    }
}

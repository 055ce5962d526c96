//! The store as asynchronous code uses it.
//!
//! While a shared database is unreachable, reads and writes fail at once with an outage. Most callers just pass that
//! error on. Background work does not see it at all, since the [lease loop](crate::cluster::run_worker) waits it out.

use std::sync::Arc;

use brine_config::MasterConfig;
use brine_master_api::Refusal;
use brine_store::{Address, Clock, Committer, MemberId, Receipt, Result, Store, StoreError, Write, Writer};
use brine_transport::blocking;
use tokio::sync::{Semaphore, watch};

const READS_IN_FLIGHT: usize = 4;

/// The PostgreSQL server that the configuration names, or `None` for SQLite.
pub fn address(config: &MasterConfig) -> std::result::Result<Option<Address>, Refusal> {
    let parsed = config.store.as_ref().map(|url| Address::parse(url.expose(), &config.folder)).transpose();
    parsed.map_err(|cause| Refusal::invalid(format!("`store` is invalid: {cause}")))
}

#[derive(Clone)]
pub struct Database {
    store: Arc<Store>,
    writer: Arc<Writer>,
    clock: Clock,
    read_slots: Arc<Semaphore>,
    /// Why the master must restart, once it must.
    out_of_step: watch::Sender<Option<StoreError>>,
}

impl Database {
    pub(crate) fn new(store: Store, clock: Clock) -> (Self, Committer) {
        let store = Arc::new(store);
        let (writer, committer) = Writer::new(store.clone());
        let (read_slots, out_of_step) = (Arc::new(Semaphore::new(READS_IN_FLIGHT)), watch::Sender::default());
        (Self { store, writer, clock, read_slots, out_of_step }, committer)
    }

    /// The wall clock that the store stamps its rows with.
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// The store itself, for code that already runs off the runtime's threads.
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn writer(&self) -> &Arc<Writer> {
        &self.writer
    }

    pub fn member(&self) -> MemberId {
        self.store.member()
    }

    pub fn is_shared(&self) -> bool {
        self.store.is_shared()
    }

    pub fn is_reachable(&self) -> bool {
        self.store.is_reachable()
    }

    /// Runs `read` off the runtime's threads, with few other reads at a time.
    pub async fn read<T: Send + 'static>(&self, read: impl FnOnce(&Store) -> Result<T> + Send + 'static) -> Result<T> {
        let store = self.store.clone();
        self.in_read_slot(move || read(&store)).await
    }

    /// Runs other slow work under the same limit as reads.
    pub(crate) async fn in_read_slot<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let _slot = self.read_slots.acquire().await;
        blocking(work).await
    }

    /// Stores the writes together. See [`Writer::write`].
    pub fn write_all(&self, writes: Vec<Write>) -> impl Future<Output = Result<Receipt>> + use<> {
        self.writer.write(writes)
    }

    pub async fn write(&self, write: impl Into<Write>) -> Result<Receipt> {
        self.write_all(vec![write.into()]).await
    }

    /// Brings memory up to date with all that other masters have committed so far.
    pub async fn catch_up(&self) -> Result<()> {
        if self.is_shared() { self.write_all(Vec::new()).await.map(drop) } else { Ok(()) }
    }

    /// Fails if the database is unreachable. It costs nothing while heartbeats succeed.
    pub(crate) async fn ensure_reachable(&self) -> Result<()> {
        if self.is_reachable() { Ok(()) } else { self.catch_up().await }
    }

    pub(crate) fn note_out_of_step(&self, cause: StoreError) {
        self.out_of_step.send_replace(Some(cause));
    }

    /// Resolves when what the master holds in memory no longer follows from the store, so that it must restart.
    pub async fn out_of_step(&self) -> String {
        let mut signal = self.out_of_step.subscribe();
        let cause = signal.wait_for(Option::is_some).await;
        cause.ok().and_then(|cause| cause.as_ref().map(ToString::to_string)).unwrap_or_default()
    }
}

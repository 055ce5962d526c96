//! The jobs that operators are waiting for or reading. No master may remove those meanwhile.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use brine_proto::JobId;
use brine_store::tables::cluster::ClusterWrite;
use parking_lot::Mutex;

use crate::database::Database;

pub struct Watchers {
    database: Database,
    next: AtomicU64,
    jobs: Mutex<HashMap<u64, JobId>>,
}

/// Keeps a job until this is dropped.
pub struct KeptJob<'a> {
    watchers: &'a Watchers,
    watcher: u64,
}

impl Watchers {
    pub(crate) fn new(database: Database) -> Self {
        Self { database, next: AtomicU64::default(), jobs: Mutex::default() }
    }

    /// Whether someone at this master is watching the job. The store knows of the watchers at other masters.
    pub fn include(&self, jid: &JobId) -> bool {
        self.jobs.lock().values().any(|watched| watched == jid)
    }

    pub fn keep(&self, jid: &JobId) -> KeptJob<'_> {
        let watcher = self.next.fetch_add(1, Ordering::Relaxed);
        self.jobs.lock().insert(watcher, jid.clone());
        if self.database.is_shared() {
            let write = ClusterWrite::Watch { watcher, jid: Some(jid.clone()) };
            self.database.writer().write_in_background("a job's watcher", vec![write.into()]);
        }
        KeptJob { watchers: self, watcher }
    }
}

impl Drop for KeptJob<'_> {
    fn drop(&mut self) {
        let Self { watchers: Watchers { database, jobs, .. }, watcher } = *self;
        jobs.lock().remove(&watcher);
        if database.is_shared() {
            let write = move || vec![ClusterWrite::Watch { watcher, jid: None }.into()];
            database.writer().write_until_stored("that a watcher has left", write);
        }
    }
}

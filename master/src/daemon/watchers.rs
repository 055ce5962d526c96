//! The jobs that operators are waiting for or reading, which no master may remove meanwhile.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use brine_proto::JobId;
use parking_lot::Mutex;

use super::Master;
use crate::store::Write;

#[derive(Default)]
pub(super) struct Watchers {
    next: AtomicU64,
    jobs: Mutex<HashMap<u64, JobId>>,
}

impl Watchers {
    pub(super) fn include(&self, jid: &JobId) -> bool {
        self.jobs.lock().values().any(|watched| watched == jid)
    }
}

/// Keeps a job until it is dropped.
pub(super) struct KeptJob<'a> {
    master: &'a Master,
    watcher: u64,
}

impl Master {
    pub(super) fn keep_job(&self, jid: &JobId) -> KeptJob<'_> {
        let watcher = self.watchers.next.fetch_add(1, Ordering::Relaxed);
        self.watchers.jobs.lock().insert(watcher, jid.clone());
        if self.store.is_shared() {
            self.writer.write_in_background("a job's watcher", vec![Write::Watch { watcher, jid: Some(jid.clone()) }]);
        }
        KeptJob { master: self, watcher }
    }
}

impl Drop for KeptJob<'_> {
    fn drop(&mut self) {
        let Self { master, watcher } = *self;
        master.watchers.jobs.lock().remove(&watcher);
        if master.store.is_shared() {
            master
                .writer
                .write_until_stored("that a watcher has left", move || vec![Write::Watch { watcher, jid: None }]);
        }
    }
}

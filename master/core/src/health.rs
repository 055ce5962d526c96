//! Whether the master can do its work, for `/health` and for systemd's watchdog.

use std::sync::Arc;
use std::time::Duration;

use brine_store::tables::health::HealthWrite;
use brine_store::{Fault, Store};
use brine_transport::{DataDir, blocking};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::database::Database;
use crate::dispatch::Dispatch;
use crate::fleet::Keys;

/// Anyone can ask, so all who ask within this time share one probe.
const VERDICT_LIFE: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const SMALL_PROBE_BYTES: usize = 8;
/// This is used after a commit has failed. A full disk may still have room for a small write in the files that it has.
const LARGE_PROBE_BYTES: usize = 1 << 20;

pub struct Health {
    pub(crate) database: Database,
    pub(crate) dispatch: Arc<Dispatch>,
    pub(crate) keys: Arc<Keys>,
    pub(crate) data_dir: Arc<DataDir>,
    pub(crate) state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    latest: Option<(Instant, Result<(), &'static str>)>,
    /// The writer's count of failures when a probe last succeeded.
    failures: usize,
}

impl Health {
    /// Anyone may see the error, so the cause goes to the log instead.
    pub async fn check(&self) -> Result<(), &'static str> {
        let mut state = self.state.lock().await;
        let failures = self.database.writer().failures();
        let has_failed = failures != state.failures;
        let is_current = |(at, verdict): &(Instant, Result<(), _>)| {
            at.elapsed() < VERDICT_LIFE && verdict.is_ok() == (!has_failed && self.database.is_reachable())
        };
        if let Some((_, verdict)) = state.latest.filter(is_current) {
            return verdict;
        }
        let probe = self.probe(if has_failed { LARGE_PROBE_BYTES } else { SMALL_PROBE_BYTES });
        let verdict = timeout(PROBE_TIMEOUT, probe).await.unwrap_or(Err("the master's store does not answer"));
        // After any other failure too, the next probe must prove that there is room.
        state.failures = if verdict.is_ok() { failures } else { usize::MAX };
        state.latest = Some((Instant::now(), verdict));
        verdict
    }

    async fn probe(&self, bytes: usize) -> Result<(), &'static str> {
        let logged = |verdict| {
            move |error| {
                tracing::error!("the health check failed: {error}");
                verdict
            }
        };
        if !self.data_dir.is_intact() {
            return Err("the master's data_dir has been deleted or replaced");
        }
        self.database.read(Store::feed_end).await.map_err(logged("the master cannot read its store"))?;
        self.database
            .write(HealthWrite::Probe { bytes })
            .await
            .map(drop)
            .map_err(logged("the master cannot write its store"))
    }

    /// Returns once every part that all work passes through has answered. An error counts as an answer, since a
    /// restart would not bring a database back or empty a disk.
    pub async fn await_sign_of_life(self: Arc<Self>) {
        while self.database.write_all(Vec::new()).await.is_err_and(|error| error.fault == Fault::Overloaded) {
            tokio::time::sleep(VERDICT_LIFE).await;
        }
        blocking(move || drop((self.dispatch.open_jobs(), self.keys.accepted()))).await;
    }
}

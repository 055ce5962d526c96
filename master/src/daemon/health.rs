//! Whether the master can do its work, for `/health` and for systemd's watchdog.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use tokio::time::timeout;

use super::{Master, blocking};
use crate::store::{Fault, Store, Write};

/// Anyone can ask, so they share one probe for this long.
const VERDICT_LIFE: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const SMALL_PROBE_BYTES: usize = 8;
/// After a commit has failed. A full disk may still have room for a small one in the files that it has.
const LARGE_PROBE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Health(Mutex<State>);

#[derive(Default)]
struct State {
    latest: Option<(Instant, Result<(), &'static str>)>,
    /// The writer's count when a probe last succeeded.
    failures: usize,
}

impl Master {
    /// The error is for anyone to see, so the cause goes to the log.
    pub(super) async fn check_health(&self) -> Result<(), &'static str> {
        let mut state = self.health.0.lock().await;
        let failures = self.writer.failures();
        let has_failed = failures != state.failures;
        let is_current = |(at, verdict): &(Instant, Result<(), _>)| {
            at.elapsed() < VERDICT_LIFE && verdict.is_ok() == (!has_failed && self.store.is_in_touch())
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
        if !self.claim.is_intact() {
            return Err("the master's data_dir has been deleted or replaced");
        }
        self.read(Store::feed_end).await.map_err(logged("the master cannot read its store"))?;
        self.writer
            .write(vec![Write::Probe { bytes }])
            .await
            .map(drop)
            .map_err(logged("the master cannot write its store"))
    }

    /// Returns once every part that all work passes through has answered. An error is an answer: a restart would not
    /// bring a database back or empty a disk.
    pub(super) async fn await_sign_of_life(self: Arc<Self>) {
        while self.writer.write(Vec::new()).await.is_err_and(|error| error.fault == Fault::Overloaded) {
            tokio::time::sleep(VERDICT_LIFE).await;
        }
        blocking(move || drop((self.dispatch.open_jobs(), self.keys.accepted()))).await;
    }
}

//! The one loop in which all background work runs that only one master may do.
//!
//! The loop takes the lease, waits out database outages, catches up with other masters before each step, and backs
//! off after a failure. A worker only says what one step does and when the next is due.

use std::sync::Arc;
use std::time::Duration;

use brine_master_api::Refusal;
use brine_store::tables::cluster::Lease;
use tokio::time::sleep;

use super::members::Cluster;

/// How often a master looks whether a lease has become free, or the database has come back.
const STANDBY_INTERVAL: Duration = Duration::from_millis(500);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);

pub trait Worker: Send + 'static {
    /// The pause after a failure doubles up to this.
    const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

    fn lease(&self) -> Lease;

    /// What the worker does, in words that follow "cannot" in the log.
    fn describe(&self) -> String;

    /// Whether the lease is still worth waiting for. This is not asked while the master holds the lease.
    fn is_wanted(&self) -> bool {
        true
    }

    /// Does some work. It is called only while this master holds the lease and is up to date with the store.
    ///
    /// A step that failed is tried again, perhaps by another master, so each step starts from what is stored.
    fn step(&mut self) -> impl Future<Output = Result<Next, Refusal>> + Send;

    /// Resolves when another step may find something to do.
    fn idle(&mut self) -> impl Future<Output = ()> + Send;
}

/// What follows a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Step,
    Idle,
    Done,
}

/// Runs until the worker is done, or is no longer wanted.
pub async fn run_worker<W: Worker>(cluster: Arc<Cluster>, mut worker: W) {
    let (lease, database, mut backoff) = (worker.lease(), &cluster.database, FIRST_BACKOFF);
    while cluster.holds(&lease) || worker.is_wanted() {
        if !database.is_reachable() || !cluster.claim(&lease).await {
            sleep(STANDBY_INTERVAL).await;
            continue;
        }
        let outcome = match database.catch_up().await {
            // Catching up may show that the lease has ended, as a job's does with the job.
            Ok(()) if !cluster.holds(&lease) => continue,
            Ok(()) => worker.step().await,
            Err(error) => Err(error.into()),
        };
        match outcome {
            Ok(Next::Done) => return,
            Ok(next) => {
                backoff = FIRST_BACKOFF;
                if next == Next::Idle {
                    worker.idle().await;
                }
            }
            // The heartbeat logs this once for all workers. It does not see a statement that times out.
            Err(refusal) if refusal.is_outage() && !database.is_reachable() => sleep(STANDBY_INTERVAL).await,
            Err(refusal) => {
                tracing::warn!("cannot {}, and will try again: {}", worker.describe(), refusal.message);
                sleep(backoff).await;
                backoff = (backoff * 2).min(W::LONGEST_BACKOFF);
            }
        }
    }
}

//! Keeps the store and the snapshots within their limits.
//!
//! One master does this for the store, under a lease. Every master does it for its own folder.

mod pruning;

use std::sync::Arc;
use std::time::Duration;

use brine_core::Core;
use brine_core::cluster::{Next, Worker, run_worker};
use brine_core::dispatch::Dispatch;
use brine_core::fleet::Keys;
use brine_core::trees::Trees;
use brine_master_api::Refusal;
use brine_proto::Digest;
use brine_store::tables::audit::AuditWrite;
use brine_store::tables::cluster::Lease;
use brine_store::tables::feed::FeedWrite;
use brine_store::tables::orchestrations::OrchestrationWrite;
use brine_store::tables::trust::TrustWrite;
use brine_transport::blocking;
use tokio::time::{Instant, sleep};

use self::pruning::Pruner;

const PRUNE_INTERVAL: Duration = Duration::from_secs(2);
const MINUTE: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
/// Only this many events without a job are kept, so that a minion that keeps reconnecting cannot crowd jobs out.
const FLEET_EVENTS_KEPT: u32 = 200_000;
const PENDING_REACTION_LIFE: Duration = Duration::from_secs(90 * 86_400);
const UNUSED_CONTENT_LIFE: Duration = Duration::from_secs(86_400);

struct Housekeeper {
    pruner: Pruner,
    keys: Arc<Keys>,
    trees: Arc<Trees>,
    next_log_pruning: Instant,
    next_sweep: Instant,
}

/// Returns whether the time has come, and then sets the next one.
fn is_due(next: &mut Instant, interval: Duration) -> bool {
    let is_due = Instant::now() >= *next;
    if is_due {
        *next = Instant::now() + interval;
    }
    is_due
}

fn snapshots_in_use(dispatch: &Dispatch) -> Vec<Digest> {
    dispatch.open_jobs().iter().flat_map(|job| [job.spec.snapshot, job.spec.pillar_snapshot]).flatten().collect()
}

fn housekeeper(core: &Core, first_sweep_after: Duration) -> Housekeeper {
    let pruner = Pruner {
        config: core.config.clone(),
        database: core.database.clone(),
        dispatch: core.dispatch.clone(),
        feed: core.feed.clone(),
        watchers: core.service.jobs.watchers.clone(),
        retention: core.retention.clone(),
        delivered: 0,
    };
    let (keys, trees, now) = (core.keys.clone(), core.trees.clone(), Instant::now());
    Housekeeper { pruner, keys, trees, next_log_pruning: now, next_sweep: now + first_sweep_after }
}

/// Does it all once, for a master that does not stay. What fails is tried again the next time.
pub async fn tidy_once(core: &Core) {
    let _ = housekeeper(core, Duration::ZERO).step().await;
    let _ =
        core.trees.sweep_folder(snapshots_in_use(&core.dispatch), core.retention.safe_age(UNUSED_CONTENT_LIFE)).await;
}

pub(crate) fn start(core: &Core) {
    let work = run_worker(core.cluster.clone(), housekeeper(core, SWEEP_INTERVAL));
    tokio::spawn(async move {
        // The minions and watchers of an earlier daemon get a moment to return.
        sleep(PRUNE_INTERVAL).await;
        work.await;
    });
    start_own_upkeep(core);
}

/// Starts the work that each master does for itself, which needs no lease.
fn start_own_upkeep(core: &Core) {
    let (database, dispatch, feed) = (core.database.clone(), core.dispatch.clone(), core.feed.clone());
    let (trees, retention) = (core.trees.clone(), core.retention.clone());
    let (mut next_renewal, mut next_sweep) = (Instant::now() + MINUTE, Instant::now() + SWEEP_INTERVAL);
    tokio::spawn(async move {
        loop {
            sleep(PRUNE_INTERVAL).await;
            retention.tick();
            let saved = retention.clone();
            blocking(move || saved.save_if_due()).await;
            if is_due(&mut next_renewal, MINUTE) {
                database.writer().write_in_background("who is connected", dispatch.seen_now());
                feed.renew_registrations();
            }
            if is_due(&mut next_sweep, SWEEP_INTERVAL)
                && let Err(error) =
                    trees.sweep_folder(snapshots_in_use(&dispatch), retention.safe_age(UNUSED_CONTENT_LIFE)).await
            {
                tracing::warn!("cannot remove unused content: {error}");
            }
        }
    });
}

impl Worker for Housekeeper {
    fn lease(&self) -> Lease {
        Lease::housekeeping()
    }

    fn describe(&self) -> String {
        "remove old jobs, keys or content".to_owned()
    }

    /// One kind of removal that fails does not hold up the others.
    async fn step(&mut self) -> Result<Next, Refusal> {
        if is_due(&mut self.next_log_pruning, MINUTE) {
            self.prune_logs();
        }
        let jobs = self.pruner.prune().await;
        let Pruner { config, dispatch, retention, .. } = &self.pruner;
        let keys = self.keys.expire(retention.cutoff_us(config.get().keep_pending_keys.0)).await;
        if is_due(&mut self.next_sweep, SWEEP_INTERVAL) {
            self.trees.sweep_store(snapshots_in_use(dispatch), retention.safe_age(UNUSED_CONTENT_LIFE)).await?;
        }
        Ok(jobs.and(keys).map(|()| Next::Idle)?)
    }

    async fn idle(&mut self) {
        sleep(PRUNE_INTERVAL).await;
    }
}

impl Housekeeper {
    fn prune_logs(&self) {
        let (Pruner { database, retention, .. }, config) = (&self.pruner, self.pruner.config.get());
        let audit_cutoff_us = retention.cutoff_us(config.keep_audit.0);
        let writes = vec![
            FeedWrite::Prune { before_us: retention.cutoff_us(config.keep_jobs.0), keep: FLEET_EVENTS_KEPT }.into(),
            AuditWrite::Prune { before_us: audit_cutoff_us }.into(),
            TrustWrite::PruneJoinTokens { expired_before_us: audit_cutoff_us }.into(),
            OrchestrationWrite::PruneReactions { before_us: retention.cutoff_us(PENDING_REACTION_LIFE) }.into(),
        ];
        database.writer().write_in_background("the removal of old events", writes);
    }
}

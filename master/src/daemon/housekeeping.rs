//! Keeps the store and the snapshots within their limits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Master, blocking, pruning, uploads};
use crate::store::{Duty, Store, Write};

const PRUNE_INTERVAL: Duration = Duration::from_secs(2);
const SIGHTING_INTERVAL: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
/// Of the feed's entries without a job, so that a minion that keeps reconnecting cannot crowd jobs out of the store.
const FLEET_EVENTS_KEPT: u32 = 200_000;
const OWED_REACTION_LIFE: Duration = Duration::from_secs(90 * 86_400);
const UNUSED_CONTENT_LIFE: Duration = Duration::from_secs(86_400);
const UNFINISHED_UPLOAD_LIFE: Duration = Duration::from_secs(86_400);

pub(super) async fn run(master: Arc<Master>) {
    let (mut last_sightings, mut last_sweep) = (Instant::now(), Instant::now());
    let mut last_logs: Option<Instant> = None;
    // Minions and watchers of an earlier daemon get a moment to return.
    tokio::time::sleep(PRUNE_INTERVAL).await;
    loop {
        master.retention.tick();
        blocking({
            let master = master.clone();
            move || master.retention.save_if_due()
        })
        .await;
        let for_all = master.store.is_in_touch() && master.cluster.claim(&Duty::housekeeping()).await;
        if for_all {
            if last_logs.is_none_or(|pruned| pruned.elapsed() >= SIGHTING_INTERVAL) {
                last_logs = Some(Instant::now());
                prune_logs(&master);
            }
            if let Err(error) = pruning::prune(&master).await {
                tracing::warn!("cannot remove old jobs: {error}");
            }
            if let Err(error) =
                master.keys.expire(master.retention.cutoff_us(master.config().keep_pending_keys.0)).await
            {
                tracing::warn!("cannot remove old pending keys: {error}");
            }
        }
        if last_sightings.elapsed() >= SIGHTING_INTERVAL {
            last_sightings = Instant::now();
            master.writer.write_in_background("who is connected", master.dispatch.sightings_now());
            master.want_sinks();
        }
        if last_sweep.elapsed() >= SWEEP_INTERVAL
            && let Ok(on_record) = master.read(Store::snapshots).await
        {
            last_sweep = Instant::now();
            let in_use: Vec<_> = master
                .dispatch
                .open_jobs()
                .iter()
                .flat_map(|job| [job.spec.snapshot, job.spec.pillar_snapshot])
                .flatten()
                .collect();
            let master = master.clone();
            let sweep = move || {
                uploads::sweep(&master.config().data_dir, master.retention.safe_age(UNFINISHED_UPLOAD_LIFE));
                master.files.sweep(&in_use, on_record, for_all, master.retention.safe_age(UNUSED_CONTENT_LIFE))
            };
            if let Err(error) = blocking(sweep).await {
                tracing::warn!("cannot remove unused content: {error}");
            }
        }
        tokio::time::sleep(PRUNE_INTERVAL).await;
    }
}

fn prune_logs(master: &Master) {
    let (config, retention) = (master.config(), &master.retention);
    let feed = Write::PruneFeed { before_us: retention.cutoff_us(config.keep_jobs.0), keep: FLEET_EVENTS_KEPT };
    let audit = Write::PruneAudit { before_us: retention.cutoff_us(config.keep_audit.0) };
    let debts = Write::PruneDebts { before_us: retention.cutoff_us(OWED_REACTION_LIFE) };
    master.writer.write_in_background("the removal of old events", vec![feed, audit, debts]);
}

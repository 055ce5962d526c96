//! Keeps the store and the snapshots within their limits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Master, blocking};
use crate::ago_us;
use crate::store::{self, Duty, Store, Write};

const PRUNE_INTERVAL: Duration = Duration::from_secs(2);
const SIGHTING_INTERVAL: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
/// Of the feed's entries without a job, so that a minion that keeps reconnecting cannot crowd jobs out of the store.
const FLEET_EVENTS_KEPT: u32 = 200_000;
const JOBS_PER_ROUND: usize = 64;
/// A job that has only just been submitted may still be on its way to an operator, however small the limits are.
const YOUNGEST_PRUNED: Duration = Duration::from_secs(2);

pub(super) async fn run(master: Arc<Master>) {
    let (mut last_sightings, mut last_sweep) = (Instant::now(), Instant::now());
    let mut last_logs: Option<Instant> = None;
    // Minions and watchers of an earlier daemon get a moment to return.
    tokio::time::sleep(PRUNE_INTERVAL).await;
    loop {
        let for_all = master.store.is_in_touch() && master.cluster.claim(&Duty::housekeeping()).await;
        if for_all {
            if last_logs.is_none_or(|pruned| pruned.elapsed() >= SIGHTING_INTERVAL) {
                last_logs = Some(Instant::now());
                prune_logs(&master).await;
            }
            if let Err(error) = prune(&master).await {
                tracing::warn!("cannot remove old jobs: {error}");
            }
            let _ = master.keys.expire(ago_us(master.config().keep_pending_keys.0)).await;
        }
        if last_sightings.elapsed() >= SIGHTING_INTERVAL {
            last_sightings = Instant::now();
            let _ = master.writer.write(master.dispatch.sightings_now()).await;
        }
        if last_sweep.elapsed() >= SWEEP_INTERVAL
            && let Ok(on_record) = master.read(Store::snapshots).await
        {
            last_sweep = Instant::now();
            let in_use: Vec<_> = master.dispatch.open_jobs().iter().filter_map(|job| job.spec.snapshot).collect();
            let master = master.clone();
            if let Err(error) = blocking(move || master.files.sweep(&in_use, on_record, for_all)).await {
                tracing::warn!("cannot remove unused content: {error}");
            }
        }
        tokio::time::sleep(PRUNE_INTERVAL).await;
    }
}

async fn prune_logs(master: &Master) {
    let feed = Write::PruneFeed { before_us: ago_us(master.config().keep_jobs.0), keep: FLEET_EVENTS_KEPT };
    let _ =
        master.writer.write(vec![feed, Write::PruneAudit { before_us: ago_us(master.config().keep_audit.0) }]).await;
}

/// Removes the oldest jobs that nobody is running or watching.
async fn prune(master: &Master) -> store::Result<()> {
    loop {
        let (mut oldest, size) =
            master.read(|store| Ok((store.oldest_idle_jobs(JOBS_PER_ROUND)?, store.size()?))).await?;
        let is_older = |created_us: i64, age: Duration| created_us < ago_us(age);
        oldest
            .retain(|(jid, created_us)| is_older(*created_us, YOUNGEST_PRUNED) && !master.watched.lock().contains(jid));
        let expired =
            oldest.iter().take_while(|(_, created_us)| is_older(*created_us, master.config().keep_jobs.0)).count();
        oldest.truncate(expired.max(usize::from(size > master.config().max_store_size.0)));
        if oldest.is_empty() {
            return Ok(());
        }
        master.writer.write(oldest.iter().map(|(jid, _)| Write::DeleteJob { jid: jid.clone() }).collect()).await?;
    }
}

//! Removes old jobs: those past `keep_jobs`, and then as many as `max_store_size` asks for.

use std::time::Duration;

use brine_console::count;

use super::Master;
use crate::now_us;
use crate::store::{self, PruneCandidate, Store, Write};

const JOBS_PER_ROUND: u32 = 256;
/// A job that has only just been submitted may still be on its way to an operator, however small the limits are.
const YOUNGEST_PRUNED: Duration = Duration::from_secs(2);
/// How far past its limit the store may grow for a sink that is down. Beyond it, the master's own work comes first.
const OVERSHOOT_BYTES: u64 = 1 << 30;
/// A full store leaves this fraction to `minion call`, so that no minion can crowd out the operators' jobs.
const CALLS_SHARE: u64 = 4;
/// A sink that no master has had configured for this long is no longer waited for.
const SINK_MEMORY: Duration = Duration::from_secs(86_400);

struct Pruner<'a> {
    master: &'a Master,
    /// The position in the feed that every sink has reached.
    delivered: u64,
}

pub(super) async fn prune(master: &Master) -> store::Result<()> {
    let wanted_since_us = master.retention.cutoff_us(SINK_MEMORY);
    let is_wanted = |(name, _, wanted_us): &(String, u64, i64)| {
        master.sinks.lock().contains(name) || (master.store.is_shared() && *wanted_us > wanted_since_us.max(0))
    };
    let cursors = master.read(Store::cursors).await?.into_iter().filter(is_wanted);
    let pruner = Pruner { master, delivered: cursors.map(|(_, position, _)| position).min().unwrap_or(u64::MAX) };
    pruner.prune_by_age().await?;
    pruner.prune_by_size().await
}

impl Pruner<'_> {
    /// Whether an operator here, or the orchestration that it is a step of, has yet to read it.
    fn is_in_use(&self, PruneCandidate { spec, .. }: &PruneCandidate) -> bool {
        let is_young = (self.master.retention.cutoff_us(YOUNGEST_PRUNED)..=now_us()).contains(&spec.created_us);
        is_young
            || self.master.watchers.include(&spec.jid)
            || spec.parent.as_ref().is_some_and(|parent| self.master.dispatch.job(parent).is_some())
    }

    fn is_done_with(&self, job: &PruneCandidate) -> bool {
        !job.is_awaited && job.feed_end <= self.delivered
    }

    async fn delete(&self, jobs: &[PruneCandidate]) -> store::Result<()> {
        let undelivered = jobs.iter().filter(|job| job.feed_end > self.delivered).count();
        if undelivered > 0 {
            let jobs = count(undelivered, "job");
            tracing::error!("the store is far past `max_store_size`; removing {jobs} that a returner has not had");
        }
        let writes = jobs.iter().map(|job| Write::DeleteJob { jid: job.spec.jid.clone() });
        self.master.writer.write(writes.collect()).await.map(drop)
    }

    async fn prune_by_age(&self) -> store::Result<()> {
        let before_us = self.master.retention.cutoff_us(self.master.config().keep_jobs.0);
        loop {
            let mut jobs = self.master.read(move |store| store.idle_jobs_before(before_us, JOBS_PER_ROUND)).await?;
            jobs.retain(|job| self.is_done_with(job) && !self.is_in_use(job));
            if jobs.is_empty() {
                return Ok(());
            }
            self.delete(&jobs).await?;
        }
    }

    async fn prune_by_size(&self) -> store::Result<()> {
        let limit = self.master.config().max_store_size.0;
        loop {
            let excess = self.master.read(Store::size).await?.saturating_sub(limit);
            if excess == 0 {
                return Ok(());
            }
            let calls = self.master.read(Store::call_bytes).await?;
            let calls_excess = calls.iter().map(|(_, bytes)| bytes).sum::<u64>().saturating_sub(limit / CALLS_SHARE);
            let is_dire = excess > OVERSHOOT_BYTES;
            let mut jobs = Vec::new();
            if let Some((heaviest, _)) = calls.into_iter().max_by_key(|(_, bytes)| *bytes).filter(|_| calls_excess > 0)
            {
                let oldest = self.master.read(move |store| store.oldest_calls(&heaviest, JOBS_PER_ROUND)).await?;
                jobs = self.choose(oldest, excess.min(calls_excess), is_dire);
            }
            // What calls take beyond their share is never made up for by other jobs.
            if jobs.is_empty() && excess > calls_excess {
                let oldest = self.master.read(|store| store.oldest_idle_jobs(JOBS_PER_ROUND)).await?;
                jobs = self.choose(oldest, excess - calls_excess, is_dire);
            }
            if jobs.is_empty() {
                return Ok(());
            }
            self.delete(&jobs).await?;
        }
    }

    /// The first that may go, until they add up to `bytes`.
    fn choose(&self, jobs: Vec<PruneCandidate>, bytes: u64, is_dire: bool) -> Vec<PruneCandidate> {
        let mut freed = 0;
        let removable = jobs.into_iter().filter(|job| (is_dire || self.is_done_with(job)) && !self.is_in_use(job));
        let is_needed = |job: &PruneCandidate| {
            let is_short = freed < bytes;
            freed += job.bytes;
            is_short
        };
        removable.take_while(is_needed).collect()
    }
}

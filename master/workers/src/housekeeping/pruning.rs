//! Removes old jobs: those past `keep_jobs`, and then as many as `max_store_size` asks for.

use std::sync::Arc;
use std::time::Duration;

use brine_core::config::LiveConfig;
use brine_core::database::Database;
use brine_core::dispatch::Dispatch;
use brine_core::events::Feed;
use brine_core::jobs::Watchers;
use brine_proto::text::count;
use brine_setup::RetentionClock;
use brine_store::tables::jobs::{JobWrite, PruneCandidate};
use brine_store::{Result, Store};

const JOBS_PER_ROUND: u32 = 256;
/// A job that has only just been submitted may still be on its way to an operator, however small the limits are.
const YOUNGEST_PRUNED: Duration = Duration::from_secs(2);
/// How far past its limit the store may grow for a returner that is down. Beyond it, the master's own work comes first.
const OVERSHOOT_BYTES: u64 = 1 << 30;
/// A full store leaves one in this many bytes to `minion call`, so that no minion can crowd out the operators' jobs.
const CALLS_SHARE: u64 = 4;
/// A returner that no master has had configured for this long is no longer waited for.
const RETURNER_MEMORY: Duration = Duration::from_secs(86_400);

pub(super) struct Pruner {
    pub(super) config: LiveConfig,
    pub(super) database: Database,
    pub(super) dispatch: Arc<Dispatch>,
    pub(super) feed: Arc<Feed>,
    pub(super) watchers: Arc<Watchers>,
    pub(super) retention: Arc<RetentionClock>,
    /// The position in the feed that every returner had reached when this round began.
    pub(super) delivered: u64,
}

impl Pruner {
    pub(super) async fn prune(&mut self) -> Result<()> {
        self.delivered = self.feed.read_by_all(self.retention.cutoff_us(RETURNER_MEMORY)).await?;
        self.prune_by_age().await?;
        self.prune_by_size().await
    }

    /// Whether an operator here, or the orchestration that the job is a step of, has yet to read it.
    fn is_in_use(&self, PruneCandidate { spec, .. }: &PruneCandidate) -> bool {
        let is_young =
            (self.retention.cutoff_us(YOUNGEST_PRUNED)..=self.database.clock().now_us()).contains(&spec.created_us);
        is_young
            || self.watchers.include(&spec.jid)
            || spec.parent.as_ref().is_some_and(|parent| self.dispatch.job(parent).is_some())
    }

    fn is_done_with(&self, job: &PruneCandidate) -> bool {
        !job.is_awaited && job.feed_end <= self.delivered
    }

    async fn delete(&self, jobs: &[PruneCandidate]) -> Result<()> {
        let undelivered = jobs.iter().filter(|job| job.feed_end > self.delivered).count();
        if undelivered > 0 {
            let jobs = count(undelivered, "job");
            tracing::error!("the store is far past `max_store_size`; removing {jobs} that a returner has not had");
        }
        let writes = jobs.iter().map(|job| JobWrite::Delete { jid: job.spec.jid.clone() }.into());
        self.database.write_all(writes.collect()).await.map(drop)
    }

    async fn prune_by_age(&self) -> Result<()> {
        let before_us = self.retention.cutoff_us(self.config.get().keep_jobs.0);
        loop {
            let mut jobs = self.database.read(move |store| store.idle_jobs_before(before_us, JOBS_PER_ROUND)).await?;
            jobs.retain(|job| self.is_done_with(job) && !self.is_in_use(job));
            if jobs.is_empty() {
                return Ok(());
            }
            self.delete(&jobs).await?;
        }
    }

    async fn prune_by_size(&self) -> Result<()> {
        let limit = self.config.get().max_store_size.0;
        loop {
            let excess = self.database.read(Store::size).await?.saturating_sub(limit);
            if excess == 0 {
                return Ok(());
            }
            let calls = self.database.read(Store::call_bytes).await?;
            let calls_excess = calls.iter().map(|(_, bytes)| bytes).sum::<u64>().saturating_sub(limit / CALLS_SHARE);
            let is_far_over = excess > OVERSHOOT_BYTES;
            let mut jobs = Vec::new();
            if let Some((heaviest, _)) = calls.into_iter().max_by_key(|(_, bytes)| *bytes).filter(|_| calls_excess > 0)
            {
                let oldest = self.database.read(move |store| store.oldest_calls(&heaviest, JOBS_PER_ROUND)).await?;
                jobs = self.choose(oldest, excess.min(calls_excess), is_far_over);
            }
            // What calls take beyond their share is never made up for by other jobs.
            if jobs.is_empty() && excess > calls_excess {
                let oldest = self.database.read(|store| store.oldest_idle_jobs(JOBS_PER_ROUND)).await?;
                jobs = self.choose(oldest, excess - calls_excess, is_far_over);
            }
            if jobs.is_empty() {
                return Ok(());
            }
            self.delete(&jobs).await?;
        }
    }

    /// Takes the first jobs that may be removed, until they add up to `bytes`.
    fn choose(&self, jobs: Vec<PruneCandidate>, bytes: u64, is_far_over: bool) -> Vec<PruneCandidate> {
        let mut freed = 0;
        let removable = jobs.into_iter().filter(|job| (is_far_over || self.is_done_with(job)) && !self.is_in_use(job));
        let is_needed = |job: &PruneCandidate| {
            let is_short = freed < bytes;
            freed += job.bytes;
            is_short
        };
        removable.take_while(is_needed).collect()
    }
}

//! Reads the minions' records of a job. Nothing here checks a scope, so callers pass only minions that they may see.

use std::sync::Arc;
use std::time::Duration;

use brine_master_api::{ErrorKind, Refusal};
use brine_proto::duration::micros;
use brine_proto::job::{JobRecord, JobSpec, MinionRecord, Status};
use brine_proto::{JobId, MinionId};
use brine_store::Result;
use brine_store::tables::jobs::StoredRecord;

use crate::database::Database;
use crate::dispatch::Dispatch;

/// Records are read this many at a time, so that a large job does not hold up other reads.
pub(super) const MINIONS_PER_READ: usize = 64;

pub struct Records {
    pub(crate) database: Database,
    pub(crate) dispatch: Arc<Dispatch>,
}

impl Records {
    /// Reads the stored records, and adds what is known only in memory.
    pub async fn read(&self, jid: &JobId, minions: Vec<MinionId>) -> Result<Vec<(MinionId, MinionRecord)>> {
        let (live, jid) = (self.dispatch.job(jid), jid.clone());
        let stored = self.database.read(move |store| store.records(&jid, &minions)).await?;
        let complete = |(minion, StoredRecord { mut record, ended }): (MinionId, StoredRecord)| {
            if let Some(job) = live.as_ref().filter(|_| !ended)
                && let Some(target) = job.state.lock().targets.get(&minion)
            {
                (record.status, record.error) = (target.status, target.reason.clone());
                record.activity = target.current_activity();
                record.elapsed_us =
                    record.activity.as_ref().map_or(0, |activity| activity.elapsed_ms.saturating_mul(1000));
                record.transit.delivery_us = micros(job.age()).saturating_sub(record.elapsed_us);
                if target.status.is_active() && target.away_since.is_some() {
                    record.error = Some("the minion is not connected at the moment".to_owned());
                }
            }
            (minion, record)
        };
        Ok(stored.into_iter().map(complete).collect())
    }

    /// The reason why a rollout stopped names other minions, so it is hidden from a caller who sees only some.
    pub(super) async fn read_for_caller(
        &self,
        spec: &JobSpec,
        minions: Vec<MinionId>,
    ) -> Result<Vec<(MinionId, MinionRecord)>> {
        let mut records = self.read(&spec.jid, minions).await?;
        for (_, record) in records.iter_mut().filter(|(_, record)| spec.is_excerpt && record.status == Status::Skipped)
        {
            record.error = Some("the rollout stopped before its turn".to_owned());
        }
        Ok(records)
    }

    /// `spec` and `minions` come from [`Jobs::find`](crate::jobs::Jobs::find).
    pub async fn whole(&self, spec: JobSpec, minions: &[MinionId]) -> std::result::Result<JobRecord, Refusal> {
        let mut job = JobRecord { spec, minions: Vec::new() };
        for batch in minions.chunks(MINIONS_PER_READ) {
            job.minions.extend(self.read_for_caller(&job.spec, batch.to_vec()).await?);
        }
        if job.minions.len() < minions.len() {
            return Err(ErrorKind::Missing.refuse(format!("job {} is no longer kept", job.spec.jid)));
        }
        Ok(job)
    }

    /// Returns whether these minions all ended the job in time. An offline minion that may still get it is awaited.
    pub async fn await_end(&self, jid: &JobId, mut minions: &[MinionId], timeout: Duration) -> bool {
        let Some(job) = self.dispatch.job(jid) else { return true };
        let mut changed = job.changed.subscribe();
        let all_ended = async {
            while let Some((minion, others)) = minions.split_first() {
                if job.state.lock().targets.get(minion).is_some_and(|target| target.is_awaited(true)) {
                    let _ = changed.changed().await;
                } else {
                    minions = others;
                }
            }
        };
        tokio::time::timeout(timeout, all_ended).await.is_ok()
    }
}

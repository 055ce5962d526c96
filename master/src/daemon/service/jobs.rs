//! Finding, awaiting and killing jobs. A caller sees a job as if it had only the minions in its scope.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use brine_proto::job::{JobRecord, JobSpec};
use brine_proto::{Digest, JobId, MinionId, frame};

use super::Caller;
use crate::control::{Ground, JobRef, Refusal, Start, TargetExpression};
use crate::daemon::Master;
use crate::daemon::submit::{Circumstances, Idempotency, Submitted};
use crate::store::{AuditEntry, JobFilter, JobSummary, Write};

pub(super) const MINIONS_PER_READ: usize = 64;

pub(crate) struct Accepted {
    pub(crate) jid: JobId,
    pub(crate) minions: Vec<MinionId>,
    pub(crate) warnings: Vec<String>,
    /// The job was started by an earlier request with the same idempotency key.
    pub(crate) replayed: bool,
}

impl Master {
    /// Starts the job unless this caller has started it under the same key before.
    pub(crate) async fn submit_once(
        self: &Arc<Self>,
        caller: &Caller,
        request: Start,
        key: Option<&[u8]>,
    ) -> Result<Accepted, Refusal> {
        // The key salts the request's hash, since a request can hold a secret.
        let idempotency = key.map(|key| Idempotency {
            key: Digest::of(&frame::to_bytes(&(&caller.name, key))),
            request: Digest::of(&frame::to_bytes(&(key, &request))),
        });
        let mut _alone = None;
        if let Some(idempotency) = idempotency {
            _alone = Some(
                self.submission_locks[idempotency.key.prefix() as usize % self.submission_locks.len()].lock().await,
            );
        }
        if let Some(earlier) = self.replay(caller, idempotency).await? {
            return Ok(earlier);
        }
        match self.start(caller, request, Circumstances { idempotency, ..Circumstances::default() }).await {
            Ok(Submitted { job, minions, warnings, .. }) => {
                Ok(Accepted { jid: job.spec.jid.clone(), minions, warnings, replayed: false })
            }
            // The same request may have reached another master.
            Err(refusal) if refusal.ground == Ground::Conflict => {
                self.replay(caller, idempotency).await?.ok_or(refusal)
            }
            Err(refusal) => Err(refusal),
        }
    }

    async fn replay(
        self: &Arc<Self>,
        caller: &Caller,
        idempotency: Option<Idempotency>,
    ) -> Result<Option<Accepted>, Refusal> {
        let Some(Idempotency { key, request }) = idempotency else { return Ok(None) };
        let Some((jid, earlier)) = self.read(move |store| store.job_with_key(key)).await? else { return Ok(None) };
        if earlier != request {
            return Err(
                Ground::Conflict.refuse(format!("this idempotency key started job {jid}, with a different request"))
            );
        }
        let (spec, minions) = self.find_job(caller, JobRef::Id(jid)).await?;
        Ok(Some(Accepted { jid: spec.jid, minions, warnings: Vec::new(), replayed: true }))
    }

    /// A job, and those of its minions that the caller sees, of which there is at least one.
    pub(crate) async fn find_job(
        self: &Arc<Self>,
        caller: &Caller,
        job: JobRef,
    ) -> Result<(JobSpec, Vec<MinionId>), Refusal> {
        let jid = match job {
            JobRef::Id(jid) => {
                let key = Idempotency::of_proposed_id(&jid).key;
                let renamed = self.read(move |store| store.job_with_key(key)).await?;
                renamed.map_or(jid, |(actual, _)| actual)
            }
            JobRef::Last => {
                let last = self.jobs(caller, JobFilter { limit: 1, ..JobFilter::default() }).await?.pop();
                let last = last.ok_or_else(|| Ground::Missing.refuse("there are no jobs yet"))?.spec;
                // What an operator last started is the orchestration, not the job of its last step.
                last.parent.filter(|_| caller.scope.grants.is_none()).unwrap_or(last.jid)
            }
        };
        self.pending_jobs.await_outcome(&jid).await;
        let missing = format!("there is no job {jid}\nhint: `master jobs list` shows those that are kept");
        let (spec, mut minions) = self.read(move |store| Ok((store.job(&jid)?, store.targets(&jid)?))).await?;
        let mut spec = spec.ok_or_else(|| Ground::Missing.refuse(missing))?;
        // Or a job that another master has only just taken would pass for one that is no longer open.
        self.catch_up().await?;
        let reach = self.reach(caller, &minions).await?;
        minions.retain(|minion| reach.covers(&spec.function, minion));
        if minions.is_empty() {
            return Err(caller.forbid(format!("see job {}", spec.jid)));
        }
        self.cut_to_scope(caller, &mut spec);
        Ok((spec, minions))
    }

    /// Newest first.
    pub(crate) async fn jobs(self: &Arc<Self>, caller: &Caller, filter: JobFilter) -> Result<Vec<JobSummary>, Refusal> {
        let accepted = if caller.scope.grants.is_some() { self.keys.accepted() } else { Vec::new() };
        let Some(grants) = self.reach(caller, &accepted).await?.0 else {
            return Ok(self.read(move |store| store.jobs(&filter)).await?);
        };
        let grants: Vec<_> = grants.into_iter().map(|(grant, minions)| (grant.clone(), minions)).collect();
        let listing = self.read(move |store| {
            let mut found = BTreeMap::new();
            for (grant, minions) in &grants {
                let (functions, within) = (Some(grant.functions.clone()), Some(minions.iter().cloned().collect()));
                let jobs = store.jobs(&JobFilter { functions, within, ..filter.clone() })?;
                found.extend(jobs.into_iter().map(|job| (job.spec.jid.clone(), job)));
            }
            let mut jobs: Vec<_> = found.into_values().rev().take(filter.limit as usize).collect();
            // A job that several grants cover is counted again, over the minions of them all.
            for job in &mut jobs {
                let covering: Vec<_> = grants.iter().filter(|(grant, _)| grant.allows(&job.spec.function)).collect();
                if covering.len() > 1 {
                    let minions: BTreeSet<_> = covering.iter().flat_map(|(_, minions)| minions).cloned().collect();
                    let (jid, within) = (Some(job.spec.jid.clone()), Some(minions.into_iter().collect()));
                    if let Some(whole) = store.jobs(&JobFilter { jid, within, limit: 1, ..JobFilter::default() })?.pop()
                    {
                        *job = whole;
                    }
                }
            }
            Ok(jobs)
        });
        let mut jobs: Vec<JobSummary> = listing.await?;
        jobs.iter_mut().for_each(|job| self.cut_to_scope(caller, &mut job.spec));
        Ok(jobs)
    }

    /// `minions` are some of those that [`Self::find_job`] gave.
    pub(crate) async fn job_record(&self, spec: JobSpec, minions: &[MinionId]) -> Result<JobRecord, Refusal> {
        let mut job = JobRecord { spec, minions: Vec::new() };
        for batch in minions.chunks(MINIONS_PER_READ) {
            job.minions.extend(self.shown_records(&job.spec, batch.to_vec()).await?);
        }
        if job.minions.len() < minions.len() {
            return Err(Ground::Missing.refuse(format!("job {} is no longer kept", job.spec.jid)));
        }
        Ok(job)
    }

    /// One minion's part in a job.
    pub(crate) async fn minion_record(
        self: &Arc<Self>,
        caller: &Caller,
        job: JobRef,
        minion: MinionId,
    ) -> Result<JobRecord, Refusal> {
        let (spec, minions) = self.find_job(caller, job).await?;
        if !minions.contains(&minion) {
            caller.must_see_all(&format!("see {minion} in job {}", spec.jid))?;
            return Err(Ground::Missing.refuse(format!("{minion} has no part in job {}", spec.jid)));
        }
        self.job_record(spec, &[minion]).await
    }

    /// Whether these minions were all done with the job in time. One that may still come back for it is waited for.
    pub(crate) async fn await_job(&self, jid: &JobId, mut minions: &[MinionId], patience: Duration) -> bool {
        let Some(job) = self.dispatch.job(jid) else { return true };
        let mut changed = job.changed.subscribe();
        let all_done = async {
            while let Some((minion, others)) = minions.split_first() {
                if job.state.lock().targets.get(minion).is_some_and(|target| target.is_awaited(true)) {
                    let _ = changed.changed().await;
                } else {
                    minions = others;
                }
            }
        };
        tokio::time::timeout(patience, all_done).await.is_ok()
    }

    /// Returns the minions that had not ended the job yet.
    pub(crate) async fn kill(
        self: &Arc<Self>,
        caller: &Caller,
        mut job: JobRef,
        only: Option<TargetExpression>,
    ) -> Result<(JobId, Vec<MinionId>), Refusal> {
        caller.must_write("kill jobs")?;
        if let (JobRef::Last, Some(waiting)) = (&job, self.pending_jobs.latest(caller)) {
            let stored = self.jobs(caller, JobFilter { limit: 1, ..JobFilter::default() }).await?.pop();
            if stored.is_none_or(|stored| stored.spec.jid < waiting) {
                job = JobRef::Id(waiting);
            }
        }
        if let (JobRef::Id(jid), None) = (&job, &only)
            && self.pending_jobs.kill(jid, caller)
        {
            tracing::info!("{} killed job {jid} before it was started", caller.name);
            let entry = AuditEntry::now(&caller.name, "job killed", format!("{jid}, before it was started"));
            self.writer.write(vec![Write::Audit(entry)]).await?;
            return Ok((jid.clone(), Vec::new()));
        }
        let (JobSpec { jid, .. }, mut chosen) = self.find_job(caller, job).await?;
        if let Some(target) = only {
            chosen = self.search(caller, &target, chosen).await?;
            if chosen.is_empty() {
                let shown = brine_proto::target::shown(target.kind, &target.text);
                return Err(Refusal::usage(format!("no minion of job {jid} matches `{shown}`")));
            }
        }
        let Some(job) = self.dispatch.job(&jid) else { return Ok((jid, Vec::new())) };
        chosen.retain(|minion| job.state.lock().targets.contains_key(minion));
        tracing::info!("{} killed job {jid} on {} minions", caller.name, chosen.len());
        self.dispatch.kill(&job, &chosen, &caller.name).await.map_err(|error| {
            Refusal::unable(format!("connected minions were told to stop, but those that are away may not be: {error}"))
        })?;
        Ok((jid, chosen))
    }
}

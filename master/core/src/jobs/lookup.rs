//! Finds, lists and kills jobs. A caller sees a job as if it had only the minions in the caller's scope.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use brine_master_api::{
    Caller, ErrorKind, Grant, Hint, JobFilter, JobRef, JobSummary, Refusal, TargetExpression, views,
};
use brine_proto::job::{JobRecord, JobSpec, Status};
use brine_proto::{JobId, MinionId, glob};
use brine_store::Store;
use brine_store::tables::audit::{self, AuditWrite};

use super::create::Idempotency;
use super::pending::PendingJobs;
use super::records::Records;
use super::watchers::Watchers;
use crate::cluster::Cluster;
use crate::database::Database;
use crate::dispatch::Dispatch;
use crate::fleet::Access;

pub struct Jobs {
    pub(crate) database: Database,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) dispatch: Arc<Dispatch>,
    pub(crate) access: Arc<Access>,
    pub(crate) pending: Arc<PendingJobs>,
    pub records: Arc<Records>,
    pub watchers: Arc<Watchers>,
}

impl Jobs {
    /// Returns a job and those of its minions that the caller sees. There is at least one, and they are sorted by id.
    pub async fn find(&self, caller: &Caller, job: JobRef) -> Result<(JobSpec, Vec<MinionId>), Refusal> {
        let jid = match job {
            JobRef::Id(jid) => {
                let key = Idempotency::of_proposed_id(&jid).key;
                self.database.read(move |store| store.job_with_key(key)).await?.map_or(jid, |(actual, _)| actual)
            }
            JobRef::Last => {
                let last =
                    self.newest(caller).await?.ok_or_else(|| ErrorKind::Missing.refuse("there are no jobs yet"))?;
                // What an operator last started is the orchestration, not the job of its last step.
                last.parent.filter(|_| !caller.has_grants()).unwrap_or(last.jid)
            }
        };
        self.pending.await_outcome(&jid).await;
        let missing = ErrorKind::Missing.refuse(format!("there is no job {jid}")).hint(Hint::ListJobs);
        let (spec, mut minions) = self.database.read(move |store| Ok((store.job(&jid)?, store.targets(&jid)?))).await?;
        let mut spec = spec.ok_or(missing)?;
        // Without this, a job that another master has only just accepted would look as if it were no longer open.
        self.database.catch_up().await?;
        let reach = self.access.reach(caller, &minions).await?;
        minions.retain(|minion| reach.covers(&spec.function, minion));
        if minions.is_empty() {
            return Err(caller.forbid(format!("see job {}", spec.jid)));
        }
        self.access.cut_to_scope(caller, &mut spec);
        Ok((spec, minions))
    }

    /// Does what [`Self::find`] does, for only the minions that match.
    pub(super) async fn find_matching(
        &self,
        caller: &Caller,
        job: JobRef,
        only: Option<TargetExpression>,
    ) -> Result<(JobSpec, Vec<MinionId>), Refusal> {
        let (spec, minions) = self.find(caller, job).await?;
        let Some(target) = only else { return Ok((spec, minions)) };
        let minions = self.access.search(caller, &target, minions).await?;
        if minions.is_empty() {
            return Err(Refusal::invalid(format!("no minion of job {} matches `{}`", spec.jid, target.shown())));
        }
        Ok((spec, minions))
    }

    async fn newest(&self, caller: &Caller) -> Result<Option<JobSpec>, Refusal> {
        Ok(self.list(caller, JobFilter { limit: 1, ..JobFilter::default() }).await?.pop().map(|job| job.spec))
    }

    /// The newest job comes first.
    pub async fn list(&self, caller: &Caller, filter: JobFilter) -> Result<Vec<JobSummary>, Refusal> {
        let Some(grants) = self.access.whole_reach(caller).await?.0 else {
            return Ok(self.database.read(move |store| store.jobs(&filter)).await?);
        };
        let grants: Vec<_> = grants.into_iter().map(|(grant, minions)| (grant.clone(), minions)).collect();
        let mut jobs = self.database.read(move |store| list_within(store, &filter, &grants)).await?;
        jobs.iter_mut().for_each(|job| self.access.cut_to_scope(caller, &mut job.spec));
        Ok(jobs)
    }

    /// One minion's part in a job.
    pub async fn minion_record(&self, caller: &Caller, job: JobRef, minion: MinionId) -> Result<JobRecord, Refusal> {
        let (spec, minions) = self.find(caller, job).await?;
        if !minions.contains(&minion) {
            caller.must_see_all(&format!("see {minion} in job {}", spec.jid))?;
            return Err(ErrorKind::Missing.refuse(format!("{minion} has no part in job {}", spec.jid)));
        }
        self.records.whole(spec, &[minion]).await
    }

    /// Returns the job's id, and the minions that had not ended it yet.
    pub async fn kill(
        &self,
        caller: &Caller,
        mut job: JobRef,
        only: Option<TargetExpression>,
    ) -> Result<(JobId, Vec<MinionId>), Refusal> {
        caller.must_write("kill jobs")?;
        if let (JobRef::Last, Some(waiting)) = (&job, self.pending.latest(caller))
            && self.newest(caller).await?.is_none_or(|stored| stored.jid < waiting)
        {
            job = JobRef::Id(waiting);
        }
        if let (JobRef::Id(jid), None) = (&job, &only)
            && self.pending.kill(jid, caller)
        {
            tracing::info!("{} killed job {jid} before it was started", caller.name);
            self.database
                .write(AuditWrite::record(&caller.name, audit::KILLED, format!("{jid}, before it was started")))
                .await?;
            return Ok((jid.clone(), Vec::new()));
        }
        let (JobSpec { jid, .. }, mut chosen) = self.find_matching(caller, job, only).await?;
        let Some(job) = self.dispatch.job(&jid) else { return Ok((jid, Vec::new())) };
        chosen.retain(|minion| job.status_of(minion).is_some());
        tracing::info!("{} killed job {jid} on {} minions", caller.name, chosen.len());
        self.dispatch.kill(&job, &chosen, &caller.name).await.map_err(|error| {
            Refusal::unable(format!("connected minions were told to stop, but those that are away may not be: {error}"))
        })?;
        Ok((jid, chosen))
    }

    /// Lets a rollout start no more minions. Returns the job's id, and the minions that it has skipped.
    pub async fn stop(&self, caller: &Caller, job: JobRef) -> Result<(JobId, Vec<MinionId>), Refusal> {
        caller.must_write("stop rollouts")?;
        let (JobSpec { jid, rollout, .. }, mut waiting) = self.find(caller, job).await?;
        if !rollout.is_gradual() {
            return Err(Refusal::invalid(format!("job {jid} went to all its minions at once")).hint("kill it instead"));
        }
        let job = self.dispatch.job(&jid);
        waiting.retain(|minion| job.as_ref().and_then(|job| job.status_of(minion)) == Some(Status::Waiting));
        if let Some(job) = job.filter(|_| !waiting.is_empty()) {
            self.dispatch.stop(&job, &waiting, &caller.name).await?;
            waiting.retain(|minion| job.status_of(minion).is_none());
        }
        Ok((jid, waiting))
    }

    /// What the web page says of a job besides its results. `job` has only the minions that the caller sees.
    pub async fn describe(&self, job: &JobRecord) -> Result<views::JobOutline, Refusal> {
        let (spec, live) = (job.spec.clone(), self.dispatch.job(&job.spec.jid));
        let is_open = live.is_some_and(|live| job.minions.iter().any(|(id, _)| live.status_of(id).is_some()));
        let mut steps = self.dispatch.open_jobs();
        steps.retain(|step| step.spec.parent.as_ref() == Some(&spec.jid));
        steps.sort_by_key(|step| step.spec.jid.clone());
        let is_killed = job.minions.iter().any(|(_, record)| matches!(record.status, Status::Killed | Status::Skipped));
        let statuses = || job.minions.iter().map(|(_, record)| record.status);
        let may_have_repeats =
            !statuses().any(Status::is_active) && (spec.is_plan() || statuses().any(|it| it != Status::Succeeded));
        let read = self.database.read(move |store| {
            let killed_by = if is_killed { store.killers(&spec)? } else { Vec::new() };
            Ok((killed_by, if may_have_repeats { store.repeats(&spec)? } else { Vec::new() }))
        });
        let (killed_by, mut repeats) = read.await?;
        for (_, minions) in &mut repeats {
            minions.retain(|minion| job.minions.binary_search_by(|(id, _)| id.cmp(minion)).is_ok());
        }
        repeats.retain(|(_, minions)| !minions.is_empty());
        Ok(views::JobOutline::new(&job.spec, is_open, killed_by, steps.iter().map(|step| &step.spec), repeats))
    }
}

/// Lists the jobs that any of the grants covers. Each grant comes with the minions that it matches.
fn list_within(
    store: &Store,
    filter: &JobFilter,
    grants: &[(Grant, BTreeSet<MinionId>)],
) -> brine_store::Result<Vec<JobSummary>> {
    let mut found = BTreeMap::new();
    let is_wanted =
        |minion: &&MinionId| filter.within.as_ref().is_none_or(|wanted| wanted.binary_search(minion).is_ok());
    for (grant, minions) in grants {
        let functions = grant.functions.iter().flat_map(|glob| [glob.clone(), format!("{glob},*")]).collect();
        let (functions, within) = (Some(functions), Some(minions.iter().filter(is_wanted).cloned().collect()));
        let jobs = store.jobs(&JobFilter { functions, within, ..filter.clone() })?;
        let is_asked_for = |job: &JobSummary| {
            filter.functions.as_ref().is_none_or(|globs| globs.iter().any(|it| glob::matches(it, &job.spec.function)))
        };
        found.extend(jobs.into_iter().filter(is_asked_for).map(|job| (job.spec.jid.clone(), job)));
    }
    let mut jobs = Vec::new();
    for job in found.into_values().rev() {
        let covering = |function: &str| grants.iter().filter(|(grant, _)| grant.allows(function)).collect::<Vec<_>>();
        if jobs.len() == filter.limit as usize {
            break;
        } else if !job.spec.function.contains(',') && covering(&job.spec.function).len() == 1 {
            jobs.push(job);
            continue;
        }
        // It is counted again, over the minions on which some grant covers each of its functions.
        let reached =
            |function| covering(function).into_iter().flat_map(|(_, minions)| minions).collect::<BTreeSet<_>>();
        let within = brine_proto::job::functions(&job.spec.function).map(reached).reduce(|one, other| &one & &other);
        let within = within.map(|minions| minions.into_iter().filter(is_wanted).cloned().collect());
        jobs.extend(store.jobs(&JobFilter { within, ..JobFilter::only(job.spec.jid) })?);
    }
    Ok(jobs)
}

//! Runs a job again, with the same trees, on the minions that did not succeed.

use std::time::Duration;

use brine_master_api::{Caller, ErrorKind, Hint, JobRef, Refusal, Submission, TargetExpression};
use brine_proto::job::{JobSpec, Rollout, Status};
use brine_proto::{JobId, MinionId};
use brine_store::tables::jobs::TargetProgress;

use super::create::{Creator, SubmitOptions, Submitted};
use super::sealing::RealArguments;
use super::submit::Submitter;
use crate::dispatch::LiveJob;

impl Submitter {
    pub(super) async fn retry(
        &self,
        caller: &Caller,
        job: JobRef,
        rollout: Rollout,
        options: SubmitOptions,
    ) -> Result<Submitted, Refusal> {
        let (spec, targets) = self.find_ended(caller, job).await?;
        let jid = &spec.jid;
        let unfinished = targets.into_iter().filter(|target| target.status != Status::Succeeded);
        let mut minions: Vec<MinionId> = unfinished.map(|target| target.minion).collect();
        if minions.is_empty() {
            return Err(Refusal::invalid(format!("every minion of job {jid} succeeded, so there is nothing to retry")));
        }
        // A minion may have succeeded in an earlier retry, and must not run the job once more.
        if let Some(later) = self.drop_repeated(&spec, &mut minions, true).await? {
            return Err(ErrorKind::Conflict.refuse(format!("job {jid} has been retried")).hint(Hint::RetryJob(later)));
        }
        // The old files would undo what a run with newer ones has done.
        let newer = self.overtaking(&spec, &minions).await?.into_iter().find(|other| !has_same_inputs(other, &spec));
        let newer = newer.filter(|_| spec.applies_states());
        if let Some(newer) = newer.as_ref().filter(|_| spec.plan.is_some()) {
            return Err(out_of_date(&spec, newer));
        }
        let warning =
            newer.map(|it| format!("job {} has run other files on some of these minions, which this may undo", it.jid));
        let (request, options) = self.like(&spec, &minions, options).await?;
        let request = Submission {
            offline_ttl: spec.offline_ttl_us.map(Duration::from_micros),
            rollout: rollout.or(spec.rollout),
            ..request
        };
        let options = SubmitOptions { retry_of: Some(jid.clone()), plan: spec.plan.clone(), ..options };
        Ok(self.submit(caller, request, options).await?.with_warnings(warning.into_iter().collect()))
    }

    /// A job that another can be made from, with those of its minions that the caller sees.
    pub(super) async fn find_ended(
        &self,
        caller: &Caller,
        job: JobRef,
    ) -> Result<(JobSpec, Vec<TargetProgress>), Refusal> {
        caller.must_write("run jobs")?;
        let (spec, seen) = self.jobs.find(caller, job).await?;
        let jid = spec.jid.clone();
        if spec.is_orchestration() {
            return Err(Refusal::invalid(format!("job {jid} is an orchestration")).hint(Hint::OrchestrateAgain));
        }
        if spec.over_ssh {
            return Err(
                Refusal::invalid(format!("job {jid} went over SSH")).hint("run it again, on the hosts that need it")
            );
        }
        // The new job would give an operator's authority to a function and arguments that a minion chose.
        if spec.by_minion {
            return Err(Refusal::invalid(format!("job {jid} is a call that its minion made")).hint(Hint::StartAsJob));
        }
        if self.creator.dispatch.job(&jid).is_some_and(|job| job.is_under_way()) {
            return Err(ErrorKind::Conflict.refuse(format!("job {jid} has not ended")).hint("wait for it, or kill it"));
        }
        let mut targets = self.creator.database.read(move |store| store.progress(&jid)).await?;
        targets.retain(|target| seen.binary_search(&target.minion).is_ok());
        Ok((spec, targets))
    }

    /// The same call on these minions, with the same trees.
    pub(super) async fn like(
        &self,
        spec: &JobSpec,
        minions: &[MinionId],
        options: SubmitOptions,
    ) -> Result<(Submission, SubmitOptions), Refusal> {
        let (Creator { database, sealer, .. }, jid) = (&*self.creator, spec.jid.clone());
        let gone = |what: &str| {
            ErrorKind::Missing.refuse(format!("{what} of job {} is no longer kept", spec.jid)).hint("run it anew")
        };
        let sealed = database.read(move |store| store.sealed(&jid)).await?;
        let RealArguments { arguments, secrets } =
            sealer.unseal(spec, sealed).ok_or_else(|| gone("a secret argument"))?;
        let snapshot = self.trees.snapshot_of(spec).await?;
        if let Some(snapshot) = snapshot
            && !self.trees.is_whole(snapshot).await
        {
            return Err(gone("the tree"));
        }
        let request = Submission {
            time_limit: spec.time_limit_us.map(Duration::from_micros),
            ..Submission::plain(TargetExpression::list(minions), &spec.function, arguments)
        };
        Ok((request, SubmitOptions { snapshot, remotes: spec.remotes.clone(), secrets, ..options }))
    }

    /// Takes out the minions of the job's retries, or else of the jobs that apply it. If none is left, it returns the job
    /// that took the last. If another such job is stored after this read, the store refuses the later of the two.
    pub(super) async fn drop_repeated(
        &self,
        spec: &JobSpec,
        minions: &mut Vec<MinionId>,
        is_retry: bool,
    ) -> Result<Option<JobId>, Refusal> {
        let first = spec.clone();
        let repeats = self.creator.database.read(move |store| store.repeats(&first)).await?;
        Ok(repeats.into_iter().filter(|(later, _)| later.retry_of.is_some() == is_retry).find_map(|(later, taken)| {
            minions.retain(|minion| taken.binary_search(minion).is_err());
            minions.is_empty().then_some(later.jid)
        }))
    }

    /// The other state runs that have changed any of the minions since the job was submitted, or that still may.
    pub(super) async fn overtaking(&self, spec: &JobSpec, minions: &[MinionId]) -> Result<Vec<JobSpec>, Refusal> {
        // A call that was lost may never report again, and must not stand in the way for ever.
        let is_pending = |job: &LiveJob, minion| {
            job.status_of(minion).is_some_and(|status| status != Status::Lost || job.follows_presence())
        };
        let mut open = self.creator.dispatch.open_jobs();
        open.retain(|job| job.spec.jid != spec.jid && minions.iter().any(|minion| is_pending(job, minion)));
        let (jid, minions) = (spec.jid.clone(), minions.to_vec());
        let ended = self.creator.database.read(move |store| store.changes_since(&jid, &minions)).await?;
        Ok(open.iter().map(|job| job.spec.clone()).chain(ended).filter(JobSpec::applies_states).collect())
    }
}

/// The value of `pillar=` is not shown in a spec, so it counts as different.
fn has_same_inputs(one: &JobSpec, other: &JobSpec) -> bool {
    let inputs =
        |job: &JobSpec| (job.snapshot, job.pillar_snapshot, [false, true].map(|it| job.environment(it).to_owned()));
    inputs(one) == inputs(other) && [one, other].iter().all(|job| !job.arguments.named.contains_key("pillar"))
}

pub(super) fn out_of_date(job: &JobSpec, other: &JobSpec) -> Refusal {
    let message =
        format!("job {} is out of date, since job {} also runs states on some of its minions", job.jid, other.jid);
    ErrorKind::Conflict.refuse(message).hint("once that has ended, make a new dry run")
}

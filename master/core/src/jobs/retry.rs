//! Runs a job again, with the same trees, on the minions that did not succeed.

use std::time::Duration;

use brine_master_api::{Caller, ErrorKind, Hint, JobFilter, JobRef, Refusal, Submission, TargetExpression};
use brine_proto::job::{JobSpec, Rollout, Status};
use brine_proto::{JobId, MinionId};

use super::create::{Creator, SubmitOptions, Submitted};
use super::sealing::RealArguments;
use super::submit::Submitter;

impl Submitter {
    pub(super) async fn retry(
        &self,
        caller: &Caller,
        job: JobRef,
        rollout: Rollout,
        options: SubmitOptions,
    ) -> Result<Submitted, Refusal> {
        caller.must_write("run jobs")?;
        let Creator { database, dispatch, sealer, .. } = &*self.creator;
        let (spec, seen) = self.jobs.find(caller, job).await?;
        let jid = &spec.jid;
        if spec.is_orchestration() {
            return Err(Refusal::invalid(format!("job {jid} is an orchestration")).hint(Hint::OrchestrateAgain));
        }
        if spec.over_ssh {
            return Err(
                Refusal::invalid(format!("job {jid} went over SSH")).hint("run it again, on the hosts that need it")
            );
        }
        // A retry would give an operator's authority to a function and arguments that a minion chose.
        if spec.by_minion {
            return Err(Refusal::invalid(format!("job {jid} is a call that its minion made")).hint(Hint::StartAsJob));
        }
        if dispatch.job(jid).is_some_and(|job| job.is_under_way()) {
            return Err(ErrorKind::Conflict.refuse(format!("job {jid} has not ended")).hint("wait for it, or kill it"));
        }
        let first = jid.clone();
        let (targets, sealed) =
            database.read(move |store| Ok((store.progress(&first)?, store.sealed(&first)?))).await?;
        let unfinished =
            targets.into_iter().filter(|target| target.status != Status::Succeeded).map(|target| target.minion);
        let mut minions: Vec<MinionId> = unfinished.filter(|minion| seen.binary_search(minion).is_ok()).collect();
        if minions.is_empty() {
            return Err(Refusal::invalid(format!("every minion of job {jid} succeeded, so there is nothing to retry")));
        }
        // A minion may have succeeded in an earlier retry, and must not run the job once more.
        for (later, taken) in self.retries_of(&spec).await? {
            minions.retain(|minion| taken.binary_search(minion).is_err());
            if minions.is_empty() {
                return Err(ErrorKind::Conflict
                    .refuse(format!("job {jid} has been retried"))
                    .hint(Hint::RetryJob(later)));
            }
        }
        let gone = |what: &str| {
            ErrorKind::Missing.refuse(format!("{what} of job {jid} is no longer kept")).hint("run it anew")
        };
        let RealArguments { arguments, secrets } =
            sealer.unseal(&spec, sealed).ok_or_else(|| gone("a secret argument"))?;
        let snapshot = self.trees.snapshot_of(&spec).await?;
        if let Some(snapshot) = snapshot
            && !self.trees.is_whole(snapshot).await
        {
            return Err(gone("the tree"));
        }
        let request = Submission {
            time_limit: spec.time_limit_us.map(Duration::from_micros),
            offline_ttl: spec.offline_ttl_us.map(Duration::from_micros),
            rollout: rollout.or(spec.rollout),
            ..Submission::plain(TargetExpression::list(&minions), &spec.function, arguments)
        };
        let (remotes, retry_of) = (spec.remotes.clone(), Some(jid.clone()));
        self.submit(caller, request, SubmitOptions { snapshot, remotes, retry_of, secrets, ..options }).await
    }

    /// The earlier retries of a job, each with its minions. If another retry is stored after this read, the store
    /// refuses the later of the two.
    async fn retries_of(&self, spec: &JobSpec) -> Result<Vec<(JobId, Vec<MinionId>)>, Refusal> {
        let (jid, function) = (Some(spec.jid.clone()), Some(spec.function.clone()));
        let retries = self.creator.database.read(move |store| {
            let later =
                store.jobs(&JobFilter { function, after: jid.clone(), limit: u32::MAX, ..JobFilter::default() })?;
            let retries = later.into_iter().filter(|job| job.spec.retry_of == jid);
            retries.map(|job| store.targets(&job.spec.jid).map(|minions| (job.spec.jid, minions))).collect()
        });
        Ok(retries.await?)
    }
}

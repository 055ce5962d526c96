//! The ways in which a job starts: as asked, again after a failure, or as an orchestration.

use std::sync::Arc;
use std::time::Duration;

use brine_proto::job::{JobSpec, ORCHESTRATE, Rollout, Status};
use brine_proto::{Arguments, JobId, Map, MinionId};

use super::Caller;
use crate::control::{Ground, JobRef, Refusal, ScheduleInfo, Start, Submission, TargetExpression};
use crate::daemon::sealing::{self, RealArguments};
use crate::daemon::submit::{self, Circumstances, Submitted};
use crate::daemon::{Master, blocking, schedules};
use crate::now_us;
use crate::store::{JobFilter, Standing};

type Started = Result<Submitted, Refusal>;

impl Master {
    pub(crate) async fn start(
        self: &Arc<Self>,
        caller: &Caller,
        start: Start,
        circumstances: Circumstances,
    ) -> Started {
        match start {
            Start::Job(request) => submit::submit(self, request, caller, circumstances).await,
            Start::Retry { job, rollout } => Box::pin(self.retry(caller, job, rollout, circumstances)).await,
            Start::Orchestration { sls, options, time_limit } => {
                Box::pin(self.orchestrate(caller, sls, options, time_limit, circumstances)).await
            }
        }
    }

    async fn retry(
        self: &Arc<Self>,
        caller: &Caller,
        job: JobRef,
        rollout: Rollout,
        circumstances: Circumstances,
    ) -> Started {
        caller.must_write("run jobs")?;
        let (spec, seen) = self.find_job(caller, job).await?;
        let jid = &spec.jid;
        if spec.is_orchestration() {
            return Err(Refusal::usage(format!(
                "job {jid} is an orchestration\nhint: run `master orchestrate` again, or retry the job of one step"
            )));
        }
        // A retry would give an operator's authority to a function and arguments that a minion chose.
        if spec.by_minion {
            return Err(Refusal::usage(format!(
                "job {jid} is a call that its minion made\nhint: start it with `master run`"
            )));
        }
        if self.dispatch.job(jid).is_some_and(|job| job.is_under_way()) {
            return Err(Ground::Conflict.refuse(format!("job {jid} has not ended\nhint: wait for it, or kill it")));
        }
        let first = jid.clone();
        let (turns, sealed) = self.read(move |store| Ok((store.turns(&first)?, store.sealed(&first)?))).await?;
        let unfinished = turns.into_iter().filter(|turn| turn.status != Status::Succeeded).map(|turn| turn.minion);
        let mut minions: Vec<MinionId> = unfinished.filter(|minion| seen.binary_search(minion).is_ok()).collect();
        if minions.is_empty() {
            return Err(Refusal::usage(format!("every minion of job {jid} succeeded, so there is nothing to retry")));
        }
        for (later, taken) in self.retries_of(&spec).await? {
            minions.retain(|minion| taken.binary_search(minion).is_err());
            if minions.is_empty() {
                return Err(Ground::Conflict.refuse(format!(
                    "job {jid} has been retried\nhint: `master jobs retry {later}` goes on from there"
                )));
            }
        }
        let gone =
            |what: &str| Ground::Missing.refuse(format!("{what} of job {jid} is no longer kept\nhint: run it anew"));
        let RealArguments { arguments, secrets } =
            sealing::unseal(&self.secret, &spec, sealed).ok_or_else(|| gone("a secret argument"))?;
        let (master, snapshot) = (self.clone(), self.snapshot_of(&spec).await?);
        if !blocking(move || snapshot.is_none_or(|snapshot| master.files.is_whole(snapshot))).await {
            return Err(gone("the tree"));
        }
        let request = Submission {
            time_limit: spec.time_limit_us.map(Duration::from_micros),
            offline_ttl: spec.offline_ttl_us.map(Duration::from_micros),
            rollout: rollout.or(spec.rollout),
            ..Submission::plain(TargetExpression::list(&minions), &spec.function, arguments)
        };
        submit::submit(
            self,
            request,
            caller,
            Circumstances { snapshot, secrets, retry_of: Some(jid.clone()), ..circumstances },
        )
        .await
    }

    /// Each with its minions, which may have succeeded there and must not run the job once more. The store
    /// refuses a retry that another has overtaken since this read.
    async fn retries_of(&self, spec: &JobSpec) -> Result<Vec<(JobId, Vec<MinionId>)>, Refusal> {
        let (jid, function) = (Some(spec.jid.clone()), Some(spec.function.clone()));
        let retries = self.read(move |store| {
            let later =
                store.jobs(&JobFilter { function, after: jid.clone(), limit: u32::MAX, ..JobFilter::default() })?;
            let retries = later.into_iter().filter(|job| job.spec.retry_of == jid);
            retries.map(|job| store.targets(&job.spec.jid).map(|minions| (job.spec.jid, minions))).collect()
        });
        Ok(retries.await?)
    }

    async fn orchestrate(
        self: &Arc<Self>,
        caller: &Caller,
        sls: String,
        options: Map,
        time_limit: Option<Duration>,
        mut circumstances: Circumstances,
    ) -> Started {
        // Its steps run commands on the master, and jobs on any minion.
        caller.must_be_unlimited("orchestrate")?;
        let (created_us, minions) = (now_us(), [MinionId::master()]);
        let arguments = Arguments { positional: vec![sls.into()], named: options };
        submit::check_call(ORCHESTRATE, &arguments)?;
        submit::ensure_store(self).await?;
        circumstances.snapshot = Some(submit::take_snapshot(self).await?);
        let plain = Submission::plain(TargetExpression::list(&minions), ORCHESTRATE, arguments);
        let targets = vec![(MinionId::master(), Standing { status: Status::Running, reason: None, open: true })];
        let submitted =
            submit::enter(self, Submission { time_limit, ..plain }, caller, circumstances, created_us, targets);
        Ok(Submitted { warnings: self.cluster.differences(), ..submitted.await? })
    }

    pub(crate) async fn schedules(&self, caller: &Caller) -> Result<Vec<ScheduleInfo>, Refusal> {
        caller.must_see_all("list schedules")?;
        let config = self.config();
        Ok(self.read(move |store| schedules::describe_all(&config, store)).await?)
    }
}

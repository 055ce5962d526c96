//! How jobs are started, named, searched for and watched.

use std::str::FromStr;
use std::time::Duration;

use brine_proto::job::{Activity, JobSpec, Rollout, Share, Status};
use brine_proto::target::{self, TargetKind};
use brine_proto::{Arguments, Digest, InvalidId, JobId, Map, MinionId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TargetExpression {
    pub kind: TargetKind,
    pub text: String,
}

impl TargetExpression {
    pub fn list(minions: &[MinionId]) -> Self {
        Self { kind: TargetKind::List, text: minions.iter().map(MinionId::as_str).collect::<Vec<_>>().join(",") }
    }

    /// The expression without the secrets that it may compare.
    pub fn shown(&self) -> String {
        target::shown(self.kind, &self.text)
    }
}

/// A hash of these ids, which must be sorted.
pub fn digest_of<'a>(minions: impl IntoIterator<Item = &'a MinionId>) -> Digest {
    Digest::of(&brine_proto::frame::to_bytes(&Vec::from_iter(minions)))
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Submission {
    pub target: TargetExpression,
    pub function: String,
    pub arguments: Arguments,
    pub time_limit: Option<Duration>,
    pub offline_ttl: Option<Duration>,
    pub rollout: Rollout,
    /// Only this many of the matching minions get the job, picked at random.
    pub subset: Option<Share>,
}

impl Submission {
    /// A job for every matching minion at once, without limits.
    pub fn plain(target: TargetExpression, function: &str, arguments: Arguments) -> Self {
        let (function, rollout) = (function.to_owned(), Rollout::default());
        Self { target, function, arguments, time_limit: None, offline_ttl: None, rollout, subset: None }
    }
}

/// The ways to start a job. The store keeps a hash of this type with each idempotency key.
#[derive(Debug, Serialize, Deserialize)]
pub enum Start {
    Job(Submission),
    /// The first job supplies whatever `rollout` leaves out.
    Retry {
        job: JobRef,
        rollout: Rollout,
    },
    /// `options` are the named arguments of `state.sls`.
    Orchestration {
        sls: String,
        options: Map,
        time_limit: Option<Duration>,
    },
    Runner {
        function: String,
        arguments: Arguments,
    },
    /// The job's target has chosen these hosts of a roster, each of which comes with the grains that it has there.
    OverSsh {
        job: Submission,
        hosts: Vec<(MinionId, Map)>,
    },
    /// The job sees these two trees, of states and of pillar, in place of the master's.
    WithTrees {
        job: Submission,
        trees: [Digest; 2],
    },
    Apply(Application),
}

/// Asks that a dry run be applied.
#[derive(Debug, Serialize, Deserialize)]
pub struct Application {
    pub plan: JobRef,
    pub rollout: Rollout,
    /// Also on the minions where some state of the dry run failed.
    pub include_failed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JobRef {
    Id(JobId),
    Last,
}

impl FromStr for JobRef {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        if text == "last" { Ok(Self::Last) } else { text.parse().map(Self::Id) }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobFilter {
    /// A glob on the function.
    pub function: Option<String>,
    /// A glob that some minion of the job matches.
    pub minion: Option<String>,
    /// Some minion has this status. If `minion` is given too, one minion must match both.
    pub status: Option<Status>,
    pub user: Option<String>,
    pub since_us: Option<i64>,
    pub before: Option<JobId>,
    pub after: Option<JobId>,
    pub jid: Option<JobId>,
    /// The function matches one of these globs.
    pub functions: Option<Vec<String>>,
    /// The jobs are searched and counted as if these were the only minions.
    pub within: Option<Vec<MinionId>>,
    /// Leaves out the state runs in which no state changed.
    #[serde(default)]
    pub may_have_changed: bool,
    pub limit: u32,
}

impl JobFilter {
    pub fn only(jid: JobId) -> Self {
        Self { jid: Some(jid), limit: 1, ..Self::default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobSummary {
    pub spec: JobSpec,
    pub counts: Vec<(Status, usize)>,
    /// The time from submission to the last result so far.
    pub wall_us: Option<u64>,
    /// How many states changed, or would in a dry run, on all minions. `None` for a job from before they were counted.
    #[serde(default)]
    pub changed: Option<u64>,
}

impl JobSummary {
    /// `None` also for a job that runs no states.
    pub fn changed_states(&self) -> Option<u64> {
        let function = &self.spec.function;
        self.changed.filter(|_| brine_proto::job::is_state_run(function) || function == brine_proto::job::ORCHESTRATE)
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct WatchOptions {
    /// Also send the output of commands as it comes.
    pub follow: bool,
    /// Also wait for offline minions that may yet get the job.
    pub await_offline: bool,
    /// How long to wait. Zero shows the job as it stands.
    #[serde(rename = "patience")]
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub awaited: usize,
    /// How many of the awaited minions a rollout is holding back.
    pub waiting: usize,
    /// This and `states_total` count the states of the awaited minions.
    pub states_done: u64,
    pub states_total: u64,
    /// An estimate, made from an earlier run of the same job.
    pub remaining_ms: Option<u64>,
    /// The awaited minions that have spent longest on one thing.
    pub stragglers: Vec<(MinionId, Status, Option<Activity>)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ScheduleInfo {
    pub name: String,
    pub when: String,
    pub what: String,
    pub next_us: Option<i64>,
    pub last: Option<JobSummary>,
}

/// One state in one job, summed up over the job's minions.
#[derive(Debug, Serialize, Deserialize)]
pub struct StateRun {
    pub jid: JobId,
    pub created_us: i64,
    pub id: String,
    pub sls: String,
    pub median_us: u64,
    pub max_us: u64,
    pub slowest_minion: String,
    pub minions: usize,
    pub changed: usize,
    pub failed: usize,
}

/// What a function of `master runner` gave.
#[derive(Debug, Serialize, Deserialize)]
pub struct Returned {
    pub value: brine_proto::Value,
    pub succeeded: bool,
}

impl Returned {
    /// The value, and whether the runner succeeded.
    pub fn into_pair(self) -> Vec<brine_proto::Value> {
        vec![self.value, self.succeeded.into()]
    }
}

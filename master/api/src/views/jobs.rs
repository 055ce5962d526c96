//! Jobs as JSON.

use brine_profile::chart;
use brine_proto::duration::milliseconds;
use brine_proto::job::{self, JobRecord, JobSpec, MinionRecord, Share};
use brine_proto::text::utc_time;
use brine_proto::{JobId, Map, MinionId, Value};
use indexmap::IndexMap;
use serde::Serialize;
use utoipa::ToSchema;

use crate::jobs;

/// The answer to a submission or a kill.
#[derive(Serialize, ToSchema)]
pub struct Targets {
    jid: String,
    minions: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Targets {
    pub fn new(jid: &JobId, minions: &[MinionId]) -> Self {
        Self { jid: jid.to_string(), minions: minions.iter().map(ToString::to_string).collect(), warnings: Vec::new() }
    }
}

/// What a job was asked to do.
#[derive(Serialize, ToSchema)]
pub struct Call {
    jid: String,
    function: String,
    #[schema(value_type = Vec<serde_json::Value>)]
    args: Vec<Value>,
    /// Secrets and the value of `pillar` are hidden.
    #[schema(value_type = Object)]
    kwargs: Map,
    target: String,
    target_type: String,
    user: String,
    /// A minion started the job by itself, so its user, function and arguments are that minion's claim.
    by_minion: bool,
    #[schema(format = DateTime)]
    created: String,
    /// The hash of the tree that a state run is pinned to.
    snapshot: Option<String>,
    /// Null for a job that goes to all its minions at once.
    rollout: Option<Rollout>,
    /// The orchestration that the job is a step of.
    parent: Option<String>,
    retry_of: Option<String>,
    /// The dry run that the job applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<String>,
    /// Why the job was started, if no operator asked for it: an event, a schedule or drift.
    cause: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Rollout {
    batch: Option<String>,
    batch_wait_ms: f64,
    canary: Option<String>,
    max_failures: Option<String>,
}

impl From<&JobSpec> for Call {
    fn from(spec: &JobSpec) -> Self {
        let text = |share: Option<Share>| share.map(|share| share.to_string());
        let rollout = spec.rollout.is_gradual().then(|| Rollout {
            batch: text(spec.rollout.batch),
            batch_wait_ms: milliseconds(spec.rollout.batch_wait_us),
            canary: text(spec.rollout.canary),
            max_failures: text(spec.rollout.max_failures),
        });
        Self {
            jid: spec.jid.to_string(),
            function: spec.function.clone(),
            args: spec.arguments.positional.clone(),
            kwargs: spec.arguments.named.clone(),
            target: spec.target.clone(),
            target_type: spec.target_kind.to_string(),
            user: spec.user.clone(),
            by_minion: spec.by_minion,
            created: utc_time(spec.created_us),
            snapshot: spec.snapshot.map(|snapshot| snapshot.to_string()),
            rollout,
            parent: spec.parent.as_ref().map(ToString::to_string),
            cause: spec.cause.as_ref().map(ToString::to_string),
            retry_of: spec.retry_of.as_ref().map(ToString::to_string),
            plan: spec.plan.as_ref().map(ToString::to_string),
        }
    }
}

/// What the web page says of a job besides its results.
#[derive(Serialize)]
pub struct JobOutline {
    #[serde(flatten)]
    call: Call,
    runs_states: bool,
    is_plan: bool,
    /// It can be neither retried nor applied if this is false.
    can_repeat: bool,
    /// Some minion may still run it or report on it.
    is_open: bool,
    killed_by: Vec<String>,
    /// Those of the state tree.
    commits: Vec<String>,
    /// The jobs that the running steps of an orchestration have started.
    steps: Vec<Call>,
    repeats: Vec<Repeat>,
}

/// A job that retries or applies another.
#[derive(Serialize)]
struct Repeat {
    jid: JobId,
    is_retry: bool,
    minions: Vec<MinionId>,
}

impl JobOutline {
    pub fn new<'a>(
        spec: &JobSpec,
        is_open: bool,
        killed_by: Vec<String>,
        steps: impl Iterator<Item = &'a JobSpec>,
        repeats: Vec<(JobSpec, Vec<MinionId>)>,
    ) -> Self {
        let repeat =
            |(later, minions): (JobSpec, _)| Repeat { is_retry: later.retry_of.is_some(), jid: later.jid, minions };
        let of_states = spec.commits().filter(|(remote, _)| !remote.is_pillar);
        Self {
            call: spec.into(),
            runs_states: job::is_state_run(&spec.function),
            is_plan: spec.is_plan(),
            can_repeat: !(spec.is_orchestration() || spec.over_ssh || spec.by_minion),
            is_open,
            killed_by,
            commits: of_states.map(|(_, commit)| commit.id.clone()).collect(),
            steps: steps.map(Call::from).collect(),
            repeats: repeats.into_iter().map(repeat).collect(),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct JobSummary {
    #[serde(flatten)]
    call: Call,
    /// How many minions have each status.
    statuses: IndexMap<String, usize>,
    wall_ms: Option<f64>,
    /// How many states changed, or would in a dry run, on all minions. Null for a job that runs no states, or that was
    /// stored before changes were counted.
    changed: Option<u64>,
}

impl From<&jobs::JobSummary> for JobSummary {
    fn from(job: &jobs::JobSummary) -> Self {
        let statuses = job.counts.iter().map(|(status, count)| (status.name().to_owned(), *count)).collect();
        Self {
            call: (&job.spec).into(),
            statuses,
            wall_ms: job.wall_us.map(milliseconds),
            changed: job.changed_states(),
        }
    }
}

/// A job with each minion's result.
#[derive(Serialize, ToSchema)]
pub struct JobResults {
    #[serde(flatten)]
    call: Call,
    /// The commits that the job's trees were made of.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    remotes: Vec<Remote>,
    minions: IndexMap<String, MinionResult>,
}

/// What one entry of `gitfs_remotes` or of the `git` pillar serves.
#[derive(Serialize, ToSchema)]
pub struct Remote {
    url: String,
    /// `states` or `pillar`.
    tree: &'static str,
    /// When a fetch last succeeded.
    #[schema(format = DateTime)]
    fetched: Option<String>,
    /// Why the commits may not be the repository's latest, or null.
    stale: Option<String>,
    /// By environment. `__env__` stands for all others.
    commits: IndexMap<String, Commit>,
}

#[derive(Serialize, ToSchema)]
struct Commit {
    /// The branch or tag.
    #[serde(rename = "ref")]
    reference: String,
    commit: String,
}

impl From<&job::Remote> for Remote {
    fn from(remote: &job::Remote) -> Self {
        let commit = |it: &job::Commit| {
            (it.environment.clone(), Commit { reference: it.reference.clone(), commit: it.id.clone() })
        };
        Self {
            url: remote.url.clone(),
            tree: if remote.is_pillar { "pillar" } else { "states" },
            fetched: remote.fetched_us.map(utc_time),
            stale: remote.problem.clone(),
            commits: remote.commits.iter().map(commit).collect(),
        }
    }
}

impl From<&JobRecord> for JobResults {
    fn from(job: &JobRecord) -> Self {
        let minions = job.minions.iter().map(|(id, record)| (id.to_string(), record.into())).collect();
        Self { call: (&job.spec).into(), remotes: job.spec.remotes.iter().map(Remote::from).collect(), minions }
    }
}

#[derive(Serialize, ToSchema)]
struct MinionResult {
    /// `offline`, `waiting`, `queued`, `running`, `succeeded`, `failed`, `timed_out`, `killed`, `interrupted`,
    /// `skipped`, `lost` or `expired`. More may be added.
    status: &'static str,
    #[serde(rename = "return")]
    #[schema(value_type = serde_json::Value)]
    returned: Option<Value>,
    /// Why there is no complete return.
    error: Option<String>,
    warnings: Vec<String>,
    /// What an installed Salt served, if anything.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    served_by_salt: Vec<String>,
    elapsed_ms: f64,
    #[serde(flatten)]
    activity: Activity,
}

impl From<&MinionRecord> for MinionResult {
    fn from(record: &MinionRecord) -> Self {
        Self {
            status: record.status.name(),
            returned: record.returned(),
            error: record.error.clone(),
            warnings: record.warnings.clone(),
            served_by_salt: record.served_by_salt.clone(),
            elapsed_ms: milliseconds(record.elapsed_us),
            activity: record.activity.clone().into(),
        }
    }
}

/// What a minion is doing now. All fields but `running` are present only while it works on the job.
#[derive(Default, Serialize, ToSchema)]
struct Activity {
    running: Vec<Running>,
    #[serde(skip_serializing_if = "Option::is_none")]
    phase: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    phase_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    phase_detail: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    states_done: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    states_total: Option<u32>,
}

#[derive(Serialize, ToSchema)]
struct Running {
    id: String,
    function: String,
    elapsed_ms: u64,
    quiet_ms: u64,
    command: Option<String>,
    pid: Option<u32>,
    waiting_for: Option<String>,
    /// The end of the command's output.
    output: String,
}

impl From<Option<job::Activity>> for Activity {
    fn from(activity: Option<job::Activity>) -> Self {
        let Some(activity) = activity else { return Self::default() };
        let running = activity.running.into_iter().map(|running| {
            let job::Running { id, function, elapsed_ms, quiet_ms, command, pid, waiting_for, output, .. } = running;
            Running { id, function, elapsed_ms, quiet_ms, command, pid, waiting_for, output }
        });
        Self {
            running: running.collect(),
            phase: Some(activity.phase),
            phase_ms: Some(activity.phase_ms),
            phase_detail: Some(activity.detail.into()),
            states_done: Some(activity.states_done),
            states_total: Some(activity.states_total),
        }
    }
}

/// One minion's part in a job, state by state.
#[derive(Serialize, ToSchema)]
pub struct MinionDetails {
    #[serde(flatten)]
    details: chart::Details,
    #[serde(flatten)]
    activity: Activity,
}

impl MinionDetails {
    /// Describes the record's first minion, if it has one.
    pub fn new(job: JobRecord) -> Option<Self> {
        let activity = job.minions.first()?.1.activity.clone().into();
        Some(Self { details: chart::details(job)?, activity })
    }
}

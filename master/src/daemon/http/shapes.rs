//! The answers' shapes, for the OpenAPI document. Most answers are made by the code behind `--out json`, and an
//! end-to-end test holds them to what is declared here.
#![allow(dead_code, reason = "most of these are described and never built")]

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

/// The query of a route that changes something and takes none: `?target=web1` must not be ignored.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Nothing {}

#[derive(Serialize, ToSchema)]
pub(super) struct Error {
    pub(super) status: u16,
    #[serde(rename = "error")]
    pub(super) message: String,
    pub(super) hint: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Health {
    pub(super) status: &'static str,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub(super) enum Target {
    Expression(String),
    Ids(Vec<String>),
}

/// Seconds, or text such as `500ms`, `90s`, `5m` or `1h`.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub(super) enum Duration {
    Seconds(f64),
    Text(String),
}

/// A number of minions, or text such as `25%`.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub(super) enum Share {
    Count(u32),
    Text(String),
}

#[derive(Serialize, ToSchema)]
pub(super) struct Rollout {
    batch: Option<String>,
    batch_wait_ms: f64,
    canary: Option<String>,
    max_failures: Option<String>,
}

#[derive(ToSchema)]
pub(super) struct Targets {
    jid: String,
    minions: Vec<String>,
    warnings: Option<Vec<String>>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Call {
    jid: String,
    function: String,
    args: Vec<Value>,
    /// The value of `pillar` is hidden.
    kwargs: BTreeMap<String, Value>,
    target: String,
    target_type: String,
    user: String,
    #[schema(format = DateTime)]
    created: String,
    /// The hash of the tree that a state run is pinned to.
    snapshot: Option<String>,
    /// Null for a job that goes to all its minions at once.
    rollout: Option<Rollout>,
    /// The orchestration that it is a step of.
    parent: Option<String>,
    retry_of: Option<String>,
    /// `minion call` ran it on the minion itself, so its user, function and arguments are that minion's claim.
    by_minion: bool,
}

#[derive(Serialize, ToSchema)]
pub(super) struct JobSummary {
    #[serde(flatten)]
    call: Call,
    /// How many minions have each status.
    statuses: BTreeMap<String, u64>,
    wall_ms: Option<f64>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Job {
    #[serde(flatten)]
    call: Call,
    minions: BTreeMap<String, Part>,
    /// No minion is left to wait for.
    finished: bool,
    /// `succeeded`, `failed` or `incomplete`, once it has finished.
    outcome: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Progress {
    /// `offline`, `waiting`, `queued`, `running`, `succeeded`, `failed`, `timed_out`, `killed`, `interrupted`,
    /// `skipped`, `lost` or `expired`. More may be added.
    status: String,
    #[serde(rename = "return")]
    returned: Value,
    /// Why there is no complete return.
    error: Option<String>,
    warnings: Vec<String>,
    running: Vec<Running>,
    phase: Option<String>,
    phase_ms: Option<u64>,
    phase_detail: Option<String>,
    states_done: Option<u32>,
    states_total: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Part {
    #[serde(flatten)]
    progress: Progress,
    elapsed_ms: f64,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Details {
    minion: String,
    #[serde(flatten)]
    progress: Progress,
    wall_ms: f64,
    phases: BTreeMap<String, f64>,
    /// A state run's results are here, and its `return` is null.
    states: Vec<BTreeMap<String, Value>>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Running {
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

#[derive(ToSchema)]
pub(super) struct Profile {
    jid: String,
    wall_ms: f64,
    slowest_minion: Option<String>,
    causes: Vec<BTreeMap<String, Value>>,
    what_if: BTreeMap<String, Value>,
    /// Slowest first.
    states: Vec<StateTimes>,
    by_sls: Vec<BTreeMap<String, Value>>,
    by_function: Vec<BTreeMap<String, Value>>,
    outliers: Vec<String>,
    minions: BTreeMap<String, MinionTimes>,
    /// The jobs on an orchestration's critical path, each with its own.
    steps: Vec<BTreeMap<String, Value>>,
}

#[derive(ToSchema)]
pub(super) struct StateTimes {
    id: String,
    sls: String,
    file: String,
    line: u32,
    function: String,
    name: String,
    p50_ms: f64,
    max_ms: f64,
    slowest_minion: String,
    minions: u64,
}

#[derive(ToSchema)]
pub(super) struct MinionTimes {
    status: String,
    wall_ms: f64,
    phases: BTreeMap<String, f64>,
    critical_path: Vec<String>,
    render: BTreeMap<String, f64>,
    template_calls: Vec<BTreeMap<String, Value>>,
    states: Option<Vec<BTreeMap<String, Value>>>,
}

#[derive(ToSchema)]
pub(super) struct Minion {
    connected: bool,
    /// The master that it is connected to, where several share a store.
    master: Option<String>,
    #[schema(format = DateTime)]
    last_seen: Option<String>,
    address: Option<String>,
    release: Option<String>,
    /// The address of a second host that has its key, and is refused.
    clone: Option<String>,
    /// Those that it is at work on.
    jobs: Vec<String>,
    last_run: Option<LastRun>,
    highstate: Option<Highstate>,
    /// Only where one minion was asked for.
    grains: Option<BTreeMap<String, Value>>,
}

/// What a minion's latest highstate, real or dry, has shown.
#[derive(ToSchema)]
pub(super) struct Highstate {
    /// `converged`, `drifted` or `failed`.
    status: String,
    jid: String,
    #[schema(format = DateTime)]
    checked: String,
    #[schema(format = DateTime)]
    last_converged: Option<String>,
}

/// The latest state run that a minion has ended.
#[derive(ToSchema)]
pub(super) struct LastRun {
    jid: String,
    function: String,
    #[schema(format = DateTime)]
    created: String,
    status: String,
    wall_ms: f64,
}

#[derive(ToSchema)]
pub(super) struct Keys {
    accepted: Vec<String>,
    pending: Vec<String>,
    rejected: Vec<String>,
    denied: Vec<String>,
}

#[derive(ToSchema)]
pub(super) struct Key {
    id: String,
    state: String,
    fingerprint: String,
}

#[derive(ToSchema)]
pub(super) struct Token {
    name: String,
    read_only: bool,
    /// Its grants; null if it is not limited to any.
    allow: Option<Vec<String>>,
    creator: String,
    #[schema(format = DateTime)]
    created: String,
    #[schema(format = DateTime)]
    expires: String,
}

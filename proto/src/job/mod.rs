//! A job: what was asked, the events that a minion reports, and the record that they add up to.
//!
//! Journals and stores keep these types, so a field is never renamed or removed, and a new one has a default.

mod activity;
mod calls;
mod cause;
mod event;
mod record;
mod remote;
mod rollout;
mod status;

use serde::{Deserialize, Serialize};

pub use self::activity::{Activity, Running, StateLocation};
pub use self::calls::{calls, functions, join_arguments};
pub use self::cause::Cause;
pub use self::event::{BLOCKED, Blocker, Ending, Event, PhaseTime, Schedule, StateResult, Timing, part, phase};
pub use self::record::{JobRecord, MinionRecord, Transit, states_value};
pub use self::remote::{Commit, Remote};
pub use self::rollout::{Rollout, Share};
pub use self::status::{Exit, Status};
use crate::target::TargetKind;
use crate::{Arguments, Digest, JobId, MinionId, Value};

/// What an operator asked for, as it is stored and shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub jid: JobId,
    pub function: String,
    /// Secrets and the value of `pillar=` are replaced by [`HIDDEN`].
    pub arguments: Arguments,
    /// As [`crate::target::shown`] gives it.
    pub target: String,
    pub target_kind: TargetKind,
    pub user: String,
    /// Microseconds since the Unix epoch.
    pub created_us: i64,
    pub time_limit_us: Option<u64>,
    pub offline_ttl_us: Option<u64>,
    /// The tree that a state run is pinned to.
    pub snapshot: Option<Digest>,
    /// The pillar's sources, as they were together with that tree.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pillar_snapshot: Option<Digest>,
    /// The commits that those two were made of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remotes: Vec<Remote>,
    /// `minion call` started the job, so its function, arguments and user are only that minion's claim.
    #[serde(default, skip_serializing_if = "is_default")]
    pub by_minion: bool,
    /// Its hosts are reached by the operator's `ssh`, and not by the connections of installed minions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub over_ssh: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: Rollout,
    /// The orchestration that it is a step of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<JobId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry_of: Option<JobId>,
    /// The dry run that it applies. A retry of such a job has this too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub plan: Option<JobId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cause: Option<Cause>,
    /// The minions whose failure does not count against its rollout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub excused: Vec<String>,
    /// It is being shown to someone who may see only some of its minions.
    #[serde(skip)]
    pub is_excerpt: bool,
}

/// The function of an orchestration, whose one minion is [`MinionId::master`].
pub const ORCHESTRATE: &str = "state.orchestrate";
/// This and a runner's name are the function of a job that calls that runner. Its one minion is the master too.
pub const RUNNER_PREFIX: &str = "runner.";
/// The function of a job that puts drifted states right.
pub const REPAIR: &str = "state.repair";
/// The function that compares a dry run with Salt's.
pub const COMPARE_SALT: &str = "state.compare_salt";

/// Whether one of a job's functions runs states. Others, such as `state.show_sls`, only compile them.
pub fn is_state_run(function: &str) -> bool {
    let names = ["apply", "highstate", "sls", "sls_id", "single", "high", "top", "test", "repair"];
    functions(function).any(|function| function.strip_prefix("state.").is_some_and(|name| names.contains(&name)))
}

pub fn is_dry(function: &str, arguments: &Arguments) -> bool {
    let calls = calls(function, arguments);
    let (function, arguments) = calls.iter().find(|(name, _)| is_state_run(name)).unwrap_or(&calls[0]);
    let asked = arguments.named.get("test").is_some_and(Value::is_truthy);
    ["state.test", COMPARE_SALT].contains(function) || (asked && function.starts_with("state."))
}

impl JobSpec {
    pub fn is_dry(&self) -> bool {
        is_dry(&self.function, &self.arguments)
    }

    /// The job that it was made from.
    pub fn origin(&self) -> Option<&JobId> {
        self.retry_of.as_ref().or(self.plan.as_ref())
    }

    /// The function of a job that applies this one.
    pub fn applying_function(&self) -> &str {
        if self.function == "state.test" { "state.apply" } else { &self.function }
    }

    /// Whether it is a dry run of states and nothing else, and so can be applied.
    pub fn is_plan(&self) -> bool {
        self.is_dry() && is_state_run(&self.function) && functions(&self.function).count() == 1
    }

    /// Whether it runs states, and may change the host.
    pub fn applies_states(&self) -> bool {
        is_state_run(&self.function) && !self.is_dry()
    }

    /// Whether it runs all that the top file assigns, with no argument that changes the states or would be refused.
    /// It is a minion's own highstate if its `saltenv` and `pillarenv`, where given, are also the minion's.
    pub fn is_highstate(&self) -> bool {
        let Arguments { positional, named } = &self.arguments;
        let keeps_the_states = |(name, value): (&Value, &Value)| match (name.as_str().unwrap_or_default(), value) {
            (
                "test" | "queue" | "concurrent" | "failhard" | "parallel",
                Value::Bool(_) | Value::Null | Value::Int(0 | 1),
            )
            | ("saltenv" | "pillarenv", Value::Str(_) | Value::Null)
            | ("max_parallel", Value::Int(1..))
            | ("sync_mods", _) => true,
            ("parallel", mode) => mode.as_str() == Some("auto"),
            _ => false,
        };
        matches!(self.function.as_str(), "state.apply" | "state.highstate" | "state.test")
            && positional.is_empty()
            && named.iter().all(keeps_the_states)
    }

    /// The environment that the job's arguments choose in the state tree or in the pillar, or else `base`.
    pub fn environment(&self, is_pillar: bool) -> &str {
        let given = |name| self.arguments.named.get(name).and_then(Value::as_str);
        given("pillarenv").filter(|_| is_pillar).or(given("saltenv")).unwrap_or("base")
    }

    /// The commit that each remote gave the job's environment.
    pub fn commits(&self) -> impl Iterator<Item = (&Remote, &Commit)> {
        self.remotes.iter().filter_map(|remote| Some((remote, remote.commit_of(self.environment(remote.is_pillar))?)))
    }

    /// Whether any of the job's states may have come from the master's folders, rather than from git.
    pub fn has_folders(&self) -> bool {
        self.commits().filter(|(remote, _)| !remote.is_pillar).all(|(remote, _)| remote.is_beside_folders)
    }

    /// Whether the master itself runs the job, as it does an orchestration or a runner.
    pub fn is_orchestration(&self) -> bool {
        (self.function == ORCHESTRATE || self.function.starts_with(RUNNER_PREFIX))
            && self.target_kind == TargetKind::List
            && self.target == MinionId::MASTER
    }

    /// Whether the reactor started the job, or the orchestration that it is a step of.
    pub fn is_reaction(&self) -> bool {
        matches!(self.cause, Some(Cause::Event { .. })) && !self.by_minion
    }
}

/// What is shown instead of a secret.
pub const HIDDEN: &str = "**********";

/// Begins the line that replaces the part of a command's output that was cut.
pub const CUT_NOTICE: &str = "\n[output truncated: ";

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

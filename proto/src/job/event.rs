//! What a minion journals and the master stores. Times are monotonic microseconds since the minion received the job.

use serde::{Deserialize, Serialize};

use super::{Running, Status, is_default};
use crate::duration::milliseconds;
use crate::{JobId, Map, Value, map};

/// Begins the comment of a state that never ran, because a requisite had failed.
pub const BLOCKED: &str = "One or more requisite failed";

/// The names of the phases that a minion's time is split into.
pub mod phase {
    /// Waiting for a turn in a rollout.
    pub const ROLLOUT: &str = "rollout";
    pub const DELIVERY: &str = "delivery";
    pub const QUEUE: &str = "queue";
    pub const GRAINS: &str = "grains";
    pub const PILLAR: &str = "pillar";
    pub const FILE_TRANSFER: &str = "file_transfer";
    pub const RENDER: &str = "render";
    pub const COMPILE: &str = "compile";
    pub const STATES: &str = "states";
    /// The work of a job that is not a state run.
    pub const FUNCTION: &str = "function";
    pub const REBOOT: &str = "reboot";
    pub const RETURN: &str = "return";
}

/// The names of the parts that the time for packages and downloads is split into.
pub mod part {
    pub const REFRESH: &str = "refresh";
    /// Reading the lists and deciding what to do, which every transaction costs.
    pub const RESOLVE: &str = "resolve";
    pub const DOWNLOAD: &str = "download";
    pub const INSTALL: &str = "install";
    pub const REMOVE: &str = "remove";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The job has left the queue.
    Started,
    /// Time spent since the last such event.
    Phases(Vec<PhaseTime>),
    /// The tree compiled to this many states.
    Planned {
        states: u32,
    },
    State(Box<StateResult>),
    Warning(String),
}

/// Time spent in one phase, less any phase within it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PhaseTime {
    pub phase: String,
    /// The SLS being rendered.
    #[serde(skip_serializing_if = "is_default")]
    pub sls: Option<String>,
    /// A slow function call in that SLS's template. Its time is not also counted for the SLS itself.
    #[serde(skip_serializing_if = "is_default")]
    pub call: Option<String>,
    pub us: u64,
}

/// How a job ended on a minion. It follows the last event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    pub status: Status,
    /// A function's return, or a state run's compile errors.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "present")]
    pub value: Option<Value>,
    /// The white space that was trimmed from the end of a command's output, which `--out raw` puts back.
    #[serde(skip_serializing_if = "is_default")]
    pub trimmed: String,
    /// The exit status of the command that made a `cmd` function fail, or minus the signal that ended it.
    #[serde(skip_serializing_if = "is_default")]
    pub retcode: Option<i32>,
    /// Why the job did not run to its end.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
    pub elapsed_us: u64,
    /// What an installed Salt served, such as "the function `acl.getfacl`".
    #[serde(skip_serializing_if = "is_default")]
    pub served_by_salt: Vec<String>,
    /// The host is to be rebooted, within this time, before the ending is reported. Only a journal holds this.
    #[serde(skip_serializing_if = "is_default")]
    pub reboot_limit_us: Option<u64>,
    /// What was last known to be running, if the job's process ended without saying. The master adds this.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cut_off: Vec<Running>,
}

impl Ending {
    pub fn aborted(status: Status, error: impl Into<String>) -> Self {
        Self { status, error: Some(error.into()), ..Self::default() }
    }

    pub fn returned(succeeded: bool, value: Value) -> Self {
        let status = if succeeded { Status::Succeeded } else { Status::Failed };
        Self { status, value: Some(value), ..Self::default() }
    }
}

/// Tells a returned null from no return.
pub(super) fn present<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StateResult {
    pub id: String,
    pub sls: String,
    pub module: String,
    pub function: String,
    pub name: String,
    /// `None` is "would change".
    pub result: Option<bool>,
    pub comment: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Map>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    pub file: String,
    pub line: u32,
    /// Its position in the order in which the states started.
    pub run_number: u32,
    /// The minion's local time of day.
    pub start_time: String,
    pub timing: Timing,
    pub schedule: Schedule,
    /// The job that this step of an orchestration started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<JobId>,
    /// The name and release of the Salt that ran the state, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub served_by: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timing {
    pub started_us: u64,
    /// From the state's start to its end: guards, work, retries and `lock_us`.
    pub duration_us: u64,
    /// Before the state's start: how long it waited for requisites and locks once the order had reached it.
    #[serde(skip_serializing_if = "is_default")]
    pub waited_us: u64,
    /// After the state's start: how long it waited for a resource that another run held.
    #[serde(skip_serializing_if = "is_default")]
    pub lock_us: u64,
    /// The time in `onlyif`, `unless`, `creates` and `check_cmd` during the last attempt.
    #[serde(skip_serializing_if = "is_default")]
    pub guards_us: u64,
    /// The time in earlier attempts and the pauses after them.
    #[serde(skip_serializing_if = "is_default")]
    pub retries_us: u64,
    /// The CPU time of the processes that the state started.
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_us: u64,
    /// Such as "unless: test -e /srv/ready".
    #[serde(skip_serializing_if = "is_default")]
    pub slowest_guard: Option<String>,
    /// The parts of its work that have names, such as `download` or `boot`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts_us: Vec<(String, u64)>,
}

impl Timing {
    pub fn ended_us(&self) -> u64 {
        self.started_us.saturating_add(self.duration_us)
    }

    pub fn part_us(&self, name: &str) -> u64 {
        self.parts_us.iter().find(|(known, _)| known == name).map_or(0, |(_, us)| *us)
    }

    pub fn work_us(&self) -> u64 {
        [self.lock_us, self.guards_us, self.retries_us].into_iter().fold(self.duration_us, u64::saturating_sub)
    }
}

/// A state's place in the graph, from which the run can be replayed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Schedule {
    /// Its index in the compiled order, by which other states refer to it.
    pub index: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub parallel: bool,
    /// Its requisites.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<u32>,
    /// The groups of states that it requires as well, each of which stands for an SLS file.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after_groups: Vec<u32>,
    /// The groups that it belongs to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<u32>,
    /// The resources that it shares with other states of the run, numbered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub locks: Vec<u32>,
    /// Its written `order` differs from that of the state before it.
    #[serde(skip_serializing_if = "is_default")]
    pub begins_order: bool,
    /// It is written so that it could share a package transaction, but it did not.
    #[serde(skip_serializing_if = "is_default")]
    pub may_join: bool,
    /// The state whose end let this one start, and why it had to wait for that.
    #[serde(skip_serializing_if = "is_default")]
    pub released_by: Option<(u32, Blocker)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blocker {
    Order,
    Requisite,
    /// With the resource's name.
    Lock(String),
    /// Too many states were running.
    Limit,
}

impl StateResult {
    pub fn has_changes(&self) -> bool {
        self.changes.as_ref().is_some_and(|changes| !changes.is_empty())
    }

    pub fn has_failed(&self) -> bool {
        self.result == Some(false)
    }

    pub fn was_blocked(&self) -> bool {
        self.has_failed() && self.comment.starts_with(BLOCKED)
    }

    /// `file.managed`
    pub fn full_function(&self) -> String {
        format!("{}.{}", self.module, self.function)
    }

    /// The function as a table shows it.
    pub fn shown_function(&self) -> String {
        self.full_function() + if self.served_by.is_some() { " (Salt)" } else { "" }
    }

    /// Its key in a state run's return.
    pub fn key(&self) -> String {
        format!("{}_|-{}_|-{}_|-{}", self.module, self.id, self.name, self.function)
    }

    /// Its entry in a state run's return.
    pub fn to_value(&self) -> Value {
        let mut entry = map! {
            "name" => &self.name,
            "changes" => self.changes.clone().unwrap_or_default(),
            "result" => self.result,
            "comment" => &self.comment,
            "__sls__" => &self.sls,
            "__run_num__" => self.run_number,
            "start_time" => &self.start_time,
            "duration" => milliseconds(self.timing.duration_us),
            "__id__" => &self.id,
        };
        if !self.warnings.is_empty() {
            entry.insert("warnings", self.warnings.clone());
        }
        entry.extend(self.job.as_ref().map(|jid| ("__jid__", jid.as_str())));
        entry.extend(self.served_by.as_ref().map(|salt| ("__served_by__", salt)));
        entry.into()
    }
}

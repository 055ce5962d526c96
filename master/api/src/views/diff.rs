//! What would compile differently in another version of the trees.

use brine_proto::Value;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct Diff {
    /// What each side was taken to mean.
    pub from: String,
    pub to: String,
    /// The minions that differ, with the largest group first.
    pub groups: Vec<DiffGroup>,
    pub unchanged: Vec<String>,
    /// No difference was found for these, but the change touches something that `unknown` lists.
    pub uncertain: Vec<String>,
    /// The services that would restart or reload.
    pub services: Vec<ServiceDiff>,
    /// A minion for which a side does not compile is listed only here.
    pub errors: Vec<CompileError>,
    /// Errors that only the new side has, and that a guessed answer about the host may have caused.
    pub possible_errors: Vec<CompileError>,
    /// What could not be known without the hosts.
    pub unknown: Vec<Unknown>,
    pub warnings: Vec<String>,
}

impl Diff {
    /// The groups in which a state would now fail.
    pub(super) fn failing(&self) -> impl Iterator<Item = &DiffGroup> {
        self.groups.iter().filter(|group| group.states.iter().any(|state| state.error.is_some()))
    }

    /// Counts the new side's errors, and the groups in which a state would now fail. An error of the old side alone must
    /// not hold up the change that mends it.
    pub fn count_errors(&self) -> usize {
        self.errors.iter().filter(|error| error.side != "from").count() + self.failing().count()
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct ServiceAction {
    pub name: String,
    /// `restart` or `reload`.
    pub action: String,
}

#[derive(Serialize, ToSchema)]
pub struct ServiceDiff {
    #[serde(flatten)]
    pub service: ServiceAction,
    pub minions: Vec<String>,
}

/// Minions that differ alike, apart from their own names and the unchanged lines of files.
#[derive(Serialize, ToSchema)]
pub struct DiffGroup {
    pub minions: Vec<String>,
    /// Those of the first minion, in the order of the new run. The states that go come last.
    pub states: Vec<StateDiff>,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct StateDiff {
    pub id: String,
    pub function: String,
    pub name: String,
    pub sls: String,
    pub change: StateChange,
    /// Requisites are among these. Arguments that only say how a file's content is made are not.
    pub arguments: Vec<ArgumentDiff>,
    pub files: Vec<FileDiff>,
    /// Something that is hidden here has changed.
    pub secret_changed: bool,
    /// Where it now runs, such as `first`, if its place among the others has changed.
    pub moved: Option<String>,
    /// The IDs of the changed states that would make it act.
    pub triggered_by: Vec<String>,
    /// What it would then do to a service.
    pub service: Option<ServiceAction>,
    /// Why it would now fail.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StateChange {
    Added,
    Removed,
    #[default]
    Changed,
    /// It only runs in another place.
    Moved,
    /// It is the same, but would react to a change.
    Triggered,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct ArgumentDiff {
    pub name: String,
    /// Null where a side does not give the argument.
    #[schema(value_type = serde_json::Value)]
    pub from: Option<Value>,
    #[schema(value_type = serde_json::Value)]
    pub to: Option<Value>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct FileDiff {
    /// A path on the host, or the `salt://` address of a source.
    pub path: String,
    /// The hunks of a unified diff, or a sentence.
    pub diff: String,
}

#[derive(Serialize, ToSchema)]
pub struct CompileError {
    /// `from`, `to` or `both`.
    pub side: String,
    pub error: String,
    pub minions: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Unknown {
    pub what: String,
    pub minions: Vec<String>,
}

//! The JSON that HTTP sends and `--out json` prints. The OpenAPI document is derived from these types.
//!
//! The doc comments here become that document's descriptions.

mod changes;
mod diff;
mod diff_text;
mod fleet;
mod jobs;
mod masters;
mod overview;

pub use changes::{Change, changes};
pub use diff::{
    ArgumentDiff, CompileError, Diff, DiffGroup, FileDiff, ServiceAction, ServiceDiff, StateChange, StateDiff, Unknown,
};
pub use fleet::{GrainChanges, Key, Keys, Minion, Token, grain_changes, minions};
pub use jobs::{Call, JobOutline, JobResults, JobSummary, MinionDetails, Remote, Targets};
pub use masters::{Master, Schedule, masters, schedules};
pub use overview::{Filter, Finding, Overview, StateFinding};

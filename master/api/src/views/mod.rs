//! The JSON that HTTP sends and `--out json` prints. The OpenAPI document is derived from these types.
//!
//! The doc comments here become that document's descriptions.

mod changes;
mod diff;
mod diff_text;
mod fleet;
mod jobs;

pub use changes::{Change, changes};
pub use diff::{
    ArgumentDiff, CompileError, Diff, DiffGroup, FileDiff, ServiceAction, ServiceDiff, StateChange, StateDiff, Unknown,
};
pub use fleet::{Key, Keys, Minion, Token, minions};
pub use jobs::{Call, JobResults, JobSummary, MinionDetails, Remote, Targets};

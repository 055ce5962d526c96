//! What can be asked of a master, and what it answers: typed requests, answers, events, errors and scopes.
//!
//! [`local`] has the messages of the local socket, and [`views`] has the JSON that HTTP and `--out json` share. This
//! crate does no I/O and names no command, so the command line and HTTP each word a [`Hint`] in their own terms.
//!
//! The store keeps some of these types as MessagePack. Each of those says so, and its fields are never renamed.

mod caller;
mod changes;
mod error;
mod events;
mod fleet;
mod jobs;
pub mod local;
pub mod machines;
pub mod runners;
mod scope;
mod ssh;
mod trust;
pub mod views;

pub use caller::Caller;
pub use changes::{ChangeFilter, HostChange, JobChanges};
pub use error::{ErrorKind, Hint, Refusal, WordHint};
pub use events::{Event, EventKind, ReactionProblem};
pub use fleet::{
    Convergence, GrainChanges, HostStatus, KeyInfo, LastRun, LastSeen, MasterInfo, MinionInfo, Statistics, TreeHashes,
    Verdict,
};
pub use jobs::{
    Application, JobFilter, JobRef, JobSummary, Progress, Returned, ScheduleInfo, Start, StateRun, Submission,
    TargetExpression, WatchOptions, digest_of,
};
pub use scope::{Grant, Scope};
pub use ssh::{SshFailure, SshTarget};
pub use trust::{AuditEntry, AuditFilter, JoinTokenInfo, Token};

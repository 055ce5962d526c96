//! Jobs and their results.
//!
//! `jobs` has what was asked, `targets` has each minion's status and ending, and `events` has what the minions
//! reported on the way. `tallies` has each job's counters, and `sealed_arguments`, `idempotency_keys` and `calls` add
//! to some jobs. `last_runs` and `convergence` have each minion's latest state run and highstate.

mod cache;
mod latest;
pub(crate) mod policy;
mod pruning;
mod reads;
mod repeats;
mod search;
pub(crate) mod types;
mod updates;
mod writes;

pub use self::policy::{EndedRun, JobPolicy};
pub use self::pruning::PruneCandidate;
pub(crate) use self::reads::{latest_job, open_jobs};
pub use self::types::{NewJob, OpenJob, OpenTarget, Report, StoredRecord, TargetProgress, TargetStatus};
pub use self::writes::JobWrite;

//! The decisions about jobs that must be made inside a commit. The store asks for them, and does not make them.

use brine_master_api::Verdict;
use brine_proto::Map;
use brine_proto::job::{Exit, JobSpec, Status};

use crate::error::Result;

pub trait JobPolicy: Send + Sync {
    /// Whether a job with this function becomes the last run of each minion that ends it.
    fn is_state_run(&self, function: &str) -> bool;

    /// Whether a job with this function may have promised changes to approved grains.
    fn may_set_grains(&self, function: &str) -> bool;

    /// What a highstate shows about its minion. With `None`, the earlier verdict stays.
    fn verdict(&self, highstate: &JobSpec, run: &mut dyn EndedRun) -> Result<Option<Verdict>>;

    /// Whether a job that has ended still needs its sealed arguments.
    fn keeps_secrets(&self, job: &JobSpec, exit: Exit) -> bool;
}

/// A run that a minion has just ended. The methods that can fail read the database.
pub trait EndedRun {
    fn status(&self) -> Status;

    /// Whether a state of a dry run found something to change.
    fn would_change(&self) -> bool;

    /// Whether the run ever left the minion's queue.
    fn has_started(&mut self) -> Result<bool>;

    /// The grains and settings that the minion last reported.
    fn grains(&mut self) -> Result<Map>;
}

//! Reports what a job is doing.

use std::sync::Arc;
use std::time::Duration;

use brine_host::Observer;
use brine_proto::Arguments;
use brine_secrets::Secrets;

use crate::traits::TraitsTable;

/// An [`Observer`] of the host that also knows of templates and secrets.
pub trait JobObserver: Observer {
    /// Called once, before the job does anything.
    fn job_created(&self, _traits: &'static TraitsTable) {}

    /// A template called a function, which has returned after `took`.
    fn template_call(&self, _task: Option<usize>, _function: &str, _arguments: &Arguments, _took: Duration) {}

    /// Whether the task is a state with `no_log`.
    fn hides(&self, _task: Option<usize>) -> bool {
        false
    }

    /// Where the job notes its secrets, so that the observer can keep them out of what it passes on.
    fn secrets(&self) -> Arc<Secrets> {
        Arc::default()
    }
}

/// The observer of a job that nobody watches.
pub struct Unobserved;

impl Observer for Unobserved {}

impl JobObserver for Unobserved {}

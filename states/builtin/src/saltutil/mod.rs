//! Salt's housekeeping of a minion.

mod functions;
mod jobs;
mod states;

use brine_api::Subject;

pub(crate) const SUBJECT: Subject =
    Subject { states: &[states::STATES], functions: &[functions::FUNCTIONS, jobs::FUNCTIONS], ..Subject::EMPTY };

//! Events and the mine: what a minion tells the master and other minions.

mod functions;
mod states;

use brine_api::Subject;

pub(crate) const SUBJECT: Subject =
    Subject { states: &[states::STATES], functions: &[functions::FUNCTIONS], ..Subject::EMPTY };

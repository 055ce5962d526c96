//! The programs that `update-alternatives` chooses between.

mod functions;
mod states;

use brine_api::Subject;

pub(crate) const SUBJECT: Subject =
    Subject { states: &[states::STATES], functions: &[functions::FUNCTIONS], ..Subject::EMPTY };

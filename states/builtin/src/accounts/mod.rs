//! Users and groups.

mod functions;
mod group;
mod user;

use brine_api::Subject;

pub(crate) const SUBJECT: Subject =
    Subject { states: &[user::STATES, group::STATES], functions: &[functions::FUNCTIONS], ..Subject::EMPTY };

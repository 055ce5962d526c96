//! The operator's own commands and scripts.

mod functions;
pub(crate) mod invocation;
mod states;

use brine_api::Subject;

pub use functions::failed_retcode;

pub(crate) const SUBJECT: Subject = Subject {
    states: &[states::STATES],
    functions: &[functions::FUNCTIONS],
    traits: &[("cmd", brine_api::Traits::ACTS_EVERY_TIME)],
};

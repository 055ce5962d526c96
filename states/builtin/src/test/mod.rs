//! States and functions for trying Brine out.

mod functions;
mod states;

use brine_api::Subject;

pub(crate) const SUBJECT: Subject = Subject {
    states: &[states::STATES],
    functions: &[functions::FUNCTIONS],
    traits: &[("test", brine_api::Traits::ACTS_EVERY_TIME)],
};

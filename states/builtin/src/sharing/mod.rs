//! Events, the mine and `publish`: what a minion tells the master and other minions.

mod functions;
mod peers;
mod states;

use brine_api::Subject;

pub(crate) const SUBJECT: Subject = Subject {
    states: &[states::STATES],
    functions: &[functions::FUNCTIONS, peers::FUNCTIONS],
    traits: &[("event", brine_api::Traits::ACTS_EVERY_TIME)],
};

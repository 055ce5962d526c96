//! Users and groups.

mod functions;
mod group;
mod shadow;
mod user;

use brine_api::{Resource, Subject, Traits};

pub(crate) const SUBJECT: Subject = Subject {
    states: &[user::STATES, group::STATES],
    functions: &[functions::FUNCTIONS, shadow::FUNCTIONS],
    traits: &[("user", TRAITS), ("group", TRAITS)],
};

const TRAITS: Traits = Traits { resources: |_| vec![Resource::UserDatabase], ..Traits::NONE };

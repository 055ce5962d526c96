//! Users and groups.

mod functions;
mod group;
mod shadow;
mod user;

use brine_api::watch::Watched;
use brine_api::{Resource, Subject, Traits};

pub(crate) const SUBJECT: Subject = Subject {
    states: &[user::STATES, group::STATES],
    functions: &[functions::FUNCTIONS, shadow::FUNCTIONS],
    traits: &[("user", TRAITS), ("group", TRAITS)],
};

const TRAITS: Traits = Traits {
    resources: |_| vec![Resource::UserDatabase],
    watched: |_, _, _| Some(Watched::sharing(&["/etc/passwd", "/etc/shadow", "/etc/group", "/etc/gshadow"])),
    ..Traits::NONE
};

//! The kernel's packet filter, through `iptables` and `ip6tables`.

mod chains;
mod functions;
mod options;
mod rules;
mod saving;
mod table;

use brine_api::{Resource, Subject, Traits};

pub(crate) const SUBJECT: Subject = Subject {
    states: &[rules::STATES, chains::STATES],
    functions: &[functions::FUNCTIONS],
    traits: &[("iptables", Traits { resources: |_| resources(), ..Traits::NONE })],
};

/// One lock covers all tables, because saving reads them all.
fn resources() -> Vec<Resource> {
    vec![Resource::Named("the iptables rules".into())]
}

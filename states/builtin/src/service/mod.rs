//! Services, through systemd.

mod functions;
mod states;
mod watched;

use brine_api::{Subject, Traits};

pub(crate) const SUBJECT: Subject = Subject {
    states: &[states::STATES],
    functions: &[functions::FUNCTIONS],
    traits: &[(
        "service",
        Traits {
            reaction_is_repeatable: true,
            changes_are_keyed_by_name: true,
            works_on: |host| host.tool("systemctl").is_ok(),
            resources: states::resources,
            watched: watched::watched,
            expect: states::expect,
            ..Traits::NONE
        },
    )],
};

//! PostgreSQL's roles, databases and privileges through `psql`, and Debian's clusters.

mod client;
mod cluster;
mod database;
mod extension;
mod functions;
mod password;
mod privileges;
mod quoting;
mod role;
mod schema;
mod tablespace;

use brine_api::{Plan, Resource, Subject};
use brine_proto::map;

use client::Statements;

pub(crate) const SUBJECT: Subject = Subject {
    states: &[
        cluster::STATES,
        database::STATES,
        extension::STATES,
        privileges::STATES,
        role::STATES,
        schema::STATES,
        tablespace::STATES,
    ],
    functions: &[functions::FUNCTIONS],
    ..Subject::EMPTY
};

/// PostgreSQL fails one of two sessions that change the same row of a catalog.
fn resources() -> Vec<Resource> {
    vec![Resource::Named("PostgreSQL".into())]
}

/// The plan of an `absent` state. `removal` is `None` if there is nothing to remove.
fn plan_removal(kind: &str, name: &str, removal: Option<Statements>) -> Plan {
    match removal {
        Some(removal) => Plan::new(format_args!("{kind} {name}"), "removed").with(removal, map! {name => "Absent"}),
        None => Plan::nothing(format!("{kind} {name} is not present")),
    }
}

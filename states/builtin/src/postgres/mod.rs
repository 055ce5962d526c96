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

/// The `absent` state for a kind of object that belongs to the whole server. `$kind` is the word for it, such as `Role`.
macro_rules! absent_state {
    ($kind:literal, $catalog:expr) => {
        impl State for Absent {
            type Facts = Option<super::Statements>;

            fn resources(&self) -> Vec<Resource> {
                super::resources()
            }

            fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
                self.connection.open(host)?.removal(host, &$kind.to_uppercase(), $catalog, &self.name)
            }

            fn plan(&self, removal: Self::Facts) -> Result<Plan> {
                Ok(super::plan_removal($kind, &self.name, removal))
            }
        }
    };
}
use absent_state;

/// The plan of an `absent` state. `removal` is `None` if there is nothing to remove.
fn plan_removal(kind: &str, name: &str, removal: Option<Statements>) -> Plan {
    match removal {
        Some(removal) => Plan::new(format_args!("{kind} {name}"), "removed").with(removal, map! {name => "Absent"}),
        None => Plan::nothing(format!("{kind} {name} is not present")),
    }
}

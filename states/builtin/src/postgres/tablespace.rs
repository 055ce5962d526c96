//! Tablespaces.

use std::path::PathBuf;

use brine_api::arguments::AbsolutePath;
use brine_api::state::Documented;
use brine_api::{Declared, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_proto::{Map, Value, map};
use serde::Deserialize;

use super::client::{Client, Connection, ROLES, TABLESPACES};
use super::quoting::{Name, clause, identifier, literal};
use super::{absent_state, resources};
use crate::sql::list;

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new(
        "postgres_tablespace.present",
        "name: fast, directory: /srv/ssd, options: {random_page_cost: 1.1}",
    )
    .by_position("directory options owner"),
    &Declared::<Absent>::new("postgres_tablespace.absent", "name: fast").by_position("user maintenance_db"),
];

arguments! {
    /// Makes a tablespace, or corrects its owner and its options. It fails if an existing one lies elsewhere. A dry run
    /// does not foresee that the server cannot use the folder.
    struct Present {
        /// The tablespace.
        name: Name,
        /// Its folder on the server, which must exist and belong to the server's user.
        directory: AbsolutePath,
        /// Options such as `random_page_cost`. Others stay as they are.
        options: Map,
        /// The role that owns it.
        owner: Option<Name>,
        connection: Connection,
    }
}

#[derive(Deserialize)]
struct Tablespace {
    owner: String,
    directory: PathBuf,
    /// Each as `name=value`.
    options: Vec<String>,
}

impl Present {
    fn new_owner(&self, found: Option<&Tablespace>) -> Option<&str> {
        self.owner.as_deref().filter(|owner| found.is_none_or(|found| found.owner != *owner))
    }
}

fn assignments(options: &Map) -> String {
    list(
        options
            .iter()
            .map(|(name, value)| format!("{} = {}", identifier(&name.to_string()), literal(&value.to_string()))),
    )
}

impl State for Present {
    type Facts = (Client, Option<Tablespace>);

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.options.iter().any(|(name, value)| format!("{name}{value}").contains('\0')) {
            fail!("`options` must not hold a NUL character");
        }
        Ok(())
    }

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let client = self.connection.open(host)?;
        let query = format!(
            "SELECT pg_get_userbyid(spcowner) AS owner, pg_tablespace_location(oid) AS directory,
                coalesce(spcoptions, '{{}}') AS options
            FROM pg_tablespace WHERE spcname = {}",
            literal(&self.name)
        );
        let found = client.row(host, &query)?;
        client.require(host, "role", ROLES, self.new_owner(found.as_ref()))?;
        Ok((client, found))
    }

    fn plan(&self, (client, found): Self::Facts) -> Result<Plan> {
        let (subject, tablespace) = (format!("Tablespace {}", self.name), identifier(&self.name));
        let owner = self.new_owner(found.as_ref());
        let Some(found) = found else {
            let (owner, location) = (clause("OWNER", owner, identifier), literal(&self.directory.to_string()));
            let options =
                if self.options.is_empty() { String::new() } else { format!(" WITH ({})", assignments(&self.options)) };
            let create =
                client.statements(format!("CREATE TABLESPACE {tablespace}{owner} LOCATION {location}{options}"));
            return Ok(Plan::new(subject, "created").with(create, map! {&*self.name => "Present"}));
        };
        if found.directory != *self.directory {
            fail!("the tablespace {} lies in {}, and PostgreSQL cannot move it", self.name, found.directory.display());
        }
        let mut plan = Plan::new(subject, "updated");
        if let Some(owner) = owner {
            let alter = format!("ALTER TABLESPACE {tablespace} OWNER TO {}", identifier(owner));
            plan.add(client.statements(alter), map! {&*self.name => map! {"owner" => owner}});
        }
        let is_unset = |(name, value): &(Value, Value)| !found.options.contains(&format!("{name}={value}"));
        let options: Map = self.options.clone().into_iter().filter(is_unset).collect();
        if !options.is_empty() {
            let alter = format!("ALTER TABLESPACE {tablespace} SET ({})", assignments(&options));
            plan.add(client.statements(alter), map! {&*self.name => map! {"options" => options}});
        }
        Ok(plan)
    }
}

arguments! {
    /// Removes a tablespace. The server refuses one that is not empty, which a dry run does not foresee.
    struct Absent {
        /// The tablespace.
        name: Name,
        connection: Connection,
    }
}

absent_state!("Tablespace", TABLESPACES);

//! Schemas.

use brine_api::state::Documented;
use brine_api::{Declared, Plan, ReadHandle, Resource, Result, State, arguments};
use brine_proto::map;
use serde::Deserialize;

use super::client::{Client, Login, ROLES, SCHEMAS, Statements};
use super::quoting::{Name, clause, identifier, literal};
use super::{plan_removal, resources};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new("postgres_schema.present", "name: reports, dbname: shop, owner: app"),
    &Declared::<Absent>::new("postgres_schema.absent", "name: reports, dbname: shop"),
];

arguments! {
    /// Makes a schema.
    struct Present {
        /// The schema.
        name: Name,
        /// The database that holds it.
        dbname: Name,
        /// The role that owns a new schema. An existing schema keeps its owner.
        owner: Option<Name>,
        login: Login,
    }
}

#[derive(Deserialize)]
struct Schema {
    owner: String,
}

impl State for Present {
    type Facts = (Client, Option<Schema>);

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let client = self.login.open(host, Some(&self.dbname))?;
        let query = format!(
            "SELECT pg_get_userbyid(nspowner) AS owner FROM pg_namespace WHERE nspname = {}",
            literal(&self.name)
        );
        let found = client.row(host, &query)?;
        client.require(host, "role", ROLES, self.owner.as_deref().filter(|_| found.is_none()))?;
        Ok((client, found))
    }

    fn plan(&self, (client, found): Self::Facts) -> Result<Plan> {
        let subject = format!("Schema {} in database {}", self.name, self.dbname);
        if let Some(Schema { owner }) = found {
            return Ok(Plan::nothing(format!("{subject} is present, and belongs to {owner}")));
        }
        let owner = clause("AUTHORIZATION", self.owner.as_deref(), identifier);
        let create = client.statements(format!("CREATE SCHEMA {}{owner}", identifier(&self.name)));
        Ok(Plan::new(subject, "created").with(create, map! {&*self.name => "Present"}))
    }
}

arguments! {
    /// Removes a schema. The server refuses one that is not empty, which a dry run does not foresee.
    struct Absent {
        /// The schema.
        name: Name,
        /// The database that holds it.
        dbname: Name,
        login: Login,
    }
}

impl State for Absent {
    type Facts = Option<Statements>;

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let client = self.login.open(host, Some(&self.dbname))?;
        client.or_no_database(host, client.removal(host, "SCHEMA", SCHEMAS, &self.name))
    }

    fn plan(&self, removal: Self::Facts) -> Result<Plan> {
        Ok(plan_removal("Schema", &self.name, removal))
    }
}

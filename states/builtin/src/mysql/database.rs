//! Databases.

use brine_api::state::Documented;
use brine_api::{Declared, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::Host;
use brine_proto::{Map, map};

use super::client::{Client, Connection};
use super::quoting::{identifier, literal};
use super::{INERT, LACKS, resources};
use crate::sql::{Text, refuse_unknown};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new("mysql_database.present", "name: shop, character_set: utf8mb4")
        .by_position("character_set collate"),
    &Declared::<Absent>::new("mysql_database.absent", "name: test"),
];

pub(super) struct Database {
    pub character_set: String,
    pub collate: String,
}

impl Database {
    pub(super) fn find(host: &Host, client: &Client, name: &str) -> Result<Option<Self>> {
        // The catalog's own comparison may ignore case and accents where the server does not.
        let query = format!(
            "SELECT DEFAULT_CHARACTER_SET_NAME, DEFAULT_COLLATION_NAME FROM information_schema.SCHEMATA
            WHERE SCHEMA_NAME = {name} AND (@@lower_case_table_names > 0 OR HEX(SCHEMA_NAME) = HEX({name}))",
            name = literal(name)
        );
        Ok(client.table(host, &query)?.pop().map(|[character_set, collate]| Self { character_set, collate }))
    }
}

arguments! {
    /// Makes a database, or corrects its defaults. Existing tables keep their own character sets.
    struct Present {
        /// The database.
        name: Text,
        /// Its default character set.
        character_set: Option<Text>,
        /// Its default collation.
        collate: Option<Text>,
        connection: Connection,
    }
}

struct Facts {
    client: Client,
    found: Option<Database>,
    /// The server's own names for the wanted character set and its collation, such as `utf8mb3` for `utf8`.
    wanted: Option<[String; 2]>,
}

impl State for Present {
    type Facts = Facts;
    const LACKS: &[&str] = LACKS;
    const INERT: &[&str] = INERT;

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        let client = self.connection.open(host)?;
        let query = match (self.character_set.as_deref().map(literal), self.collate.as_deref().map(literal)) {
            (Some(character_set), collate) => {
                let collate = collate.map(|collate| format!(" COLLATE {collate}")).unwrap_or_default();
                let sample = format!("CONVERT('' USING {character_set}){collate}");
                Some(format!("SELECT CHARSET({sample}), COLLATION({sample})"))
            }
            (None, Some(collate)) => Some(format!(
                "SET SESSION collation_server = {collate}; SELECT @@character_set_server, @@collation_server"
            )),
            (None, None) => None,
        };
        let wanted = query.map(|query| client.table(host, &query)).transpose()?.and_then(|mut rows| rows.pop());
        Ok(Facts { found: Database::find(host, &client, &self.name)?, wanted, client })
    }

    fn plan(&self, Facts { client, found, wanted }: Facts) -> Result<Plan> {
        let (subject, mut target) = (format!("Database {}", self.name), identifier(&self.name));
        for (keyword, value) in [("CHARACTER SET", &self.character_set), ("COLLATE", &self.collate)] {
            target.extend(value.as_ref().map(|value| format!(" {keyword} {}", literal(value))));
        }
        let Some(found) = found else {
            let create = client.statement(format!("CREATE DATABASE {target}"));
            return Ok(Plan::new(subject, "created").with(create, map! {&*self.name => "Present"}));
        };
        let plan = Plan::new(subject, "updated");
        let differs = |[character_set, collate]: &[String; 2]| {
            *character_set != found.character_set || (self.collate.is_some() && *collate != found.collate)
        };
        let Some([character_set, collate]) = wanted.filter(differs) else { return Ok(plan) };
        let changes: Map = [("character_set", found.character_set, character_set), ("collate", found.collate, collate)]
            .into_iter()
            .filter(|(_, before, now)| before != now)
            .map(|(key, before, now)| (key, map! {"before" => before, "now" => now}))
            .collect();
        Ok(plan.with(client.statement(format!("ALTER DATABASE {target}")), changes))
    }
}

arguments! {
    /// Removes a database with all its data. The grants on it stay.
    struct Absent {
        /// The database.
        name: Text,
        connection: Connection,
    }
}

impl State for Absent {
    type Facts = Option<Client>;
    const LACKS: &[&str] = LACKS;
    const INERT: &[&str] = INERT;

    fn validate(&self, unknown: &[String]) -> Result<()> {
        refuse_unknown(unknown)?;
        if ["mysql", "information_schema", "performance_schema"].contains(&&*self.name.to_lowercase()) {
            fail!("the database {} is the server's own, and is never removed", self.name);
        }
        Ok(())
    }

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Option<Client>> {
        let client = self.connection.open(host)?;
        Ok(Database::find(host, &client, &self.name)?.map(|_| client))
    }

    fn plan(&self, client: Option<Client>) -> Result<Plan> {
        let subject = format!("Database {}", self.name);
        let Some(client) = client else { return Ok(Plan::nothing(format!("{subject} is not present"))) };
        let removal = client.statement(format!("DROP DATABASE {}", identifier(&self.name)));
        Ok(Plan::new(subject, "removed").with(removal, map! {&*self.name => "Absent"}))
    }
}

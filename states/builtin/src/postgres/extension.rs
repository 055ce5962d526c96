//! Extensions.

use brine_api::state::Documented;
use brine_api::{Declared, Error, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::Lack;
use brine_proto::map;
use serde::Deserialize;

use super::client::{Client, Connection, SCHEMAS, Statements};
use super::quoting::{Name, clause, identifier, literal, literal_or_null};
use super::{plan_removal, resources};
use crate::sql::{Text, list};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new("postgres_extension.present", "name: pg_trgm, maintenance_db: shop"),
    &Declared::<Absent>::new("postgres_extension.absent", "name: pg_trgm, maintenance_db: shop"),
];

arguments! {
    /// Installs an extension in the database `maintenance_db`, or upgrades or moves it.
    struct Present {
        /// The extension.
        name: Name,
        /// The schema for its objects. An installed extension is moved there if it can be moved.
        schema: Option<Name>,
        /// The version to install, or to upgrade to. A newer one stays.
        ext_version: Option<Text>,
        connection: Connection,
    }
}

#[derive(Deserialize)]
struct Extension {
    version: String,
    schema: String,
    relocatable: bool,
}

fn numbers(version: &str) -> Vec<u64> {
    version.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

impl Present {
    /// The schema and the version, where they have to be set.
    fn to_set(&self, found: Option<&Extension>) -> (Option<&str>, Option<&str>) {
        (
            self.schema
                .as_deref()
                .filter(|schema| found.is_none_or(|found| found.relocatable && found.schema != *schema)),
            self.ext_version
                .as_deref()
                .filter(|version| found.is_none_or(|found| numbers(&found.version) < numbers(version))),
        )
    }

    /// Fails unless the server has the extension's files, and the database has the extensions that it builds on.
    fn require_available(&self, host: &ReadHandle, client: &Client, version: Option<&str>) -> Result<()> {
        #[derive(Deserialize)]
        struct Available {
            missing: Vec<String>,
        }

        let query = format!(
            "SELECT ARRAY(SELECT unnest(requires) EXCEPT SELECT extname FROM pg_extension ORDER BY 1) AS missing
            FROM pg_available_extension_versions JOIN pg_available_extensions USING (name)
            WHERE name = {} AND version = coalesce({}, default_version)",
            literal(&self.name),
            literal_or_null(version)
        );
        let extension = format!("the extension {}{}", self.name, clause("in version", version, str::to_owned));
        let complaint = match client.row(host, &query)? {
            None => format!("the server does not have {extension}"),
            Some(Available { missing }) if missing.is_empty() => return Ok(()),
            Some(Available { missing }) => format!("{extension} needs {} to be installed first", list(missing)),
        };
        Err(Error::lacking(Lack::Other, complaint))
    }
}

impl State for Present {
    type Facts = (Client, Option<Extension>);
    const LACKS: &[&str] = &["from_version"];
    const INERT: &[&str] = &["if_not_exists"];

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let client = self.connection.open(host)?;
        let query = format!(
            "SELECT extversion AS version, nspname AS schema, extrelocatable AS relocatable
            FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace WHERE extname = {}",
            literal(&self.name)
        );
        let found = client.row(host, &query)?;
        let (schema, version) = self.to_set(found.as_ref());
        if found.is_none() || version.is_some() {
            self.require_available(host, &client, version)?;
        }
        client.require(host, "schema", SCHEMAS, schema)?;
        Ok((client, found))
    }

    fn plan(&self, (client, found): Self::Facts) -> Result<Plan> {
        let (subject, extension) = (format!("Extension {}", self.name), identifier(&self.name));
        let (schema, version) = self.to_set(found.as_ref());
        let Some(found) = found else {
            let clauses = clause("SCHEMA", schema, identifier) + &clause("VERSION", version, literal);
            let create = client.statements(format!("CREATE EXTENSION {extension}{clauses}"));
            return Ok(Plan::new(subject, "installed").with(create, map! {&*self.name => "Installed"}));
        };
        let actions = [clause("SET SCHEMA", schema, identifier), clause("UPDATE TO", version, literal)];
        let statements: Vec<_> = actions
            .iter()
            .filter(|action| !action.is_empty())
            .map(|action| format!("ALTER EXTENSION {extension}{action}"))
            .collect();
        if statements.is_empty() {
            return Ok(Plan::nothing(format!(
                "{subject} {} is installed in the schema {}",
                found.version, found.schema
            )));
        }
        Ok(Plan::new(subject, "updated").with(client.transaction(&statements), map! {&*self.name => "Upgraded"}))
    }
}

arguments! {
    /// Removes an extension from the database `maintenance_db`. Without `cascade`, the server refuses while anything
    /// depends on it, which a dry run does not foresee.
    struct Absent {
        /// The extension.
        name: Name,
        /// Also remove what depends on it, such as the columns that have one of its types.
        cascade: bool,
        /// Refuse if anything depends on it, which is the default.
        restrict: bool,
        connection: Connection,
    }
}

impl State for Absent {
    type Facts = Option<Statements>;
    const INERT: &[&str] = &["if_exists"];

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.cascade && self.restrict {
            fail!("`cascade` cannot be combined with `restrict`");
        }
        Ok(())
    }

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let client = self.connection.open(host)?;
        let exists = client.or_no_database(host, client.has(host, ("pg_extension", "extname"), &self.name))?;
        let behaviour = if self.cascade { "CASCADE" } else { "RESTRICT" };
        Ok(exists.then(|| client.statements(format!("DROP EXTENSION {} {behaviour}", identifier(&self.name)))))
    }

    fn plan(&self, removal: Self::Facts) -> Result<Plan> {
        Ok(plan_removal("Extension", &self.name, removal))
    }
}

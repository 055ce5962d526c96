//! Databases.

use brine_api::state::Documented;
use brine_api::{Declared, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_proto::map;
use serde::Deserialize;

use super::client::{Client, Connection, DATABASES, ROLES, SAFE_SEARCH_PATH, Statements, TABLESPACES};
use super::quoting::{Name, clause, identifier, literal, literal_or_null};
use super::{plan_removal, resources};
use crate::sql::{Text, refuse_unknown};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new(
        "postgres_database.present",
        "name: shop, owner: app, encoding: UTF8, template: template0",
    )
    .by_position("tablespace encoding lc_collate lc_ctype owner owner_recurse template"),
    &Declared::<Absent>::new("postgres_database.absent", "name: shop").by_position("user maintenance_db"),
];

/// The kind and the name of each object that `owner_recurse` hands over. It leaves out what belongs to the system or
/// to an extension, and what follows another object's owner, as a column's sequence does.
const OWNED_OBJECTS: &str = "
    SELECT kind, name FROM (
        SELECT 'SCHEMA' AS kind, quote_ident(nspname) AS name, tableoid AS catalog, oid, oid AS namespace
            FROM pg_namespace WHERE pg_get_userbyid(nspowner) <> 'pg_database_owner'
        UNION ALL SELECT 'TABLE', oid::regclass::text, tableoid, oid, relnamespace
            FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f', 'S')
        UNION ALL SELECT 'ROUTINE', oid::regprocedure::text, tableoid, oid, pronamespace FROM pg_proc
        UNION ALL SELECT 'TYPE', oid::regtype::text, tableoid, oid, typnamespace FROM pg_type
    ) o JOIN pg_namespace n ON n.oid = o.namespace
    WHERE nspname !~ '^pg_' AND nspname <> 'information_schema' AND NOT EXISTS (
        SELECT FROM pg_depend WHERE classid = o.catalog AND objid = o.oid AND objsubid = 0
            AND (deptype IN ('e', 'i') OR deptype = 'a' AND refobjsubid > 0))";

arguments! {
    /// Makes a database, or corrects its owner and its tablespace. It fails if an existing database has another encoding
    /// or locale. A dry run does not foresee that the server lacks a locale, or that it does not suit the template.
    struct Present {
        /// The database.
        name: Name,
        /// The role that owns it.
        owner: Option<Name>,
        /// When the owner changes, also hand over its schemas, tables, views, sequences, routines and types.
        owner_recurse: bool,
        /// Its default tablespace.
        tablespace: Option<Name>,
        /// Its encoding.
        encoding: Option<Text>,
        /// The locale by which it sorts text.
        lc_collate: Option<Text>,
        /// The locale by which it classifies characters.
        lc_ctype: Option<Text>,
        /// The database of which a new one is a copy.
        template: Option<Name>,
        connection: Connection,
    }
}

#[derive(Deserialize)]
struct Database {
    owner: String,
    tablespace: String,
    encoding: String,
    /// The server's own name for the wanted encoding.
    wanted_encoding: Option<String>,
    lc_collate: String,
    lc_ctype: String,
}

/// The C library reads `en_US.UTF-8` and `en_US.utf8` alike.
fn is_same_locale(one: &str, other: &str) -> bool {
    one.replace('-', "").eq_ignore_ascii_case(&other.replace('-', ""))
}

impl Present {
    /// The owner and the tablespace, where they have to be set.
    fn to_set(&self, found: Option<&Database>) -> (Option<&str>, Option<&str>) {
        (
            self.owner.as_deref().filter(|owner| found.is_none_or(|found| found.owner != *owner)),
            self.tablespace.as_deref().filter(|tablespace| found.is_none_or(|found| found.tablespace != *tablespace)),
        )
    }

    fn refuse_fixed_differences(&self, found: &Database) -> Result<()> {
        let encoding = self.encoding.as_ref().filter(|_| found.wanted_encoding.as_ref() != Some(&found.encoding));
        let lc_collate = self.lc_collate.as_ref().filter(|wanted| !is_same_locale(wanted, &found.lc_collate));
        let lc_ctype = self.lc_ctype.as_ref().filter(|wanted| !is_same_locale(wanted, &found.lc_ctype));
        for (argument, wanted, current) in [
            ("encoding", encoding, &found.encoding),
            ("lc_collate", lc_collate, &found.lc_collate),
            ("lc_ctype", lc_ctype, &found.lc_ctype),
        ] {
            if let Some(wanted) = wanted {
                fail!(
                    "the `{argument}` of the database {} is {current}, and PostgreSQL cannot change it to {wanted}",
                    self.name
                );
            }
        }
        Ok(())
    }
}

impl State for Present {
    type Facts = (Client, Option<Database>);

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let client = self.connection.open(host)?;
        let query = format!(
            "SELECT pg_get_userbyid(datdba) AS owner, spcname AS tablespace, pg_encoding_to_char(encoding) AS encoding,
                pg_encoding_to_char(pg_char_to_encoding({})) AS wanted_encoding, datcollate AS lc_collate, datctype AS lc_ctype
            FROM pg_database JOIN pg_tablespace t ON t.oid = dattablespace WHERE datname = {}",
            literal_or_null(self.encoding.as_deref()),
            literal(&self.name),
        );
        let found = client.row::<Database>(host, &query)?;
        let (owner, tablespace) = self.to_set(found.as_ref());
        client.require(host, "role", ROLES, owner)?;
        client.require(host, "tablespace", TABLESPACES, tablespace)?;
        client.require(host, "database", DATABASES, self.template.as_deref().filter(|_| found.is_none()))?;
        Ok((client, found))
    }

    fn plan(&self, (client, found): Self::Facts) -> Result<Plan> {
        let (subject, database) = (format!("Database {}", self.name), identifier(&self.name));
        let (owner, tablespace) = self.to_set(found.as_ref());
        let Some(found) = found else {
            let clauses = [
                clause("OWNER", owner, identifier),
                clause("TEMPLATE", self.template.as_deref(), identifier),
                clause("ENCODING", self.encoding.as_deref(), literal),
                clause("LC_COLLATE", self.lc_collate.as_deref(), literal),
                clause("LC_CTYPE", self.lc_ctype.as_deref(), literal),
                clause("TABLESPACE", tablespace, identifier),
            ];
            let create = client.statements(format!("CREATE DATABASE {database}{}", clauses.concat()));
            return Ok(Plan::new(subject, "created").with(create, map! {&*self.name => "Present"}));
        };
        self.refuse_fixed_differences(&found)?;
        let mut plan = Plan::new(subject, "updated");
        if let Some(owner) = owner {
            let alter = format!("ALTER DATABASE {database} OWNER TO {}", identifier(owner));
            let change = if self.owner_recurse {
                let each = format!("SELECT format('ALTER %s %s OWNER TO %I', kind, name, {})", literal(owner));
                let script =
                    format!("{SAFE_SEARCH_PATH} BEGIN; {alter}; {each} FROM ({OWNED_OBJECTS}) owned \\gexec\nCOMMIT");
                client.in_database(&self.name).statements(script)
            } else {
                client.statements(alter)
            };
            plan.add(change, map! {&*self.name => map! {"owner" => owner}});
        }
        if let Some(tablespace) = tablespace {
            let alter = format!("ALTER DATABASE {database} SET TABLESPACE {}", identifier(tablespace));
            plan.add(client.statements(alter), map! {&*self.name => map! {"tablespace" => tablespace}});
        }
        Ok(plan)
    }
}

arguments! {
    /// Ends the sessions in a database, and removes it with all its data.
    struct Absent {
        /// The database.
        name: Name,
        connection: Connection,
    }
}

impl State for Absent {
    type Facts = Option<Statements>;

    fn validate(&self, unknown: &[String]) -> Result<()> {
        refuse_unknown(unknown)
    }

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        #[derive(Deserialize)]
        struct Server {
            can_force: bool,
        }

        let client = self.connection.open(host)?;
        let (name, drop) = (literal(&self.name), format!("DROP DATABASE {}", identifier(&self.name)));
        let query = format!(
            "SELECT current_setting('server_version_num')::int >= 130000 AS can_force FROM pg_database WHERE datname = {name}"
        );
        Ok(client.row(host, &query)?.map(|Server { can_force }| {
            let others = format!("pg_stat_activity WHERE datname = {name} AND pid <> pg_backend_pid()");
            client.statements(if can_force {
                format!("{drop} WITH (FORCE)")
            } else {
                format!("{SAFE_SEARCH_PATH} SELECT pg_terminate_backend(pid) FROM {others}; {drop}")
            })
        }))
    }

    fn plan(&self, removal: Self::Facts) -> Result<Plan> {
        Ok(plan_removal("Database", &self.name, removal))
    }
}

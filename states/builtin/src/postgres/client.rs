//! Runs SQL with `psql`. The SQL goes through standard input, and the password through the environment.

use std::time::Duration;

use brine_api::arguments::AbsolutePath;
use brine_api::{Change, Error, ReadHandle, Report, Result, WriteHandle, arguments};
use brine_host::process::{Command, Output};
use brine_host::program::{search_path, which};
use brine_host::{Host, Lack, accounts};
use serde::de::DeserializeOwned;

use super::quoting::{Name, identifier, literal};
use crate::sql::{CONNECT_SECONDS, Text, option, or_option};

/// How `psql` exits when it has no connection.
const NO_CONNECTION: i32 = 2;

/// A database's owner could otherwise plant a function or an operator that a superuser's query then runs.
pub(super) const SAFE_SEARCH_PATH: &str = "SET search_path = pg_catalog, pg_temp;";

arguments! {
    pub(super) struct Login {
        /// The system user that runs `psql`. Absent: `postgres`, unless the server is reached over TCP.
        pub user: Option<Text>,
        /// The role to connect as. Absent: the option `postgres.user`, or else the system user's name.
        pub db_user: Option<Text>,
        /// That role's password. Absent: the option `postgres.pass`.
        pub db_password: Option<Text>,
        /// The server's host, or the folder of its socket. Absent: the option `postgres.host`.
        pub db_host: Option<Text>,
        /// The server's port. Absent: the option `postgres.port`.
        pub db_port: Option<u32>,
    }
}

arguments! {
    pub(super) struct Connection {
        /// The database to connect to. Absent: the option `postgres.maintenance_db`, or else `postgres`.
        pub maintenance_db: Option<Name>,
        pub login: Login,
    }
}

impl Connection {
    pub(super) fn open(&self, host: &ReadHandle) -> Result<Client> {
        self.login.open(host, self.maintenance_db.as_deref())
    }
}

impl Login {
    pub(super) fn open(&self, host: &ReadHandle, database: Option<&str>) -> Result<Client> {
        let context = host.context;
        let server = or_option(self.db_host.as_ref(), context, "postgres.host")?;
        let is_local = server.as_ref().is_none_or(|server| server.starts_with('/'));
        let user = self.user.as_deref().or(host.runas.as_deref()).or(is_local.then_some("postgres"));
        let folder = option::<AbsolutePath>(context, "postgres.bins_dir")?;
        let chosen = folder.map(|folder| format!("{folder}/psql")).filter(|path| which(path).is_some());
        let psql = host.tool(chosen.as_deref().unwrap_or("psql"))?.run_as(host, user)?;
        let mut command = psql
            .with(["--no-psqlrc", "--no-password", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"])
            .args(server.map(|server| format!("--host={server}")))
            .args(or_option(self.db_port.as_ref(), context, "postgres.port")?.map(|port| format!("--port={port}")))
            .args(or_option(self.db_user.as_ref(), context, "postgres.user")?.map(|role| format!("--username={role}")))
            .env("PATH", search_path())
            .env("PGCLIENTENCODING", "UTF8")
            .env("PGCONNECT_TIMEOUT", CONNECT_SECONDS.to_string());
        if let Some(password) = or_option(self.db_password.as_ref(), context, "postgres.pass")? {
            command = command.env("PGPASSWORD", &*password);
        }
        // A stray `PGHOST` must not choose the server.
        command.clear_env = true;
        command.timeout = option::<Duration>(context, "postgres.timeout")?.filter(|timeout| !timeout.is_zero());
        let default_database = option::<Name>(context, "postgres.maintenance_db")?;
        let default_database = default_database.as_deref().unwrap_or("postgres").to_owned();
        Ok(Client { command, database: database.unwrap_or(&default_database).to_owned(), default_database })
    }
}

/// A way to one database. Each use is a session of its own.
#[derive(Clone)]
pub(super) struct Client {
    command: Command,
    database: String,
    default_database: String,
}

impl Client {
    pub(super) fn in_database(&self, database: &str) -> Self {
        Self { database: database.to_owned(), ..self.clone() }
    }

    /// What a script prints. An earlier state may yet supply the server, the database or the role to connect as.
    pub(super) fn run(&self, host: &Host, script: &str) -> Result<String> {
        // A bare name that holds `=` would be read as a connection string.
        let database = format!("--dbname=dbname='{}'", self.database.replace('\\', r"\\").replace('\'', r"\'"));
        let output = host.probe(self.command.clone().arg(database).input(format!("{script}\n")))?;
        match output.retcode() {
            0 => Ok(output.stdout_text()),
            NO_CONNECTION => {
                Err(Error::lacking(Lack::Other, format!("cannot connect to PostgreSQL: {}", complaint(&output))))
            }
            _ => Err(Error::new(format!("PostgreSQL answered: {}", complaint(&output)))),
        }
    }

    /// The rows of a query, whose columns are the fields of `T`.
    pub(super) fn rows<T: DeserializeOwned>(&self, host: &Host, query: &str) -> Result<Vec<T>> {
        let answer = self
            .run(host, &format!("{SAFE_SEARCH_PATH}\nSELECT coalesce(json_agg(found), '[]') FROM ({query}) found;"))?;
        serde_json::from_str(&answer).map_err(|cause| Error::new(format!("cannot read the answer of psql: {cause}")))
    }

    pub(super) fn row<T: DeserializeOwned>(&self, host: &Host, query: &str) -> Result<Option<T>> {
        Ok(self.rows(host, query)?.pop())
    }

    /// Whether a catalog has a row in which `column` is `name`.
    pub(super) fn has(&self, host: &Host, (catalog, column): (&str, &str), name: &str) -> Result<bool> {
        let query = format!("SELECT {column} FROM {catalog} WHERE {column} = {}", literal(name));
        Ok(self.row::<serde::de::IgnoredAny>(host, &query)?.is_some())
    }

    /// Fails if `name` is given and the catalog lacks it.
    pub(super) fn require(&self, host: &Host, kind: &str, catalog: (&str, &str), name: Option<&str>) -> Result<()> {
        match name {
            Some(name) if !self.has(host, catalog, name)? => Err(accounts::no_such(kind, name)),
            _ => Ok(()),
        }
    }

    /// The statement that drops an object, if the catalog has it. `kind` is its keyword, such as `ROLE`.
    pub(super) fn removal(
        &self,
        host: &Host,
        kind: &str,
        catalog: (&str, &str),
        name: &str,
    ) -> Result<Option<Statements>> {
        Ok(self.has(host, catalog, name)?.then(|| self.statements(format!("DROP {kind} {}", identifier(name)))))
    }

    /// For an `absent` state: a failure to look counts as having found nothing if there is no such database.
    pub(super) fn or_no_database<T: Default>(&self, host: &Host, found: Result<T>) -> Result<T> {
        let is_gone = || {
            self.database != self.default_database
                && self.in_database(&self.default_database).has(host, DATABASES, &self.database) == Ok(false)
        };
        found.or_else(|error| if error.lack().is_some() && is_gone() { Ok(T::default()) } else { Err(error) })
    }

    pub(super) fn statements(&self, sql: impl Into<String>) -> Statements {
        Statements { client: self.clone(), sql: sql.into(), secret: None }
    }

    /// Statements that take effect together or not at all.
    pub(super) fn transaction(&self, statements: &[String]) -> Statements {
        match statements {
            [only] => self.statements(only),
            _ => self.statements(format!("BEGIN; {}; COMMIT", statements.join("; "))),
        }
    }
}

pub(super) const DATABASES: (&str, &str) = ("pg_database", "datname");
pub(super) const ROLES: (&str, &str) = ("pg_roles", "rolname");
pub(super) const SCHEMAS: (&str, &str) = ("pg_namespace", "nspname");
pub(super) const TABLESPACES: (&str, &str) = ("pg_tablespace", "spcname");

/// The error without the lines that quote the statement, which may hold the hash of a password.
fn complaint(output: &Output) -> String {
    let text = output.stderr_text();
    let lines = text.lines().filter(|line| !line.starts_with("LINE ") && line.trim() != "^");
    lines.map(|line| line.trim().trim_start_matches("psql: error: ")).collect::<Vec<_>>().join("\n")
}

pub(super) struct Statements {
    client: Client,
    sql: String,
    secret: Option<String>,
}

impl Statements {
    /// Keeps `secret` out of the description.
    pub(super) fn hiding(self, secret: Option<String>) -> Self {
        Self { secret, ..self }
    }
}

impl Change for Statements {
    fn apply(&self, host: &WriteHandle, _: &mut Report) -> Result<()> {
        self.client.run(host, &format!("{};", self.sql)).map(drop)
    }

    fn describe(&self) -> String {
        self.secret.as_ref().map_or_else(|| self.sql.clone(), |secret| self.sql.replace(secret, "..."))
    }
}

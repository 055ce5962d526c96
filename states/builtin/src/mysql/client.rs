//! Runs SQL with `mariadb` or `mysql`. The SQL goes through standard input, and the password is never an argument.

use brine_api::arguments::AbsolutePath;
use brine_api::{Change, Error, ReadHandle, Report, Result, WriteHandle, arguments, fail};
use brine_host::content::scratch_copy_for;
use brine_host::path::not_found;
use brine_host::process::Command;
use brine_host::program::{search_path, which};
use brine_host::{Host, Lack};

use super::quoting::SESSION;
use crate::sql::{CONNECT_SECONDS, Text, option};

const DEFAULT_PORT: u32 = 3306;

/// `--binary-mode` turns off the client's own commands, such as `system`. A new session after a lost connection
/// would lack the settings of the first.
const OPTIONS: &str = "--batch --binary-mode --skip-force --skip-reconnect --skip-table --skip-vertical --skip-raw \
                       --local-infile=0 --default-character-set=utf8mb4";

/// Errors that an earlier state may yet mend: a refused login, an unknown database, and no server.
const LACKING: [&str; 8] = ["1044", "1045", "1049", "1130", "1698", "2002", "2003", "2005"];

arguments! {
    pub(super) struct Connection {
        /// The server's host. Absent: the option `mysql.host`, or else this host through its socket.
        connection_host: Option<Text>,
        /// The server's port. Absent: the option `mysql.port`.
        connection_port: Option<u32>,
        /// The socket of a server on this host. Absent: the option `mysql.unix_socket`.
        connection_unix_socket: Option<Text>,
        /// The user to connect as. Absent: the option `mysql.user`, or else the system user's name.
        connection_user: Option<Text>,
        /// That user's password. Absent: the option `mysql.pass`.
        connection_pass: Option<Text>,
        /// The database to connect to. Absent: the option `mysql.db`.
        connection_db: Option<Text>,
        /// An option file, which takes the place of the `mysql.*` options. Absent: the option `mysql.default_file`.
        connection_default_file: Option<AbsolutePath>,
    }
}

impl Connection {
    pub(super) fn open(&self, host: &ReadHandle) -> Result<Client> {
        let reads_options = self.connection_default_file.is_none();
        macro_rules! or_option {
            ($field:ident, $name:literal) => {
                match &self.$field {
                    None if reads_options => option(host.context, $name)?,
                    given => given.clone(),
                }
            };
        }
        if reads_options
            && option::<Text>(host.context, "mysql.default_group")?.is_some_and(|group| &*group != "client")
        {
            fail!("Brine does not support the option `mysql.default_group`; it reads the group `client`");
        }
        let file = or_option!(connection_default_file, "mysql.default_file");
        if let Some(file) = file.as_deref().filter(|file| !host.exists(file)) {
            return Err(not_found(file));
        }
        let server = or_option!(connection_host, "mysql.host");
        let port = or_option!(connection_port, "mysql.port");
        let socket = or_option!(connection_unix_socket, "mysql.unix_socket");
        // Given a port and `localhost`, MariaDB's client takes TCP, and MySQL's takes the socket, which may be another server's.
        let is_local = server.as_deref().map_or(file.is_none(), |server| server == "localhost");
        let over_tcp = is_local && socket.is_none() && port.is_some_and(|port| port != DEFAULT_PORT);

        let program = if which("mariadb").is_some() { "mariadb" } else { "mysql" };
        let mut command = host
            .tool(program)?
            .run_as(host, None)?
            .with(OPTIONS.split(' '))
            .arg(format!("--connect-timeout={CONNECT_SECONDS}"))
            .arg_if(over_tcp, "--protocol=TCP")
            .args(port.filter(|_| over_tcp || !is_local).map(|port| format!("--port={port}")))
            .args(socket.filter(|_| is_local || server.is_none()).map(|socket| format!("--socket={socket}")))
            .args(server.map(|server| format!("--host={server}")))
            .args(or_option!(connection_user, "mysql.user").map(|user| format!("--user={user}")))
            .env("PATH", search_path());
        // A stray `MYSQL_HOST` must not choose the server.
        command.clear_env = true;
        let (password, database) = (or_option!(connection_pass, "mysql.pass"), or_option!(connection_db, "mysql.db"));
        Ok(Client { command, file, password, database })
    }
}

/// A way to the server. Each use is a session of its own.
#[derive(Clone)]
pub(super) struct Client {
    command: Command,
    file: Option<AbsolutePath>,
    pub password: Option<Text>,
    pub database: Option<Text>,
}

impl Client {
    /// What the client prints for a script.
    pub(super) fn run(&self, host: &Host, options: &[&str], script: Vec<u8>) -> Result<String> {
        let mut command = self.command.clone().args(options).input(script);
        command = command.args(self.database.as_ref().map(|database| format!("--database={database}")));
        let mut private_file = None;
        let defaults = match (&self.file, &self.password) {
            (None, password) => {
                command.env.extend(password.as_deref().map(|password| ("MYSQL_PWD".into(), Some(password.into()))));
                "--no-defaults".to_owned()
            }
            (Some(file), None) => format!("--defaults-file={file}"),
            // A password in the file would win over the environment.
            (Some(file), Some(password)) => {
                let escaped =
                    password.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('\r', r"\r");
                let text = format!("!include {file}\n[client]\npassword=\"{escaped}\"\n");
                let owner = command.credentials.as_ref().map(|user| user.uid);
                let path = private_file.insert(scratch_copy_for(host, &text.into(), ".cnf", owner)?);
                format!("--defaults-file={}", path.display())
            }
        };
        // The client reads this option only in first place.
        command.args.insert(0, defaults.into());
        let output = host.probe(command)?;
        if output.succeeded() { Ok(output.stdout_text()) } else { Err(complaint(&output.stderr_text())) }
    }

    /// The rows that Brine's own statements give, one after the other. A null reads as `NULL`.
    pub(super) fn rows(&self, host: &Host, statements: &str) -> Result<Vec<Vec<String>>> {
        const FIRST_LINE: &str = "plain\trows\n";
        let script = format!("{SESSION}\nSELECT 'plain', 'rows';\n{statements};\n");
        let answer = self.run(host, &["--skip-column-names"], script.into())?;
        let Some(rows) = answer.strip_prefix(FIRST_LINE) else {
            fail!("cannot read the answer of the MySQL client; its option file may set an output format");
        };
        Ok(rows.split_terminator('\n').map(|row| row.split('\t').map(unescape).collect()).collect())
    }

    /// Like [`Client::rows`], for a query with `N` columns.
    pub(super) fn table<const N: usize>(&self, host: &Host, query: &str) -> Result<Vec<[String; N]>> {
        let rows = self.rows(host, query)?.into_iter();
        rows.map(|row| row.try_into().map_err(|_| Error::new("MySQL answered with the wrong number of columns")))
            .collect()
    }

    pub(super) fn column(&self, host: &Host, query: &str) -> Result<Vec<String>> {
        Ok(self.table::<1>(host, query)?.into_iter().flatten().collect())
    }

    pub(super) fn server(&self, host: &Host) -> Result<Server> {
        let query = "SHOW VARIABLES WHERE Variable_name IN ('version', 'lower_case_table_names', 'partial_revokes')";
        let variables = self.table::<2>(host, query)?;
        let variable = |wanted: &str| variables.iter().find(|[name, _]| name == wanted).map_or("", |[_, value]| value);
        let is_mariadb = variable("version").contains("MariaDB");
        let version: Vec<u32> = variable("version").split('.').map_while(|number| number.parse().ok()).collect();
        Ok(Server {
            is_mariadb,
            has_several_methods: is_mariadb && version[..] >= [10, 4][..],
            folds_names: matches!(variable("lower_case_table_names"), "1" | "2"),
            has_wildcards: variable("partial_revokes") != "ON",
        })
    }

    pub(super) fn statement(&self, sql: impl Into<String>) -> Statement {
        Statement { client: self.clone(), sql: sql.into(), secret: None }
    }
}

/// How one server differs from another.
#[derive(Clone, Copy)]
pub(super) struct Server {
    pub is_mariadb: bool,
    /// Whether an account can have more than one way to log in.
    pub has_several_methods: bool,
    folds_names: bool,
    /// Whether `_` and `%` are wildcards in the database of a grant.
    pub has_wildcards: bool,
}

impl Server {
    /// The name of a database or a table as the server compares it.
    pub(super) fn folded(self, name: &str) -> String {
        if self.folds_names { name.to_lowercase() } else { name.to_owned() }
    }
}

/// One field of the client's batch output.
fn unescape(field: &str) -> String {
    let parts = field.split(r"\\").map(|part| part.replace(r"\n", "\n").replace(r"\t", "\t").replace(r"\0", "\0"));
    parts.collect::<Vec<_>>().join("\\")
}

/// MariaDB's client repeats the statement above the error. That is left out, since it may hold a password.
fn complaint(stderr: &str) -> Error {
    let error = stderr.rfind("\nERROR ").map_or(stderr, |start| &stderr[start..]).trim();
    if error.split(' ').nth(1).is_some_and(|code| LACKING.contains(&code)) {
        Error::lacking(Lack::Other, format!("cannot use MySQL: {error}"))
    } else {
        Error::new(format!("MySQL answered: {error}"))
    }
}

pub(super) struct Statement {
    client: Client,
    sql: String,
    secret: Option<String>,
}

impl Statement {
    /// Ends the statement with text that no description or error may show.
    pub(super) fn ending_in(self, secret: Option<String>) -> Self {
        Self { secret, ..self }
    }
}

impl Change for Statement {
    fn apply(&self, host: &WriteHandle, _: &mut Report) -> Result<()> {
        let Some(secret) = &self.secret else { return self.client.rows(host, &self.sql).map(drop) };
        self.client.rows(host, &format!("{} {secret}", self.sql)).map(drop).map_err(|error| {
            // A syntax error quotes the rest of the statement.
            Error::new(error.to_string().split(" near '").next().unwrap_or_default())
        })
    }

    fn describe(&self) -> String {
        format!("{}{}", self.sql, if self.secret.is_some() { " ..." } else { "" })
    }
}

//! States that run an operator's own SQL.

use brine_api::arguments::{AbsolutePath, Argument};
use brine_api::source::Source;
use brine_api::state::Documented;
use brine_api::{Change, Declared, Plan, ReadHandle, Report, Resource, Result, State, WriteHandle, arguments, fail};
use brine_host::accounts::no_such;
use brine_host::files::{Action, Attributes};
use brine_host::path::{PathInfo, RealPath};
use brine_proto::{Arguments, Map, Value, map};

use super::client::{Client, Connection};
use super::database::Database;
use super::results::Sql;
use super::{INERT, LACKS, resources};
use crate::sql::Text;

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Run>::new("mysql_query.run", "name: expire, database: shop, query: DELETE FROM carts WHERE age > 30")
        .by_position("database query output grain key overwrite check_db_exists"),
    &Declared::<RunFile>::new(
        "mysql_query.run_file",
        "name: schema, database: shop, query_file: 'salt://shop/schema.sql'",
    )
    .by_position("database query_file output grain key overwrite saltenv check_db_exists"),
];

enum Output {
    Grain,
    File(AbsolutePath),
}

impl Argument for Output {
    fn kind() -> String {
        "`grain`, or an absolute path".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        if value.as_str() == Some("grain") { Ok(Self::Grain) } else { AbsolutePath::parse(value).map(Self::File) }
    }
}

arguments! {
    struct Options {
        /// The database in which the SQL runs.
        database: Option<Text>,
        /// Where the result is stored. A file gets a line `column:value` for each field.
        output: Option<Output>,
        /// The grain for `output: grain`.
        grain: Option<Text>,
        /// Store the result under this key of the grain.
        key: Option<Text>,
        /// With `False`, the SQL does not run if the output exists.
        overwrite: bool = true,
        /// With `False`, a dry run does not connect to see whether the database exists.
        check_db_exists: bool = true,
        /// Only `multi_statements` and `multi_results`, which are always on.
        client_flags: Vec<String>,
        connection: Connection,
    }
}

enum Destination {
    Nowhere,
    Grain { name: String, key: Option<String> },
    File(RealPath),
}

struct Facts {
    client: Client,
    sql: Sql,
    output_file: Option<PathInfo>,
}

impl Options {
    fn validate(&self) -> Result<()> {
        if matches!(self.output, Some(Output::Grain)) && self.grain.is_none() {
            fail!("`output: grain` needs the argument `grain`");
        }
        match self.client_flags.iter().find(|flag| !["multi_statements", "multi_results"].contains(&flag.as_str())) {
            Some(flag) => fail!("Brine does not support the client flag `{flag}`"),
            None => Ok(()),
        }
    }

    fn resources(&self) -> Vec<Resource> {
        let file = if let Some(Output::File(path)) = &self.output { path.resources() } else { Vec::new() };
        [resources(), file].concat()
    }

    /// `None` if the SQL is not to run.
    fn check(&self, host: &ReadHandle, input: &impl Input) -> Result<Option<Facts>> {
        let (mut output_file, grains) = (None, host.context.grains());
        let has_output = match (&self.output, self.grain.as_ref().and_then(|grain| grains.get(grain)), &self.key) {
            (Some(Output::File(path)), ..) => {
                if output_file.insert(host.inspect(path)?).is_folder() {
                    fail!("the output {path} is a folder");
                }
                host.exists(&**path)
            }
            (Some(Output::Grain), Some(Value::Map(grain)), Some(key)) => grain.contains_key(key),
            (Some(Output::Grain), Some(_), Some(key)) => {
                fail!("the grain is not a mapping, so it cannot get the key {key}")
            }
            (Some(Output::Grain), Some(_), None) => true,
            _ => false,
        };
        if has_output && !self.overwrite {
            return Ok(None);
        }
        let mut client = self.connection.open(host)?;
        if let Some(database) = self.database.as_ref().filter(|_| self.check_db_exists)
            && Database::find(host, &client, database)?.is_none()
        {
            return Err(no_such("database", database));
        }
        client.database = self.database.clone().or(client.database);
        Ok(Some(Facts { client, sql: input.load(host)?, output_file }))
    }

    fn plan(&self, facts: Option<Facts>) -> Result<Plan> {
        let Some(Facts { client, sql, output_file }) = facts else {
            return Ok(Plan::nothing("The query does not run, because its output exists"));
        };
        let mut plan = Plan::new("The query", "run");
        let (destination, change) = match (output_file, &self.output, &self.grain) {
            (Some(file), ..) => {
                plan.make_parents(&file, false, Attributes::default())?;
                (Destination::File(file.path.clone()), format!("Executed. Output into {}", file.path.display()))
            }
            (_, Some(Output::Grain), Some(name)) => {
                let key = self.key.as_ref().map(Text::to_string);
                let place = key.as_ref().map_or_else(|| name.to_string(), |key| format!("{name}:{key}"));
                (Destination::Grain { name: name.to_string(), key }, format!("Executed. Output into grain: {place}"))
            }
            _ => (Destination::Nowhere, "Executed".into()),
        };
        let plan = plan.with(Execution { client, sql, destination }, map! {"query" => change});
        Ok(plan.acting_every_time(self.overwrite || self.output.is_none()))
    }
}

struct Execution {
    client: Client,
    sql: Sql,
    destination: Destination,
}

impl Change for Execution {
    fn apply(&self, host: &WriteHandle, report: &mut Report) -> Result<()> {
        let answer = self.sql.run(host, &self.client)?;
        // The SQL has had its effect, even if its result cannot be stored.
        report.changes.insert("query", "Executed");
        let result = answer.to_map(|row| row.iter().cloned().collect::<Map>().into());
        report.comment = Some(Value::from(result.clone()).to_string());
        match &self.destination {
            Destination::Nowhere => Ok(()),
            Destination::Grain { name, key } => {
                let mut value = result;
                if let Some(key) = key {
                    let mut grain =
                        host.context.grains().get(name).and_then(Value::as_map).cloned().unwrap_or_default();
                    grain.insert(key, value);
                    value = grain;
                }
                let arguments = Arguments::positional([Value::from(name), value.into()]);
                host.context.call_built_in("grains.setval", arguments, "").map(drop)
            }
            Destination::File(path) => {
                let lines: Vec<_> = match &answer.rows {
                    Some(rows) => rows.iter().flatten().map(|(column, value)| format!("{column}:{value}\n")).collect(),
                    None => result.iter().map(|(key, value)| format!("{key}:{value}\n")).collect(),
                };
                path.change(Action::Write(lines.concat().into(), Attributes::default())).apply(host, report)
            }
        }
    }
}

/// Where a state's SQL comes from.
trait Input {
    fn load(&self, host: &ReadHandle) -> Result<Sql>;

    /// See [`State::check_inputs`].
    fn check(&self, _: &ReadHandle) -> Vec<Result<()>> {
        Vec::new()
    }
}

impl Input for Text {
    fn load(&self, _: &ReadHandle) -> Result<Sql> {
        Ok(Sql::Query(self.to_string()))
    }
}

impl Input for Source {
    fn load(&self, host: &ReadHandle) -> Result<Sql> {
        Ok(Sql::Script(host.fetch_unverified(self)?.load()?.into_owned()))
    }

    fn check(&self, host: &ReadHandle) -> Vec<Result<()>> {
        vec![host.fetch_from_tree(std::slice::from_ref(self)).map(drop)]
    }
}

/// `$input` is the argument that is the state's [`Input`].
macro_rules! query_state {
    ($name:ident, $input:ident) => {
        impl State for $name {
            type Facts = Option<Facts>;
            const LACKS: &[&str] = LACKS;
            const INERT: &[&str] = INERT;

            fn validate(&self, _: &[String]) -> Result<()> {
                self.options.validate()
            }

            fn resources(&self) -> Vec<Resource> {
                self.options.resources()
            }

            fn check_inputs(&self, host: &ReadHandle) -> Vec<Result<()>> {
                self.$input.check(host)
            }

            fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
                self.options.check(host, &self.$input)
            }

            fn plan(&self, facts: Self::Facts) -> Result<Plan> {
                self.options.plan(facts)
            }
        }
    };
}

arguments! {
    /// Runs SQL in every run, with `autocommit` on, and fails if the server refuses it. A dry run does not send it.
    struct Run {
        /// One statement or several.
        query: Text,
        options: Options,
    }
}

query_state!(Run, query);

arguments! {
    /// Runs a file of SQL in every run, in one session with `autocommit` on, and stops at the first error. A dry run does
    /// not send it.
    struct RunFile {
        /// The file, as a `salt://` or web address or a path. It may use `DELIMITER`, but not `source` or `system`.
        query_file: Source,
        options: Options,
    }
}

query_state!(RunFile, query_file);

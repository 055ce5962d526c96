//! Commands and scripts.

use brine_api::arguments::{Argument, Word};
use brine_api::source::{Hints, Source, Variables, Verification};
use brine_api::state::Documented;
use brine_api::{
    Change, Declared, Error, OnWatch, Outcome, Plan, ReadHandle, Report, Result, State, WriteHandle, arguments, fail,
};
use brine_host::program::quote;
use brine_proto::{Map, Value, map};

use super::invocation::{CommandOptions, Finished, Invocation};
use crate::words;

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Run>::new("cmd.run", "name: make install, cwd: /opt/app, env: {PREFIX: /usr/local}")
        .by_position("cwd root runas password shell env"),
    &Declared::<Script>::new("cmd.script", "name: 'salt://scripts/seed.sh', args: --quiet, runas: app")
        .by_position("source template cwd runas password shell"),
    &Declared::<OnWatch<Run>>::new("cmd.wait", "name: newaliases").by_position("cwd root runas shell env stateful"),
    &Declared::<OnWatch<Run>>::new("cmd.watch", "name: newaliases").by_position("cwd root runas shell env stateful"),
    &Declared::<OnWatch<Script>>::new("cmd.wait_script", "name: 'salt://scripts/reindex.sh'")
        .by_position("source template cwd runas shell env"),
];

const INERT: &[&str] = &["use_vt", "password", "ignore_retcode", "python_shell"];

#[derive(Clone, Default)]
struct Stateful {
    enabled: bool,
    test_name: Option<String>,
}

impl Argument for Stateful {
    fn kind() -> String {
        "boolean, or `test_name`".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        if let Ok(enabled) = bool::parse(value) {
            return Ok(Self { enabled, test_name: None });
        }
        Ok(Self { enabled: true, test_name: Map::parse(value)?.get("test_name").map(String::parse).transpose()? })
    }

    fn nothing() -> Option<Self> {
        Some(Self::default())
    }
}

arguments! {
    struct Judgement {
        /// The command says whether it changed anything: as a JSON object, or with `changed=yes comment='...'` on its
        /// last line. `test_name` is a command that a dry run runs in its place.
        stateful: Stateful,
        /// Succeed although `timeout` ran out.
        ignore_timeout: bool,
    }
}

pub(super) struct Execution {
    name: String,
    invocation: Invocation,
    /// The command that a dry run runs instead.
    probe: Option<Invocation>,
    stateful: bool,
    ignore_timeout: bool,
}

impl Execution {
    fn new(name: &str, judgement: &Judgement, invoke: impl Fn(&str) -> Result<Invocation>) -> Result<Self> {
        Ok(Self {
            name: name.to_owned(),
            invocation: invoke(name)?,
            probe: judgement.stateful.test_name.as_deref().map(invoke).transpose()?,
            stateful: judgement.stateful.enabled,
            ignore_timeout: judgement.ignore_timeout,
        })
    }

    fn plan(self) -> Plan {
        let predicted = map! {"cmd" => &self.name};
        Plan::new(format_args!("Command \"{}\"", self.name), "run")
            .with_self_reporting(self, predicted)
            .acting_every_time(true)
    }

    fn judge(&self, mut finished: Finished, report: &mut Report) -> Result<()> {
        if finished.timed_out && self.ignore_timeout {
            finished.retcode = 0;
        }
        report.changes = finished.to_map();
        if self.stateful && !finished.timed_out {
            read_status(&finished, report)?;
        }
        match (finished.retcode, report.comment.as_ref().filter(|comment| !comment.is_empty())) {
            (0, _) => Ok(()),
            (_, Some(comment)) => Err(Error::new(comment)),
            _ if finished.timed_out => fail!("Command \"{}\" timed out", self.name),
            (signal @ ..0, None) => fail!("Command \"{}\" was ended by signal {}", self.name, -signal),
            (code, None) => fail!("Command \"{}\" failed with exit status {code}", self.name),
        }
    }
}

/// Replaces the report with what a stateful command says of itself.
fn read_status(finished: &Finished, report: &mut Report) -> Result<()> {
    let output = String::from_utf8_lossy(finished.stdout.as_bytes().unwrap_or_default());
    let (mut status, shown) = if let Ok(json) = serde_json::from_str::<Value>(&output) {
        let Value::Map(status) = json else { fail!("the JSON that a stateful command prints must be an object") };
        (status, "")
    } else {
        let (earlier, last) = output.trim_end().rsplit_once('\n').unwrap_or(("", &output));
        let pairs = words::split(last)
            .ok()
            .and_then(|words| words.iter().map(|word| word.split_once('=')).collect::<Option<Map>>());
        let Some(status) = pairs else {
            fail!("a stateful command must print JSON, or end with a line of name=value pairs")
        };
        (status, earlier)
    };
    let changed = status.get("changed").map_or(Ok(false), bool::parse);
    let changed = changed.map_err(|complaint| Error::new(format!("`changed` in the command's output {complaint}")))?;
    let silent = output.is_empty().then(|| finished.stderr.clone());
    report.comment = Some(status.remove("comment").or(silent).map(|comment| comment.to_string()).unwrap_or_default());
    if changed {
        report.changes.insert("stdout", shown);
        report.changes.extend(status);
    } else {
        report.changes = Map::new();
    }
    Ok(())
}

impl Change for Execution {
    fn apply(&self, host: &WriteHandle, report: &mut Report) -> Result<()> {
        self.judge(self.invocation.run(host)?, report)
    }

    fn predict(&self, host: &WriteHandle) -> Option<Outcome> {
        let mut report = Report::default();
        let judged = self.probe.as_ref()?.run(host).and_then(|finished| self.judge(finished, &mut report));
        let comment = format!("{}\nThe dry run ran `test_name`", report.comment.unwrap_or_default());
        Some(match judged {
            Err(error) => Outcome { changes: report.changes, ..Outcome::failed(error.to_string()) },
            Ok(()) if report.changes.is_empty() => Outcome::unchanged(comment.trim_start()),
            Ok(()) => Outcome::pending(comment.trim_start(), report.changes),
        })
    }
}

arguments! {
    /// Runs a command through a shell, on every run unless a guard or a requisite holds it back.
    ///
    /// A dry run cannot predict whether it would succeed.
    pub(super) struct Run {
        /// The command.
        name: String,
        /// Render the command with this engine just before it runs: `jinja` or `tera`.
        template: Option<Word>,
        variables: Variables,
        options: CommandOptions,
        judgement: Judgement,
    }
}

impl State for Run {
    type Facts = Execution;
    const INERT: &[&str] = INERT;
    const LACKS: &[&str] = &["binds"];
    const OWNS: &[&str] = &["timeout"];
    const REACTS: bool = true;

    fn check_inputs(&self, host: &ReadHandle) -> Vec<Result<()>> {
        vec![self.variables.render_line(host, self.template.as_deref(), &self.name).map(drop)]
    }

    fn check(&self, host: &ReadHandle) -> Result<Execution> {
        let invocation = self.options.look_up(host)?;
        Execution::new(&self.name, &self.judgement, |line| {
            Ok(invocation.clone().shell_line(&self.variables.render_line(host, self.template.as_deref(), line)?))
        })
    }

    fn plan(&self, execution: Execution) -> Result<Plan> {
        Ok(execution.plan())
    }
}

/// A script's arguments as text for the shell: a list is quoted word by word.
pub(crate) fn script_arguments(arguments: &Value) -> String {
    match arguments {
        Value::Null => String::new(),
        Value::List(words) => words.iter().map(|word| quote(&word.to_string())).collect::<Vec<_>>().join(" "),
        text => text.to_string(),
    }
}

arguments! {
    /// Fetches a script, runs a temporary copy of it, and removes the copy. Where `/tmp` is mounted `noexec`, the copy
    /// goes into the first of `/var/tmp`, the working folder and `/` that is not.
    ///
    /// A dry run fetches and renders the script, but cannot predict whether it would succeed.
    pub(super) struct Script {
        /// The script's address if there is no `source`. Words after the first are its arguments.
        name: String,
        /// The script. Of a list, the first that exists.
        source: Vec<Source>,
        /// The digest that the script must have.
        source_hash: Option<Word>,
        /// Its arguments: text that the shell splits, or a list of words.
        args: Value,
        /// Render the script with this engine: `jinja` or `tera`.
        template: Option<Word>,
        variables: Variables,
        options: CommandOptions,
        judgement: Judgement,
    }
}

impl Script {
    fn sources(&self, name: &str) -> Result<Vec<Source>> {
        let first = name.split(' ').next().unwrap_or(name);
        Ok(if self.source.is_empty() { vec![Source::new(first)?] } else { self.source.clone() })
    }
}

impl State for Script {
    type Facts = Execution;
    const INERT: &[&str] = INERT;
    const OWNS: &[&str] = &["timeout"];
    const REACTS: bool = true;

    fn takes_variables(&mut self) -> Option<&mut Variables> {
        self.template.as_ref().and(Some(&mut self.variables))
    }

    fn check_inputs(&self, host: &ReadHandle) -> Vec<Result<()>> {
        let check_template =
            |sources: Vec<_>| self.variables.check_template(host, self.template.as_deref(), &sources, Map::new());
        vec![self.sources(&self.name).and_then(check_template)]
    }

    fn check(&self, host: &ReadHandle) -> Result<Execution> {
        let invocation = self.options.look_up(host)?;
        let verification = Verification::by_hash(self.source_hash.as_deref(), false)?;
        Execution::new(&self.name, &self.judgement, |name| {
            let rest = name.split_once(' ').map_or("", |(_, rest)| rest);
            let fetched = verification.fetch(host, &self.sources(name)?, Hints::default())?;
            let engine = self.template.as_deref();
            let script = self.variables.render_file(host, engine, fetched.content, &fetched.source, Map::new())?;
            let arguments = if self.args.is_truthy() { script_arguments(&self.args) } else { rest.to_owned() };
            Ok(invocation.clone().script(&fetched.source.to_string(), script, &arguments))
        })
    }

    fn plan(&self, execution: Execution) -> Result<Plan> {
        Ok(execution.plan())
    }
}

//! Reads one entry of a request, which Salt calls a lowstate.

use brine_master_api::Submission;
use brine_master_api::runners::Runner;
use brine_proto::duration::{self, micros};
use brine_proto::job::{Rollout, Share, join_arguments};
use brine_proto::text::one_line;
use brine_proto::{Arguments, Map, Value, target};

use crate::errors::{Answer, Problem};

pub(super) const CLIENTS: [&str; 8] =
    ["local", "local_async", "local_batch", "local_subset", "runner", "runner_async", "wheel", "wheel_async"];
const CREDENTIALS: &str = "username password eauth token";
/// Clients send these, and they change nothing here. A job is waited for as long as a minion works on it.
const WITHOUT_EFFECT: &str = "timeout gather_job_timeout metadata cli show_jid show_timeout verbose expect_minions";

pub(super) enum Action {
    Job(Submission),
    Runner { function: String, arguments: Arguments },
}

pub(super) struct Lowstate {
    /// One of [`CLIENTS`].
    pub(super) client: &'static str,
    pub(super) action: Action,
    pub(super) full_return: bool,
}

/// A text such as `test=True` is a named argument, and so is each entry of a mapping that has `__kwarg__`.
fn arguments(listed: &Value, named: Option<Value>) -> Answer<Arguments> {
    let mut arguments = Arguments::default();
    for item in listed.one_or_many() {
        match item.as_map().filter(|entries| entries.contains_key("__kwarg__")) {
            Some(entries) => arguments.named.extend(entries.clone()),
            None => brine_render::add_argument(&mut arguments, item),
        }
    }
    match named {
        Some(Value::Map(named)) => arguments.named.extend(named),
        Some(_) => return Err(Problem::invalid("`kwarg` must be a mapping, which needs a body of JSON or YAML")),
        None => {}
    }
    arguments.named.remove("__kwarg__");
    Ok(arguments)
}

/// A form has only text.
fn is_on(value: Option<Value>) -> bool {
    value.is_some_and(|value| value.is_truthy() && !["false", "0"].contains(&value.to_string().to_lowercase().as_str()))
}

fn share(entry: &mut Map, name: &str) -> Answer<Option<Share>> {
    let parsed = entry.remove(name).filter(Value::is_truthy).map(|value| value.to_string().parse()).transpose();
    parsed.map_err(|error| Problem::invalid(format!("{name}: {error}")))
}

fn job(client: &str, function: &Value, mut entry: Map) -> Answer<Submission> {
    let written = entry.remove("tgt").ok_or_else(|| Problem::invalid("`tgt` is missing"))?;
    let kind = [entry.remove("tgt_type"), entry.remove("expr_form")].into_iter().flatten().next();
    let (kind, text) = target::from_arguments(&written, kind.as_ref()).map_err(Problem::invalid)?;
    let (listed, named) =
        (entry.remove("arg").unwrap_or(Value::List(Vec::new())), entry.remove("kwarg").filter(Value::is_truthy));
    let arguments = match function.as_list() {
        None => arguments(&listed, named)?,
        Some(functions) if named.is_none() && [0, functions.len()].contains(&listed.one_or_many().len()) => {
            let own = |position| {
                listed.one_or_many().get(position).map_or(Ok(Arguments::default()), |own| arguments(own, None))
            };
            join_arguments((0..functions.len()).map(own).collect::<Answer<_>>()?)
        }
        Some(_) => {
            return Err(Problem::invalid(
                "with several functions, `arg` needs a list for each, and `kwarg` cannot be used",
            ));
        }
    };
    let batch =
        share(&mut entry, "batch")?.or((client == "local_batch").then(|| "10%".parse().expect("it is a share")));
    let wait = entry
        .remove("batch_wait")
        .map(|wait| duration::parse(&wait.to_string()))
        .transpose()
        .map_err(Problem::invalid)?;
    let max_failures = (is_on(entry.remove("failhard")) && batch.is_some()).then_some(Share::Count(0));
    let rollout = Rollout {
        batch,
        batch_wait_us: wait.filter(|_| batch.is_some()).map_or(0, micros),
        canary: None,
        max_failures,
    };
    let subset = share(&mut entry, "subset")?
        .or(share(&mut entry, "sub")?)
        .or((client == "local_subset").then_some(Share::Count(3)));
    // `test=True` in the wrong place must not start a real run.
    if let Some((name, _)) = entry.iter().find(|(_, value)| value.is_truthy()) {
        let problem =
            Problem::invalid(format!("the client {client} has no option `{}`", one_line(&name.to_string(), 60)));
        return Err(problem.hint("a function's own arguments go in `arg` or `kwarg`"));
    }
    let function = function.one_or_many().iter().map(Value::to_string).collect::<Vec<_>>().join(",");
    let plain = Submission::plain(brine_master_api::TargetExpression { kind, text }, &function, arguments);
    Ok(Submission { rollout, subset, ..plain })
}

impl Lowstate {
    /// `enabled` is `netapi_enable_clients`.
    pub(super) fn read(mut entry: Map, enabled: Option<&[String]>) -> Answer<Self> {
        let is_skipped =
            |name: &str| CREDENTIALS.split(' ').chain(WITHOUT_EFFECT.split(' ')).any(|known| known == name);
        entry.entries_mut().retain(|name, value| !value.is_null() && !is_skipped(&name.to_string()));
        let asked = entry.remove("client").unwrap_or_default().to_string();
        let Some(client) = CLIENTS.into_iter().find(|client| *client == asked) else {
            return Err(Problem::invalid(format!("`client` must be one of {}", CLIENTS.join(", "))));
        };
        if enabled.is_some_and(|enabled| !enabled.contains(&asked)) {
            return Err(Problem::invalid(format!("the client {client} is not in `netapi_enable_clients`")));
        }
        let function =
            entry.remove("fun").filter(Value::is_truthy).ok_or_else(|| Problem::invalid("`fun` is missing"))?;
        let full_return = is_on(entry.remove("full_return"));
        if client.starts_with("local") {
            return Ok(Self { client, action: Action::Job(job(client, &function, entry)?), full_return });
        }
        let function = function.to_string();
        // Otherwise a client that is not enabled could be had through the other.
        if Runner::is_wheel(&function) != client.starts_with("wheel") {
            return Err(Problem::invalid(format!("the client {client} has no function `{}`", one_line(&function, 60))));
        }
        let mut arguments = arguments(&entry.remove("arg").unwrap_or(Value::List(Vec::new())), entry.remove("kwarg"))?;
        arguments.named.extend(entry);
        Ok(Self { client, action: Action::Runner { function, arguments }, full_return })
    }
}

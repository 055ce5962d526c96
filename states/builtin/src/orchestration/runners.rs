//! Runners, as functions and as steps. The master has its own, and the tree's `_runners` come after those.

use brine_api::arguments::Others;
use brine_api::function::{Function, computes};
use brine_api::{Call, Change, Context, Plan, ReadHandle, Report, Result, State, WriteHandle, arguments, fail};
use brine_proto::{Arguments, Map, Value, map};

use super::orchestrator;

pub(super) const FUNCTIONS: &[Function] = &[
    computes(
        "saltutil.runner",
        "name, arg=None, kwarg=None, full_return=False, saltenv='base', **kwargs",
        "Calls a runner. It works on the master: in orchestrations, and for runners that only read, in pillar and reaction files.",
        call_function,
    ),
    computes("saltutil.wheel", "name, *args, **kwargs", "The same, for the `key.*` runners.", call_function),
];

/// Takes `arg` and `kwarg` out of the named arguments.
fn spread(mut named: Map, mut positional: Vec<Value>) -> Result<Arguments> {
    positional.extend(named.remove("arg").unwrap_or_default().one_or_many().iter().cloned());
    match named.remove("kwarg").unwrap_or_default() {
        Value::Map(more) => named.extend(more),
        Value::Null => {}
        other => fail!("`kwarg` must be a mapping, not {}", other.kind()),
    }
    named.entries_mut().retain(|name, _| !name.to_string().starts_with("__"));
    Ok(Arguments { positional, named })
}

fn call_function(context: &Context, call: &Call) -> Result<Value> {
    let (name, mut named) = (call.text("name")?, call.named.clone());
    drop(["name", "full_return"].map(|own| named.remove(own)));
    let own = context.with_own_failure_mark();
    let returned = run(&own, &name, spread(named, call.rest.clone())?)?;
    if call.flag("full_return", false) {
        return Ok(
            map! {"fun" => format!("runner.{name}"), "return" => returned, "success" => !own.has_failed()}.into()
        );
    }
    if own.has_failed() {
        context.mark_failed();
    }
    Ok(returned)
}

fn run(context: &Context, name: &str, mut arguments: Arguments) -> Result<Value> {
    if name == "salt.cmd" {
        let is_first = !arguments.named.contains_key("fun") && !arguments.positional.is_empty();
        let function = if is_first { Some(arguments.positional.remove(0)) } else { arguments.named.remove("fun") };
        let Some(function) = function else { fail!("`salt.cmd` needs the argument `fun`") };
        arguments.named.remove("with_pillar");
        return context.call(&function.to_string(), arguments);
    }
    context.job.note_secret_arguments(name, &arguments);
    match context.job.services.runner(context, name, &arguments)? {
        Some((returned, true)) => Ok(returned),
        Some((returned, false)) => {
            context.mark_failed();
            Ok(returned)
        }
        None => context.job.registry.extensions.call_runner(context, name, arguments)?.or_else(|reasons| {
            fail!("there is no runner `{name}`{reasons}\nhint: `master runner doc.runner` lists Brine's own")
        }),
    }
}

arguments! {
    /// Calls a runner on the master, on every run. A dry run calls none.
    pub(super) struct RunnerCall {
        /// The runner, such as `mine.update` or `key.accept`.
        name: String,
        /// Its arguments, by name or under `arg` and `kwarg`.
        arguments: Others,
    }
}

struct Calling(String, Arguments);

impl Change for Calling {
    fn apply(&self, host: &WriteHandle, report: &mut Report) -> Result<()> {
        let (Self(name, arguments), context) = (self, host.context.with_own_failure_mark());
        report.changes = map! {"return" => run(&context, name, arguments.clone())?};
        if context.has_failed() {
            fail!("Runner function '{name}' failed.");
        }
        report.comment = Some(format!("Runner function '{name}' executed."));
        Ok(())
    }
}

impl State for RunnerCall {
    type Facts = ();

    fn check(&self, host: &ReadHandle) -> Result<()> {
        orchestrator(host.context).map(drop)
    }

    fn plan(&self, (): ()) -> Result<Plan> {
        let calling = Calling(self.name.clone(), spread(self.arguments.0.clone(), Vec::new())?);
        let plan = Plan::new(format_args!("Runner function '{}'", self.name), "executed");
        Ok(plan.with_self_reporting(calling, Map::new()).acting_every_time(true))
    }
}

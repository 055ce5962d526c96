//! Commands and scripts. Each takes the options of the `cmd.run` state by name.

use std::sync::OnceLock;

use brine_api::arguments::Fields;
use brine_api::function::{Function, acts, reads};
use brine_api::hints::closest_hint;
use brine_api::source::{Source, Variables};
use brine_api::{Call, Context, Result, WriteHandle, fail};
use brine_host::program::{quote, which};
use brine_proto::{Map, Value};

use super::invocation::{CommandOptions, Finished, Invocation};
use super::states::script_arguments;
use crate::words;

const COMMAND: &str = "cmd, cwd=None, stdin=None, runas=None, python_shell=None, template=None, **kwargs";
const SCRIPT: &str = "source, args=None, cwd=None, stdin=None, runas=None, template=None, **kwargs";

pub(super) const FUNCTIONS: &[Function] = &[
    acts(
        "cmd.run",
        COMMAND,
        "Runs a command through a shell and returns its output, standard error included. Takes the options of the \
         `cmd.run` state. With `python_shell=False`, or given a list, it runs the words without a shell.",
        |context, call| Ok(run(context, call, &[("python_shell", true), ("redirect_stderr", true)])?.stdout),
    ),
    acts("cmd.shell", COMMAND, "The same as `cmd.run`.", |context, call| {
        Ok(run(context, call, &[("python_shell", true), ("redirect_stderr", true)])?.stdout)
    }),
    acts(
        "cmd.run_all",
        COMMAND,
        "Runs a command and returns its `pid`, `retcode`, `stdout` and `stderr`. It uses a shell when called by the \
         operator, and from a template or a state only with `python_shell=True`.",
        |context, call| Ok(run(context, call, &[])?.to_map().into()),
    ),
    acts("cmd.run_stdout", COMMAND, "Like `cmd.run_all`, but returns only the standard output.", |context, call| {
        Ok(run(context, call, &[])?.stdout)
    }),
    acts("cmd.run_stderr", COMMAND, "Like `cmd.run_all`, but returns only the standard error.", |context, call| {
        Ok(run(context, call, &[])?.stderr)
    }),
    acts("cmd.retcode", COMMAND, "Like `cmd.run_all`, but returns only the exit status.", |context, call| {
        Ok(run(context, call, &[])?.retcode.into())
    }),
    acts("cmd.run_bg", COMMAND, "Starts a command, and returns its `pid` without waiting.", |context, call| {
        Ok(brine_proto::map! {"pid" => run(context, call, &[("bg", true)])?.pid}.into())
    }),
    acts("cmd.script", SCRIPT, "Fetches a script and runs it. Returns what `cmd.run_all` does.", |context, call| {
        Ok(script(context, call)?.to_map().into())
    }),
    acts("cmd.script_retcode", SCRIPT, "Fetches a script, runs it and returns its exit status.", |context, call| {
        Ok(script(context, call)?.retcode.into())
    }),
    reads("cmd.which", "cmd", "The path of a program, or nothing.", |_, call| {
        Ok(which(&call.text("cmd")?).map(|path| path.display().to_string()).into())
    }),
    reads(
        "cmd.which_bin",
        "cmds",
        "The path of the first of the programs that is installed, or nothing.",
        |_, call| {
            let found = call.value("cmds").one_or_many().iter().find_map(|name| which(&name.to_string()));
            Ok(found.map(|path| path.display().to_string()).into())
        },
    ),
    reads("cmd.has_exec", "cmd", "Whether a program is installed.", |_, call| {
        Ok(which(&call.text("cmd")?).is_some().into())
    }),
];

/// Arguments that are not among the [`CommandOptions`].
const OTHERS: [&str; 11] = [
    "cmd",
    "source",
    "args",
    "python_shell",
    "template",
    "context",
    "defaults",
    "saltenv",
    "ignore_retcode",
    "use_vt",
    "password",
];

fn prepare(host: &WriteHandle, call: &Call, named: &Map) -> Result<Invocation> {
    let parameters = CommandOptions::parameters();
    let known = || parameters.iter().map(|parameter| parameter.name).chain(OTHERS);
    // A misspelt `runas` would run the command as root.
    if let Some(key) =
        named.keys().map(Value::to_string).find(|key| !key.starts_with("__") && !known().any(|name| name == key))
    {
        fail!("`{}` has no argument `{key}`{}", call.function, closest_hint("argument", &key, known()));
    }
    CommandOptions::from_named(call.function, named)?.look_up(host)
}

#[derive(Default)]
struct FailedRetcode(OnceLock<i32>);

/// The `retcode` of the command that failed, if the job's own function is one of these.
pub fn failed_retcode(context: &Context) -> Option<i32> {
    context.shared::<FailedRetcode>().0.get().copied().filter(|_| context.has_failed())
}

fn finish(host: &WriteHandle, call: &Call, invocation: &Invocation) -> Result<Finished> {
    let finished = invocation.run(host)?;
    if finished.retcode != 0 && !call.flag("ignore_retcode", false) {
        host.context.mark_failed();
        if host.context.called_directly && !finished.timed_out {
            let _ = host.context.shared::<FailedRetcode>().0.set(finished.retcode);
        }
    }
    Ok(finished)
}

fn run(context: &Context, call: &Call, defaults: &[(&str, bool)]) -> Result<Finished> {
    let host = WriteHandle::new(context);
    let mut named: Map = defaults.iter().copied().collect();
    named.extend(call.named.clone().into_iter().filter(|(_, value)| !value.is_null()));
    let invocation = prepare(&host, call, &named)?;
    if let Value::List(words) = call.value("cmd") {
        return finish(&host, call, &invocation.words(&words.iter().map(Value::to_string).collect::<Vec<_>>())?);
    }
    let line = match call.value("cmd") {
        // The command line reads `true` as a boolean, but the program's name is lower case.
        Value::Bool(word) => word.to_string(),
        _ => call.text("cmd")?,
    };
    let engine = call.optional_text("template")?;
    let line = Variables::from_named(call.function, &named)?.render_line(&host, engine.as_deref(), &line)?;
    let through_shell = named.get("python_shell").map_or(context.called_directly, Value::is_truthy);
    finish(
        &host,
        call,
        &if through_shell { invocation.shell_line(&line) } else { invocation.words(&words::split(&line)?)? },
    )
}

fn script(context: &Context, call: &Call) -> Result<Finished> {
    let context = &brine_api::function::in_environment(context, call)?;
    let host = WriteHandle::new(context);
    let invocation = prepare(&host, call, &call.named)?;
    let source = Source::new(&call.text("source")?)?;
    let engine = call.optional_text("template")?;
    let variables = Variables::from_named(call.function, &call.named)?;
    let script =
        variables.render_file(&host, engine.as_deref(), host.fetch_unverified(&source)?, &source, Map::new())?;
    let mut arguments = script_arguments(call.value("args"));
    if !call.flag("python_shell", context.called_directly) {
        arguments = words::split(&arguments)?.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ");
    }
    finish(&host, call, &invocation.script(&source.to_string(), script, &arguments))
}

//! `onlyif`, `unless`, `creates` and `check_cmd`.

use std::time::{Duration, Instant};

use brine_api::{Context, Result, fail};
use brine_host::file_test;
use brine_proto::{Arguments, Map, Value};

use super::options::Options;
use super::slots;

/// The guards of one attempt, and what they cost.
#[derive(Default)]
pub(super) struct Guards {
    pub(super) spent: Duration,
    pub(super) slowest: Option<(Duration, String)>,
    pub(super) warnings: Vec<String>,
    pub(super) ran_commands: bool,
}

impl Guards {
    /// Why the state is not needed, if a guard says so.
    pub(super) fn reason_to_skip(&mut self, context: &Context, options: &Options) -> Result<Option<String>> {
        if self.all_hold(context, "onlyif", &options.onlyif, &options.guard_settings)? == Some(false) {
            return Ok(Some("onlyif condition is false".to_owned()));
        }
        if self.all_hold(context, "unless", &options.unless, &options.guard_settings)? == Some(true) {
            return Ok(Some("unless condition is true".to_owned()));
        }
        let exists = |path: &Value| context.host.exists(path.to_string());
        let Some(creates) = &options.creates else { return Ok(None) };
        Ok(match creates.as_slice() {
            paths if !self.timed(|| "creates".to_owned(), || paths.iter().all(exists)) => None,
            [path] => Some(format!("{path} exists")),
            _ => Some("All files in creates exist".to_owned()),
        })
    }

    /// The first `check_cmd` that fails.
    pub(super) fn failing_check(&mut self, context: &Context, options: &Options) -> Result<Option<String>> {
        for command in options.check_cmd.iter().map(Value::to_string) {
            if !self.command_succeeds(context, "check_cmd", &command, Map::new())? {
                return Ok(Some(command));
            }
        }
        Ok(None)
    }

    /// Whether all the guard's entries hold; `None` if it has no entry that counts.
    fn all_hold(&mut self, context: &Context, guard: &str, entries: &[Value], settings: &Map) -> Result<Option<bool>> {
        let skips_on = guard == "unless";
        let mut verdict = None;
        for entry in entries {
            let holds = match entry {
                Value::Str(command) => {
                    self.command_succeeds(context, guard, command, settings.clone()).or_else(|error| {
                        // Salt skips the state too, but says nothing.
                        context.check_running()?;
                        self.warnings
                            .push(format!("the `{guard}` command could not run, so the state was skipped: {error}"));
                        Result::<bool>::Ok(skips_on)
                    })?
                }
                Value::Map(call) if call.is_empty() => continue,
                Value::Map(call) => self.function_holds(context, guard, call.clone())?,
                other => {
                    if other.as_bool() != Some(!skips_on) {
                        self.warnings.push(format!(
                            "`{guard}` takes commands and function calls, so `{other}` has no effect; quote it to run it"
                        ));
                    }
                    continue;
                }
            };
            context.check_running()?;
            verdict = Some(holds);
            if !holds {
                break;
            }
        }
        Ok(verdict)
    }

    fn command_succeeds(&mut self, context: &Context, guard: &str, command: &str, settings: Map) -> Result<bool> {
        if settings.is_empty() && context.host.runas.is_none() {
            let grains = context.grains();
            let shell = grains.get("shell").and_then(Value::as_str).unwrap_or("/bin/sh");
            if let Some(holds) = self.timed(|| format!("{guard}: {command}"), || file_test::evaluate(command, shell)) {
                return Ok(holds);
            }
        }
        self.ran_commands = true;
        let arguments = Arguments { positional: vec![command.into()], named: settings };
        let arguments = arguments.with("python_shell", true).with("ignore_retcode", true);
        let retcode = self.timed(|| format!("{guard}: {command}"), || context.call("cmd.retcode", arguments))?;
        Ok(retcode == Value::Int(0))
    }

    fn function_holds(&mut self, context: &Context, guard: &str, mut named: Map) -> Result<bool> {
        slots::resolve(context, &mut named)?;
        let Some(function) = named.get("fun") else {
            fail!(
                "an entry of `{guard}` is a mapping without `fun`: {}\nhint: quote a command that has `: ` in it",
                Value::from(named)
            )
        };
        let function = function.to_string();
        let path = named.get("get_return");
        let call = context.with_own_failure_mark();
        let value = self.timed(|| format!("{guard}: {function}"), || call.call(&function, guard_arguments(&named)))?;
        let picked = path.map_or(Some(&value), |path| value.traverse(&path.to_string(), ":"));
        Ok(!call.has_failed() && picked.is_some_and(Value::is_truthy))
    }

    fn timed<T>(&mut self, label: impl FnOnce() -> String, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = work();
        let took = started.elapsed();
        self.spent += took;
        if self.slowest.as_ref().is_none_or(|(slowest, _)| took > *slowest) {
            self.slowest = Some((took, label()));
        }
        result
    }
}

/// What a guard that has `fun` passes to that function.
pub(crate) fn guard_arguments(guard: &Map) -> Arguments {
    let mut named = guard.clone();
    named.remove("fun");
    named.remove("get_return");
    let positional = named.remove("args").map_or_else(Vec::new, |args| args.one_or_many().to_vec());
    Arguments { positional, named }
}

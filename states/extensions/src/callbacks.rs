//! What an extension may ask of Brine while it works on a request.

use brine_api::hints::Kind;
use brine_api::state::Documented;
use brine_api::{Context, Error, Outcome, Reach, Result, StateCall, fail};
use brine_proto::{Arguments, Map, Value, map};

use crate::catalog::is_python;
use crate::lookup::{find, find_in_tree};
use crate::mode::{dry, is_dry};
use crate::provided::Origin;
use crate::salt;
use crate::session::runs_in_salt;

pub(crate) const REFUSED_HERE: &str = "may not be used on the master";

pub(crate) fn reply(result: Result<Value>) -> Map {
    match result {
        Ok(value) => map! {"result" => value},
        Err(error) => map! {"error" => error.to_string()},
    }
}

pub(crate) fn serve(context: &Context, mut request: Map) -> Result<Value> {
    let mut take = |key| request.remove(key).unwrap_or_default();
    let (kind, name, built_in) =
        (take("request").to_string(), take("function").to_string(), take("builtin").is_truthy());
    let mut arguments = Arguments { positional: take("args").one_or_many().to_vec(), named: Map::new() };
    match take("kwargs") {
        Value::Map(named) => arguments.named = named,
        Value::Null => {}
        other => fail!("`kwargs` must be a mapping, not {}", other.kind()),
    }
    let in_salt = take("in_salt").is_truthy();
    let context = &if take("test").is_truthy() { dry(context) } else { context.clone() };
    match kind.as_str() {
        "function" => call_function(context, &name, arguments, built_in),
        "state" => call_state(context, &name, arguments, built_in),
        // The rest are the Python host's own, and no part of the protocol.
        "find_function" => locate(context, Kind::Function, &name, context.has_built_in_function(&name), in_salt),
        "find_state" => locate(context, Kind::State, &name, is_built_in_state(context, &name), in_salt),
        "is_left_to_salt" => {
            let is_salts = salt::may_serve(context, Kind::Function, &name);
            Ok((is_salts && find_in_tree(context, Kind::Function, &name, true)?.is_err()).into())
        }
        "tree" => salt::answer_about_tree(context, &arguments),
        "act" => refusal(context, &name),
        _ => fail!("there is no request `{kind}`; the requests are `function` and `state`"),
    }
}

fn call_function(context: &Context, name: &str, mut arguments: Arguments, built_in: bool) -> Result<Value> {
    // As in Salt, only templates and operators get a shell without asking.
    if name == "cmd.run" && arguments.named.get("python_shell").is_none_or(Value::is_null) {
        arguments.named.insert("python_shell", false);
    }
    if built_in { context.call_built_in(name, arguments, "") } else { context.call(name, arguments) }
}

/// The Python file that has the function and that the asking host can load, `True` if something else has it, or the
/// reason why nothing does.
fn locate(context: &Context, kind: Kind, name: &str, is_built_in: bool, in_salt: bool) -> Result<Value> {
    let can_load = |file: &str| is_python(file) && (in_salt || !runs_in_salt(context, file));
    Ok(match find(context, kind, name, is_built_in)? {
        Ok(provided) if provided.origin == Origin::Tree && can_load(&provided.file) => {
            map! {"file" => provided.file}.into()
        }
        Err(reasons) if !is_built_in => map! {"missing" => format!("`{name}` is not available{reasons}")}.into(),
        _ => true.into(),
    })
}

fn is_built_in_state(context: &Context, name: &str) -> bool {
    let module = name.strip_suffix("mod_watch").filter(|module| module.ends_with('.'));
    context
        .job
        .registry
        .states()
        .any(|state| state.name() == name || module.is_some_and(|module| state.name().starts_with(module)))
}

/// The error for Python on the master that tried to change something directly.
fn refusal(context: &Context, action: &str) -> Result<Value> {
    let name = if action == "command" { "subprocess" } else { "Python's own input and output" };
    context.job.services.out_of_reach(name)?;
    fail!("`{name}` {REFUSED_HERE}")
}

/// Runs a state function by itself, without requisites or guards.
fn call_state(context: &Context, name: &str, arguments: Arguments, built_in: bool) -> Result<Value> {
    if context.job.settings.reach < Reach::Acts {
        fail!("the state `{name}` {REFUSED_HERE}");
    }
    let Arguments { positional, mut named } = arguments;
    let reaction = name.strip_suffix(".mod_watch").zip(named.remove("sfun"));
    let name = reaction.as_ref().map_or_else(|| name.to_owned(), |(module, function)| format!("{module}.{function}"));
    let function = if built_in { context.find_built_in_state(&name, "")? } else { context.find_state(&name)? };

    let positions = context.job.registry.state(&name).map(Documented::positions).unwrap_or_default();
    let mut names = std::iter::once("name").chain(positions);
    for value in positional {
        let key = names.next().ok_or_else(|| Error::new(format!("give the later arguments of `{name}` by name")))?;
        // `None` only holds the place of a parameter that Brine may lack.
        named.extend((!value.is_null()).then_some((key, value)));
    }
    let subject = named.get("name").cloned().unwrap_or_default();
    let call = StateCall { id: subject.to_string(), arguments: named, ..StateCall::default() };
    let run = || -> Result<Outcome> {
        let prepared = function.prepare(&call, context.job.settings.strict)?;
        prepared.warnings.iter().for_each(|warning| context.warn(warning));
        let state = prepared.state;
        let _held = state.lock_resources(context)?;
        let plan = if reaction.is_some() { state.plan_reaction(context, &[])? } else { state.plan(context)? };
        Ok(if is_dry(context) { plan.predict(context) } else { plan.apply(context) })
    };
    let Outcome { result, changes, comment, warnings, .. } =
        run().unwrap_or_else(|error| Outcome::failed(error.to_string()));
    let mut returned = map! {"name" => subject, "result" => result, "changes" => changes, "comment" => comment};
    returned.extend((!warnings.is_empty()).then_some(("warnings", warnings)));
    Ok(returned.into())
}

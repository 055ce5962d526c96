//! What keeps a run from starting although its tree compiles: a disabled name, or under `strict` something missing.

use std::collections::HashMap;

use brine_api::hints::{self, Kind};
use brine_api::{Context, DISABLED_GRAIN, Error, FoundState, Result, lacking_argument};
use brine_compile::{Graph, State};
use brine_proto::{Diagnostic, Value, glob};
use brine_render::Engine;

use crate::check::{missing_functions, refused_guard_arguments};
use crate::lifecycle::slots::has_slots;
use crate::lifecycle::{function_name, prepare_ahead, switch};
use crate::sources::Compiled;

/// Why `name` may not run, if `state.disable` has been given it or a glob that matches it. `what` names its kind.
pub(crate) fn disabled(context: &Context, what: &str, name: &str) -> Option<String> {
    let grains = context.grains();
    let mut patterns = grains.get(DISABLED_GRAIN)?.one_or_many().iter().filter_map(Value::as_str);
    let pattern = patterns.find(|pattern| glob::matches(pattern, name))?;
    Some(format!("{what} `{name}` is disabled on this minion\nhint: `state.enable '{pattern}'` enables it"))
}

/// Something that a state needs and that the minion does not have.
struct Missing {
    cause: String,
    /// Whether it might come with Salt or one of its extensions.
    salt_may_have: bool,
}

impl Missing {
    fn function(kind: Kind, name: &str, error: &Error) -> Self {
        let salt_may_have = hints::is_left_to_salt(kind, name) && !hints::is_missing_from_salts_module(kind, name);
        Self { cause: error.to_string(), salt_may_have }
    }

    /// The error for an argument says how to get Salt if that could help.
    fn argument(error: &Error) -> Self {
        let cause = error.to_string();
        Self { salt_may_have: cause.contains("`salt_python: "), cause }
    }
}

/// An error for each function, argument or template engine that a state needs and the minion lacks, unless an earlier
/// state may supply it.
pub(crate) fn require_functions(context: &Context, graph: &Graph) -> Compiled<()> {
    let mut functions: HashMap<String, Result<FoundState>> = HashMap::new();
    let mut errors = Vec::new();
    for (index, state) in graph.states.iter().enumerate() {
        let name = function_name(state);
        let mut missing = match functions.entry(name.clone()).or_insert_with(|| context.find_state(&name)) {
            Ok(function) => missing_for_arguments(context, state, function),
            Err(error) => vec![Missing::function(Kind::State, &name, error)],
        };
        let called = missing_functions(context, state);
        missing.extend(called.iter().map(|(name, error)| Missing::function(Kind::Function, name, error)));
        missing.extend(refused_guard_arguments(context, state).iter().map(Missing::argument));
        missing.retain(|missing| !may_be_supplied(context, &graph.states[..index], state, missing));
        for Missing { cause, .. } in missing {
            let (message, hint) =
                cause.split_once("\nhint: ").map_or((&*cause, None), |(text, hint)| (text, Some(hint)));
            let error = Diagnostic::error(format!("state `{}`: {message}", state.id)).at(state.location.clone());
            errors.push(Diagnostic { hint: hint.map(Into::into), ..error });
        }
    }
    if errors.is_empty() {
        return Ok(());
    }
    errors.insert(0, Diagnostic::error("nothing was changed, because `strict` is set and these states cannot run"));
    Err(errors)
}

/// What the arguments of a built-in state ask for in vain.
fn missing_for_arguments(context: &Context, state: &State, function: &FoundState) -> Vec<Missing> {
    let (registry, name) = (context.job.registry, function.name());
    let (FoundState::BuiltIn(_), Some(built_in)) = (function, registry.state(name)) else { return Vec::new() };
    if has_slots(&state.arguments) {
        return Vec::new();
    }
    let lacking = built_in.lacks().iter().filter(|key| state.arguments.get(key).is_some_and(Value::is_truthy));
    let mut missing: Vec<_> = lacking.map(|key| Missing::argument(&lacking_argument(name, key))).collect();
    if let Some(engine) = state.arguments.get("template").and_then(Value::as_str)
        && let Ok(Engine::Salt(_)) = Engine::named(engine, || true)
        && let Err(error) = Engine::named(engine, || registry.extensions.has_salt(context))
    {
        missing.push(Missing::argument(&Error::from(error)));
    }
    // The only inputs of a state that calls functions are their arguments.
    if !(built_in.offline().called_functions)(&state.arguments).is_empty()
        && let Ok(Some(prepared)) = prepare_ahead(state, &**function, false)
    {
        missing.extend(prepared.state.check_inputs(context).errors.iter().map(Missing::argument));
    }
    missing
}

fn may_be_supplied(context: &Context, earlier: &[State], state: &State, missing: &Missing) -> bool {
    let reloads = |state: &State| {
        ["reload_modules", "force_reload_modules"].iter().any(|name| switch(state.arguments.get(name)) == Some(true))
    };
    let mut installers = earlier.iter().enumerate().filter(|(index, other)| {
        let function = other.function.as_str();
        if context.job.registry.traits.of(&other.module).installs_software {
            return function.ends_with("installed") || ["latest", "uptodate"].contains(&function);
        }
        (reloads(other) && !["absent", "removed"].contains(&function))
            || (other.module == "cmd"
                && (state.after.contains(index) || other.groups.iter().any(|it| state.required_groups.contains(it))))
    });
    // A module that is there but does not load may lack only a program or a library.
    if brine_extensions::depends_on_the_host(&missing.cause) {
        return installers.next().is_some();
    }
    let names_salt = |other: &State| {
        let mut packages = ["name", "pkgs", "sources"].iter().filter_map(|key| other.arguments.get(key));
        packages.any(|packages| packages.to_string().contains("salt"))
    };
    missing.salt_may_have
        && context.opts.get("salt_python") != Some(&false.into())
        && installers.any(|(_, other)| names_salt(other))
}

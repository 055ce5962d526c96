//! What keeps a run from starting although its tree compiles: a disabled name, or under `strict` a missing state.

use std::collections::HashMap;

use brine_api::hints::{self, Kind};
use brine_api::{Context, DISABLED_GRAIN};
use brine_compile::{Graph, State};
use brine_proto::{Diagnostic, Value, glob};

use crate::lifecycle::{function_name, switch};
use crate::sources::Compiled;

/// Why `name` may not run, if `state.disable` has been given it or a glob that matches it. `what` names its kind.
pub(crate) fn disabled(context: &Context, what: &str, name: &str) -> Option<String> {
    let grains = context.grains();
    let mut patterns = grains.get(DISABLED_GRAIN)?.one_or_many().iter().filter_map(Value::as_str);
    let pattern = patterns.find(|pattern| glob::matches(pattern, name))?;
    Some(format!("{what} `{name}` is disabled on this minion\nhint: `state.enable '{pattern}'` enables it"))
}

/// An error for each state whose function does not exist, unless an earlier state may supply it.
pub(crate) fn require_functions(context: &Context, graph: &Graph) -> Compiled<()> {
    let mut causes: HashMap<String, Option<String>> = HashMap::new();
    let mut errors = Vec::new();
    for (index, state) in graph.states.iter().enumerate() {
        let look_up = |name: &String| context.find_state(name).err().map(|error| error.to_string());
        let Some(cause) = causes.entry(function_name(state)).or_insert_with_key(look_up) else { continue };
        if !may_be_supplied(context, &graph.states[..index], state, cause) {
            let (message, hint) =
                cause.split_once("\nhint: ").map_or((&**cause, None), |(text, hint)| (text, Some(hint)));
            let error = Diagnostic::error(format!("state `{}`: {message}", state.id)).at(state.location.clone());
            errors.push(Diagnostic { hint: hint.map(Into::into), ..error });
        }
    }
    if errors.is_empty() {
        return Ok(());
    }
    errors.insert(0, Diagnostic::error("nothing was changed, because `strict` is set and these states do not exist"));
    Err(errors)
}

fn may_be_supplied(context: &Context, earlier: &[State], state: &State, cause: &str) -> bool {
    let reloads = |state: &State| {
        ["reload_modules", "force_reload_modules"].iter().any(|name| switch(state.arguments.get(name)) == Some(true))
    };
    let mut installers = earlier.iter().enumerate().filter(|(index, other)| {
        context.job.registry.traits.of(&other.module).installs_software
            || reloads(other)
            || (other.module == "cmd" && state.after.contains(index))
    });
    // A module that is there but does not load may lack only a program or a library.
    if brine_extensions::depends_on_the_host(cause) {
        return installers.next().is_some();
    }
    // Any other must come with Salt or one of its extensions.
    let name = function_name(state);
    let names_salt = |other: &State| {
        let mut packages = ["name", "pkgs", "sources"].iter().filter_map(|key| other.arguments.get(key));
        packages.any(|packages| packages.to_string().contains("salt"))
    };
    hints::is_left_to_salt(Kind::State, &name)
        && !hints::is_missing_from_salts_module(Kind::State, &name)
        && context.opts.get("salt_python") != Some(&false.into())
        && installers.any(|(_, other)| names_salt(other))
}

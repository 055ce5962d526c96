//! Finds what would go wrong in a minion's highstate, without a minion and without running a state.

use std::sync::Arc;

use brine_compile::{Progress, State, Unwatched};
use brine_modules::templating::{self, TemplateOrigin, render_file_template};
use brine_modules::{Context, Error, Result, extensions, fail, find_state, function};
use brine_proto::{Diagnostic, Map, Value, map};
use brine_tree::Tree;

use crate::lifecycle::{function_name, rehearse};
use crate::sources::{compiler, one_error};

/// The state functions whose `source` is one file, which `template` renders.
const WITH_ONE_SOURCE: [&str; 4] = ["file.managed", "cmd.script", "cmd.wait_script", "archive.extracted"];

/// The faults of the highstate, or of the SLS files in `only`. `progress` is also told of each file's template.
pub fn check_states(context: &Context, only: &[String], progress: &dyn Progress) -> Vec<Diagnostic> {
    let compiled = templating::render_context(context).map_err(one_error).and_then(|render| {
        let compiler = compiler(context, &render, progress);
        let matches = if only.is_empty() { compiler.top(None)? } else { [("base".to_owned(), only.to_vec())].into() };
        if matches.values().all(Vec::is_empty) {
            return Err(vec![Diagnostic::warning("no entry of the top file matches")]);
        }
        extensions::use_environments(context, matches.keys().map(String::as_str));
        compiler.graph(&matches, &Value::Null)
    });
    match compiled {
        Ok(graph) => graph
            .warnings
            .iter()
            .cloned()
            .chain(graph.states.iter().flat_map(|state| check_state(context, state, progress)))
            .collect(),
        Err(errors) => errors,
    }
}

/// A warning for each entry of the pillar's top file that selects by grain.
pub fn check_pillar_targets(context: &Context, tree: Arc<dyn Tree>) -> Vec<Diagnostic> {
    let Ok(render) = templating::pillar_render_context(context, tree) else { return Vec::new() };
    brine_compile::pillar::grain_targets(&compiler(context, &render, &Unwatched), None).unwrap_or_default()
}

fn check_state(context: &Context, state: &State, progress: &dyn Progress) -> Vec<Diagnostic> {
    let locate = |kind: fn(String) -> Diagnostic, message: String| {
        let (message, hint) =
            message.split_once("\nhint: ").map_or((&*message, None), |(message, hint)| (message, Some(hint)));
        let diagnostic = kind(format!("state `{}`: {message}", state.id)).at(state.location.clone());
        Diagnostic { hint: hint.map(Into::into), ..diagnostic }
    };
    let (mut warnings, mut errors) = (Vec::new(), missing_functions(context, state));
    // What a module asks the host while it loads is no question of the file that was rendered last.
    progress.render_started(&state.saltenv, "_states");
    let function = find_state(context, &function_name(state));
    progress.render_ended(&state.saltenv, "_states");
    match function.and_then(|function| rehearse(state, &*function, context.job.settings.strict)) {
        Ok(prepared) => {
            warnings = prepared.map(|prepared| prepared.warnings).unwrap_or_default();
            errors.extend(check_source(context, state, progress).err());
        }
        Err(error) => errors.push(error),
    }
    let errors = errors.into_iter().map(|error| locate(Diagnostic::error, error.to_string()));
    errors.chain(warnings.into_iter().map(|warning| locate(Diagnostic::warning, warning))).collect()
}

/// The execution functions that the state's guards name, or that `module.run` does, and Brine lacks.
fn missing_functions(context: &Context, state: &State) -> Vec<Error> {
    let guards =
        ["onlyif", "unless"].iter().filter_map(|guard| state.arguments.get(guard)).flat_map(Value::one_or_many);
    let mut named: Vec<&Value> = guards.filter_map(|entry| entry.get("fun")).collect();
    if state.module == "module" {
        let keyed = state.arguments.keys().filter(|key| key.as_str().is_some_and(|key| key.contains('.')));
        let keyed: Vec<_> = keyed.collect();
        named.extend(if keyed.is_empty() { state.arguments.get("name").into_iter().collect() } else { keyed });
    }
    let names = named.into_iter().filter_map(|name| name.as_str()?.split(':').next());
    names.filter_map(|name| function::require(context, name).err()).collect()
}

fn check_source(context: &Context, state: &State, progress: &dyn Progress) -> Result<()> {
    let argument = |name| state.arguments.get(name).unwrap_or(&Value::Null);
    if !WITH_ONE_SOURCE.contains(&function_name(state).as_str()) {
        return Ok(());
    }
    let sources = argument("source").one_or_many();
    for source in sources {
        // Any other kind of source may be there on the minion.
        let Some(url) = source.as_str().and_then(|source| source.strip_prefix("salt://")) else { return Ok(()) };
        let own_saltenv = argument("saltenv").as_str().unwrap_or(&state.saltenv);
        let (path, saltenv) = url.split_once("?saltenv=").unwrap_or((url, own_saltenv));
        if !context.job.tree.contains(saltenv, path)? {
            continue;
        }
        let Some(engine) = argument("template").as_str() else { return Ok(()) };
        let mut variables = map! {"source" => source.clone(), "accumulator" => Map::new()};
        variables.extend(["name", "user", "group", "mode"].map(|name| (name, argument(name).clone())));
        for layer in ["defaults", "context"].into_iter().filter_map(|name| argument(name).as_map()) {
            variables.merge(layer.clone());
        }
        let template = context.job.tree.read(saltenv, path)?.unwrap_or_default();
        progress.render_started(saltenv, path);
        let rendered = render_file_template(context, engine, &template, TemplateOrigin { path, saltenv }, &variables);
        progress.render_ended(saltenv, path);
        return rendered.map(drop);
    }
    match sources {
        [] => Ok(()),
        [source] => fail!("its source {source} does not exist"),
        _ => fail!("none of its sources exists"),
    }
}

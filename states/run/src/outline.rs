//! A minion's highstate with the files that its states would write, as far as that can be known without the host.

use std::collections::BTreeSet;

use brine_api::source::{Location, Source};
use brine_api::{Context, FoundState, Supplied, templating};
use brine_compile::{Groups, MAX_LINKS, State};
use brine_host::content::Content;
use brine_proto::{Diagnostic, Value};

use crate::check::{Witness, function_guards, offline};
use crate::driver::note_secrets;
use crate::lifecycle::slots::has_slots;
use crate::lifecycle::{function_name, prepare_ahead};
use crate::sources::{compiler, one_error};

#[derive(Default)]
pub struct Outline {
    /// In the order of a run.
    pub states: Vec<OutlinedState>,
    /// What would stop the run.
    pub errors: Vec<Diagnostic>,
    /// Errors that a guessed answer about the host may have caused.
    pub doubts: Vec<Diagnostic>,
    /// The SLS files whose states are missing because of those.
    pub unrendered: BTreeSet<String>,
}

pub struct OutlinedState {
    pub state: State,
    /// Whether it has a reaction to `watch` and `listen`.
    pub reacts: bool,
    /// Whether it or a guard runs code of the tree or of Salt, or applies other states.
    pub is_opaque: bool,
    /// Whether a slot or a guard's function gives it something that is known only when it runs.
    pub has_late_inputs: bool,
    /// What it would write, if `is_rendered`.
    pub files: Vec<Supplied>,
    /// The files that it names, as the tree has them.
    pub sources: Vec<Supplied>,
    /// The tree's extensions that it calls.
    pub scripts: Vec<Supplied>,
    pub is_rendered: bool,
    /// Whether a template was given a guessed answer about the host.
    pub has_guessed: bool,
    /// Why the state would fail.
    pub error: Option<String>,
}

/// `saltenv` is the minion's setting, or the job's.
pub fn outline(context: &Context, saltenv: Option<&str>, witness: &dyn Witness) -> Outline {
    let render = match templating::render_context(context) {
        Ok(render) => render,
        Err(error) => return Outline { errors: one_error(error), ..Outline::default() },
    };
    let (compiler, mut outline) = (compiler(context, &render, witness), Outline::default());
    let is_doubtful = |error: &Diagnostic| error.location.as_ref().is_some_and(|at| witness.doubts(&at.file));
    let matches = compiler.top(saltenv).unwrap_or_else(|errors| {
        (outline.doubts, outline.errors) = errors.into_iter().partition(is_doubtful);
        compiler.plain_top(saltenv)
    });
    let used = matches.iter().filter(|(_, names)| !names.is_empty()).map(|(saltenv, _)| saltenv.as_str());
    brine_extensions::use_environments(context, saltenv.into_iter().chain(used));
    let states = compiler.graph(&matches, &Value::Null).map_or_else(
        |_| {
            let survey = compiler.survey(&matches, &|path| witness.doubts(path));
            for error in survey.errors {
                let needs_host = needs_the_host(&error.diagnostic.to_string());
                let file = error.file.filter(|file| needs_host || witness.doubts(file));
                let is_certain = file.is_none() && !error.is_doubtful && !needs_host;
                if is_certain { &mut outline.errors } else { &mut outline.doubts }.push(error.diagnostic);
                outline.unrendered.extend(file);
            }
            survey.states
        },
        |graph| graph.states,
    );
    // Two outlines are compared link by link.
    let groups = Groups::of(&states);
    let required = states.iter().flat_map(|state| &state.required_groups);
    if required.map(|&group| groups.members(group).len()).sum::<usize>() > MAX_LINKS {
        let error = format!("the requisites make more than the limit of {MAX_LINKS} links that can be compared");
        outline.errors.push(Diagnostic::error(error));
    }
    if outline.errors.is_empty() {
        note_secrets(context, &states);
        for state in states {
            let requisites = groups.requisites(&state).collect();
            let state = State { requisites, required_groups: Vec::new(), ..state };
            let outlined = examine(context, state, &outline.states, witness);
            outline.states.push(outlined);
        }
    }
    outline
}

fn needs_the_host(error: &str) -> bool {
    brine_extensions::depends_on_the_host(error)
}

fn examine(context: &Context, state: State, earlier: &[OutlinedState], witness: &dyn Witness) -> OutlinedState {
    let mut context = context.clone();
    context.saltenv.clone_from(&state.saltenv);
    let template = tree_sources(&state).into_iter().next().map(|(path, _)| path);
    witness.render_started(&state.saltenv, &template.unwrap_or_else(|| state.location.file.clone()));
    let (function, guesses) = (context.find_state(&function_name(&state)), witness.guesses());
    let mut called = (offline(&context, &state).called_functions)(&state.arguments);
    called.extend(function_guards(&state).map(|(name, _)| name));
    let mut scripts: Vec<_> =
        called.iter().filter_map(|name| Some(format!("_modules/{}.py", name.split_once('.')?.0))).collect();
    let is_extension = matches!(function, Ok(FoundState::Extension(_)));
    scripts.extend(is_extension.then(|| format!("_states/{}.py", state.module)));
    let is_opaque = is_extension
        || called.iter().any(|name| name.starts_with("state.") || context.job.registry.function(name).is_none());
    let has_late_inputs = !called.is_empty() || has_slots(&state.arguments);

    let (mut reacts, mut files, mut error) = (false, Vec::new(), None);
    match function.and_then(|function| prepare_ahead(&state, &*function, false)) {
        Ok(Some(prepared)) => {
            reacts = prepared.state.reacts();
            if !has_slots(&state.arguments) {
                let inputs = prepared.state.check_inputs(&context);
                (files, error) = (inputs.supplied, inputs.errors.first().map(ToString::to_string));
            }
        }
        Ok(None) => {}
        Err(cause) => error = Some(cause.to_string()),
    }
    let may_be_prevented = |error: &str| {
        let prevents = |it: &State| (offline(&context, it).might_prevent)(&it.arguments, &state.arguments, error);
        needs_the_host(error) || earlier.iter().any(|it| prevents(&it.state))
    };
    let has_guessed = witness.guesses() > guesses || error.as_deref().is_some_and(may_be_prevented);
    let (is_rendered, sources) = (!files.is_empty() && error.is_none(), as_stored(&context, tree_sources(&state)));
    let scripts = scripts.into_iter().map(|path| {
        let is_own = context.job.tree.contains(&state.saltenv, &path).unwrap_or(false);
        (path, (!is_own).then(|| "base".to_owned()))
    });
    let scripts = as_stored(&context, scripts.collect());
    OutlinedState {
        state,
        reacts,
        is_opaque,
        has_late_inputs,
        files,
        sources,
        scripts,
        is_rendered,
        has_guessed,
        error,
    }
}

/// The path and the environment of each `salt://` address among a state's arguments.
fn tree_sources(state: &State) -> Vec<(String, Option<String>)> {
    fn gather(value: &Value, found: &mut Vec<(String, Option<String>)>) {
        match value {
            Value::List(items) => items.iter().for_each(|item| gather(item, found)),
            Value::Map(entries) => entries.keys().chain(entries.values()).for_each(|item| gather(item, found)),
            Value::Str(text) if text.starts_with("salt://") => {
                // A script's address may be followed by its arguments.
                let addresses = [text.as_str(), text.split(' ').next().unwrap_or_default()];
                for source in BTreeSet::from(addresses).into_iter().filter_map(|address| Source::new(address).ok()) {
                    if let Location::Tree { path, environment } = source.location {
                        found.push((path, environment));
                    }
                }
            }
            _ => {}
        }
    }
    let mut found = Vec::new();
    state.arguments.values().for_each(|value| gather(value, &mut found));
    found
}

/// The files at those paths or below them, unrendered.
fn as_stored(context: &Context, sources: Vec<(String, Option<String>)>) -> Vec<Supplied> {
    let (tree, mut files) = (&context.job.tree, Vec::new());
    for (path, environment) in sources {
        let environment = environment.as_ref().unwrap_or(&context.saltenv);
        for path in tree.files_below(environment, &path).unwrap_or_default().into_iter().chain([path]) {
            let file = tree.locate(environment, &path).ok().flatten();
            files.extend(file.map(|file| Supplied::new(format!("salt://{path}"), Content::Stored(file.local_path))));
        }
    }
    files
}

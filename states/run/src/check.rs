//! Finds what would go wrong in a minion's highstate, without a minion and without running a state.

use brine_api::state::{Documented, Prepared};
use brine_api::{Context, Error, Offline, templating};
use brine_compile::plain::{self, SourceLine};
use brine_compile::{Progress, State};
use brine_proto::{Diagnostic, Map, Value};

use crate::lifecycle::slots::has_slots;
use crate::lifecycle::{function_name, guard_arguments, prepare_ahead, switch};
use crate::sources::{compiler, one_error};

/// The arguments that name what a state reads from the tree or the pillar.
const INPUTS: [&str; 7] = ["source", "sources", "name", "requirements", "key_url", "contents_pillar", "dataset_pillar"];

/// Tracks which templates were given a guessed answer about the host, or an incomplete pillar.
pub trait Witness: Progress {
    /// Whether the file at `path` might render otherwise on the minion.
    fn doubts(&self, path: &str) -> bool;

    /// How many answers have been guessed so far.
    fn guesses(&self) -> usize;

    fn has_whole_pillar(&self) -> bool;
}

pub struct Fault {
    pub diagnostic: Diagnostic,
    /// The fault may be caused only by a guess that the [`Witness`] knows of.
    pub is_doubtful: bool,
}

impl Fault {
    fn certain(diagnostic: Diagnostic) -> Self {
        Self { diagnostic, is_doubtful: false }
    }
}

/// The faults of the highstate, or of the SLS files in `only`. `saltenv` is the minion's setting.
pub fn check_states(context: &Context, saltenv: Option<&str>, only: &[String], witness: &dyn Witness) -> Vec<Fault> {
    let render = match templating::render_context(context) {
        Ok(render) => render,
        Err(error) => return one_error(error).into_iter().map(Fault::certain).collect(),
    };
    let compiler = compiler(context, &render, witness);
    let mut faults = Vec::new();
    let matches = match only {
        [] => compiler.top(saltenv).unwrap_or_else(|errors| {
            let in_doubt = |error: &Diagnostic| error.location.as_ref().is_some_and(|at| witness.doubts(&at.file));
            faults.extend(errors.into_iter().map(|error| Fault { is_doubtful: in_doubt(&error), diagnostic: error }));
            compiler.plain_top(saltenv)
        }),
        _ => [(context.saltenv.clone(), only.to_vec())].into(),
    };
    if faults.is_empty() && matches.values().all(Vec::is_empty) {
        return vec![Fault::certain(Diagnostic::warning("no entry of the top file matches"))];
    }
    brine_extensions::use_environments(context, matches.keys().map(String::as_str));
    let survey = compiler.survey(&matches, &|path| witness.doubts(path));
    faults.extend(survey.warnings.into_iter().map(Fault::certain));
    faults.extend(survey.errors.into_iter().map(|error| Fault {
        is_doubtful: error.is_doubtful
            || (error.file.is_some_and(|file| witness.doubts(&file))
                && !always_lacks_template(&error.diagnostic, context)),
        diagnostic: error.diagnostic,
    }));
    // A state without a function has already been reported.
    for (index, state) in survey.states.iter().enumerate().filter(|(_, state)| !state.function.is_empty()) {
        let mut context = context.clone();
        context.saltenv.clone_from(&state.saltenv);
        faults.extend(StateCheck { context: &context, state, earlier: &survey.states[..index], witness }.faults());
    }
    // A syntax error is certain, whatever the host would answer.
    let is_in_tree =
        |path: &String| matches.keys().any(|saltenv| context.job.tree.contains(saltenv, path).unwrap_or(false));
    for path in render.renderer.broken_templates().into_iter().filter(is_in_tree) {
        for fault in &mut faults {
            fault.is_doubtful &= !fault.diagnostic.to_string().contains(&format!("({path}:"));
        }
    }
    faults
}

fn source_of(context: &Context, path: &str) -> String {
    let source = context.job.tree.read(&context.saltenv, path).ok().flatten();
    String::from_utf8_lossy(&source.unwrap_or_default()).into_owned()
}

/// Whether the error is about a missing template that an SLS file names literally, outside any condition.
fn always_lacks_template(error: &Diagnostic, context: &Context) -> bool {
    let name = error.message.strip_prefix("the template `").and_then(|rest| rest.split('`').next());
    let (Some(name), Some(at)) = (name.filter(|name| !name.starts_with('/')), &error.location) else { return false };
    let is_named = |text: &str| ['\'', '"'].iter().any(|quote| text.contains(&format!("{quote}{name}{quote}")));
    let is_unconditional = |line: &SourceLine<'_>| !line.is_conditional && line.text.matches("{%").count() == 1;
    std::path::Path::new(&at.file).extension().is_some_and(|extension| extension == "sls")
        && plain::lines(&source_of(context, &at.file))
            .any(|line| line.number == at.line && is_unconditional(&line) && is_named(line.text))
}

struct StateCheck<'a> {
    context: &'a Context,
    state: &'a State,
    /// The states that run before it.
    earlier: &'a [State],
    witness: &'a dyn Witness,
}

impl StateCheck<'_> {
    fn faults(&self) -> Vec<Fault> {
        let Self { context, state, witness, .. } = *self;
        let in_doubtful_file = witness.doubts(&state.location.file);
        let error = |error: Error| {
            let message = error.to_string();
            // An error about one argument begins with its name.
            let argument = message.strip_prefix('`').and_then(|rest| rest.split_once("` of `"));
            let is_certain = argument.is_some_and(|(name, _)| self.has_plain_argument(name));
            self.fault(Diagnostic::error, &message, in_doubtful_file && !is_certain)
        };
        let missing = missing_functions(context, state).into_iter().map(|(_, cause)| cause);
        let mut faults: Vec<Fault> = missing.chain(refused_guard_arguments(context, state)).map(error).collect();
        // Guesses made while a module loads must not be charged to the file that was rendered last.
        let function = self.within("_states", || context.find_state(&function_name(state)));
        match function.and_then(|function| prepare_ahead(state, &*function, context.job.settings.strict)) {
            Ok(Some(prepared)) => {
                faults.extend(prepared.warnings.iter().map(|warning| self.fault(Diagnostic::warning, warning, false)));
                faults.extend(self.input_faults(&prepared, in_doubtful_file));
            }
            Ok(None) => {}
            Err(cause) => faults.push(error(cause)),
        }
        faults
    }

    fn within<T>(&self, path: &str, work: impl FnOnce() -> T) -> T {
        self.witness.render_started(&self.state.saltenv, path);
        let result = work();
        self.witness.render_ended(&self.state.saltenv, path);
        result
    }

    fn fault(&self, kind: fn(String) -> Diagnostic, message: &str, is_doubtful: bool) -> Fault {
        let (message, hint) = message.split_once("\nhint: ").map_or((message, None), |(text, hint)| (text, Some(hint)));
        let diagnostic = kind(format!("state `{}`: {message}", self.state.id)).at(self.state.location.clone());
        Fault { diagnostic: Diagnostic { hint: hint.map(Into::into), ..diagnostic }, is_doubtful }
    }

    /// What is wrong with the state's sources, templates and pillar keys.
    fn input_faults(&self, prepared: &Prepared, in_doubtful_file: bool) -> Vec<Fault> {
        let (arguments, witness) = (&self.state.arguments, self.witness);
        if has_slots(arguments) {
            return Vec::new();
        }
        let inputs = INPUTS.iter().filter_map(|name| arguments.get(name)).flat_map(Value::one_or_many);
        let inputs: Vec<&str> = inputs.filter_map(Value::as_str).collect();
        let template = inputs.iter().find_map(|input| input.strip_prefix("salt://")?.split('?').next());
        let guesses = witness.guesses();
        let label = template.map_or_else(|| format!("the state `{}`", self.state.id), str::to_owned);
        let mut errors = self.within(&label, || prepared.state.check_inputs(self.context).errors);
        errors.extend(self.missing_plain_files());
        let has_guessed = witness.guesses() > guesses;
        let judge = |message: String| {
            let is_missing = |input: &&&str| {
                [" was not found", " does not exist"].iter().any(|end| message.contains(&format!("{input}{end}")))
            };
            let is_doubtful = match inputs.iter().find(is_missing) {
                Some(key) if !key.starts_with("salt://") && !witness.has_whole_pillar() => true,
                // A name that is written literally does not depend on the host.
                Some(input) => in_doubtful_file && !self.is_written_out(input),
                None if message.contains("was not found in the environment") => in_doubtful_file,
                None if self.awaits_an_earlier_state(&message) => return None,
                None => {
                    in_doubtful_file
                        || has_guessed
                        || (!witness.has_whole_pillar() && (message.contains("pillar") || witness.doubts(&label)))
                }
            };
            Some(self.fault(Diagnostic::error, &message, is_doubtful || self.may_not_need_its_inputs()))
        };
        errors.iter().map(Error::to_string).filter_map(judge).collect()
    }

    /// The missing files of an argument whose files are all needed and never rendered.
    fn missing_plain_files(&self) -> Vec<Error> {
        let Some(argument) = offline(self.context, self.state).plain_files else { return Vec::new() };
        let items = self.state.arguments.get(argument).map(Value::one_or_many).unwrap_or_default();
        let values = items.iter().flat_map(|item| item.as_map().map_or(vec![item], |map| map.values().collect()));
        values.filter_map(|url| brine_api::source::require_in_tree(self.context, url.as_str()?).err()).collect()
    }

    /// Whether `test` holds for a line of the state's declaration, which is itself outside any condition.
    fn always_has_line(&self, test: impl Fn(&SourceLine<'_>) -> bool) -> bool {
        let at = &self.state.location;
        let source = source_of(self.context, &at.file);
        let is_next_id = |line: &SourceLine<'_>| {
            line.number > at.line
                && (line.text.starts_with("{{") || line.text.starts_with(|c: char| !" \t#{".contains(c)))
        };
        let mut own =
            plain::lines(&source).skip_while(|line| line.number < at.line).take_while(|line| !is_next_id(line));
        own.any(|line| !line.is_conditional && test(&line))
    }

    fn is_written_out(&self, text: &str) -> bool {
        self.always_has_line(|line| line.text.contains(text))
    }

    fn has_plain_argument(&self, name: &str) -> bool {
        let value = self.state.arguments.get(name).map(Value::to_string).unwrap_or_default();
        self.always_has_line(|line| {
            line.is_plain() && line.text.contains(&format!("{name}:")) && line.text.contains(&value)
        })
    }

    /// Whether the state might not read its sources at all, depending on the host.
    fn may_not_need_its_inputs(&self) -> bool {
        let arguments = &self.state.arguments;
        let has_guard = ["onlyif", "unless", "creates", "if_missing"].iter().any(|guard| arguments.contains_key(guard));
        let may_keep = offline(self.context, self.state)
            .sources_depend_on
            .iter()
            .any(|name| switch(arguments.get(name)) == Some(false));
        has_guard || may_keep
    }

    /// Whether an earlier state might supply what the error says is missing, which only a real run would show.
    fn awaits_an_earlier_state(&self, message: &str) -> bool {
        self.earlier.iter().any(|earlier| {
            (offline(self.context, earlier).might_prevent)(&earlier.arguments, &self.state.arguments, message)
        })
    }
}

pub(crate) fn offline(context: &Context, state: &State) -> Offline {
    context.job.registry.state(&function_name(state)).map_or(Offline::NONE, Documented::offline)
}

/// The guards that call an execution function, each with the function's name.
pub(crate) fn function_guards(state: &State) -> impl Iterator<Item = (&str, &Map)> {
    let guards =
        ["onlyif", "unless"].iter().filter_map(|guard| state.arguments.get(guard)).flat_map(Value::one_or_many);
    guards.filter_map(|entry| Some((entry.get("fun")?.as_str()?.split(':').next()?, entry.as_map()?)))
}

/// Each execution function that the state or its guards call and that does not exist, with the error.
pub(crate) fn missing_functions<'a>(context: &Context, state: &'a State) -> Vec<(&'a str, Error)> {
    let in_guards = function_guards(state).map(|(name, _)| name);
    let names = in_guards.chain((offline(context, state).called_functions)(&state.arguments));
    let names = names.filter(|name| !name.starts_with("__slot__"));
    names.filter_map(|name| Some((name, context.require_function(name).err()?))).collect()
}

/// An error for each guard whose function does not take its arguments.
pub(crate) fn refused_guard_arguments(context: &Context, state: &State) -> Vec<Error> {
    let guards = function_guards(state).filter(|(_, guard)| !has_slots(guard));
    guards.filter_map(|(name, guard)| context.check_arguments(name, &guard_arguments(guard)).err()).collect()
}

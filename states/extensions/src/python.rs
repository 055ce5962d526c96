//! What the Python host does besides serving modules: it renders files, applies Salt's filters, and inspects sources.

use std::collections::HashMap;
use std::path::Path;

use brine_api::{Context, Error, Reach, Result};
use brine_proto::{Arguments, Diagnostic, Location, Map, Value, map};
use brine_render::{Language, Script};
use parking_lot::Mutex;

use crate::catalog::{JobCatalog, catalog, is_python};
use crate::lookup::Descriptions;
use crate::provided::function_request;
use crate::salt::{has_salt, note_need};
use crate::scope::Scope;
use crate::session::{Pool, Session, ask, ask_salt};

/// The name that an error uses when the request is about no particular file.
const INSPECTION: &str = "the tree's Python";

pub(crate) fn ask_host(context: &Context, file: &str, task: &str, arguments: Map) -> Result<Value, Diagnostic> {
    let mut request = function_request(task, Arguments { positional: Vec::new(), named: arguments });
    request.insert("request", "host");
    ask(context, file, file, request).map_err(|error| Diagnostic::error(error.to_string()))?.result
}

/// What the `run()` of a `#!py` file or of a `template: py` returns, or what Salt makes of a file in another language.
pub(crate) fn render(context: &Context, script: &Script<'_>) -> Result<Value, Diagnostic> {
    let path = script.origin.path;
    let location = || Location { file: path.to_owned(), ..Location::default() };
    if !is_python(path) {
        return Err(Diagnostic::error("a file in `_extensions` cannot be rendered as Python").at(location()));
    }
    if !script.is_written && context.job.settings.reach < Reach::Acts {
        let refusal = "this Python is not a file of the tree, so it may have come from a minion, and is not run";
        return Err(Diagnostic::error(refusal).at(location()));
    }
    let mut arguments = map! {"source" => script.source, "variables" => script.variables.clone()};
    let rendered = match script.language {
        Language::Python => {
            arguments.insert("local_path", script.local_path.as_ref().map(|path| path.to_string_lossy().into_owned()));
            ask_host(context, path, "render", arguments)
        }
        Language::SaltPipeline(language) | Language::SaltTemplate(language) => {
            let kind = if matches!(script.language, Language::SaltPipeline(_)) { "pipeline" } else { "template" };
            arguments.extend([("request", kind), ("language", language)]);
            let what = if kind == "pipeline" { "renderer" } else { "template engine" };
            note_need(context, format!("the {what} `{language}`"));
            let mut context = context.clone();
            Scope::edit(&mut context, |scope| scope.tree = Some(script.tree.clone()));
            let answer = ask_salt(&context, path, &format!("Salt's `{language}` for {path}"), arguments);
            answer.map_err(|error| Diagnostic::error(error.to_string())).and_then(|answer| answer.result)
        }
    };
    rendered.map_err(|error| if error.location.is_some() { error } else { error.at(location()) })
}

/// The filtered value is the first argument. The result is `None` if Salt has no such filter.
pub(crate) fn apply_salt_filter(context: &Context, name: &str, arguments: Arguments) -> Result<Option<Value>> {
    let (mut request, label) = (function_request(name, arguments), format!("Salt's filter `{name}`"));
    request.insert("request", "filter");
    let answer = ask_salt(context, &label, &label, request).and_then(|answer| answer.result.map_err(Error::from));
    let filtered = answer.map(|answer| answer.one_or_many().first().cloned());
    if filtered != Ok(None) {
        note_need(context, format!("the Jinja filter `{name}`"));
    }
    filtered
}

/// What is wrong with the tree's Python files, found without running them: syntax, and imports that are not provided.
/// With `libraries`, also imports that a minion would need a package for.
fn inspect(context: &Context, libraries: bool) -> Vec<Diagnostic> {
    let catalog = catalog(context);
    let is_source = |path: &&str| is_python(path) && Path::new(path).extension().is_some_and(|kind| kind == "py");
    if !catalog.paths().any(|path| is_source(&path)) {
        return Vec::new();
    }
    let finding = |finding: &Value| {
        let text = |key| finding.get(key).map(Value::to_string).unwrap_or_default();
        let location = Location { file: text("file"), line: text("line").parse().unwrap_or(0), column: 0 };
        Diagnostic::warning(text("message")).at(location)
    };
    // A file of the tree might send the request to the host that has Salt, whose imports are not the shims.
    match ask_host(context, INSPECTION, "inspect", map! {"libraries" => libraries, "has_salt" => has_salt(context)}) {
        Ok(findings) => findings.one_or_many().iter().map(finding).collect(),
        Err(error) => vec![Diagnostic::warning(format!("the tree's Python was not checked: {error}"))],
    }
}

/// What has been found in one tree, by the environments used.
#[derive(Default)]
pub struct Inspected(Mutex<HashMap<Vec<String>, Vec<Diagnostic>>>);

/// All that can be found without running the files, for the jobs of many minions.
pub fn inspect_once(context: &Context, inspected: &Inspected) -> Vec<Diagnostic> {
    let environments = context.shared::<JobCatalog>().environments.lock().clone();
    inspected.0.lock().entry(environments).or_insert_with(|| inspect(context, true)).clone()
}

/// Warns of broken files that the job has not tried to load, but only if Python is running already.
pub fn warn_of_broken_files(context: &Context) {
    let (pool, descriptions) = (context.shared::<Pool>(), context.shared::<Descriptions>());
    if context.check_running().is_err() || !pool.idle.lock().iter().any(Session::has_shims) {
        return;
    }
    for finding in inspect(context, false) {
        if !finding.location.as_ref().is_some_and(|at| descriptions.0.lock().contains_key(&at.file)) {
            context.warn(&finding.to_string());
        }
    }
}

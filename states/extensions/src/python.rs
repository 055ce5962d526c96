//! Starting the Python host, and the work that it does besides serving modules.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::atomic::Ordering;

use brine_api::{Context, Error, Reach, Result};
use brine_host::process::{Command, job_variables};
use brine_host::program::which;
use brine_proto::{Arguments, Diagnostic, Location, Map, Value, map};
use brine_render::Script;
use parking_lot::Mutex;

use crate::catalog::is_python;
use crate::job::{JobExtensions, catalog};
use crate::lookup::function_request;
use crate::session::{Session, ask};

pub(crate) const NEEDS_PYTHON: &str = "needs Python";

/// `file` is the one that needs it.
pub(crate) fn command(context: &Context, folder: &Path, file: &str) -> Result<Command> {
    let option = |name| context.opts.get(name).and_then(Value::as_str);
    let program = option("python").unwrap_or("python3");
    let path = which(program).ok_or_else(|| {
        Error::new(format!(
            "{file} {NEEDS_PYTHON}, and `{program}` is not installed\n\
             hint: install Python 3, or name it with the setting `python`"
        ))
    })?;
    let reach = match context.job.settings.reach {
        Reach::Data => "data",
        Reach::ReadsHost => "reads",
        Reach::Acts => "acts",
    };
    let levels =
        [("DEBUG", tracing::enabled!(tracing::Level::DEBUG)), ("INFO", tracing::enabled!(tracing::Level::INFO))];
    let level = levels.into_iter().find(|(_, enabled)| *enabled).map_or("WARNING", |(level, _)| level);
    let command = Command::new(path).args(["-X", "utf8"]).arg(folder.join("python/brine_host/__main__.py"));
    let command = command.args([reach, option("__role").unwrap_or("minion"), level]);
    Ok(Command { label: Some(format!("{program} for {file}")), ..command })
}

/// What a command would get by being started afresh.
pub(crate) fn process_settings(context: &Context) -> Map {
    let text = |text: OsString| text.to_string_lossy().into_owned();
    map! {
        "generation" => context.shared::<JobExtensions>().generation.load(Ordering::Relaxed),
        "umask" => context.host.umask,
        "environment" => job_variables(&context.host).into_iter().map(|(name, value)| (text(name), value.map(text))).collect::<Map>(),
    }
}

/// Takes on the umask and the variables that a module has set before its callback.
pub(crate) fn adopt_surroundings(context: &mut Context, surroundings: &Value) {
    let text = |value: &Value| match value {
        Value::Bytes(bytes) => OsString::from_vec(bytes.clone()),
        other => other.to_string().into(),
    };
    let umask = surroundings.get("umask").and_then(Value::as_int);
    context.host.umask = umask.and_then(|umask| u32::try_from(umask).ok());
    context.host.variables = surroundings.get("environment").and_then(Value::as_map).map(|changed| {
        changed.iter().map(|(name, value)| (text(name), (!value.is_null()).then(|| text(value)))).collect()
    });
}

fn ask_host(context: &Context, file: &str, task: &str, arguments: Map) -> Result<Value, Diagnostic> {
    let mut request = function_request(task, Arguments { positional: Vec::new(), named: arguments });
    request.insert("request", "host");
    ask(context, file, file, request).map_err(|error| Diagnostic::error(error.to_string()))?.result
}

/// What the `run()` of a `#!py` file or of a `template: py` returns.
pub(crate) fn render(context: &Context, script: &Script<'_>) -> Result<Value, Diagnostic> {
    let path = script.origin.path;
    let place = || Location { file: path.to_owned(), ..Location::default() };
    if !is_python(path) {
        return Err(Diagnostic::error("a file in `_extensions` cannot be rendered as Python").at(place()));
    }
    if script.local_path.is_none() && context.job.settings.reach < Reach::Acts {
        let refusal = "this Python is not a file of the tree, so it may have come from a minion, and is not run";
        return Err(Diagnostic::error(refusal).at(place()));
    }
    let arguments = map! {
        "source" => script.source,
        "local_path" => script.local_path.as_ref().map(|path| path.to_string_lossy().into_owned()),
        "variables" => script.variables.clone(),
    };
    ask_host(context, path, "render", arguments)
        .map_err(|error| if error.location.is_some() { error } else { error.at(place()) })
}

/// What is wrong with the tree's Python files, found without running them: syntax, and imports that are not provided.
/// With `libraries`, also imports that a minion would need a package for.
fn inspect(context: &Context, libraries: bool) -> Vec<Diagnostic> {
    let catalog = catalog(context);
    let is_source = |path: &&str| is_python(path) && Path::new(path).extension().is_some_and(|kind| kind == "py");
    let Some(first) = catalog.paths().find(is_source) else { return Vec::new() };
    let finding = |finding: &Value| {
        let text = |key| finding.get(key).map(Value::to_string).unwrap_or_default();
        let location = Location { file: text("file"), line: text("line").parse().unwrap_or(0), column: 0 };
        Diagnostic::warning(text("message")).at(location)
    };
    match ask_host(context, first, "inspect", map! {"libraries" => libraries}) {
        Ok(findings) => findings.one_or_many().iter().map(finding).collect(),
        Err(error) => vec![Diagnostic::warning(format!("the tree's Python was not checked: {error}"))],
    }
}

/// What has been found in one tree, by the environments used.
#[derive(Default)]
pub struct Inspected(Mutex<HashMap<Vec<String>, Vec<Diagnostic>>>);

/// All that can be found without running the files, for the jobs of many minions.
pub fn inspect_once(context: &Context, inspected: &Inspected) -> Vec<Diagnostic> {
    let environments = context.shared::<JobExtensions>().environments.lock().clone();
    inspected.0.lock().entry(environments).or_insert_with(|| inspect(context, true)).clone()
}

/// Tells of broken files that the job has not tried to load, if that needs no start of Python.
pub fn warn_of_broken_files(context: &Context) {
    let extensions = context.shared::<JobExtensions>();
    if context.check_running().is_err() || !extensions.idle.lock().iter().any(Session::is_python) {
        return;
    }
    for finding in inspect(context, false) {
        if !finding.location.as_ref().is_some_and(|at| extensions.descriptions.lock().contains_key(&at.file)) {
            context.warn(&finding.to_string());
        }
    }
}

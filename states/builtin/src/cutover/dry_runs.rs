//! The dry runs of the host's own Salt, and of Brine.

use std::path::Path;

use brine_api::{Context, Error, Result, fail};
use brine_host::process::Command;
use brine_host::system;
use brine_proto::{Arguments, DEFAULT_SALT_PYTHON, Map, Value, map};
use brine_render::json;
use brine_salt::SaltConfig;

const SCRIPT: &str = include_str!("salt_dry_run.py");

pub(super) struct SaltRun {
    /// Such as `3008.4`.
    pub(super) release: String,
    pub(super) returned: Value,
    /// The states as they were compiled, which Salt calls low chunks.
    pub(super) compiled: Value,
}

/// Salt's settings for a run without a master. A Salt that was never set up is given Brine's id and trees.
fn local_options(context: &Context, salt: &SaltConfig) -> Map {
    let (own, mut options) = (&context.job.settings, map! {"file_client" => "local"});
    if !salt.exists() {
        let folder = own.data_dir.join("salt").to_string_lossy().into_owned();
        options.extend(
            ["id", "grains", "file_roots", "pillar_roots"]
                .into_iter()
                .filter_map(|key| Some((key, own.opts.get(key)?.clone()))),
        );
        options.extend(map! {"cachedir" => &folder, "extension_modules" => format!("{folder}/extmods")});
    }
    options
}

/// The return of Brine's dry run. It runs one state at a time, so that the order is the same each time.
pub(super) fn own_dry_run(context: &Context, function: &str, arguments: Arguments) -> Result<Value> {
    let arguments = arguments.with("test", true).with("max_parallel", 1);
    context.job.secrets.with_plain_diffs(|| context.with_own_failure_mark().call(function, arguments))
}

pub(super) fn salts_dry_run(context: &Context, function: &str, arguments: &Arguments) -> Result<SaltRun> {
    let opts = &context.job.settings.opts;
    let python = opts.get("salt_python").map_or(DEFAULT_SALT_PYTHON.to_owned(), Value::to_string);
    if !system::is_executable(Path::new(&python)) {
        fail!(
            "there is no Salt to compare with: `salt_python` is {python}\nhint: set it to the Python that Salt's minion runs on"
        );
    }
    let salt = SaltConfig::read(&super::salt_file(context)).map_err(Error::new)?;
    let is_local = opts.get("file_client").and_then(Value::as_str) == Some("local");
    if !is_local && !salt.exists() {
        fail!("there is no Salt configuration in {}\nhint: set `salt_config_dir`", salt.file.display());
    }
    // A template can read a password from the settings too.
    context.job.secrets.add_from_pillar(&salt.settings, &context.opts);
    let mut request = map! {"file" => salt.file.to_string_lossy().into_owned(), "args" => arguments.positional.clone(), "kwargs" => arguments.named.clone()};
    request.insert("function", function);
    request.insert("options", if is_local { local_options(context, &salt) } else { Map::new() });
    let stdin = json::dump(&request.into(), &json::DumpOptions::default()).into_bytes();
    let command =
        Command { stdin, cwd: Some("/".into()), label: Some("Salt's dry run".to_owned()), ..Command::new(python) };
    let output = context.host.probe(command.args(["-c", SCRIPT]))?;
    let Ok(Value::Map(mut answer)) = json::load(&output.stdout_text()) else {
        let log = output.stderr_text();
        let last_lines: Vec<&str> = log.lines().rev().take(3).collect();
        fail!("Salt's dry run did not finish:\n{}", last_lines.into_iter().rev().collect::<Vec<_>>().join("\n"));
    };
    // Salt's pillar may hold secrets that Brine's does not, and its diffs would show them.
    if let Some(pillar) = answer.get("pillar").and_then(Value::as_map) {
        context.job.secrets.add_from_pillar(pillar, &context.opts);
    }
    Ok(SaltRun {
        release: answer.remove("release").unwrap_or_default().to_string(),
        returned: answer.remove("return").unwrap_or_default(),
        compiled: answer.remove("compiled").unwrap_or_default(),
    })
}

//! Starts the Python host, and keeps its umask and environment in step with the job's.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use brine_api::{Context, Error, Reach, Result};
use brine_host::process::{Command, job_variables};
use brine_host::program::which;
use brine_proto::{Map, Value, map};

/// Python loads its modules again when this changes.
#[derive(Default)]
pub(crate) struct Generation(pub(crate) AtomicU64);

pub(crate) const NEEDS_PYTHON: &str = "needs Python";

/// The command that starts the Python host. `file` is the file that needs it.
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

/// The umask and environment that a newly started command would get, and the generation of modules to load.
pub(crate) fn process_settings(context: &Context) -> Map {
    let text = |text: OsString| text.to_string_lossy().into_owned();
    map! {
        "generation" => context.shared::<Generation>().0.load(Ordering::Relaxed),
        "umask" => context.host.umask,
        "environment" => job_variables(&context.host).into_iter().map(|(name, value)| (text(name), value.map(text))).collect::<Map>(),
    }
}

/// Takes on the umask and the variables that a module has set before its callback.
pub(crate) fn adopt_process_settings(context: &mut Context, settings: &Value) {
    let text = |value: &Value| match value {
        Value::Bytes(bytes) => OsString::from_vec(bytes.clone()),
        other => other.to_string().into(),
    };
    let umask = settings.get("umask").and_then(Value::as_int);
    context.host.umask = umask.and_then(|umask| u32::try_from(umask).ok());
    context.host.variables = settings.get("environment").and_then(Value::as_map).map(|changed| {
        changed.iter().map(|(name, value)| (text(name), (!value.is_null()).then(|| text(value)))).collect()
    });
}

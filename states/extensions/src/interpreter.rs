//! Starts the Python host, and keeps its umask and environment in step with the job's.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use brine_api::{Context, Error, Reach, Result};
use brine_host::process::{Command, job_variables};
use brine_host::program::which;
use brine_host::system;
use brine_proto::{DEFAULT_SALT_PYTHON, Map, Value, map};

/// How often what Python has loaded may have gone stale.
#[derive(Default)]
pub(crate) struct Generation {
    /// Python loads its modules again when this changes.
    pub(crate) reloads: AtomicU64,
    /// How many other changes states have made.
    pub(crate) changes: AtomicU64,
}

pub(crate) const NEEDS_PYTHON: &str = "needs Python";

/// The Python that has Salt, if that exists now. An earlier state may have installed it.
pub(crate) fn salt_python(context: &Context) -> Option<&Path> {
    let path = match context.job.settings.opts.get("salt_python") {
        None | Some(Value::Null) => Path::new(DEFAULT_SALT_PYTHON),
        Some(setting) => Path::new(setting.as_str()?),
    };
    (path.is_absolute() && system::exists(path)).then_some(path)
}

/// The command that starts a Python host, with Salt or with the shims. `file` is the file that needs it.
pub(crate) fn command(context: &Context, folder: &Path, file: &str, with_salt: bool) -> Result<Command> {
    let option = |name| context.opts.get(name).and_then(Value::as_str);
    let program = option("python").unwrap_or("python3");
    // Many hosts have no Python but the one that came with Salt.
    let own = if with_salt { None } else { which(program) };
    let path = own.or_else(|| salt_python(context).map(Path::to_owned)).ok_or_else(|| {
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
    let command = command.args([
        reach,
        option("__role").unwrap_or("minion"),
        level,
        if with_salt { "installed" } else { "shims" },
    ]);
    let program = if with_salt { "Salt" } else { program };
    Ok(Command { label: Some(format!("{program} for {file}")), ..command })
}

/// The umask and environment that a newly started command would get, and the generation of modules to load.
pub(crate) fn process_settings(context: &Context) -> Map {
    let text = |text: OsString| text.to_string_lossy().into_owned();
    map! {
        "generation" => context.shared::<Generation>().reloads.load(Ordering::Relaxed),
        "changes" => context.shared::<Generation>().changes.load(Ordering::Relaxed),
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

//! The arguments that every state takes.

use std::time::Duration;

use brine_api::state::StateFunction;
use brine_api::{Error, Result, fail};
use brine_proto::{Map, Value, duration};

/// Taken out of a state's arguments, unless its function owns one.
const LIFECYCLE_ARGUMENTS: [&str; 21] = [
    "onlyif",
    "unless",
    "creates",
    "check_cmd",
    "cmd_opts_exclude",
    "retry",
    "failhard",
    "parallel",
    "umask",
    "runas",
    "timeout",
    "no_log",
    "fire_event",
    "saltenv",
    "__env__",
    "reload_grains",
    "reload_pillar",
    "reload_modules",
    "force_reload_modules",
    "aggregate",
    // Only Windows needs a password to change user.
    "runas_password",
];

const UNSUPPORTED_ARGUMENTS: [&str; 1] = ["onfail_stop"];

/// What a state's guard commands inherit from it.
const GUARD_SETTINGS: [&str; 9] =
    ["cwd", "root", "runas", "env", "prepend_path", "umask", "timeout", "success_retcodes", "shell"];

#[derive(Debug, Default)]
pub(crate) struct Options {
    pub(super) onlyif: Vec<Value>,
    pub(super) unless: Vec<Value>,
    pub(super) creates: Option<Vec<Value>>,
    pub(super) check_cmd: Vec<Value>,
    pub(super) guard_settings: Map,
    pub(super) retry: Option<Retry>,
    pub(super) umask: Option<u32>,
    pub(super) runas: Option<String>,
    pub(super) timeout: Option<Duration>,
    pub(super) saltenv: Option<String>,
    pub(super) reload_grains: bool,
    pub(super) reload_pillar: bool,
    pub(super) reload_modules: bool,
    pub(super) force_reload_modules: bool,
    pub(crate) warnings: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Retry {
    pub(super) until: bool,
    pub(super) attempts: u32,
    pub(super) interval: Duration,
    pub(super) splay: Duration,
}

/// A switch such as `parallel`. Text counts too, since a template may quote `False`.
pub(crate) fn switch(value: Option<&Value>) -> Option<bool> {
    match value? {
        Value::Null => None,
        Value::Str(text) => Some(!matches!(text.to_lowercase().as_str(), "" | "false" | "no" | "off" | "0")),
        other => Some(other.is_truthy()),
    }
}

impl Options {
    /// Splits a state's arguments into the lifecycle's and the function's.
    pub(crate) fn split(
        arguments: &Map,
        function: &dyn StateFunction,
        default_timeout: Option<Duration>,
    ) -> Result<(Self, Map)> {
        let is_ours = |name: &str| LIFECYCLE_ARGUMENTS.contains(&name) && !function.owns(name);
        let given = |name: &str| arguments.get(name).filter(|value| !value.is_null());
        let ours = |name: &str| given(name).filter(|_| is_ours(name));
        let list = |name: &str| ours(name).map_or_else(Vec::new, |value| value.one_or_many().to_vec());
        if let Some(name) = UNSUPPORTED_ARGUMENTS.iter().find(|name| given(name).is_some()) {
            fail!("Brine does not support Salt's `{name}` argument");
        }
        let excluded = list("cmd_opts_exclude");
        let inherited = GUARD_SETTINGS.iter().filter(|&&name| !excluded.contains(&name.into()));
        let mut warnings = Vec::new();
        let options = Self {
            onlyif: list("onlyif"),
            unless: list("unless"),
            creates: ours("creates").map(|_| list("creates")),
            check_cmd: list("check_cmd"),
            guard_settings: inherited
                .filter(|&&name| name != "timeout" || !is_ours(name))
                .filter_map(|&name| Some((name, given(name)?.clone())))
                .collect(),
            retry: ours("retry").map(|value| retry(value, &mut warnings)).transpose()?.flatten(),
            umask: ours("umask").map(umask).transpose()?,
            runas: ours("runas").map(Value::to_string),
            timeout: match ours("timeout") {
                Some(value) => Some(span("timeout", value)?).filter(|limit| !limit.is_zero()),
                None => default_timeout.filter(|_| given("timeout").is_none()),
            },
            saltenv: given("saltenv").or(given("__env__")).map(Value::to_string),
            reload_grains: switch(ours("reload_grains")).unwrap_or(false),
            reload_pillar: switch(ours("reload_pillar")).unwrap_or(false),
            reload_modules: switch(ours("reload_modules")).unwrap_or(false),
            force_reload_modules: switch(ours("force_reload_modules")).unwrap_or(false),
            warnings,
        };
        let is_only_ours =
            |name: &str| (is_ours(name) && !function.shares(name)) || UNSUPPORTED_ARGUMENTS.contains(&name);
        let is_theirs = |name: &Value| !name.as_str().is_some_and(is_only_ours);
        let theirs = arguments.iter().filter(|(name, _)| is_theirs(name));
        Ok((options, theirs.map(|(name, value)| (name.clone(), value.clone())).collect()))
    }
}

fn span(name: &str, value: &Value) -> Result<Duration> {
    duration::parse(&value.to_string()).map_err(|error| Error::new(format!("`{name}`: {error}")))
}

/// SLS files read `027` as the number 27, so its digits are octal either way.
fn umask(value: &Value) -> Result<u32> {
    let text = value.to_string();
    let mask = u32::from_str_radix(text.trim_start_matches("0o"), 8).ok().filter(|mask| *mask <= 0o777);
    mask.ok_or_else(|| Error::new(format!("`umask` must be three octal digits such as '027', not `{text}`")))
}

fn retry(value: &Value, warnings: &mut Vec<String>) -> Result<Option<Retry>> {
    let mut retry = Retry { until: true, attempts: 2, interval: Duration::from_secs(30), splay: Duration::ZERO };
    let Value::Map(settings) = value else {
        if value.as_bool().is_none() {
            warnings.push(format!("`retry` should be true or a mapping, not {}; the defaults apply", value.kind()));
        }
        return Ok(Some(retry).filter(|_| value.as_bool() != Some(false)));
    };
    for (key, value) in settings.iter().filter(|(_, value)| !value.is_null()) {
        match key.to_string().as_str() {
            "until" => retry.until = switch(Some(value)).unwrap_or(true),
            "interval" => retry.interval = span("retry: interval", value)?,
            "splay" => retry.splay = span("retry: splay", value)?,
            "attempts" => match value.to_string().parse() {
                Ok(attempts) => retry.attempts = attempts,
                Err(_) => fail!("`retry: attempts` must be a whole number, not `{value}`"),
            },
            other => {
                warnings.push(format!("`retry` has no setting `{other}`; it has attempts, interval, splay and until"))
            }
        }
    }
    Ok(Some(retry))
}

//! One job of a minion's schedule: what it runs, and when.

use std::time::Duration;

use brine_api::hints::closest_hint;
use brine_api::{Error, Result, fail};
use brine_proto::{Arguments, Digest, Map, Value, frame};
use croner::Cron;
use jiff::civil::DateTime;
use jiff::{Timestamp, ZonedDateTime};

use super::times::When;

/// These may also stand beside the jobs, and then hold for each that does not have its own.
pub(super) const SHARED_OPTIONS: [&str; 3] = ["splay", "skip_during_range", "skip_function"];
const UNITS: [(&str, u64); 4] = [("seconds", 1), ("minutes", 60), ("hours", 3600), ("days", 86_400)];
const OPTIONS: &str = "function func fun args kwargs job_args job_kwargs seconds minutes hours days cron when once once_fmt \
                       splay range skip_during_range after until maxrunning run_on_start enabled return_job";
/// These change nothing here.
const INERT: &str = "name jid_include metadata persist offline";
const LACKING: &str =
    "returner return_config return_kwargs skip_function run_after_skip_range run_explicit skip_explicit";
/// Every number of seconds, minutes, hours or days is below this, so that no sum of them overflows.
const LARGEST_NUMBER: u64 = 10_000_000;

#[derive(Clone, Debug)]
enum Timing {
    Every(Duration),
    Cron(Box<Cron>),
    At(Vec<When>),
}

/// The job runs only between two times, or with `is_inverted` only outside them.
#[derive(Clone, Debug)]
struct Window {
    start: Option<When>,
    end: Option<When>,
    is_inverted: bool,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub name: String,
    pub function: String,
    pub arguments: Arguments,
    pub max_running: usize,
    pub runs_on_start: bool,
    /// Whether the master is to have a record of each run.
    pub is_recorded: bool,
    timing: Timing,
    /// The least and the most seconds by which a host delays the job.
    splay: (u64, u64),
    windows: Vec<Window>,
}

fn number(option: &str, value: &Value) -> Result<u64> {
    let number = value.to_string().parse().ok().filter(|number| *number < LARGEST_NUMBER);
    number.ok_or_else(|| Error::new(format!("`{option}` must be a whole number below {LARGEST_NUMBER}")))
}

fn when(option: &str, value: Option<&Value>) -> Result<When> {
    value.and_then(Value::as_str).and_then(When::parse).ok_or_else(|| {
        Error::new(format!(
            "`{option}` must be a time in quotes, such as '5:00pm', 'Monday 17:00' or '2030-01-31 08:00'"
        ))
    })
}

fn timing(options: &Map) -> Result<Timing> {
    let mut found = Vec::new();
    let parts = UNITS.iter().filter_map(|(unit, seconds)| Some(number(unit, options.get(unit)?).map(|n| n * seconds)));
    match parts.collect::<Result<Vec<_>>>()?.into_iter().reduce(|sum, part| sum + part) {
        Some(0) => fail!("its interval must be at least a second"),
        seconds => found.extend(seconds.map(|seconds| Timing::Every(Duration::from_secs(seconds)))),
    }
    if let Some(pattern) = options.get("cron") {
        let cron = pattern.to_string().parse().map_err(|error| Error::new(format!("`cron` is invalid: {error}")))?;
        found.push(Timing::Cron(Box::new(cron)));
    }
    if let Some(times) = options.get("when") {
        found.push(Timing::At(times.one_or_many().iter().map(|time| when("when", Some(time))).collect::<Result<_>>()?));
    }
    found.extend(match (options.get("once"), options.get("once_fmt")) {
        (Some(once), Some(format)) => {
            let parsed = DateTime::strptime(format.to_string(), once.to_string());
            Some(Timing::At(vec![parsed.map_err(|error| Error::new(format!("`once` is invalid: {error}")))?.into()]))
        }
        (Some(once), None) => Some(Timing::At(vec![when("once", Some(once))?])),
        (None, _) => None,
    });
    match (found.pop(), found.is_empty()) {
        (Some(timing), true) => Ok(timing),
        (None, _) if options.get("run_on_start").is_some_and(Value::is_truthy) => Ok(Timing::At(Vec::new())),
        _ => fail!(
            "it needs exactly one of an interval (`seconds`, `minutes`, `hours`, `days`), `cron`, `when` and `once`"
        ),
    }
}

fn windows(options: &Map) -> Result<Vec<Window>> {
    let mut windows = Vec::new();
    for (option, skips) in [("range", false), ("skip_during_range", true)] {
        let Some(range) = options.get(option) else { continue };
        let [start, end] = ["start", "end"].map(|end| when(&format!("{option}:{end}"), range.get(end)));
        let is_inverted = skips || range.get("invert").is_some_and(Value::is_truthy);
        windows.push(Window { start: Some(start?), end: Some(end?), is_inverted });
    }
    let [start, end] = ["after", "until"].map(|option| options.get(option).map(|time| when(option, Some(time))));
    windows.push(Window { start: start.transpose()?, end: end.transpose()?, is_inverted: false });
    Ok(windows)
}

fn splay(written: Option<&Value>) -> Result<(u64, u64)> {
    let splay = match written.filter(|splay| splay.is_truthy()) {
        None => (0, 0),
        Some(range @ Value::Map(_)) => {
            let [start, end] = ["start", "end"].map(|end| number("splay", range.get(end).unwrap_or(&Value::Null)));
            (start?, end?)
        }
        Some(most) => (0, number("splay", most)?),
    };
    if splay.0 > splay.1 {
        fail!("`splay` ends before it starts");
    }
    Ok(splay)
}

impl Entry {
    /// `shared` are the options that stand beside the jobs.
    pub(super) fn parse(name: &str, definition: &Value, shared: &Map) -> Result<Self> {
        Self::parse_options(name, definition, shared)
            .map_err(|error| Error::new(format!("the scheduled job `{name}` is invalid: {error}")))
    }

    fn parse_options(name: &str, definition: &Value, shared: &Map) -> Result<Self> {
        let Some(own) = definition.as_map() else { fail!("it must be a mapping, not {}", definition.kind()) };
        let mut options = shared.clone();
        options.extend(own.clone().into_iter().filter(|(_, value)| !value.is_null()));
        for (option, value) in &options {
            let (option, is_in) =
                (option.to_string(), |list: &str| list.split(' ').any(|it| Some(it) == option.as_str()));
            if is_in(LACKING) && value.is_truthy() {
                fail!("Brine does not support `{option}`");
            } else if !is_in(OPTIONS) && !is_in(INERT) && !is_in(LACKING) {
                fail!("there is no option `{option}`{}", closest_hint("option", &option, OPTIONS.split(' ')));
            }
        }
        let first = |names: &[&str]| names.iter().find_map(|name| options.get(name));
        let Some(function) = first(&["function", "func", "fun"]).and_then(Value::as_str).filter(|it| it.contains('.'))
        else {
            fail!("it needs a `function`, such as state.apply")
        };
        let named = match first(&["kwargs", "job_kwargs"]) {
            None => Map::new(),
            Some(Value::Map(named)) => named.clone(),
            Some(other) => fail!("`kwargs` must be a mapping, not {}", other.kind()),
        };
        let positional = first(&["args", "job_args"]).map_or(&[][..], Value::one_or_many).to_vec();
        Ok(Self {
            name: name.to_owned(),
            function: function.to_owned(),
            arguments: Arguments { positional, named },
            max_running: options.get("maxrunning").map_or(Ok(1), |most| number("maxrunning", most))?.max(1) as usize,
            runs_on_start: options.get("run_on_start").is_some_and(Value::is_truthy),
            is_recorded: options.get("return_job").is_none_or(Value::is_truthy),
            timing: timing(&options)?,
            splay: splay(options.get("splay"))?,
            windows: windows(&options)?,
        })
    }

    /// `None` unless the job runs at an interval.
    pub fn interval(&self) -> Option<Duration> {
        if let Timing::Every(interval) = self.timing { Some(interval) } else { None }
    }

    /// The next time on the clock, for a job that has no interval.
    pub fn next_time(&self, after: &ZonedDateTime) -> Option<Timestamp> {
        match &self.timing {
            Timing::Every(_) => None,
            Timing::Cron(cron) => cron.find_next_occurrence(after, false).ok().map(|next| next.timestamp()),
            Timing::At(times) => {
                let next = times.iter().filter_map(|time| time.next_after(after.datetime())).min()?;
                after.time_zone().to_timestamp(next).ok()
            }
        }
    }

    /// How long this host delays each run. It looks random among hosts, yet a host's runs stay evenly spaced.
    pub fn delay(&self, minion: &str) -> Duration {
        let (least, most) = (self.splay.0 * 1000, self.splay.1 * 1000);
        Duration::from_millis(least + Digest::of(&frame::to_bytes(&(minion, &self.name))).prefix() % (most - least + 1))
    }

    /// Whether `range`, `skip_during_range`, `after` and `until` allow a run now.
    pub fn may_run(&self, now: DateTime) -> bool {
        self.windows.iter().all(|window| {
            let [start, end] = [window.start, window.end].map(|time| time.map(|time| time.seen_from(now)));
            let (has_begun, has_not_ended) = (start.is_none_or(|at| at <= now), end.is_none_or(|at| now <= at));
            let spans_midnight = start.zip(end).is_some_and(|(start, end)| end < start);
            window.is_inverted != if spans_midnight { has_begun || has_not_ended } else { has_begun && has_not_ended }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(options: &str) -> Result<Entry> {
        Entry::parse("job", &brine_render::yaml::load(&format!("{{function: a.b, {options}}}")).unwrap(), &Map::new())
    }

    #[test]
    fn windows_say_when_a_job_may_run() {
        for (options, allowed) in [
            ("range: {start: 8am, end: 5pm}", [false, true, false]),
            ("range: {start: 8am, end: 5pm, invert: true}", [true, false, true]),
            ("skip_during_range: {start: 10pm, end: 6am}", [false, true, false]),
            ("after: '2030-01-02 11:00', until: '2030-01-02 13:00'", [false, true, false]),
        ] {
            let entry = entry(&format!("hours: 1, {options}")).unwrap();
            let found = ["03", "12", "23"].map(|hour| entry.may_run(format!("2030-01-02T{hour}:00").parse().unwrap()));
            assert_eq!(found, allowed, "{options}");
        }
    }

    #[test]
    fn hosts_spread_over_the_splay() {
        let entry = entry("hours: 4, minutes: 0, splay: {start: 60, end: 120}").unwrap();
        assert_eq!(entry.interval(), Some(Duration::from_secs(4 * 3600)));
        let delays: Vec<u64> = (0..200).map(|host| entry.delay(&format!("web{host}")).as_secs()).collect();
        assert!((60..65).contains(delays.iter().min().unwrap()) && (115..=120).contains(delays.iter().max().unwrap()));
    }

    #[test]
    fn a_slip_is_named() {
        for (options, cause) in [
            ("minuts: 5", "the closest option is `minutes`"),
            ("minutes: 5, cron: '* * * * *'", "exactly one of"),
            ("seconds: 0", "at least a second"),
            ("when: 17:00", "in quotes"),
            ("days: -1", "whole number"),
            ("hours: 1, returner: mysql", "does not support `returner`"),
        ] {
            assert!(entry(options).unwrap_err().to_string().contains(cause), "{options}");
        }
    }
}

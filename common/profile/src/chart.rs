//! What the web page draws: a bar for each state on each host, and one host's details when it is opened.

use std::collections::{HashMap, HashSet};

use brine_console::describe_call;
use brine_proto::duration::milliseconds as ms;
use brine_proto::job::{JobRecord, MinionRecord, StateResult, is_state_run, phase};
use brine_proto::text::one_line;
use brine_proto::{JobId, Map, Value};
use indexmap::IndexMap;
use serde::Serialize;
use utoipa::ToSchema;

use crate::data::{StateTimes, StateTiming, in_milliseconds};
use crate::host::STILL_RUNNING;
use crate::{Host, Profile, StateStats, complete};

/// A bar's outcome is an index into this list.
const OUTCOMES: [&str; 6] = ["unchanged", "changed", "would_change", "failed", "running", "not_run"];
const NOT_RUN: usize = 5;
const LONGEST_ERROR: usize = 300;

/// The state's index in `states`, its index on its host, its start and duration in microseconds, its outcome, and 1 if
/// it is on its host's critical path. A large job has 200,000 bars, so the fields have no names.
type Bar = [u64; 6];

#[derive(Serialize)]
struct Chart<'a, J> {
    job: J,
    call: String,
    wall_ms: f64,
    /// Each with its cost in milliseconds.
    causes: Vec<(String, f64)>,
    outcomes: [&'static str; 6],
    states: Vec<StateSummary>,
    minions: Vec<Lane<'a>>,
}

#[derive(Serialize)]
struct Lane<'a> {
    id: &'a str,
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    planned: Option<u32>,
    /// From the job's submission until the minion began, and until the master had its result.
    start_us: u64,
    end_us: u64,
    return_us: u64,
    bars: Vec<Bar>,
}

fn outcome(state: &StateResult) -> usize {
    match state.result {
        Some(true) => usize::from(state.has_changes()),
        None if state.comment == STILL_RUNNING => 4,
        None => 2,
        Some(false) => 3,
    }
}

/// The first line of the first error, which a state run that does not compile has as its return.
fn compile_error(record: &MinionRecord) -> Option<String> {
    let errors = record.value.as_ref().filter(|_| record.status.is_failure() && record.planned.is_none())?;
    errors.one_or_many().first()?.as_str()?.lines().next().map(str::to_owned)
}

/// Returns the chart as JSON, with `job` as the description of the job.
pub fn render(profile: &Profile<'_>, job: impl Serialize) -> String {
    let mut hosts: HashMap<&str, (&Host<'_>, HashSet<u32>, Vec<Bar>)> = HashMap::new();
    for host in &profile.hosts {
        let critical = host.critical_path().iter().map(|state| state.schedule.index).collect();
        hosts.insert(host.id, (host, critical, Vec::new()));
    }
    for (place, stats) in (0..).zip(&profile.states) {
        for (id, state) in &stats.runs {
            let Some((host, critical, bars)) = hosts.get_mut(id) else { continue };
            let (index, (start, end)) = (state.schedule.index, host.span_of(state));
            bars.push([
                place,
                index.into(),
                start,
                end - start,
                if state.was_blocked() { NOT_RUN } else { outcome(state) } as u64,
                critical.contains(&index).into(),
            ]);
        }
    }
    let (mut minions, runs_states) = (Vec::new(), is_state_run(&profile.job.spec.function));
    for (id, record) in &profile.job.minions {
        let (start_us, end_us, mut bars) =
            hosts.remove(id.as_str()).map(|(host, _, bars)| (host.start_us(), host.wall_us, bars)).unwrap_or_default();
        bars.sort_by_key(|&[_, index, start, ..]| (start, index));
        let (status, planned, return_us) = (record.status.name(), record.planned, record.transit.return_us);
        let error = record.error.clone().or_else(|| compile_error(record).filter(|_| runs_states));
        let error = error.map(|error| one_line(&error, LONGEST_ERROR));
        minions.push(Lane { id: id.as_str(), status, error, planned, start_us, end_us, return_us, bars });
    }
    // A minion that has yet to begin has no times of its own, but its record has the job's age.
    let waiting = profile.job.minions.iter().filter(|(_, record)| record.status.is_active());
    let wall_us = waiting.map(|(_, record)| record.wall_us()).fold(profile.wall_us(), u64::max);
    let chart = Chart {
        job,
        call: describe_call(&profile.job.spec, 300),
        wall_ms: ms(wall_us),
        causes: profile.causes().into_iter().map(|cause| (cause.text, ms(cause.cost_us))).collect(),
        outcomes: OUTCOMES,
        states: profile.states.iter().map(state_summary).collect(),
        minions,
    };
    serde_json::to_string(&chart).expect("values have text keys in JSON")
}

#[derive(Serialize)]
struct StateSummary {
    #[serde(flatten)]
    times: StateTimes,
    label: String,
}

fn state_summary(stats: &StateStats<'_>) -> StateSummary {
    StateSummary { times: StateTimes::new(stats), label: stats.key.label() }
}

#[derive(Serialize, ToSchema)]
pub struct Details {
    minion: String,
    status: &'static str,
    /// Why there is no complete return.
    error: Option<String>,
    warnings: Vec<String>,
    /// Null for a state run, whose results are in `states`.
    #[serde(rename = "return")]
    #[schema(value_type = serde_json::Value)]
    returned: Option<Value>,
    /// The exit status of the command that made a `cmd` function fail, or minus the signal that ended it.
    #[serde(skip_serializing_if = "Option::is_none")]
    retcode: Option<i32>,
    wall_ms: f64,
    phases: IndexMap<String, f64>,
    states: Vec<StateDetails>,
}

#[derive(Serialize, ToSchema)]
struct StateDetails {
    #[serde(flatten)]
    timing: StateTiming,
    index: u32,
    /// `unchanged`, `changed`, `would_change`, `failed` or `running`.
    outcome: &'static str,
    /// It has failed without running, because a requisite had failed.
    blocked: bool,
    /// The job that this step of an orchestration started.
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<String>,
    comment: String,
    #[schema(value_type = Object)]
    changes: Map,
    warnings: Vec<String>,
}

/// Describes the first minion of a record that has not been through [`complete`].
pub fn details(mut job: JobRecord) -> Option<Details> {
    complete(&mut job);
    job.minions.first().map(|(id, record)| details_of(id.as_str(), record))
}

pub fn details_of(id: &str, record: &MinionRecord) -> Details {
    let MinionRecord { status, error, value, warnings, .. } = record;
    let host = Host::new(id, record);
    let state = |state: &StateResult| StateDetails {
        timing: StateTiming::new(&host, state),
        index: state.schedule.index,
        outcome: OUTCOMES[outcome(state)],
        blocked: state.was_blocked(),
        job: state.job.as_ref().map(JobId::to_string),
        comment: state.comment.clone(),
        changes: state.changes.clone().unwrap_or_default(),
        warnings: state.warnings.clone(),
    };
    let phases = host.phases.iter().copied().filter(|&(name, us)| us > 0 || name == phase::DELIVERY);
    Details {
        minion: id.to_owned(),
        retcode: record.retcode,
        status: status.name(),
        error: error.clone(),
        warnings: warnings.clone(),
        returned: value.clone(),
        wall_ms: ms(host.wall_us),
        phases: in_milliseconds(phases),
        states: record.states.iter().map(state).collect(),
    }
}

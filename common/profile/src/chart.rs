//! What the web page draws: a bar for each state on each host, and one host's details when it is opened.

use std::collections::{HashMap, HashSet};

use brine_console::describe_call;
use brine_proto::duration::milliseconds as ms;
use brine_proto::job::{JobRecord, MinionRecord, StateResult, phase};
use brine_proto::{Map, Value};
use indexmap::IndexMap;
use serde::Serialize;
use utoipa::ToSchema;

use crate::data::{StateTimes, StateTiming, in_milliseconds};
use crate::host::STILL_RUNNING;
use crate::{Host, Profile, StateStats, complete};

/// A bar's outcome is an index into this list.
const OUTCOMES: [&str; 5] = ["unchanged", "changed", "would_change", "failed", "running"];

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
    outcomes: [&'static str; 5],
    states: Vec<StateSummary>,
    minions: Vec<Lane<'a>>,
}

#[derive(Serialize)]
struct Lane<'a> {
    id: &'a str,
    status: &'static str,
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
                outcome(state) as u64,
                critical.contains(&index).into(),
            ]);
        }
    }
    let mut minions = Vec::new();
    for (id, record) in &profile.job.minions {
        let (start_us, end_us, mut bars) =
            hosts.remove(id.as_str()).map(|(host, _, bars)| (host.start_us(), host.wall_us, bars)).unwrap_or_default();
        bars.sort_by_key(|&[_, index, start, ..]| (start, index));
        let (status, planned, return_us) = (record.status.name(), record.planned, record.transit.return_us);
        minions.push(Lane { id: id.as_str(), status, planned, start_us, end_us, return_us, bars });
    }
    let chart = Chart {
        job,
        call: describe_call(&profile.job.spec, 300),
        wall_ms: ms(profile.wall_us()),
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
    failed: usize,
}

fn state_summary(stats: &StateStats<'_>) -> StateSummary {
    StateSummary {
        times: StateTimes::new(stats),
        failed: stats.runs.iter().filter(|(_, run)| run.has_failed()).count(),
    }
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
    comment: String,
    #[schema(value_type = Object)]
    changes: Map,
    warnings: Vec<String>,
}

/// Describes the first minion of a record that has not been through [`complete`].
pub fn details(mut job: JobRecord) -> Option<Details> {
    complete(&mut job);
    let (id, record) = job.minions.first()?;
    let MinionRecord { status, error, value, warnings, .. } = record;
    let host = Host::new(id.as_str(), record);
    let state = |state: &StateResult| StateDetails {
        timing: StateTiming::new(&host, state),
        index: state.schedule.index,
        outcome: OUTCOMES[outcome(state)],
        comment: state.comment.clone(),
        changes: state.changes.clone().unwrap_or_default(),
        warnings: state.warnings.clone(),
    };
    let phases = host.phases.iter().copied().filter(|&(name, us)| us > 0 || name == phase::DELIVERY);
    Some(Details {
        minion: id.to_string(),
        status: status.name(),
        error: error.clone(),
        warnings: warnings.clone(),
        returned: value.clone(),
        wall_ms: ms(host.wall_us),
        phases: in_milliseconds(phases),
        states: record.states.iter().map(state).collect(),
    })
}

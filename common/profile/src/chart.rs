//! What the web page draws: a bar for each state on each host, and one host's details when it is opened.

use std::collections::{HashMap, HashSet};

use brine_console::{activity_data, describe_call, spec_data};
use brine_proto::duration::milliseconds as ms;
use brine_proto::job::{JobRecord, MinionRecord, StateResult, phase};
use brine_proto::{Map, Value, map};
use serde::Serialize;

use crate::host::STILL_RUNNING;
use crate::{Host, Profile, StateStats, complete, data};

/// A bar's outcome is an index into this list.
const OUTCOMES: [&str; 5] = ["unchanged", "changed", "would_change", "failed", "running"];

/// The state's index in `states`, its index on its host, its start and duration in microseconds, its outcome, and 1 if
/// it is on its host's critical path. A large job has 200,000 bars, so the fields have no names.
type Bar = [u64; 6];

#[derive(Serialize)]
struct Chart<'a> {
    job: Map,
    call: String,
    wall_ms: f64,
    /// Each with its cost in milliseconds.
    causes: Vec<(String, f64)>,
    outcomes: [&'static str; 5],
    states: Vec<Map>,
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

/// As JSON.
pub fn render(profile: &Profile<'_>) -> String {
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
        job: spec_data(&profile.job.spec),
        call: describe_call(&profile.job.spec, 300),
        wall_ms: ms(profile.wall_us()),
        causes: profile.causes().into_iter().map(|cause| (cause.text, ms(cause.cost_us))).collect(),
        outcomes: OUTCOMES,
        states: profile.states.iter().map(state_summary).collect(),
        minions,
    };
    serde_json::to_string(&chart).expect("values have text keys in JSON")
}

fn state_summary(stats: &StateStats<'_>) -> Map {
    let mut summary = data::state(stats);
    summary.insert("failed", stats.runs.iter().filter(|(_, run)| run.has_failed()).count());
    summary
}

/// Everything about the first minion of a record that has not been through [`complete`].
pub fn details(mut job: JobRecord) -> Map {
    let Some((_, record)) = job.minions.first() else { return Map::new() };
    let activity = activity_data(record.activity.as_ref());
    complete(&mut job);
    let (id, record) = &job.minions[0];
    let MinionRecord { status, error, value, warnings, .. } = record;
    let host = Host::new(id.as_str(), record);
    let state = |state: &StateResult| {
        let mut details = data::timing(&host, state);
        details.extend(map! {
            "index" => state.schedule.index,
            "outcome" => OUTCOMES[outcome(state)],
            "comment" => &state.comment,
            "changes" => state.changes.clone().unwrap_or_default(),
            "warnings" => state.warnings.clone(),
        });
        details
    };
    let phases = host.phases.iter().filter(|&&(name, us)| us > 0 || name == phase::DELIVERY);
    let mut details = map! {
        "minion" => id.as_str(),
        "status" => status.name(),
        "error" => error.clone(),
        "warnings" => warnings.clone(),
        "return" => value.clone(),
        "wall_ms" => ms(host.wall_us),
        "phases" => phases.map(|&(name, us)| (name, ms(us))).collect::<Map>(),
        "states" => record.states.iter().map(state).collect::<Value>(),
    };
    details.extend(activity);
    details
}

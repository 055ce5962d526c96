//! A profile for people: the verdict first, and one screen in all.

use std::cmp::Reverse;
use std::fmt::Write;

use brine_console::{Table, describe_call, describe_counts};
use brine_proto::duration::describe_micros as time;
use brine_proto::glob;
use brine_proto::job::{Blocker, StateResult, Status};
use brine_proto::text::{count, one_line};
use serde::{Deserialize, Serialize};

use crate::causes::place;
use crate::timeline::{HOST_LEGEND, STATE_LEGEND, host_lane, state_lane};
use crate::{Host, Profile, Total};

const LANES: usize = 9;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    /// The length of each list.
    pub top: usize,
    /// Go into this minion's phases and states instead.
    pub minion: Option<String>,
    /// Go into the states whose ids match this glob instead, host by host.
    pub state: Option<String>,
    /// Predict the run with the states that match these globs parallel.
    pub if_parallel: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self { top: 5, minion: None, state: None, if_parallel: Vec::new() }
    }
}

impl Options {
    pub(crate) fn picks(&self, state: &StateResult) -> bool {
        self.if_parallel.iter().any(|pattern| glob::matches(pattern, &state.id))
    }
}

/// Fails if the options name a minion or a state that the job does not have.
pub fn render(profile: &Profile<'_>, options: &Options) -> Result<String, String> {
    let is_known = |pattern: &&String| profile.states.iter().any(|state| glob::matches(pattern, state.key.id));
    if let Some(unknown) = options.if_parallel.iter().chain(&options.state).find(|pattern| !is_known(pattern)) {
        return Err(format!("no state of this job has an id that matches `{unknown}`"));
    }
    if let Some(id) = &options.minion {
        let host =
            profile.hosts.iter().find(|host| host.id == id).ok_or_else(|| format!("{id} has not begun this job"))?;
        return Ok(one_host(host, options));
    }
    if let Some(pattern) = &options.state {
        return Ok(matching_states(profile, pattern, options));
    }
    let Some(slowest) = profile.hosts.first() else {
        return Ok(format!("{}\nNo minion has begun it.\n", headline(profile)));
    };
    let sections = [
        verdict(profile, slowest, options),
        crate::steps::text(&profile.steps, options.top),
        crate::parts::text(slowest, 2 * options.top),
        causes(profile, options),
        what_would_help(profile, options),
        slowest_states(profile, options),
        timeline(profile, options),
    ];
    Ok(sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n"))
}

fn share(part: u64, whole: u64) -> String {
    format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn indented(table: &Table) -> String {
    table.to_string().lines().flat_map(|line| ["  ", line, "\n"]).collect()
}

fn headline(profile: &Profile<'_>) -> String {
    let (spec, minions) = (&profile.job.spec, &profile.job.minions);
    let counts = Status::tally(minions.iter().map(|(_, record)| record.status));
    let verb = if minions.iter().any(|(_, record)| record.status.is_active()) { "has so far taken" } else { "took" };
    format!(
        "Job {} ({}) {verb} {}: {}.",
        spec.jid,
        describe_call(spec, 30),
        time(profile.wall_us()),
        describe_counts(&counts)
    )
}

fn verdict(profile: &Profile<'_>, host: &Host<'_>, options: &Options) -> String {
    let mut text = headline(profile) + "\n";
    if profile.hosts.len() > 1 {
        let _ = writeln!(text, "{} set that time; the median host took {}.", host.id, time(profile.median_wall_us()));
    }
    let mut phases: Vec<_> = host.phases.iter().filter(|(_, us)| *us * 100 >= host.wall_us).collect();
    phases.sort_by_key(|(_, us)| Reverse(*us));
    let phases: Vec<_> = phases
        .iter()
        .take(4)
        .map(|(name, us)| format!("{} {} ({})", one_line(name, 20), time(*us), share(*us, host.wall_us)))
        .collect();
    let _ = writeln!(text, "Its time went to {}.", phases.join(", "));

    let mut path = host.critical_path();
    if !path.is_empty() {
        let longest = if path.len() > options.top { ", the longest being" } else { "" };
        let _ = writeln!(text, "Its critical path has {}{longest}:", count(path.len(), "state"));
        path.sort_by_key(|state| Reverse(state.timing.duration_us));
        let mut table = Table::new(&[">", ">", "", "", ""]);
        for state in path.into_iter().take(options.top) {
            let took = state.timing.duration_us;
            table.row([
                time(took),
                share(took, host.wall_us),
                one_line(&state.id, 36),
                one_line(&state.shown_function(), 32),
                place(state),
            ]);
        }
        text += &indented(&table);
    }
    text
}

fn causes(profile: &Profile<'_>, options: &Options) -> String {
    let mut table = Table::new(&[">", ""]);
    for cause in profile.causes().into_iter().take(options.top) {
        table.row([time(cause.cost_us), cause.text]);
    }
    Some(indented(&table))
        .filter(|rows| !rows.is_empty())
        .map(|rows| format!("Causes, by what each cost:\n{rows}"))
        .unwrap_or_default()
}

fn what_would_help(profile: &Profile<'_>, options: &Options) -> String {
    let (wall_us, mut lines) = (profile.wall_us(), Vec::new());
    if !options.if_parallel.is_empty() {
        let predicted = profile.predict(&|state| options.picks(state));
        lines.push(format!(
            "{} with `parallel: true` on {}",
            time(predicted),
            one_line(&options.if_parallel.join(", "), 70)
        ));
    } else if let Some(advice) = profile.advice() {
        let ids: Vec<&str> = advice.states.iter().map(|state| state.key.id).collect();
        lines.push(format!(
            "{} with `parallel: true` on {}",
            time(advice.wall_us),
            one_line(&ids.join(", "), 20 * options.top.max(4) - 25)
        ));
    }
    let auto_us = profile.predict_auto();
    lines
        .extend((auto_us < wall_us - wall_us / 20).then(|| format!("{} with parallel=auto on the run", time(auto_us))));
    if lines.is_empty() {
        return String::new();
    }
    let cpu_us: u64 = profile.hosts[0].record.states.iter().map(|state| state.timing.cpu_us).sum();
    let cores = cpu_us.div_ceil(auto_us.max(1));
    let cores = if cores > 1 { format!(" That assumes {cores} free cores.") } else { String::new() };
    format!(
        "What would help: the run would take about\n  {}\n  Only declared requisites are known: undeclared dependencies are yours to check.{cores}\n",
        lines.join("\n  ")
    )
}

fn slowest_states(profile: &Profile<'_>, options: &Options) -> String {
    if profile.states.is_empty() {
        return String::new();
    }
    let mut table = Table::new(&["Slowest states", ">median", ">max", "slowest host", ">hosts", "source"]);
    for state in profile.states.iter().take(options.top) {
        let (id, host) = (format!("  {}", one_line(&state.key.label(), 30)), one_line(state.slowest_minion(), 24));
        table.row([
            id,
            time(state.median_us()),
            time(state.max_us()),
            host,
            state.runs.len().to_string(),
            place(state.slowest()),
        ]);
    }
    let totals = |totals: Vec<Total>| {
        let listed = totals
            .iter()
            .take(options.top.max(5) - 1)
            .map(|total| format!("{} {}", one_line(&total.name, 24), time(total.mean_us)));
        listed.collect::<Vec<_>>().join(", ")
    };
    format!(
        "{table}Per host, by SLS: {}\nPer host, by function: {}\n",
        totals(profile.totals_by_sls()),
        totals(profile.totals_by_function())
    )
}

fn timeline(profile: &Profile<'_>, options: &Options) -> String {
    let (hosts, mut text) = (&profile.hosts, String::new());
    let outliers = profile.outliers();
    if !outliers.is_empty() {
        let named: Vec<_> = outliers
            .iter()
            .take(options.top.max(5) - 2)
            .map(|host| format!("{} {}", one_line(host.id, 24), time(host.wall_us)))
            .collect();
        let others = if outliers.len() > named.len() {
            format!(" and {} more", outliers.len() - named.len())
        } else {
            String::new()
        };
        let _ = writeln!(text, "Outlier hosts: {}{others}", named.join(", "));
    }
    if hosts.len() > 1 {
        let starts = || hosts.iter().map(Host::start_us);
        let (first, last) = (starts().min().unwrap_or(0), starts().max().unwrap_or(0));
        let together = hosts.iter().all(|host| host.wall_us > last);
        let verdict = if together { "All hosts ran at the same time" } else { "Some hosts ended before others began" };
        let _ = writeln!(text, "{verdict}; their starts were {} apart.", time(last - first));
    }
    // Of a large fleet: the slowest, then the median and the quickest.
    let lanes = LANES.max(options.top);
    let shown: Vec<usize> = if hosts.len() <= lanes {
        (0..hosts.len()).collect()
    } else {
        (0..lanes - 2).chain([(hosts.len() / 2).max(lanes - 2), hosts.len() - 1]).collect()
    };
    let mut table = Table::new(&["", "", ">", ""]);
    for rank in shown {
        let note = if hosts.len() > lanes { format!("{} of {}", rank + 1, hosts.len()) } else { String::new() };
        table.row([
            one_line(hosts[rank].id, 16),
            host_lane(&hosts[rank], profile.wall_us()),
            time(hosts[rank].wall_us),
            note,
        ]);
    }
    text + &indented(&table) + "  " + HOST_LEGEND + "\n"
}

/// What a state waited for before it could start.
pub(crate) fn waited_for(host: &Host<'_>, state: &StateResult) -> Option<String> {
    let (index, blocker) = state.schedule.released_by.as_ref().filter(|_| state.timing.waited_us > 0)?;
    let other = host.state(*index).map_or("?", |other| &other.id);
    Some(match blocker {
        Blocker::Requisite | Blocker::Order => format!("requisite {other}"),
        Blocker::Lock(resource) => format!("lock on {resource}, held by {other}"),
        Blocker::Limit => "max_parallel".to_owned(),
    })
}

const BREAKDOWN: [&str; 7] = [">total", ">guards", ">work", ">retries", ">cpu", ">waited", "for"];

fn breakdown(host: &Host<'_>, state: &StateResult) -> impl Iterator<Item = String> {
    let timing = &state.timing;
    let parts = [
        timing.duration_us,
        timing.guards_us,
        timing.work_us(),
        timing.retries_us,
        timing.cpu_us,
        timing.waited_us + timing.lock_us,
    ];
    let reason = waited_for(host, state).or_else(|| (timing.lock_us > 0).then(|| "another run".to_owned()));
    parts
        .map(|us| if us == 0 { "-".to_owned() } else { time(us) })
        .into_iter()
        .chain([one_line(&reason.unwrap_or_default(), 50)])
}

fn one_host(host: &Host<'_>, options: &Options) -> String {
    let limit = 4 * options.top;
    let mut phases = Table::new(&["", ">", ">"]);
    for &(name, us) in &host.phases {
        phases.row([one_line(name, 30), time(us), share(us, host.wall_us)]);
        for (file, us) in
            host.renders().into_iter().take(options.top).filter(|_| name == brine_proto::job::phase::RENDER)
        {
            phases.row([format!("  {}", one_line(file, 60)), time(us)]);
            for (_, call, us) in host.template_calls().filter(|(within, ..)| *within == file).take(options.top) {
                phases.row([format!("    {}", one_line(call, 58)), time(us)]);
            }
        }
    }
    let mut text = format!("{} ({}) took {}:\n{}", host.id, host.record.status, time(host.wall_us), indented(&phases));
    text.extend(host.record.salt_note());
    let mut states: Vec<_> = host.record.states.iter().collect();
    if states.is_empty() {
        return text;
    }
    states.sort_by_key(|state| Reverse(state.timing.duration_us));
    states.truncate(limit);
    states.sort_by_key(|state| state.timing.started_us);
    let path = host.critical_path();
    let (mut parts, mut lanes) = (Table::new(&[&["state"], BREAKDOWN.as_slice()].concat()), Table::new(&["", ""]));
    for &state in &states {
        let mark = if path.iter().any(|on_path| std::ptr::eq(*on_path, state)) { '*' } else { ' ' };
        let name = format!("{mark} {}", one_line(&state.id, 30));
        parts.row([name.clone()].into_iter().chain(breakdown(host, state)));
        lanes.row([name, state_lane(host, state)]);
    }
    let _ = write!(
        text,
        "\nThe slowest {} of {}; * marks the critical path.\n{parts}\n{lanes}  {STATE_LEGEND}\n",
        states.len(),
        count(host.record.states.len(), "state")
    );
    text + &crate::parts::text(host, limit)
}

fn matching_states(profile: &Profile<'_>, pattern: &str, options: &Options) -> String {
    let describe = |state: &crate::StateStats<'_>| {
        let mut table = Table::new(&[&["minion"], BREAKDOWN.as_slice()].concat());
        for &(id, run) in state.runs.iter().take(4 * options.top) {
            let host = profile.hosts.iter().find(|host| host.id == id);
            table.row([id.to_owned()].into_iter().chain(host.into_iter().flat_map(|host| breakdown(host, run))));
        }
        let name = crate::causes::name_and_place(state.slowest());
        format!(
            "{name} on {}, median {}:\n{}",
            count(state.runs.len(), "host"),
            time(state.median_us()),
            indented(&table)
        )
    };
    profile
        .states
        .iter()
        .filter(|state| glob::matches(pattern, state.key.id))
        .take(options.top)
        .map(describe)
        .collect::<Vec<_>>()
        .join("\n")
}

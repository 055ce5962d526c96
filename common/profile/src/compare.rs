//! What changed between two runs.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use brine_console::Table;
use brine_proto::duration::{describe_micros as time, milliseconds as ms};
use brine_proto::job::{JobSpec, StateResult, is_state_run, phase};
use brine_proto::text::{count, one_line};
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use utoipa::ToSchema;

use crate::causes::place;
use crate::host::STILL_RUNNING;
use crate::{Host, Profile, StateKey, StateStats};

/// A smaller difference is noise: in microseconds, and as a fraction of the shorter time.
const NOTICEABLE_US: u64 = 20_000;
const NOTICEABLE_FRACTION: u64 = 5;

/// A file that differs between two snapshots.
#[derive(Clone, Serialize, ToSchema)]
pub struct FileChange {
    pub saltenv: String,
    pub path: String,
    /// `added`, `removed` or `changed`.
    pub change: &'static str,
}

/// A remote that gave two jobs different commits.
#[derive(Serialize, ToSchema)]
struct CommitChange {
    url: String,
    /// `states` or `pillar`.
    tree: &'static str,
    /// The environment, or each job's own with ` -> ` between them.
    environment: String,
    /// Null if the job had no commit of it.
    before: Option<String>,
    after: Option<String>,
}

/// Compares what the jobs used where they chose different environments, and otherwise every environment.
fn commit_changes(jobs: [&JobSpec; 2]) -> Vec<CommitChange> {
    let remotes: IndexSet<_> = jobs.iter().flat_map(|job| &job.remotes).map(|it| (&it.url, it.is_pillar)).collect();
    let mut changes = Vec::new();
    for (url, is_pillar) in remotes {
        let mounts = jobs
            .map(|job| job.remotes.iter().filter(|it| it.url == *url && it.is_pillar == is_pillar).collect::<Vec<_>>());
        let all = mounts.iter().flatten().flat_map(|it| &it.commits).map(|commit| [commit.environment.as_str(); 2]);
        let own = jobs.map(|job| job.environment(is_pillar));
        for names in if own[0] == own[1] { all.collect() } else { IndexSet::from([own]) } {
            let [before, after] =
                [0, 1].map(|side| mounts[side].iter().find_map(|it| Some(it.commit_of(names[side])?.id.clone())));
            let environment = if names[0] == names[1] { names[0].to_owned() } else { names.join(" -> ") };
            let tree = if is_pillar { "pillar" } else { "states" };
            changes.extend((before != after).then(|| CommitChange {
                url: url.clone(),
                tree,
                environment,
                before,
                after,
            }));
        }
    }
    changes
}

type Pair<'p, 'a> = (&'p StateStats<'a>, &'p StateStats<'a>);

/// A state that both jobs ran, on the host where its time moved most.
struct Shift<'p, 'a> {
    states: Pair<'p, 'a>,
    minion: &'a str,
    before_us: u64,
    after: &'a StateResult,
}

impl Shift<'_, '_> {
    fn after_us(&self) -> u64 {
        self.after.timing.duration_us
    }

    fn size_us(&self) -> u64 {
        self.before_us.abs_diff(self.after_us())
    }
}

pub struct Comparison<'p, 'a> {
    before: &'p Profile<'a>,
    after: &'p Profile<'a>,
    /// Each list has the largest first. A state may be slower on one host and faster on another.
    slower: Vec<Shift<'p, 'a>>,
    faster: Vec<Shift<'p, 'a>>,
    appeared: Vec<&'p StateStats<'a>>,
    went: Vec<&'p StateStats<'a>>,
    /// `None` if either job has no snapshot.
    files: Option<Vec<FileChange>>,
}

/// The key of a state across jobs. Its `names` may have only one entry in one of them.
fn keys_of<'a>(state: &StateStats<'a>) -> [StateKey<'a>; 2] {
    [state.key, StateKey { name: Some(&state.slowest().name), ..state.key }]
}

/// The runs whose duration is that of the state's work, slowest first. A job that is cut short fails its last state.
fn whole_runs<'a>(state: &StateStats<'a>, cut_short: &HashSet<&str>) -> Vec<(&'a str, &'a StateResult)> {
    let is_whole = |(host, run): &&(&str, &StateResult)| {
        let is_cut = run.has_failed() && cut_short.contains(host);
        !(is_cut || run.was_blocked() || run.comment == STILL_RUNNING)
    };
    state.runs.iter().filter(is_whole).copied().collect()
}

/// The noticeable shifts of a state. Each host is compared with itself, or else the slowest with the slowest.
fn shifts<'p, 'a>(states: Pair<'p, 'a>, cut_short: &[HashSet<&str>; 2]) -> Vec<Shift<'p, 'a>> {
    let (before, after) = (whole_runs(states.0, &cut_short[0]), whole_runs(states.1, &cut_short[1]));
    let earlier: HashMap<_, _> = before.iter().copied().collect();
    let mut pairs: Vec<_> = after.iter().filter_map(|run| Some((*earlier.get(run.0)?, *run))).collect();
    if pairs.is_empty() {
        pairs.extend(before.first().zip(after.first()).map(|((_, before), after)| (*before, *after)));
    }
    let shift = |(before, (minion, after)): (&StateResult, _)| Shift {
        states,
        minion,
        before_us: before.timing.duration_us,
        after,
    };
    let is_noticeable =
        |it: &Shift<'_, '_>| it.size_us() >= NOTICEABLE_US.max(it.before_us.min(it.after_us()) / NOTICEABLE_FRACTION);
    pairs.into_iter().map(shift).filter(is_noticeable).collect()
}

fn ran_all(host: &Host<'_>) -> bool {
    host.record.planned.is_some_and(|planned| host.record.states.len() >= planned as usize)
}

/// How many hosts began a state run and did not get through it.
fn unfinished(profile: &Profile<'_>) -> usize {
    profile.hosts.iter().filter(|host| is_state_run(&profile.job.spec.function) && !ran_all(host)).count()
}

/// The states of `own` that are unpaired, and that `other` would have shown if it had them.
fn only_in<'p, 'a>(
    own: &'p Profile<'a>,
    other: &Profile<'a>,
    paired: &HashSet<StateKey<'a>>,
) -> Vec<&'p StateStats<'a>> {
    let complete: HashSet<&str> = other.hosts.iter().filter(|host| ran_all(host)).map(|host| host.id).collect();
    let targeted: HashSet<&str> = other.job.minions.iter().map(|(id, _)| id.as_str()).collect();
    let are_apart = !own.hosts.iter().any(|host| targeted.contains(host.id));
    let is_certain = |state: &StateStats<'_>| {
        if are_apart { !complete.is_empty() } else { state.runs.iter().any(|(host, _)| complete.contains(host)) }
    };
    own.states.iter().filter(|state| !paired.contains(&state.key) && is_certain(state)).collect()
}

impl<'p, 'a> Comparison<'p, 'a> {
    pub fn new(before: &'p Profile<'a>, after: &'p Profile<'a>, files: Option<Vec<FileChange>>) -> Self {
        let earlier: HashMap<_, _> =
            before.states.iter().flat_map(|state| keys_of(state).map(|key| (key, state))).collect();
        let pair = |state| Some((*keys_of(state).iter().find_map(|key| earlier.get(key))?, state));
        let pairs: Vec<Pair<'_, '_>> = after.states.iter().filter_map(pair).collect();
        let cut_short = [before, after].map(|profile| {
            let hosts = profile.hosts.iter().filter(|host| host.record.error.is_some());
            hosts.map(|host| host.id).collect()
        });
        let (mut slower, mut faster) = (Vec::new(), Vec::new());
        for &states in &pairs {
            let (grown, shrunk): (Vec<_>, Vec<_>) =
                shifts(states, &cut_short).into_iter().partition(|it| it.after_us() > it.before_us);
            slower.extend(grown.into_iter().max_by_key(Shift::size_us));
            faster.extend(shrunk.into_iter().max_by_key(Shift::size_us));
        }
        for shifts in [&mut slower, &mut faster] {
            shifts.sort_by_key(|shift| Reverse(shift.size_us()));
        }
        let (old, new) = pairs.iter().map(|(old, new)| (old.key, new.key)).unzip();
        let (appeared, went) = (only_in(after, before, &new), only_in(before, after, &old));
        Self { before, after, slower, faster, appeared, went, files }
    }

    fn commits(&self) -> Vec<CommitChange> {
        commit_changes([&self.before.job.spec, &self.after.job.spec])
    }

    /// Each phase on the slowest host of either run.
    fn phases(&self) -> Vec<(&str, u64, u64)> {
        let Some((before, after)) = self.before.hosts.first().zip(self.after.hosts.first()) else { return Vec::new() };
        let held = Some(phase::ROLLOUT).filter(|name| before.phase_us(name) + after.phase_us(name) > 0);
        let names: IndexSet<_> =
            held.into_iter().chain(after.phases.iter().chain(&before.phases).map(|it| it.0)).collect();
        names.into_iter().map(|name| (name, before.phase_us(name), after.phase_us(name))).collect()
    }

    pub fn text(&self, top: usize) -> String {
        let mut text = String::new();
        for profile in [self.before, self.after] {
            let slowest = profile.hosts.first().map(|host| format!(", set by {}", host.id)).unwrap_or_default();
            let _ = writeln!(text, "Job {} took {}{slowest}.", profile.job.spec.jid, time(profile.wall_us()));
            if let hosts @ 1.. = unfinished(profile) {
                let _ = writeln!(text, "  It did not run all its states on {}.", count(hosts, "host"));
            }
        }
        for (name, before, after) in
            self.phases().into_iter().filter(|(_, before, after)| before.abs_diff(*after) >= NOTICEABLE_US)
        {
            let _ = writeln!(text, "  {}: {} -> {}", one_line(name, 30), time(before), time(after));
        }
        let mut section = |title: &str, headings: &[&str], rows: Vec<Vec<String>>| {
            let (mut table, total) =
                (Table::new(&[&[format!("{title} ({})", rows.len()).as_str()], headings].concat()), rows.len());
            rows.into_iter().take(top).for_each(|row| table.row(row));
            let others = if total > top { format!("  and {} more\n", total - top) } else { String::new() };
            let _ = if total > 0 { write!(text, "\n{table}{others}") } else { Ok(()) };
        };
        let id = |state: &StateStats<'_>| format!("  {}", one_line(&state.key.label(), 36));
        for (title, pairs) in [("Slower", &self.slower), ("Faster", &self.faster)] {
            let change = |before, after| format!("{} -> {}", time(before), time(after));
            let row = |shift: &Shift<'_, '_>| {
                let (before, after) = shift.states;
                let times = [change(shift.before_us, shift.after_us()), change(before.median_us(), after.median_us())];
                let [own, median] = times;
                vec![id(after), own, shift.minion.to_owned(), median, place(shift.after)]
            };
            section(title, &["time", "on", "median", "source"], pairs.iter().map(row).collect());
        }
        for (title, states) in [("Appeared", &self.appeared), ("Went", &self.went)] {
            let row = |state: &&StateStats<'_>| {
                vec![id(state), time(state.median_us()), time(state.max_us()), place(state.slowest())]
            };
            section(title, &[">median", ">max", "source"], states.iter().map(row).collect());
        }
        let file = |file: &FileChange| {
            vec![format!("  {}", one_line(&file.path, 70)), file.change.to_owned(), one_line(&file.saltenv, 20)]
        };
        let (commits, short) = (self.commits(), |id: &Option<String>| {
            id.as_deref().map_or("none".to_owned(), |id| id.chars().take(12).collect())
        });
        let commit = |it: &CommitChange| {
            let ids = format!("{} -> {}", short(&it.before), short(&it.after));
            vec![format!("  {}", one_line(&it.url, 70)), it.tree.to_owned(), one_line(&it.environment, 40), ids]
        };
        section("Commits that differ", &["", "", ""], commits.iter().map(commit).collect());
        section("Files that differ", &["", ""], self.files.iter().flatten().map(file).collect());
        if [self.slower.len(), self.faster.len(), self.appeared.len(), self.went.len()] == [0; 4]
            && unfinished(self.before) + unfinished(self.after) == 0
        {
            text += "\nBoth ran the same states, in about the same time each.\n";
        }
        text + match &self.files {
            None => "\nThe trees cannot be compared: a job has no snapshot.\n",
            Some(files) if files.is_empty() && commits.is_empty() => {
                "\nBoth ran the same tree. Pillar is not kept, and may have differed.\n"
            }
            Some(_) => "",
        }
    }

    pub fn data(&self) -> ComparisonData {
        let times = |state: &StateStats<'_>| Times { p50_ms: ms(state.median_us()), max_ms: ms(state.max_us()) };
        let name = |state: &StateStats<'_>, minion: &str, run: &StateResult| StateName {
            id: state.key.id.to_owned(),
            sls: state.key.sls.to_owned(),
            label: state.key.label(),
            file: run.file.clone(),
            line: run.line,
            minion: minion.to_owned(),
            index: run.schedule.index,
        };
        let pair = |shift: &Shift<'_, '_>| ChangedState {
            name: name(shift.states.1, shift.minion, shift.after),
            before_ms: ms(shift.before_us),
            after_ms: ms(shift.after_us()),
            before: times(shift.states.0),
            after: times(shift.states.1),
        };
        let single = |state: &&StateStats<'_>| SingleState {
            name: name(state, state.slowest_minion(), state.slowest()),
            times: times(state),
        };
        let job = |profile: &Profile<'_>| ComparedJob {
            jid: profile.job.spec.jid.to_string(),
            wall_ms: ms(profile.wall_us()),
            hosts: profile.hosts.len(),
            unfinished: unfinished(profile),
        };
        let phase = |(name, before, after): (&str, u64, u64)| {
            (name.to_owned(), PhaseTimes { before_ms: ms(before), after_ms: ms(after) })
        };
        ComparisonData {
            before: job(self.before),
            after: job(self.after),
            phases: self.phases().into_iter().map(phase).collect(),
            slower: self.slower.iter().map(pair).collect(),
            faster: self.faster.iter().map(pair).collect(),
            appeared: self.appeared.iter().map(single).collect(),
            went: self.went.iter().map(single).collect(),
            commits: self.commits(),
            files: self.files.clone(),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Comparison)]
pub struct ComparisonData {
    before: ComparedJob,
    after: ComparedJob,
    phases: IndexMap<String, PhaseTimes>,
    slower: Vec<ChangedState>,
    faster: Vec<ChangedState>,
    appeared: Vec<SingleState>,
    went: Vec<SingleState>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    commits: Vec<CommitChange>,
    /// Null if either job has no snapshot.
    files: Option<Vec<FileChange>>,
}

#[derive(Serialize, ToSchema)]
struct ComparedJob {
    jid: String,
    wall_ms: f64,
    /// How many began the job, and how many of those did not run all its states.
    hosts: usize,
    unfinished: usize,
}

#[derive(Serialize, ToSchema)]
struct PhaseTimes {
    before_ms: f64,
    after_ms: f64,
}

#[derive(Serialize, ToSchema)]
struct StateName {
    id: String,
    sls: String,
    /// The id, with the name of an entry of `names`.
    label: String,
    file: String,
    line: u32,
    /// The host on which the difference is largest, and the state's index there.
    minion: String,
    index: u32,
}

#[derive(Serialize, ToSchema)]
struct Times {
    p50_ms: f64,
    max_ms: f64,
}

/// A state that both jobs ran.
#[derive(Serialize, ToSchema)]
struct ChangedState {
    #[serde(flatten)]
    name: StateName,
    /// On `minion`.
    before_ms: f64,
    after_ms: f64,
    /// Over all hosts.
    before: Times,
    after: Times,
}

/// A state that only one of the jobs ran.
#[derive(Serialize, ToSchema)]
struct SingleState {
    #[serde(flatten)]
    name: StateName,
    #[serde(flatten)]
    times: Times,
}

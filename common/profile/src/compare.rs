//! What changed between two runs.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use brine_console::Table;
use brine_proto::duration::{describe_micros as time, milliseconds as ms};
use brine_proto::job::JobSpec;
use brine_proto::text::one_line;
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use utoipa::ToSchema;

use crate::causes::place;
use crate::{Profile, StateStats};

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

pub struct Comparison<'p, 'a> {
    before: &'p Profile<'a>,
    after: &'p Profile<'a>,
    /// Each list has the largest first.
    slower: Vec<Pair<'p, 'a>>,
    faster: Vec<Pair<'p, 'a>>,
    appeared: Vec<&'p StateStats<'a>>,
    went: Vec<&'p StateStats<'a>>,
    /// `None` if either job has no snapshot.
    files: Option<Vec<FileChange>>,
}

/// How much longer a state took, on the median host or the slowest, if that is noticeable.
fn growth(before: &StateStats<'_>, after: &StateStats<'_>) -> Option<u64> {
    let grew = |before: u64, after: u64| {
        after.checked_sub(before).filter(|&more| more >= NOTICEABLE_US.max(before / NOTICEABLE_FRACTION))
    };
    grew(before.median_us(), after.median_us()).max(grew(before.max_us(), after.max_us()))
}

impl<'p, 'a> Comparison<'p, 'a> {
    pub fn new(before: &'p Profile<'a>, after: &'p Profile<'a>, files: Option<Vec<FileChange>>) -> Self {
        let earlier: HashMap<_, _> = before.states.iter().map(|state| (state.key, state)).collect();
        let later: HashSet<_> = after.states.iter().map(|state| state.key).collect();
        let ranked = |measure: fn(Pair<'_, '_>) -> Option<u64>| {
            let pairs = after.states.iter().filter_map(|state| Some((*earlier.get(&state.key)?, state)));
            let mut pairs: Vec<_> = pairs.filter(|&pair| measure(pair).is_some()).collect();
            pairs.sort_by_key(|&pair| Reverse(measure(pair)));
            pairs
        };
        Self {
            slower: ranked(|(before, after)| growth(before, after)),
            faster: ranked(|(before, after)| growth(after, before).filter(|_| growth(before, after).is_none())),
            appeared: after.states.iter().filter(|state| !earlier.contains_key(&state.key)).collect(),
            went: before.states.iter().filter(|state| !later.contains(&state.key)).collect(),
            before,
            after,
            files,
        }
    }

    fn commits(&self) -> Vec<CommitChange> {
        commit_changes([&self.before.job.spec, &self.after.job.spec])
    }

    /// Each phase on the slowest host of either run.
    fn phases(&self) -> Vec<(&str, u64, u64)> {
        let Some((before, after)) = self.before.hosts.first().zip(self.after.hosts.first()) else { return Vec::new() };
        after.phases.iter().map(|&(name, us)| (name, before.phase_us(name), us)).collect()
    }

    pub fn text(&self, top: usize) -> String {
        let mut text = String::new();
        for profile in [self.before, self.after] {
            let slowest = profile.hosts.first().map(|host| format!(", set by {}", host.id)).unwrap_or_default();
            let _ = writeln!(text, "Job {} took {}{slowest}.", profile.job.spec.jid, time(profile.wall_us()));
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
        let id = |state: &StateStats<'_>| format!("  {}", one_line(state.key.id, 36));
        for (title, pairs) in [("Slower", &self.slower), ("Faster", &self.faster)] {
            let change = |before, after| format!("{} -> {}", time(before), time(after));
            let row = |(before, after): &Pair<'_, '_>| {
                let times = [change(before.median_us(), after.median_us()), change(before.max_us(), after.max_us())];
                [id(after)]
                    .into_iter()
                    .chain(times)
                    .chain([after.slowest_minion().to_owned(), place(after.slowest())])
                    .collect()
            };
            section(title, &["median", "max", "slowest host", "source"], pairs.iter().map(row).collect());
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
        if [self.slower.len(), self.faster.len(), self.appeared.len(), self.went.len()] == [0; 4] {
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
        let name = |state: &StateStats<'_>| StateName {
            id: state.key.id.to_owned(),
            sls: state.key.sls.to_owned(),
            line: state.slowest().line,
        };
        let pair = |(before, after): &Pair<'_, '_>| ChangedState {
            name: name(after),
            before: times(before),
            after: times(after),
        };
        let single = |state: &&StateStats<'_>| SingleState { name: name(state), times: times(state) };
        let job = |profile: &Profile<'_>| ComparedJob {
            jid: profile.job.spec.jid.to_string(),
            wall_ms: ms(profile.wall_us()),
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
    line: u32,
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

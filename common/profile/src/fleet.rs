//! The same state, SLS or function across all hosts.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use brine_proto::job::StateResult;

use crate::{Host, Profile};

/// Identifies a state across hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StateKey<'a> {
    pub sls: &'a str,
    pub id: &'a str,
    pub module: &'a str,
    pub function: &'a str,
    /// Present only where `names` has made several states of one declaration, since a name often contains the host's.
    pub name: Option<&'a str>,
    /// Tells apart the entries of `names` that are equal.
    pub ordinal: u32,
}

impl<'a> StateKey<'a> {
    fn of_declaration(state: &'a StateResult) -> Self {
        Self {
            sls: &state.sls,
            id: &state.id,
            module: &state.module,
            function: &state.function,
            name: None,
            ordinal: 0,
        }
    }

    /// The id, with the name if that is needed to tell the state from others.
    pub fn label(&self) -> String {
        self.name.map_or_else(|| self.id.to_owned(), |name| format!("{} ({name})", self.id))
    }
}

pub struct StateStats<'a> {
    pub key: StateKey<'a>,
    /// Each host's run of it, slowest first.
    pub runs: Vec<(&'a str, &'a StateResult)>,
}

impl<'a> StateStats<'a> {
    pub fn slowest(&self) -> &'a StateResult {
        self.runs[0].1
    }

    pub fn slowest_minion(&self) -> &'a str {
        self.runs[0].0
    }

    pub fn max_us(&self) -> u64 {
        self.slowest().timing.duration_us
    }

    /// With an even number of runs, this is the lower of the middle two.
    pub fn median_us(&self) -> u64 {
        self.runs[self.runs.len() / 2].1.timing.duration_us
    }
}

/// The declarations of which some host has run several states.
fn declarations_with_names<'a>(hosts: &[Host<'a>]) -> HashSet<StateKey<'a>> {
    let (mut several, mut seen) = (HashSet::new(), HashSet::new());
    for host in hosts {
        seen.clear();
        several.extend(host.record.states.iter().map(StateKey::of_declaration).filter(|key| !seen.insert(*key)));
    }
    several
}

pub(crate) fn state_stats<'a>(hosts: &[Host<'a>]) -> Vec<StateStats<'a>> {
    let mut places: HashMap<StateKey<'a>, usize> = HashMap::new();
    let mut stats: Vec<StateStats<'a>> = Vec::new();
    let mut ordinals: HashMap<usize, u32> = HashMap::new();
    let several = declarations_with_names(hosts);
    for host in hosts {
        ordinals.clear();
        for state in &host.record.states {
            let mut place_of = |key| {
                *places.entry(key).or_insert_with(|| {
                    stats.push(StateStats { key, runs: Vec::new() });
                    stats.len() - 1
                })
            };
            let mut key = StateKey::of_declaration(state);
            key.name = several.contains(&key).then_some(state.name.as_str());
            let first = place_of(key);
            let ordinal = *ordinals.entry(first).and_modify(|ordinal| *ordinal += 1).or_insert(0);
            let place = if ordinal == 0 { first } else { place_of(StateKey { ordinal, ..key }) };
            stats[place].runs.push((host.id, state));
        }
    }
    for state in &mut stats {
        state.runs.sort_by_cached_key(|(_, run)| Reverse(run.timing.duration_us));
    }
    stats.sort_by_key(|state| Reverse(state.max_us()));
    stats
}

/// The time of a group of states, as an average over the hosts that ran any of them.
pub struct Total {
    pub name: String,
    pub mean_us: u64,
    pub states: usize,
}

impl Profile<'_> {
    pub fn totals_by_sls(&self) -> Vec<Total> {
        self.totals(|key| key.sls.to_owned())
    }

    pub fn totals_by_function(&self) -> Vec<Total> {
        self.totals(|key| format!("{}.{}", key.module, key.function))
    }

    fn totals(&self, group: impl Fn(&StateKey<'_>) -> String) -> Vec<Total> {
        let mut groups: HashMap<String, Vec<&StateStats<'_>>> = HashMap::new();
        for state in &self.states {
            groups.entry(group(&state.key)).or_default().push(state);
        }
        let total = |(name, states): (String, Vec<&StateStats<'_>>)| {
            let runs = || states.iter().flat_map(|state| &state.runs);
            let hosts: HashSet<_> = runs().map(|(host, _)| host.as_ptr()).collect();
            let sum: u128 = runs().map(|(_, run)| u128::from(run.timing.duration_us)).sum();
            Total { name, mean_us: (sum / hosts.len() as u128) as u64, states: states.len() }
        };
        let mut totals: Vec<Total> = groups.into_iter().map(total).collect();
        totals.sort_by(|one, other| other.mean_us.cmp(&one.mean_us).then_with(|| one.name.cmp(&other.name)));
        totals
    }
}

//! Groups the minions that differ alike.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use brine_master_api::views::{CompileError, Diff, DiffGroup, ServiceAction, ServiceDiff, StateDiff, Unknown};
use brine_proto::{Digest, MinionId};
use serde::{Deserialize, Serialize};

use super::minion::MinionDiff;

/// Hashes of a minion's differences, without the unchanged lines around those in files.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Likeness {
    exact: Digest,
    /// This one is also without the minion's own name.
    pub(super) loose: Digest,
}

impl Default for Likeness {
    fn default() -> Self {
        Self { exact: Digest::of(&[]), loose: Digest::of(&[]) }
    }
}

impl Likeness {
    pub(super) fn of(states: &[StateDiff], minion: &MinionId) -> Self {
        let mut states = states.to_vec();
        for file in states.iter_mut().flat_map(|state| &mut state.files) {
            file.diff = file.diff.split_inclusive('\n').filter(|line| !line.starts_with([' ', '@'])).collect();
        }
        let (text, id) = (serde_json::to_string(&states).unwrap_or_default(), minion.as_str());
        let without_name = without_word(&without_word(&text, id), id.split('.').next().unwrap_or(id));
        Self { exact: Digest::of(text.as_bytes()), loose: Digest::of(without_name.as_bytes()) }
    }
}

fn without_word(text: &str, word: &str) -> String {
    let (mut result, mut done) = (String::new(), 0);
    for (start, _) in text.match_indices(word) {
        let (before, after) = (&text[..start], &text[start + word.len()..]);
        if (!before.ends_with(char::is_alphanumeric) || before.ends_with("\\n"))
            && !after.starts_with(char::is_alphanumeric)
        {
            result.extend([&text[done..start], "\0"]);
            done = start + word.len();
        }
    }
    result + &text[done..]
}

/// Takes the minions in any order, and keeps one copy of each distinct difference.
#[derive(Default)]
pub struct Groups {
    by_exact_hash: HashMap<Digest, (Digest, DiffGroup)>,
    unchanged: Vec<String>,
    uncertain: Vec<String>,
    services: BTreeMap<ServiceAction, Vec<String>>,
    possible_errors: BTreeMap<String, Vec<String>>,
    errors: BTreeMap<(String, String), Vec<String>>,
    unknown: BTreeMap<String, Vec<String>>,
}

/// The states that are shown are those of the first minion.
fn join(group: &mut DiffGroup, mut other: DiffGroup) {
    if other.minions.first() < group.minions.first() {
        std::mem::swap(group, &mut other);
    }
    group.minions.append(&mut other.minions);
}

impl Groups {
    pub fn add(&mut self, minion: &MinionId, diff: MinionDiff) {
        let MinionDiff { states, likeness, errors, possible_errors, unknown, may_change } = diff;
        let id = minion.to_string();
        unknown.into_iter().for_each(|what| self.unknown.entry(what).or_default().push(id.clone()));
        possible_errors.into_iter().for_each(|error| self.possible_errors.entry(error).or_default().push(id.clone()));
        for service in states.iter().filter_map(|state| state.service.clone()) {
            self.services.entry(service).or_default().push(id.clone());
        }
        if !errors.is_empty() {
            errors.into_iter().for_each(|error| self.errors.entry(error).or_default().push(id.clone()));
        } else if states.is_empty() {
            if may_change { &mut self.uncertain } else { &mut self.unchanged }.push(id);
        } else if let Some((loose, group)) = self.by_exact_hash.get_mut(&likeness.exact) {
            *loose = likeness.exact;
            join(group, DiffGroup { minions: vec![id], states });
        } else {
            self.by_exact_hash.insert(likeness.exact, (likeness.loose, DiffGroup { minions: vec![id], states }));
        }
    }

    /// `labels` say what the two sides are.
    pub fn finish(self, [from, to]: [String; 2], warnings: Vec<String>) -> Diff {
        let sorted = |mut minions: Vec<String>| {
            minions.sort();
            minions.dedup();
            minions
        };
        // Minions that are each alone in a group may differ only by their own names.
        let mut merged: HashMap<Digest, DiffGroup> = HashMap::new();
        for (exact, (loose, group)) in self.by_exact_hash {
            let key = if group.minions.len() == 1 { loose } else { exact };
            match merged.get_mut(&key) {
                Some(known) => join(known, group),
                None => drop(merged.insert(key, group)),
            }
        }
        let mut groups: Vec<_> =
            merged.into_values().map(|group| DiffGroup { minions: sorted(group.minions), ..group }).collect();
        groups.sort_by_cached_key(|group| (Reverse(group.minions.len()), group.minions.first().cloned()));
        let error = |((side, error), minions)| CompileError { side, error, minions: sorted(minions) };
        let (services, possible_errors, unknown) =
            (self.services.into_iter(), self.possible_errors.into_iter(), self.unknown.into_iter());
        Diff {
            from,
            to,
            groups,
            unchanged: sorted(self.unchanged),
            uncertain: sorted(self.uncertain),
            services: services.map(|(service, minions)| ServiceDiff { service, minions: sorted(minions) }).collect(),
            errors: self.errors.into_iter().map(error).collect(),
            possible_errors: possible_errors.map(|(text, minions)| error((("to".to_owned(), text), minions))).collect(),
            unknown: unknown.map(|(what, minions)| Unknown { what, minions: sorted(minions) }).collect(),
            warnings,
        }
    }
}

//! The baseline of the last highstate, as the daemon keeps it: its states, and the paths that stand for them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::time::Instant;

use brine_api::watch::{Extent, Watch};
use brine_run::drift::Changes;
use serde_bytes::ByteBuf;

use super::paths::Paths;
use super::tracker::Tracked;
use crate::drift::{PackedBaseline, Record};

pub(super) struct Watched {
    pub(super) record: Record,
    pub(super) packed: ByteBuf,
    pub(super) states: Vec<Tracked>,
    pub(super) paths: Paths,
    /// For each of the paths' targets, the places in `states` of those that it concerns, and whether it is their own.
    concerned: Vec<Vec<(usize, bool)>>,
}

impl Watched {
    /// A highstate mostly manages what the last one did, so the `earlier` watches are kept if they can be.
    pub(super) fn new(baseline: PackedBaseline, earlier: Option<Paths>, data_dir: &Path) -> std::io::Result<Self> {
        let (PackedBaseline { record, states, packed }, now) = (baseline, Instant::now());
        // This one concerns no state. It changes with `state.disable` and `state.enable`.
        let mut by_target = BTreeMap::from([(
            Watch::new(brine_builtin::grains::persisted::path(data_dir), Extent::Content),
            Vec::new(),
        )]);
        let mut tracked = Vec::with_capacity(states.len());
        for (place, state) in states.into_iter().enumerate() {
            let mut own = Tracked::new(state.index, state.key, state.watched.settles_slowly, now);
            own.subject = state.subject;
            if state.is_doubtful {
                own.is_doubtful = true;
                own.check_soon(now);
            }
            tracked.push(own);
            let targets = state
                .watched
                .own
                .into_iter()
                .map(|it| (it, true))
                .chain(state.watched.shared.into_iter().map(|it| (it, false)));
            targets.for_each(|(target, is_own)| {
                by_target.entry(target).or_insert_with(|| Vec::with_capacity(1)).push((place, is_own))
            });
        }
        let (targets, concerned): (Vec<_>, _) = by_target.into_iter().unzip();
        let kept = earlier.filter(|paths| paths.targets == targets && paths.trouble.is_none());
        let mut paths = kept.map_or_else(|| Paths::new(targets), Ok)?;
        paths.touched();
        Ok(Self { record, packed, states: tracked, paths, concerned })
    }

    pub(super) fn note_touches(&mut self, is_in_run: bool) {
        let now = Instant::now();
        for target in self.paths.touched() {
            if self.concerned[target].is_empty() {
                self.check_drifted();
            }
            self.concerned[target].iter().for_each(|(place, _)| self.states[*place].touch(is_in_run, now));
        }
    }

    pub(super) fn check_drifted(&mut self) {
        self.states.iter_mut().filter(|state| state.has_drifted()).for_each(|state| state.check_soon(Instant::now()));
    }

    /// What another state run has changed is as the operator wants it, even where the highstate said otherwise.
    pub(super) fn note_own_changes(&mut self, Changes { paths, has_others, .. }: &Changes) {
        for (target, concerned) in self.paths.targets.iter().zip(&self.concerned) {
            let is_named = paths.iter().any(|path| path.starts_with(&target.path) || target.path.starts_with(path));
            for &(place, is_own) in concerned {
                let state = &mut self.states[place];
                // What had drifted before stays so, unless the run has dealt with that very thing.
                let may_be_superseded = if state.has_drifted() { is_named && is_own } else { is_named || *has_others };
                state.is_doubtful |= state.was_touched_in_run && may_be_superseded;
            }
        }
    }

    /// An edit that another run has accepted, such as a hotfix that is now in the tree, is no drift. Says whether there may be one.
    pub(super) fn note_confirmed(&mut self, subjects: &HashSet<u64>) -> bool {
        let confirmed =
            self.states.iter_mut().filter(|state| state.may_have_drifted() && subjects.contains(&state.subject));
        confirmed.fold(false, |_, state| {
            state.is_doubtful = true;
            state.check_soon(Instant::now());
            true
        })
    }

    /// These states and those that manage one of their paths, which a repair of the first may undo. The result is places in the baseline.
    pub(super) fn with_neighbours(&self, places: &[usize]) -> Vec<usize> {
        let mut by_path: HashMap<&Path, Vec<usize>> = HashMap::new();
        for (target, concerned) in self.paths.targets.iter().zip(&self.concerned) {
            by_path
                .entry(&target.path)
                .or_default()
                .extend(concerned.iter().filter(|(_, is_own)| *is_own).map(|(place, _)| place));
        }
        let neighbours = by_path
            .into_values()
            .filter(|group| group.iter().any(|place| places.binary_search(place).is_ok()))
            .flatten();
        let all = places.iter().copied().chain(neighbours).map(|place| &self.states[place]);
        all.filter(|state| state.is_watched).map(|state| state.index).collect()
    }
}

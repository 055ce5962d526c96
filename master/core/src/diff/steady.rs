//! Takes out what is different in every render, such as a time or a random number, so that it passes for no change.

use std::collections::BTreeMap;

use brine_api::Supplied;
use brine_proto::Value;
use brine_run::outline::{Outline, OutlinedState};

use super::compare::{has_same_content, pair};

const MASK: &str = "(differs in every run)";

/// Where a state's two renders differ.
#[derive(Default)]
struct Unsteady {
    arguments: Vec<Value>,
    /// The position of each file, with the numbers of the lines. There are none if the lines do not correspond.
    files: Vec<(usize, Vec<usize>)>,
}

fn lines(file: &Supplied) -> Vec<Vec<u8>> {
    file.content.load().unwrap_or_default().split_inclusive(|byte| *byte == b'\n').map(<[u8]>::to_vec).collect()
}

impl Unsteady {
    fn between(first: &OutlinedState, again: &OutlinedState) -> Self {
        let differing = first
            .state
            .arguments
            .iter()
            .filter(|(name, value)| again.state.arguments.entries().get(*name) != Some(value));
        let files =
            first.files.iter().zip(&again.files).enumerate().filter(|(_, (one, other))| !has_same_content(one, other));
        let files = files.map(|(position, (one, other))| {
            let (one, other) = (lines(one), lines(other));
            (position, (0..one.len()).filter(|line| one.len() == other.len() && one[*line] != other[*line]).collect())
        });
        Self { arguments: differing.map(|(name, _)| name.clone()).collect(), files: files.collect() }
    }

    fn mask(&self, outlined: &mut OutlinedState, has_same_layout: impl Fn(usize) -> bool) {
        for name in &self.arguments {
            outlined.state.arguments.entries_mut().get_mut(name).into_iter().for_each(|value| *value = MASK.into());
        }
        for (position, numbers) in self.files.iter().filter(|(position, _)| has_same_layout(*position)) {
            let (file, masked) = (&mut outlined.files[*position], format!("{MASK}\n").into_bytes());
            let mut text = if numbers.is_empty() { vec![masked.clone()] } else { lines(file) };
            text.iter_mut()
                .enumerate()
                .filter(|(number, _)| numbers.contains(number))
                .for_each(|(_, line)| line.clone_from(&masked));
            file.content = text.concat().into();
        }
    }
}

/// `again` is a second render of each side. Returns the IDs of the states that had anything taken out, each with
/// whether that was a whole file.
pub(super) fn mask(sides: &mut [Outline; 2], again: &[Outline; 2]) -> BTreeMap<String, bool> {
    let unsteady = [0, 1].map(|side| {
        let pairs = sides[side].states.iter().zip(pair([&again[side], &sides[side]]));
        let between =
            |(first, pair): (_, Option<usize>)| pair.map(|it| Unsteady::between(first, &again[side].states[it]));
        pairs.map(between).map(Option::unwrap_or_default).collect::<Vec<_>>()
    });
    let mut ids = BTreeMap::new();
    for (new, old) in pair(sides.each_ref()).into_iter().enumerate() {
        let members: Vec<_> = old.map(|old| (0, old)).into_iter().chain([(1, new)]).collect();
        for &(side, index) in &members {
            let found = &unsteady[side][index];
            if found.arguments.is_empty() && found.files.is_empty() {
                continue;
            }
            *ids.entry(sides[side].states[index].state.id.clone()).or_default() |=
                found.files.iter().any(|(_, numbers)| numbers.is_empty());
            // A clock may tick between the sides, and so show in the two renders of only one of them.
            let counts: Vec<_> = sides[side].states[index].files.iter().map(|file| lines(file).len()).collect();
            for &(other_side, other) in &members {
                let outlined = &mut sides[other_side].states[other];
                let own: Vec<_> = outlined.files.iter().map(|file| lines(file).len()).collect();
                found.mask(outlined, |position| own.get(position) == counts.get(position));
            }
        }
    }
    ids
}

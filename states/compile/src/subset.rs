//! Parts of a graph, such as the one that `state.sls_id` runs.

use crate::{Graph, Groups, RequisiteKind, State};

impl Graph {
    /// The states with that ID, and all that their requisites lead to; `None` if no state has the ID.
    pub fn only_id(self, id: &str) -> Option<Self> {
        let mut pending: Vec<usize> = (0..self.states.len()).filter(|&index| self.states[index].id == id).collect();
        pending.first()?;
        let mut kept = vec![false; self.states.len()];
        let groups = Groups::of(&self.states);
        let mut followed = vec![false; groups.count()];
        while let Some(index) = pending.pop() {
            if !std::mem::replace(&mut kept[index], true) {
                let state = &self.states[index];
                let needed = state.requisites.iter().filter(|requisite| requisite.kind != RequisiteKind::Listen);
                pending.extend(needed.map(|requisite| requisite.target).chain(state.after.iter().copied()));
                let new = state.required_groups.iter().filter(|&&group| !std::mem::replace(&mut followed[group], true));
                pending.extend(new.flat_map(|&group| groups.members(group)));
            }
        }
        Some(Self { warnings: self.warnings, ..Self::part_of(&self.states, &kept) })
    }

    /// The marked states, without their requisites on any others.
    pub fn part_of(states: &[State], kept: &[bool]) -> Self {
        let position: Vec<usize> = kept
            .iter()
            .scan(0, |count, &is_kept| Some(std::mem::replace(count, *count + usize::from(is_kept))))
            .collect();
        let mut states: Vec<_> =
            states.iter().zip(kept).filter(|(_, is_kept)| **is_kept).map(|(state, _)| state.clone()).collect();
        for state in &mut states {
            state.requisites.retain(|requisite| kept[requisite.target]);
            state.requisites.iter_mut().for_each(|requisite| requisite.target = position[requisite.target]);
            for others in [&mut state.after, &mut state.listeners] {
                *others = others.iter().filter(|other| kept[**other]).map(|other| position[*other]).collect();
            }
        }
        Self { states, warnings: Vec::new() }
    }
}

//! The states that a `require: sls:` names. The states that require the same file share one group, so that two large
//! files make a link for each state, and not for each pair.

use crate::{Requisite, RequisiteKind, State};

/// The members of each group, in the order of the run.
#[derive(Clone, Debug, Default)]
pub struct Groups(Vec<Vec<usize>>);

impl Groups {
    pub fn of(states: &[State]) -> Self {
        let numbers = states.iter().flat_map(|state| state.groups.iter().chain(&state.required_groups));
        let mut members = vec![Vec::new(); numbers.max().map_or(0, |last| last + 1)];
        for (index, state) in states.iter().enumerate() {
            state.groups.iter().for_each(|&group| members[group].push(index));
        }
        Self(members)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn members(&self, group: usize) -> &[usize] {
        &self.0[group]
    }

    /// The members of the groups that a state requires.
    pub fn required_by<'a>(&'a self, state: &'a State) -> impl Iterator<Item = usize> + 'a {
        state.required_groups.iter().flat_map(|&group| self.members(group)).copied()
    }

    /// All of a state's requisites, with one for each member of a group.
    pub fn requisites<'a>(&'a self, state: &'a State) -> impl Iterator<Item = Requisite> + 'a {
        let required = self.required_by(state).map(|target| Requisite { kind: RequisiteKind::Require, target });
        state.requisites.iter().copied().chain(required)
    }
}

//! What a run works out once for each group of a `require: sls:`, and shares among the states that need it.

use std::sync::{Arc, OnceLock};

use brine_api::Neighbour;
use brine_compile::{Groups, Requisite, RequisiteKind, State};

use crate::lifecycle::Settled;
use crate::run::{Run, as_neighbour};

pub(crate) struct Group {
    members: Vec<usize>,
    /// The states that require it.
    dependants: Vec<usize>,
    failed: OnceLock<Vec<usize>>,
    /// The members, and then the dependants.
    neighbours: [OnceLock<Arc<[Neighbour]>>; 2],
}

impl Group {
    pub(crate) fn all_of(states: &[State]) -> Vec<Self> {
        let groups = Groups::of(states);
        let empty = |group| {
            let (dependants, failed, neighbours) = Default::default();
            Self { members: groups.members(group).to_vec(), dependants, failed, neighbours }
        };
        let mut all: Vec<Self> = (0..groups.count()).map(empty).collect();
        for (index, state) in states.iter().enumerate() {
            state.required_groups.iter().for_each(|&group| all[group].dependants.push(index));
        }
        all
    }

    pub(crate) fn members(&self, states: &[State]) -> Arc<[Neighbour]> {
        self.neighbours[0].get_or_init(|| self.members.iter().map(|&it| as_neighbour(&states[it])).collect()).clone()
    }

    pub(crate) fn dependants(&self, states: &[State]) -> Arc<[Neighbour]> {
        self.neighbours[1].get_or_init(|| self.dependants.iter().map(|&it| as_neighbour(&states[it])).collect()).clone()
    }

    /// `None` until all the members have ended.
    fn failed(&self, run: &Run) -> Option<&[usize]> {
        if self.failed.get().is_none() && self.members.iter().rev().any(|&member| run.settled(member).is_none()) {
            return None;
        }
        let has_failed = |member: &usize| run.settled(*member).is_some_and(Settled::failed);
        Some(self.failed.get_or_init(|| self.members.iter().copied().filter(has_failed).collect()))
    }
}

impl Run {
    pub(crate) fn groups_have_ended(&self, index: usize) -> bool {
        self.graph.states[index].required_groups.iter().all(|&group| self.groups[group].failed(self).is_some())
    }

    /// The requisites that decide whether a state runs. Of a group, only the members that failed do.
    pub(crate) fn deciding_requisites(&self, index: usize) -> Vec<Requisite> {
        let state = &self.graph.states[index];
        let failed = state.required_groups.iter().filter_map(|&group| self.groups[group].failed(self)).flatten();
        let failed = failed.map(|&target| Requisite { kind: RequisiteKind::Require, target });
        state.requisites.iter().copied().chain(failed).collect()
    }
}

//! Chooses the states that a repair runs, and runs them.

use std::collections::{BTreeSet, HashSet};

use brine_api::{Context, Result, fail};
use brine_compile::{Groups, RequisiteKind, State};
use brine_proto::Value;
use brine_proto::drift::Repair;

use super::{Baseline, has_requisite, is_binding, is_on_changes, is_precaution, key};
use crate::driver::run_graph;
use crate::pending::PendingReactions;
use crate::{Reporter, RunSettings};

const CANNOT_RUN: &str = "is disabled, has a `prereq`, or has failed or changed since the highstate began";

/// Numbers are places in the baseline.
struct Planner<'a> {
    baseline: &'a Baseline,
    context: &'a Context,
    groups: Groups,
    succeeded: HashSet<&'a u64>,
    superseded: HashSet<&'a usize>,
}

fn is_conditional(state: &State) -> bool {
    has_requisite(state, |kind| is_precaution(kind) || is_on_changes(kind))
}

impl Planner<'_> {
    /// A repair goes ahead without such a state: another run has undone it, or it runs only after a failure.
    fn is_left_out(&self, index: usize) -> bool {
        let is_on_failure = |kind| is_precaution(kind) && kind != RequisiteKind::Prereq;
        self.superseded.contains(&index) || has_requisite(&self.baseline.states[index], is_on_failure)
    }

    fn may_run(&self, index: usize) -> bool {
        !self.superseded.contains(&index)
            && self.succeeded.contains(&key(&self.baseline.states[index]))
            && !has_requisite(&self.baseline.states[index], is_precaution)
            && self.baseline.possible_repair(self.context, index) == Repair::Pending
    }

    /// A drifted state, its handlers, and the states between the two, such as a command that validates a file.
    fn states_for(&self, drifted: usize) -> BTreeSet<usize> {
        use RequisiteKind::{Listen, Watch, WatchAny};
        let (states, mut chosen) = (&self.baseline.states, BTreeSet::from([drifted]));
        loop {
            let is_handler = |index: &usize| {
                let follows = |is_meant: fn(RequisiteKind) -> bool| {
                    states[*index].requisites.iter().any(|it| is_meant(it.kind) && chosen.contains(&it.target))
                };
                // Without any of its `onchanges` in the repair, such a state would run in any case.
                if has_requisite(&states[*index], is_on_changes) {
                    follows(is_on_changes)
                } else {
                    follows(|kind| matches!(kind, Watch | WatchAny | Listen))
                }
            };
            let new = (0..states.len()).filter(|index| !chosen.contains(index)).filter(is_handler);
            let new: Vec<usize> = new.filter(|index| !self.is_left_out(*index)).collect();
            if new.is_empty() {
                break;
            }
            chosen.extend(new);
        }
        // A state comes after those that it requires, so one pass in each direction finds the states between.
        let required =
            |index: usize| self.groups.requisites(&states[index]).filter(|it| is_binding(it.kind)).map(|it| it.target);
        let mut followers = chosen.clone();
        for index in drifted..states.len() {
            if required(index).any(|target| followers.contains(&target)) {
                followers.insert(index);
            }
        }
        for index in (drifted..states.len()).rev() {
            if chosen.contains(&index) {
                let between = required(index).filter(|it| followers.contains(it) && !is_conditional(&states[*it]));
                chosen.extend(between.filter(|it| !self.is_left_out(*it)));
            }
        }
        chosen
    }

    /// The other states that these require, as far as a dry run can tell whether they hold.
    fn preconditions(&self, chosen: &BTreeSet<usize>) -> BTreeSet<usize> {
        let can_be_judged = |state: &State| {
            let traits = self.context.job.registry.traits.of(&state.module);
            let has_guard = ["unless", "creates"].iter().any(|guard| state.arguments.contains_key(guard));
            !is_conditional(state)
                && !(traits.supplies_text)(&state.function)
                && (has_guard || !(traits.acts_every_time)(&state.function))
        };
        let requisites = chosen.iter().flat_map(|index| self.groups.requisites(&self.baseline.states[*index]));
        let required = requisites.filter(|it| it.kind == RequisiteKind::Require).map(|it| it.target);
        required
            .filter(|it| !chosen.contains(it) && !self.is_left_out(*it) && can_be_judged(&self.baseline.states[*it]))
            .collect()
    }
}

impl Baseline {
    /// Runs the `drifted` states and their handlers, but none that is paused or `superseded`. Returns whether all went well.
    pub fn repair(
        &self,
        outer: &Context,
        defaults: &RunSettings,
        reporter: &dyn Reporter,
        [drifted, superseded]: [&[usize]; 2],
        disabled: Option<Value>,
    ) -> Result<bool> {
        let settings = self.settings(defaults, false);
        let context = self.context(outer, &settings, disabled.clone());
        let (succeeded, superseded) = (self.succeeded.iter().collect(), superseded.iter().collect());
        let planner =
            Planner { baseline: self, context: &context, groups: Groups::of(&self.states), succeeded, superseded };
        let plan = |index: &usize| {
            let chosen = planner.states_for(*index);
            (*index, planner.preconditions(&chosen), chosen)
        };
        let mut plans: Vec<_> = drifted.iter().filter(|index| planner.may_run(**index)).map(plan).collect();

        let mut unmet: BTreeSet<usize> = plans.iter().flat_map(|(_, required, _)| required).copied().collect();
        if !unmet.is_empty() {
            let findings = self.check(outer, defaults, &unmet.iter().copied().collect::<Vec<_>>(), None);
            for finding in findings.iter().filter(|finding| finding.drifted.is_none()) {
                unmet.remove(&finding.index);
            }
        }
        // The dry run has left the job's grains without what is disabled.
        let (context, mut refusals) = (self.context(outer, &settings, disabled), Vec::new());
        // A precondition that is itself repaired may be left to the run.
        loop {
            let is_repaired = |index: &usize| plans.iter().any(|(.., chosen)| chosen.contains(index));
            let blocked = plans.iter().enumerate().find_map(|(place, (_, required, chosen))| {
                let cannot_run = chosen.iter().find(|it| !planner.may_run(**it)).map(|it| (*it, CANNOT_RUN));
                let is_unmet =
                    || Some((*required.intersection(&unmet).find(|it| !is_repaired(it))?, "no longer holds"));
                Some((place, cannot_run.or_else(is_unmet)?))
            });
            let Some((place, (required, cause))) = blocked else { break };
            let [own, required] = [plans.remove(place).0, required].map(|index| self.describe(&context, index).id);
            refusals.push(format!("`{own}` is not repaired, since that needs `{required}`, which {cause}"));
        }
        if plans.is_empty() && !refusals.is_empty() {
            fail!("{}\nhint: `state.apply` runs them all", refusals.join("\n"));
        }
        refusals.iter().for_each(|refusal| context.warn(refusal));

        let mut kept = vec![false; self.states.len()];
        plans.iter().flat_map(|(.., chosen)| chosen).for_each(|index| kept[*index] = true);
        let (graph, _) = self.part(&context, kept);
        let pending = PendingReactions::load(&context)?;
        let ran = run_graph(graph, context, settings, pending, reporter);
        Ok(ran.is_some_and(|(succeeded, _)| succeeded) && refusals.is_empty())
    }
}

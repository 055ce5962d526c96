//! One attempt at a state: guards, plan, apply, reaction, `check_cmd`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_api::state::{Plan, PreparedState};
use brine_api::{Context, FoundState, Neighbour, Neighbours, Outcome, Result, StateCall, fail};
use brine_compile::RequisiteKind;
use brine_proto::duration::micros;
use brine_proto::{Map, Value};

use super::guards::Guards;
use super::options::Options;
use super::{Pass, Report, list_ids, slots};
use crate::prefetch::Prefetcher;
use crate::run::Run;

/// A quicker guard is not worth naming in every stored result.
const NOTABLE_GUARD: Duration = Duration::from_millis(20);

pub(super) struct Attempt {
    pub(super) run: Arc<Run>,
    pub(super) index: usize,
    pub(super) pass: Pass,
    pub(super) function: FoundState,
    pub(super) options: Options,
    pub(super) arguments: Map,
    /// The watched states that changed in this run.
    pub(super) triggers: Vec<Neighbour>,
}

pub(super) struct Attempted {
    pub(super) report: Report,
    /// A guard found the state unnecessary.
    pub(super) skipped: bool,
}

impl Attempt {
    pub(super) fn is_dry(&self) -> bool {
        self.run.settings.test || self.pass == Pass::Probe
    }

    pub(super) fn make(&self, context: &Context) -> Attempted {
        let mut attempted = Attempted { report: Report::default(), skipped: false };
        let mut guards = Guards::default();
        let outcome = self.guarded(context, &mut guards, &mut attempted);
        let report = &mut attempted.report;
        report.outcome = outcome.unwrap_or_else(|error| Outcome::failed(error.to_string()));
        if self.is_dry() && guards.ran_commands {
            report.outcome.comment += "\n(This dry run really ran the state's guard commands.)";
        }
        report.warnings.append(&mut report.outcome.warnings);
        report.warnings.extend(self.options.warnings.iter().cloned().chain(guards.warnings));
        report.timing.guards_us = micros(guards.spent);
        report.timing.slowest_guard = guards.slowest.filter(|(took, _)| *took >= NOTABLE_GUARD).map(|(_, label)| label);
        attempted
    }

    fn guarded(&self, context: &Context, guards: &mut Guards, attempted: &mut Attempted) -> Result<Outcome> {
        let skip = if self.pass == Pass::Rejoined { None } else { guards.reason_to_skip(context, &self.options)? };
        let mut outcome = if let Some(reason) = skip {
            attempted.skipped = true;
            self.clear_pending();
            Outcome::unchanged(reason)
        } else {
            self.converge(context, &mut attempted.report).unwrap_or_else(|error| Outcome::failed(error.to_string()))
        };
        if !self.is_dry() {
            self.run.joints.settle(&self.run, self.index, context, &mut outcome);
        }
        // `check_cmd` cannot judge a change that has not been made, nor rescue a state that was cut short.
        if !self.options.check_cmd.is_empty() && outcome.result.is_some() && context.check_running().is_ok() {
            let (passed, verdict) = match guards.failing_check(context, &self.options) {
                Ok(None) => (true, "check_cmd determined the state succeeded".to_owned()),
                Ok(Some(command)) => (false, format!("check_cmd determined the state failed: `{command}`")),
                Err(error) => (false, format!("check_cmd could not run: {error}")),
            };
            outcome.result = Some(passed);
            outcome.comment = format!("{}\n{verdict}", outcome.comment).trim_start().to_owned();
        }
        Ok(outcome)
    }

    fn converge(&self, context: &Context, report: &mut Report) -> Result<Outcome> {
        let mut call = self.call();
        if slots::has_slots(&call.arguments) {
            slots::resolve(context, &mut call.arguments)?;
            report.name = call.arguments.get("name").map(Value::to_string);
        }
        let prepared = self.function.prepare(&call, context.job.settings.strict)?;
        report.warnings = prepared.warnings;
        let state = &*prepared.state;

        self.run.prefetcher.claim(self.index, context)?;
        let asked = Instant::now();
        let _held = state.lock_resources(context)?;
        report.timing.lock_us = Some(micros(asked.elapsed())).filter(|&waited| waited >= 1000).unwrap_or(0);

        let inherited = self.inherited_triggers();
        let mut outcome = Outcome::unchanged("");
        if self.pass != Pass::Listener {
            let mut plan = state.plan(context)?;
            if !self.is_dry() && self.run.joints.lead(&self.run, self.index, context, &mut *plan)? {
                plan = state.plan(context)?;
            }
            outcome = self.carry_out(context, plan, report);
        } else if !state.reacts() {
            fail!("`{}` has no reaction for `listen` to trigger", self.function.name());
        }
        if outcome.result == Some(false) {
            return Ok(outcome);
        }
        let triggered = !(self.triggers.is_empty() && inherited.is_empty());
        if triggered && state.reacts() && (!outcome.has_changes() || outcome.still_reacts) {
            return self.react(context, state, outcome, &inherited, report);
        }
        self.clear_pending();
        Ok(outcome)
    }

    fn react(
        &self,
        context: &Context,
        state: &dyn PreparedState,
        before: Outcome,
        inherited: &[Neighbour],
        report: &mut Report,
    ) -> Result<Outcome> {
        let triggers = if self.triggers.is_empty() { inherited } else { &self.triggers };
        let mut reaction = self.carry_out(context, state.plan_reaction(context, triggers)?, report);
        if self.pass == Pass::Probe && reaction.result == Some(true) && reaction.has_changes() {
            reaction.result = None;
        }
        let stays_pending = self.run.traits(self.index).reaction_is_repeatable || context.job.stop_reason().is_some();
        if reaction.result != Some(false) || !stays_pending {
            self.clear_pending();
        }
        report.warnings.extend(before.warnings.iter().cloned());
        if before.has_changes() {
            reaction.comment = format!("{}\n{}", before.comment, reaction.comment);
            reaction.changes.merge(before.changes);
        }
        if self.triggers.is_empty() {
            let changed = list_ids(inherited);
            reaction.comment +=
                &format!("\nThis was owed: {changed} changed in an earlier run that did not get this far.");
        }
        Ok(reaction)
    }

    fn carry_out(&self, context: &Context, mut plan: Box<dyn Plan + '_>, report: &mut Report) -> Outcome {
        if self.is_dry() {
            return plan.predict(context);
        }
        // No state reacts to what a listener does at the end of the run.
        let is_unwatched = plan.is_empty() || self.pass == Pass::Listener;
        let recorded = if is_unwatched { Ok(Vec::new()) } else { self.run.record_reactions(self.index) };
        let recorded = recorded.unwrap_or_else(|error| {
            let watchers = self.run.reacting_watchers(self.index);
            let ids = list_ids(&watchers.iter().map(|&watcher| self.run.neighbour(watcher)).collect::<Vec<_>>());
            report.warnings.push(format!("cannot note the reaction that {ids} will owe: {error}"));
            Vec::new()
        });
        let (allowed, may_change) = (context.job.services.before_change(context), !plan.is_empty());
        if allowed.is_ok() && may_change {
            plan.prepare(context);
            Prefetcher::wake(&self.run);
        }
        let outcome = allowed.map_or_else(|error| Outcome::failed(error.to_string()), |()| plan.apply(context));
        if may_change {
            context.host.note_change();
        }
        self.run.cancel_needless_reactions(recorded, &outcome);
        outcome
    }

    fn inherited_triggers(&self) -> Vec<Neighbour> {
        let Self { run, index, pass, .. } = self;
        // A `prereq` also prepares for a reaction that is pending from an earlier run.
        let pass = if *pass == Pass::Probe { Pass::InOrder } else { *pass };
        if run.is_reaction_due(*index, pass) { run.pending.inherited(&run.graph.states[*index]) } else { Vec::new() }
    }

    fn clear_pending(&self) {
        if self.run.is_reaction_due(self.index, self.pass) && !self.is_dry() {
            self.run.pending.clear(&self.run.graph.states[self.index]);
        } else if self.pass == Pass::InOrder {
            self.run.clear_watched(self.index);
        }
    }

    fn call(&self) -> StateCall {
        use RequisiteKind::{Require, RequireAny, Watch, WatchAny};
        let (states, groups) = (&self.run.graph.states, &self.run.groups);
        let state = &states[self.index];
        let neighbours = |edges: &[brine_compile::Requisite], of_groups: Vec<Arc<[Neighbour]>>| {
            let binding = edges.iter().filter(|edge| matches!(edge.kind, Require | RequireAny | Watch | WatchAny));
            let own = binding.map(|edge| self.run.neighbour(edge.target)).collect();
            Neighbours(std::iter::once(own).chain(of_groups).collect())
        };
        let dependants = state.groups.iter().map(|&group| groups[group].dependants(states));
        let required = state.required_groups.iter().map(|&group| groups[group].members(states));
        StateCall {
            id: state.id.clone(),
            sls: state.sls.clone(),
            arguments: self.arguments.clone(),
            dependants: neighbours(&self.run.dependants[self.index], dependants.collect()),
            dependencies: match state.dependencies_in_whole.as_slice() {
                [] => neighbours(&state.requisites, required.collect()),
                in_whole => Neighbours(vec![in_whole.iter().map(crate::run::as_neighbour).collect()]),
            },
            earlier_changes_pending: self.pass == Pass::Probe || self.run.has_pending_changes(),
        }
    }
}

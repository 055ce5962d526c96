//! Which states may join a transaction without changing what the run means.

use brine_api::state::Installs;
use brine_api::{Context, FoundState, Resource};
use brine_compile::{RequisiteKind, State};
use brine_host::packages::Installation;
use brine_proto::Value;

use crate::lifecycle::{self, switch};
use crate::preflight;
use crate::run::Run;

/// This bounds the checks that a leader makes for others.
const MOST_CANDIDATES: usize = 100;

/// Each of these decides how a state's own transaction runs, how it is judged, or what may be shown of it.
const SOLITARY_ARGUMENTS: [&str; 4] = ["check_cmd", "umask", "runas", "no_log"];

/// Whether the state could share a transaction, going by how it is written.
pub(crate) fn may_join(run: &Run, index: usize) -> bool {
    let state = &run.graph.states[index];
    (run.traits(index).installs_by_name)(&state.function, &state.arguments)
        && SOLITARY_ARGUMENTS.iter().all(|name| state.arguments.get(name).is_none_or(Value::is_null))
        && switch(state.arguments.get("aggregate")) != Some(false)
        && run.allows_work_ahead(index)
        && !run.fails_hard(index)
        && state.requisites.iter().all(|requisite| requisite.kind != RequisiteKind::Prereq)
}

/// Whether the state may join a transaction, and another that may is still to come.
pub(super) fn may_lead(run: &Run, leader: usize) -> bool {
    let is_to_come = |index: usize| index != leader && run.settled(index).is_none() && may_join(run, index);
    may_join(run, leader) && (0..run.graph.states.len()).any(is_to_come)
}

/// Whether the state or the settings ask for Salt's aggregation, which takes no notice of the order within files.
fn aggregates(run: &Run, state: &State) -> bool {
    switch(state.arguments.get("aggregate")).unwrap_or_else(|| match run.context.opts.get("state_aggregate") {
        Some(Value::List(modules)) => modules.iter().any(|module| module.as_str() == Some(&state.module)),
        setting => switch(setting).unwrap_or(false),
    })
}

/// The leader, and the states that may join it, each with what it would install.
pub(super) fn members(
    run: &Run,
    (leader, own): (usize, Installation),
    context: &Context,
    is_member: &dyn Fn(usize) -> bool,
) -> Vec<(usize, Installation)> {
    let states = &run.graph.states;
    let (aggregates, settings) = (aggregates(run, &states[leader]), own.settings.clone());
    let (mut members, mut candidates) = (vec![(leader, own)], 0);
    for index in (0..states.len()).filter(|&index| index != leader && run.settled(index).is_none()) {
        if (index > leader && states[index].order != states[leader].order) || candidates == MOST_CANDIDATES {
            break;
        }
        // A member of an earlier transaction may have failed in it, and must then run alone.
        if may_join(run, index) && !is_member(index) && lifecycle::is_cleared_to_run(run, index) {
            candidates += 1;
            match installs(&states[index], context) {
                Some(Installs::Nothing) => continue,
                Some(Installs::Only(other)) if other.settings == settings => {
                    members.push((index, *other));
                    continue;
                }
                _ => {}
            }
        }
        let holds_up_later_states = !aggregates && !run.is_parallel(index);
        if holds_up_later_states || run.fails_hard(index) || prepares_package_manager(run, index) {
            break;
        }
    }
    members
}

/// A repository, a removal or an answer for debconf keeps its place among the installations, whatever the requisites.
pub(crate) fn prepares_package_manager(run: &Run, index: usize) -> bool {
    let (state, traits) = (&run.graph.states[index], run.traits(index));
    let built_in = lifecycle::prepare_built_in(run.context.job.registry, state);
    let resources = built_in.map_or_else(|| (traits.resources)(""), |prepared| prepared.state.resources());
    resources.contains(&Resource::PackageManager) && !(traits.installs_by_name)(&state.function, &state.arguments)
}

/// `None` if the state would fail, or is not the built-in one.
fn installs(state: &State, context: &Context) -> Option<Installs> {
    let name = lifecycle::function_name(state);
    if preflight::disabled(context, "the state function", &name).is_some() {
        return None;
    }
    let FoundState::BuiltIn(function) = context.find_state(&name).ok()? else { return None };
    let prepared = lifecycle::prepare_ahead(state, function, context.job.settings.strict).ok()??;
    Some(prepared.state.plan(context).ok()?.installs())
}

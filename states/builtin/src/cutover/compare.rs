//! `state.compare_salt`: finds where Salt's dry run and Brine's differ.

use std::collections::HashMap;

use brine_api::function::{Function, acts};
use brine_api::{Call, Context, Result, fail};
use brine_proto::job::COMPARE_SALT;
use brine_proto::text::some_of;
use brine_proto::{Arguments, Map, Value, map};

use super::dry_runs::{SaltRun, own_dry_run, salts_dry_run};
use super::state::{Outcome, State};
use super::{changes, contents, deliberate, order, requisites, shown};

pub(super) const FUNCTIONS: &[Function] = &[acts(
    COMPARE_SALT,
    "mods=None, *, pillar=None, saltenv=None, pillarenv=None, exclude=None",
    "Makes a dry run of the highstate, or of the SLS files in `mods`, under the host's Salt and under Brine. It fails if \
     their states, arguments, order, results or changes differ, and lists each difference.",
    compare,
)];

/// Leaves out the arguments that differ between two compilations by Brine, as one that holds the time does.
fn drop_unsteady_arguments(context: &Context, earlier: &Value, states: &mut [Vec<State>; 2]) {
    let earlier = State::lows_by_key(earlier);
    let mut unsteady = Vec::new();
    for state in &states[1] {
        let Some(before) = earlier.get(&state.key) else { continue };
        let names = state.low.iter().filter(|(name, value)| before.entries().get(*name) != Some(value));
        unsteady.extend(names.map(|(name, _)| (state.key.clone(), name.to_string())));
    }
    for state in states.iter_mut().flatten() {
        unsteady.iter().filter(|(key, _)| *key == state.key).for_each(|(_, name)| drop(state.low.remove(name)));
    }
    let names: std::collections::BTreeSet<_> = unsteady.into_iter().map(|(_, name)| name).collect();
    for name in names {
        context.warn(&format!("some state's `{name}` differs each time that it is compiled, and was not compared"));
    }
}

/// A state has at most one difference, since the first explains the others.
fn difference_of(context: &Context, pair: &[State; 2]) -> Option<Map> {
    let [salt, brine] = pair;
    let in_arguments = || {
        let parts = changes::differing_arguments(pair)?;
        Some(brine.difference("arguments", shown::contrast(context, pair, parts), None))
    };
    let in_changes = |parts| brine.difference("changes", shown::contrast(context, pair, parts), None);
    let in_content = || changes::differing_content(pair).map(in_changes);
    if salt.outcome != brine.outcome {
        let reason = deliberate::in_result(salt, brine);
        let results = || brine.difference("result", pair.each_ref().map(|state| shown::result(context, state)), reason);
        // A deliberate difference must not cover one that is not.
        return Some(reason.and_then(|_| in_content().or_else(in_arguments)).unwrap_or_else(results));
    }
    let in_dry_run = || {
        let texts = shown::contrast(context, pair, changes::differing(pair)?);
        let reason = deliberate::in_changes(brine).filter(|_| changes::differing_arguments(pair).is_none());
        Some(brine.difference("changes", texts, reason))
    };
    in_content().or_else(in_dry_run).or_else(in_arguments)
}

fn differences(context: &Context, named: Map, [salt, brine]: [Vec<State>; 2], release: &str) -> Result<Vec<Map>> {
    let mut unpaired: HashMap<String, State> = brine.into_iter().map(|state| (state.key.clone(), state)).collect();
    let (mut pairs, mut lone, absent) = (Vec::new(), Vec::new(), || "has no such state".to_owned());
    for theirs in salt {
        match unpaired.remove(&theirs.key) {
            Some(ours) => pairs.push([theirs, ours]),
            None => lone.push(theirs.difference("states", [shown::result(context, &theirs), absent()], None)),
        }
    }
    let mut only_ours: Vec<_> = unpaired.into_values().collect();
    only_ours.sort_by_key(|state| state.run_number);
    lone.extend(only_ours.iter().map(|ours| ours.difference("states", [absent(), shown::result(context, ours)], None)));
    contents::add(context, named, &mut pairs)?;
    let failing = pairs.iter().filter(|pair| pair.iter().all(|it| it.outcome == Outcome::Fails && !it.was_held_back()));
    let failing: Vec<_> = failing.map(|[_, brine]| brine.id()).collect();
    if !failing.is_empty() {
        context.warn(&format!("these states fail under both programs: {}", some_of(&failing, 5)));
    }
    // A state that only one program holds back follows from another difference, if there is one.
    let (following, causes): (Vec<_>, Vec<_>) = pairs.iter().partition(|pair| {
        pair.iter().any(State::was_held_back)
            && changes::differing_arguments(pair).or_else(|| changes::differing_content(pair)).is_none()
    });
    let of = |pairs: Vec<_>| pairs.into_iter().filter_map(|pair| difference_of(context, pair));
    let mut found: Vec<_> = of(causes).chain(lone).collect();
    if found.is_empty() {
        found.extend(of(following));
    }
    found.extend(order::difference(&pairs, release));
    Ok(found)
}

fn compare(context: &Context, call: &Call) -> Result<Value> {
    let mut named = call.named.clone();
    named.entries_mut().retain(|_, value| !value.is_null());
    let arguments = Arguments { positional: named.remove("mods").into_iter().collect(), named: named.clone() };
    let show = if arguments.positional.is_empty() { "state.show_lowstate" } else { "state.show_low_sls" };
    let earlier = own_dry_run(context, show, arguments.clone())?;
    let SaltRun { release, returned, compiled } = salts_dry_run(context, "state.apply", &arguments)?;
    let ours =
        State::all(&own_dry_run(context, "state.apply", arguments.clone())?, &own_dry_run(context, show, arguments)?);
    let (compared, found) = match (State::all(&returned, &compiled), ours) {
        (Ok(salt), Ok(brine)) => {
            let mut states = [salt, brine];
            drop_unsteady_arguments(context, &earlier, &mut states);
            states.iter_mut().for_each(|side| requisites::normalize(side));
            (states[0].len(), differences(context, named, states, &release)?)
        }
        (Err(salt), Err(brine)) => fail!("the states compile under neither program\nSalt: {salt}\nBrine: {brine}"),
        (salt, brine) => {
            let [salt, brine] = [salt, brine].map(|side| side.err().unwrap_or_else(|| "compiles".to_owned()));
            (0, vec![map! {"in" => "compilation", "salt" => salt, "brine" => brine, "deliberate" => Value::Null}])
        }
    };
    if !found.is_empty() {
        context.mark_failed();
    }
    Ok(map! {"salt" => release, "states" => compared, "differences" => found}.into())
}

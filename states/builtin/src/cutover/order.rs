//! Finds the states that the two programs run in another order.

use brine_proto::{Map, Value};

use super::deliberate;
use super::state::State;

/// One difference stands for all the states that have moved, and names this many.
const MOVES_SHOWN: usize = 10;

/// Whether the states are in one order before requisites move any.
fn are_numbered_alike(pairs: &[[State; 2]]) -> bool {
    // A state that another one has added during the run has no number.
    let number_of = |state: &State| state.low.get("order").and_then(Value::as_number);
    let [theirs, ours] = [0, 1].map(|side| {
        let number = |pair: &[State; 2]| number_of(&pair[side]).unwrap_or_default();
        let mut sorted: Vec<_> = pairs.iter().filter(|pair| pair.iter().all(|it| number_of(it).is_some())).collect();
        sorted.sort_by(|one, other| number(one).total_cmp(&number(other)));
        sorted.into_iter().map(|[salt, _]| &salt.key).collect::<Vec<_>>()
    });
    theirs == ours
}

/// Each pair is one state under Salt and under Brine, in Salt's order.
pub(super) fn difference(pairs: &[[State; 2]], release: &str) -> Option<Map> {
    // A state that was held back did nothing, so its place cannot matter.
    let theirs: Vec<_> =
        pairs.iter().filter(|pair| !pair.iter().any(State::was_held_back)).map(|[_, brine]| brine).collect();
    let mut ours = theirs.clone();
    ours.sort_by_key(|state| state.run_number);
    let [their_keys, our_keys] =
        [&theirs, &ours].map(|states| states.iter().map(|state| &state.key).collect::<Vec<_>>());
    let steps = similar::capture_diff_slices(similar::Algorithm::Myers, &their_keys, &our_keys);
    let moved = steps.iter().filter(|step| step.tag() != similar::DiffTag::Equal).flat_map(similar::DiffOp::old_range);
    let moved: Vec<_> = moved.map(|position| theirs[position]).collect();
    let places = |order: &[&State]| {
        let place = |state: &&State| {
            let before =
                order.iter().position(|other| other.key == state.key).and_then(|at| order.get(at.checked_sub(1)?));
            let place =
                before.map_or("first".to_owned(), |before| format!("after {} ({})", before.id(), before.function));
            format!("{} ({}) runs {place}", state.id(), state.function)
        };
        let more = (moved.len() > MOVES_SHOWN).then(|| format!("and {} more have moved", moved.len() - MOVES_SHOWN));
        moved.iter().take(MOVES_SHOWN).map(place).chain(more).collect::<Vec<_>>().join("\n")
    };
    let reason = deliberate::in_order(release).filter(|_| are_numbered_alike(pairs));
    Some(moved.first()?.difference("order", [places(&theirs), places(&ours)], reason))
}

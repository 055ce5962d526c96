//! The functions that every template has, and the methods of what they return.

use std::cell::Cell;
use std::rc::Rc;

use super::{Builtin, Call};
use crate::jinja::fault::{Fault, Outcome, bail};
use crate::jinja::value::{Dict, List, Object, Val};
use crate::limits::MAX_RANGE;

pub(super) const FUNCTIONS: &[Builtin] = &[
    Builtin("range", "start stop step", range),
    Builtin("dict", "* **", |call| dict(call, false).map(Val::from)),
    Builtin("odict", "* **", |call| dict(call, true).map(Val::from)),
    Builtin("namespace", "* **", |call| Ok(Object::Namespace(dict(call, false)?).into())),
    Builtin("cycler", "*", |call| Ok(Object::Cycler(List::new(call.rest.positional.clone()), Cell::new(0)).into())),
    Builtin("joiner", "sep", |call| Ok(Object::Joiner(call.or("sep", ", "), Cell::new(false)).into())),
    Builtin("raise", "msg", |call| Err(Fault::new(&*call.required("msg")?.to_text()?))),
    Builtin("ifelse", "* **", |call| call.evaluator.call_function("match.ifelse", call.rest.clone())),
    Builtin("show_full_context", "", |call| {
        let mut variables: Vec<_> = call.evaluator.scope.visible().into_iter().collect();
        variables.retain(|(_, value)| value.as_object().is_none() && !value.is_undefined());
        variables.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Dict::of(variables.iter().map(|(name, value)| (&**name, value.clone()))).into())
    }),
];

pub(super) const LOOP_METHODS: &[Builtin] = &[
    Builtin("cycle", "*", |call| match (call.value.as_object(), &call.rest.positional[..]) {
        (Some(Object::Loop(state)), choices @ [_, ..]) => Ok(choices[state.index.get() % choices.len()].clone()),
        _ => bail!("`loop.cycle` needs something to cycle through"),
    }),
    Builtin("changed", "*", |call| {
        let Some(Object::Loop(state)) = call.value.as_object() else { return Err(call.value.mismatch("a loop")) };
        let now = Val::tuple(call.rest.positional.clone());
        let is_same = state.last_seen.position(&now)?.is_some();
        state.last_seen.edit(|seen| *seen = vec![now]);
        Ok((!is_same).into())
    }),
];

pub(super) const CYCLER_METHODS: &[Builtin] = &[
    Builtin("next", "", |call| {
        cycler(call).map(|(items, at)| items.get(at.replace((at.get() + 1) % items.len().max(1))).into())
    }),
    Builtin("reset", "", |call| cycler(call).map(|(_, at)| at.set(0)).map(Val::from)),
];

pub(super) const SALT_METHODS: &[Builtin] = &[Builtin("get", "key default", |call| {
    Ok(call.evaluator.salt_member("", &call.string("key")?)?.unwrap_or_else(|| call.or("default", ())))
})];

fn cycler<'a>(call: &'a Call<'_>) -> Outcome<(&'a List, &'a Cell<usize>)> {
    match call.value.as_object() {
        Some(Object::Cycler(items, position)) => Ok((items, position)),
        _ => Err(call.value.mismatch("a cycler")),
    }
}

fn dict(call: &Call<'_>, is_ordered: bool) -> Outcome<Rc<Dict>> {
    let dict = Dict::new([], is_ordered);
    call.rest
        .positional
        .iter()
        .chain([&call.rest.named_dict()])
        .try_for_each(|source| dict.update(source))
        .map(|()| dict)
}

fn range(call: &mut Call<'_>) -> Outcome {
    let first = call.required("start")?.need_int()?;
    let (start, stop) = call.given("stop").map_or(Ok((0, first)), |stop| stop.need_int().map(|stop| (first, stop)))?;
    let step = call.int("step", 1)?;
    if step == 0 {
        bail!("the step of a range cannot be zero");
    }
    let count = if (stop > start) == (step > 0) { stop.abs_diff(start).div_ceil(step.unsigned_abs()) } else { 0 };
    if count > MAX_RANGE as u64 {
        bail!("the range has more than the limit of {MAX_RANGE} items");
    }
    crate::jinja::budget::spend(count as usize / 16)?;
    Ok(std::iter::successors(Some(start), |number| number.checked_add(step)).take(count as usize).collect())
}

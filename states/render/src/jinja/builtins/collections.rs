//! Jinja's filters on lists and dicts. Where Jinja gives a generator, these give a list.

use super::{Builtin, Call, Family, apply, collection_methods, string_methods};
use crate::jinja::budget;
use crate::jinja::eval::Arguments;
use crate::jinja::fault::{Fault, Outcome, bail};
use crate::jinja::syntax::{Comparison, Operator};
use crate::jinja::value::{Val, arithmetic, sort_by_keys};

pub(super) const FILTERS: &[Builtin] = &[
    Builtin("length count", "", |call| call.value.len().map(Val::from)),
    Builtin("list", "", |call| call.value.items().map(Val::from)),
    Builtin("items", "", |call| {
        if call.value.is_undefined() { Ok(Vec::new().into()) } else { collection_methods::items(&call.value) }
    }),
    Builtin("first", "", |call| {
        if let Some(object) = call.value.as_python() {
            call.value = object.operate("first", &[&call.value])?;
        }
        pick(call, |_| 0)
    }),
    Builtin("last", "", |call| pick(call, |length| length - 1)),
    Builtin("random", "", |call| pick(call, |length| fastrand::usize(..length))),
    Builtin("reverse", "", |call| match &call.value {
        Val::Str(_) => call.value.slice([None, None, Some(-1)]),
        other => Ok(other.items()?.into_iter().rev().collect()),
    }),
    Builtin("join", "d attribute", |call| string_methods::join(&attributes(call)?, &call.or("d", "").to_text()?)),
    Builtin("sum", "attribute start", |call| {
        attributes(call)?
            .iter()
            .try_fold(call.or("start", Val::Int(0)), |sum, item| arithmetic(Operator::Add, &sum, item))
    }),
    Builtin("min", "case_sensitive attribute", |call| extreme(call, Comparison::Less)),
    Builtin("max", "case_sensitive attribute", |call| extreme(call, Comparison::Greater)),
    Builtin("sort", "reverse case_sensitive attribute", |call| {
        sorted(call, call.value.items()?, call.optional("attribute"))
    }),
    Builtin("sorted_ignorecase", "", |call| {
        let items = call.value.items()?;
        items.iter().try_for_each(|item| item.need_text().map(drop))?;
        sorted(call, items, None)
    }),
    Builtin("dictsort", "case_sensitive by reverse", |call| {
        let column = match &*call.string_or("by", "key")? {
            "key" => 0,
            "value" => 1,
            other => bail!("`dictsort` sorts by `key` or `value`, not by `{other}`"),
        };
        sorted(call, collection_methods::items(&call.value)?.items()?, Some(&Val::Int(column)))
    }),
    Builtin("groupby", "attribute default case_sensitive", group_by),
    Builtin("attr", "name", |call| {
        let name = call.string("name")?;
        let found = call
            .evaluator
            .attribute(&call.value, &name)?
            .filter(|found| found.as_object().is_some() || call.value.as_object().is_some());
        Ok(found.unwrap_or_else(|| Val::undefined(&*name)))
    }),
    Builtin("map", "* **", map),
    Builtin("select", "* **", |call| select(call, true)),
    Builtin("reject", "* **", |call| select(call, false)),
    Builtin("selectattr", "attribute * **", |call| select(call, true)),
    Builtin("rejectattr", "attribute * **", |call| select(call, false)),
    Builtin("batch", "linecount fill_with", |call| {
        let size = call.required("linecount").and_then(|_| call.size_from(1, "linecount", 1))?;
        call.value.items()?.chunks(size).map(|batch| filled(call, batch, size)).collect()
    }),
    Builtin("slice", "slices fill_with", |call| {
        let (items, count) =
            (call.value.items()?, call.required("slices").and_then(|_| call.size_from(1, "slices", 1))?);
        let start = |index: usize| index * (items.len() / count) + index.min(items.len() % count);
        (0..count).map(|index| filled(call, &items[start(index)..start(index + 1)], items.len() / count + 1)).collect()
    }),
];

fn filled(call: &Call<'_>, items: &[Val], length: usize) -> Outcome {
    budget::spend(if call.optional("fill_with").is_some() { length } else { 1 })?;
    let filler = call.optional("fill_with").into_iter().cycle();
    Ok(items.iter().chain(filler).take(length).cloned().collect())
}

fn pick(call: &Call<'_>, position: fn(usize) -> usize) -> Outcome {
    let items = if call.value.as_sequence().is_some() { call.value.clone() } else { call.value.items()?.into() };
    let found = Some(items.len()?).filter(|&length| length > 0).map(|length| items.item(&position(length).into()));
    Ok(found.transpose()?.flatten().unwrap_or_else(|| Val::undefined(format!("[] | {}", call.builtin.name()))))
}

/// Follows an `attribute` argument: an index, or names joined by dots.
fn follow(call: &Call<'_>, item: &Val, path: Option<&Val>, default: Option<&Val>) -> Outcome {
    let steps = match path {
        Some(Val::Str(path)) => {
            path.split('.').map(|step| step.parse().map_or_else(|_| step.into(), Val::Int)).collect()
        }
        other => Vec::from_iter(other.cloned()),
    };
    steps.into_iter().try_fold(item.clone(), |owner, step| {
        budget::spend(1)?;
        match call.evaluator.item(&owner, &step)?.or_else(|| default.cloned()) {
            Some(found) => Ok(found),
            None => Ok(call.evaluator.missing(step.to_text()?.to_string(), step, owner)),
        }
    })
}

fn attributes(call: &Call<'_>) -> Outcome<Vec<Val>> {
    call.value.items()?.iter().map(|item| follow(call, item, call.optional("attribute"), None)).collect()
}

fn fold_case(call: &Call<'_>, key: Val) -> Outcome {
    match key.as_str() {
        Some(text) if !call.flag("case_sensitive", false)? => budget::spend(1).map(|()| text.to_lowercase().into()),
        _ => Ok(key),
    }
}

fn sorted(call: &Call<'_>, items: Vec<Val>, attribute: Option<&Val>) -> Outcome {
    let paths: Vec<Option<Val>> = match attribute {
        Some(Val::Str(paths)) => paths.split(',').map(|path| Some(path.into())).collect(),
        other => vec![other.cloned()],
    };
    let keyed = |item: Val| {
        let key = |path: &Option<Val>| fold_case(call, follow(call, &item, path.as_ref(), None)?);
        Ok((if let [only] = &paths[..] { key(only) } else { paths.iter().map(key).collect() }?, item))
    };
    let pairs = items.into_iter().map(keyed).collect::<Outcome<_>>()?;
    Ok(sort_by_keys(pairs, call.flag("reverse", false)?)?.into_iter().map(|(_, item)| item).collect())
}

fn extreme(call: &Call<'_>, beats: Comparison) -> Outcome {
    let mut best: Option<(Val, Val)> = None;
    for (key, item) in attributes(call)?.into_iter().zip(call.value.items()?) {
        // Salt replaces these two filters with Python's functions, which mind case.
        let key = if call.given("case_sensitive").is_some() { fold_case(call, key)? } else { key };
        if best.as_ref().map_or(Ok(true), |(best, _)| key.compare(beats, best))? {
            best = Some((key, item));
        }
    }
    best.map(|(_, item)| item)
        .ok_or_else(|| Fault::new(format!("`{}` was given nothing to choose from", call.builtin.name())))
}

fn group_by(call: &mut Call<'_>) -> Outcome {
    let grouper = |item: &Val| follow(call, item, Some(call.required("attribute")?), call.optional("default"));
    let pairs = call
        .value
        .items()?
        .into_iter()
        .map(|item| Ok((fold_case(call, grouper(&item)?)?, item)))
        .collect::<Outcome<_>>()?;
    let mut groups: Vec<(Val, Vec<Val>)> = Vec::new();
    for (key, item) in sort_by_keys(pairs, false)? {
        match groups.last_mut() {
            Some((last, members)) if last.equals(&key)? => members.push(item),
            _ => groups.push((key, vec![item])),
        }
    }
    groups.into_iter().map(|(_, members)| Ok(Val::tuple(vec![grouper(&members[0])?, members.into()]))).collect()
}

/// The name of the filter or test that is to be applied to each item, and its arguments.
fn named_builtin(call: &Call<'_>) -> Option<(Val, Arguments)> {
    let mut arguments = call.rest.clone();
    (!arguments.positional.is_empty()).then(|| (arguments.positional.remove(0), arguments))
}

/// Jinja treats any false value as empty, even one that is not iterable.
fn items_if_true(call: &Call<'_>) -> Outcome<Vec<Val>> {
    if call.value.is_true()? { call.value.items() } else { Ok(Vec::new()) }
}

fn map(call: &mut Call<'_>) -> Outcome {
    let items = items_if_true(call)?.into_iter();
    match (named_builtin(call), call.rest.get("attribute").cloned()) {
        (Some((name, arguments)), _) => items
            .map(|item| {
                budget::spend(1)
                    .and_then(|()| apply(call.evaluator, Family::Filter, &name.need_text()?, item, arguments.clone()))
            })
            .collect(),
        (None, Some(path)) => items
            .map(|item| follow(call, &item, Some(&path), call.rest.get("default").filter(|default| !default.is_none())))
            .collect(),
        (None, None) => bail!("`map` needs the name of a filter, or `attribute`"),
    }
}

fn select(call: &mut Call<'_>, wanted: bool) -> Outcome {
    let test = named_builtin(call);
    let mut kept = Vec::new();
    for item in items_if_true(call)? {
        budget::spend(1)?;
        let mut verdict = follow(call, &item, call.given("attribute"), None)?;
        if let Some((name, arguments)) = &test {
            verdict = apply(call.evaluator, Family::Test, &name.need_text()?, verdict, arguments.clone())?;
        }
        kept.extend((verdict.is_true()? == wanted).then_some(item));
    }
    Ok(kept.into())
}

//! The methods of Python's `list` and `dict`.

use super::{Builtin, Call};
use crate::jinja::budget;
use crate::jinja::eval::Arguments;
use crate::jinja::fault::{Fault, Outcome, bail};
use crate::jinja::value::{Dict, Key, Val, sort_by_keys};

pub(super) const LIST: &[Builtin] = &[
    Builtin("append", "object", |call| {
        let item = call.required("object")?.clone();
        edit(call, |items| items.push(item))
    }),
    Builtin("extend", "iterable", |call| {
        let more = call.required("iterable")?.items()?;
        edit(call, |items| items.extend(more))
    }),
    Builtin("insert", "index object", |call| {
        let (index, item, length) =
            (call.required("index")?.need_int()?, call.required("object")?.clone(), call.value.len()? as i64);
        budget::spend(length as usize / 256)?;
        edit(call, |items| items.insert(if index < 0 { index + length } else { index }.clamp(0, length) as usize, item))
    }),
    Builtin("pop", "index", |call| {
        let (index, length) = (call.int("index", -1)?, call.value.len()? as i64);
        if !(-length..length).contains(&index) {
            bail!("cannot pop item {index} from a list of length {length}");
        }
        budget::spend((length - index.rem_euclid(length)) as usize / 256)?;
        edit(call, |items| items.remove(index.rem_euclid(length) as usize))
    }),
    Builtin("remove", "value", |call| position(call).and_then(|at| edit(call, |items| drop(items.remove(at))))),
    Builtin("index", "value start", |call| position(call).map(Val::from)),
    Builtin("count", "value", |call| {
        let wanted = call.required("value")?;
        call.value
            .items()?
            .iter()
            .map(|item| item.equals(wanted).map(usize::from))
            .sum::<Outcome<usize>>()
            .map(Val::from)
    }),
    Builtin("reverse", "", |call| {
        budget::spend(call.value.len()? / 64).and_then(|()| edit(call, |items| items.reverse()))
    }),
    Builtin("clear", "", |call| edit(call, Vec::clear)),
    Builtin("copy", "", |call| call.value.items().map(Val::from)),
    Builtin("sort", "key reverse", |call| {
        let mut pairs = Vec::new();
        for item in call.value.items()? {
            let key = call.optional("key").cloned().map(|key| call.evaluator.call(&key, Arguments::of([item.clone()])));
            pairs.push((key.unwrap_or_else(|| Ok(item.clone()))?, item));
        }
        let sorted = sort_by_keys(pairs, call.flag("reverse", false)?)?;
        edit(call, |items| *items = sorted.into_iter().map(|(_, item)| item).collect())
    }),
];

pub(super) const DICT: &[Builtin] = &[
    Builtin("get", "key default", |call| {
        Ok(call.value.need_dict()?.get(&key(call)?).unwrap_or_else(|| call.or("default", ())))
    }),
    Builtin("keys", "", |call| call.value.items().map(Val::from)),
    Builtin("values", "", |call| Ok(call.value.need_dict()?.pairs()?.into_iter().map(|(_, value)| value).collect())),
    Builtin("items", "", |call| items(&call.value)),
    Builtin("update", "* **", |call| {
        let dict = call.value.need_dict()?;
        call.rest
            .positional
            .iter()
            .chain([&call.rest.named_dict()])
            .try_for_each(|source| dict.update(source))
            .map(Val::from)
    }),
    Builtin("setdefault", "key default", |call| {
        Ok(call.value.need_dict()?.ensure(key(call)?, |_| true, || call.or("default", ())))
    }),
    Builtin("pop", "key default", |call| {
        let key = key(call)?;
        budget::spend(call.value.len()? / 256)?;
        let found = call
            .value
            .need_dict()?
            .edit(|entries| entries.shift_remove(&key))
            .or_else(|| call.given("default").cloned());
        found
            .ok_or_else(|| Fault::new(format!("the dict has no key {} to pop", key.value().repr().unwrap_or_default())))
    }),
    Builtin("popitem", "last", |call| {
        let index = if call.flag("last", true)? { call.value.len()?.saturating_sub(1) } else { 0 };
        let entry = call.value.need_dict()?.edit(|entries| entries.shift_remove_index(index));
        entry.map(pair).ok_or_else(|| Fault::new("cannot pop from an empty dict"))
    }),
    Builtin("clear", "", |call| call.value.need_dict().map(|dict| dict.edit(indexmap::IndexMap::clear)).map(Val::from)),
    Builtin("copy", "", |call| {
        call.value.need_dict().and_then(|dict| Ok(Dict::new(dict.pairs()?, dict.is_ordered).into()))
    }),
    Builtin("fromkeys", "iterable value", from_keys),
];

fn edit<T: Into<Val>>(call: &Call<'_>, change: impl FnOnce(&mut Vec<Val>) -> T) -> Outcome {
    Ok(call.value.need_list()?.edit(change).into())
}

fn position(call: &Call<'_>) -> Outcome<usize> {
    let (wanted, start) = (call.required("value")?, call.size("start", 0)?);
    let found = call.value.slice([Some(start as i64), None, None])?.need_list()?.position(wanted)?;
    found.map(|at| start + at).ok_or_else(|| Fault::new("the value is not in the list"))
}

fn key(call: &Call<'_>) -> Outcome<Key> {
    Key::new(call.required("key")?)
}

fn pair((key, value): (Key, Val)) -> Val {
    Val::tuple(vec![key.value().clone(), value])
}

pub(super) fn items(dict: &Val) -> Outcome {
    Ok(dict.need_dict()?.pairs()?.into_iter().map(pair).collect())
}

fn from_keys(call: &mut Call<'_>) -> Outcome {
    let pairs = call.required("iterable")?.items()?.into_iter().map(|key| Ok((Key::new(&key)?, call.or("value", ()))));
    Ok(Dict::new(pairs.collect::<Outcome<Vec<_>>>()?, false).into())
}

//! Salt's filters on lists and dicts.

use std::rc::Rc;

use foldhash::HashSet;

use super::{Builtin, Call};
use crate::jinja::budget;
use crate::jinja::fault::{Outcome, bail};
use crate::jinja::value::{Dict, Key, List, Val};
use crate::parse_argument;

pub(super) const FILTERS: &[Builtin] = &[
    Builtin("traverse", "key default delimiter", traverse),
    Builtin("sequence", "", |call| {
        Ok(if matches!(call.value, Val::List(_) | Val::Tuple(_) | Val::Dict(_)) {
            call.value.clone()
        } else {
            vec![call.value.clone()].into()
        })
    }),
    Builtin("is_list", "", |call| Ok(matches!(call.value, Val::List(_)).into())),
    Builtin("is_iter", "", |call| Ok((call.value.is_iterable() && call.value.as_str().is_none()).into())),
    Builtin("unique", "", |call| distinct(call.value.items()?)),
    Builtin("union", "lst2", |call| distinct([call.value.items()?, call.required("lst2")?.items()?].concat())),
    Builtin("intersect", "lst2", |call| distinct(shared_with(&call.value, call.required("lst2")?, true)?)),
    Builtin("difference", "lst2", |call| distinct(shared_with(&call.value, call.required("lst2")?, false)?)),
    Builtin("symmetric_difference", "lst2", |call| {
        let other = call.required("lst2")?;
        distinct([shared_with(&call.value, other, false)?, shared_with(other, &call.value, false)?].concat())
    }),
    Builtin("compare_lists", "new", |call| {
        let new = call.required("new")?;
        let sides = [("new", shared_with(new, &call.value, false)?), ("old", shared_with(&call.value, new, false)?)];
        Ok(Dict::of(sides.into_iter().filter(|(_, items)| !items.is_empty()).map(|(side, items)| (side, items.into())))
            .into())
    }),
    Builtin("compare_dicts", "new", compare_dicts),
    Builtin("flatten", "levels preserve_nulls", |call| {
        let mut flat = Vec::new();
        flatten(&call.value, call.size("levels", i64::MAX)?, call.flag("preserve_nulls", false)?, 0, &mut flat)
            .map(|()| flat.into())
    }),
    Builtin("avg", "", |call| {
        let items = if call.value.is_iterable() { call.value.items()? } else { vec![call.value.clone()] };
        if items.is_empty() {
            bail!("an empty list has no average");
        }
        Ok((items.iter().map(Val::need_number).sum::<Outcome<f64>>()? / items.len() as f64).into())
    }),
    Builtin("exactly_n_true", "amount", |call| Ok((count_true(call)? == call.size("amount", 1)?).into())),
    Builtin("exactly_one_true", "", |call| Ok((count_true(call)? == 1).into())),
    Builtin("method_call", "f_name * **", |call| {
        match call.evaluator.attribute(&call.value, &call.string("f_name")?)? {
            Some(method) => call.evaluator.call(&method, call.rest.clone()),
            None => Ok(Val::None),
        }
    }),
    Builtin("to_entries", "", |call| {
        let pairs = match &call.value {
            Val::Dict(dict) => dict.pairs()?.into_iter().map(|(key, value)| (key.value().clone(), value)).collect(),
            other => (0_i64..).map(Val::from).zip(other.need_list()?.iter()).collect::<Vec<_>>(),
        };
        Ok(pairs.into_iter().map(|(key, value)| Dict::of([("key", key), ("value", value)])).collect())
    }),
    Builtin("from_entries", "", |call| {
        let dict = Dict::new([], false);
        for entry in call.value.items()? {
            let entry = entry.need_dict()?;
            if let Some(key) = ["key", "Key", "name", "Name"].iter().find_map(|name| entry.field(name)) {
                dict.insert(Key::new(&key)?, entry.field("value").or_else(|| entry.field("Value")).into());
            }
        }
        Ok(dict.into())
    }),
    Builtin("set_dict_key_value", KEY_VALUE, |call| {
        at_path(call, |dict, key, value| {
            dict.insert(key, value.clone());
            Ok(())
        })
    }),
    Builtin("update_dict_key_value", KEY_VALUE, |call| {
        at_path(call, |dict, key, value| {
            dict.ensure(key, |old| !old.is_none(), || Dict::new([], false).into()).need_dict()?.update(value)
        })
    }),
    Builtin("append_dict_key_value", KEY_VALUE, |call| {
        at_path(call, |dict, key, value| extend_at(dict, key, vec![value.clone()]))
    }),
    Builtin("extend_dict_key_value", KEY_VALUE, |call| {
        at_path(call, |dict, key, value| extend_at(dict, key, value.items()?))
    }),
    Builtin("zip", "*", |call| zip(call, false)),
    Builtin("zip_longest", "* **", |call| zip(call, true)),
    Builtin("compress", "selectors", |call| {
        let pairs = call.value.items()?.into_iter().zip(call.required("selectors")?.items()?);
        pairs.filter_map(|(item, selector)| selector.is_true().map(|yes| yes.then_some(item)).transpose()).collect()
    }),
    Builtin("product", "* **", |call| {
        let (pools, repeat) =
            (pools(call)?, call.rest.get("repeat").map_or(Ok(1), Val::need_int)?.unsigned_abs() as usize);
        arrangements(pools.len().saturating_mul(repeat), |place| &pools[place % pools.len()], |_, _| true)
    }),
    Builtin("permutations", "r", |call| choose(call, |taken, next| !taken.contains(&next))),
    Builtin("combinations", "r", |call| choose(call, |taken, next| taken.last().is_none_or(|&last| last < next))),
    Builtin("combinations_with_replacement", "r", |call| {
        choose(call, |taken, next| taken.last().is_none_or(|&last| last <= next))
    }),
];

const KEY_VALUE: &str = "keys value delimiter ordered_dict";

fn traverse(call: &mut Call<'_>) -> Outcome {
    let steps = match call.required("key")? {
        Val::Str(path) => path.split(&*call.string_or("delimiter", ":")?).map(Val::from).collect(),
        other => {
            if other.is_iterable() {
                other.items()?
            } else {
                vec![other.clone()]
            }
        }
    };
    let mut found = call.value.clone();
    for step in steps {
        let typed = || step.as_str().map_or_else(|| step.clone(), |text| Val::from_data(&parse_argument(text), false));
        let in_dict = |dict: &Dict| {
            Key::new(&step).ok().and_then(|key| dict.get(&key)).or_else(|| dict.get(&Key::new(&typed()).ok()?))
        };
        let next = match found.defined()? {
            Val::Dict(dict) => in_dict(dict),
            Val::List(items) => {
                budget::spend(items.len())?;
                items.iter().find_map(|item| in_dict(item.need_dict().ok()?.as_ref())).or(found.item(&typed())?)
            }
            _ => None,
        };
        let Some(next) = next else { return Ok(call.or("default", ())) };
        found = next;
    }
    Ok(found)
}

/// A set that also takes lists and dicts, which it can only compare one by one.
struct Seen(HashSet<Key>, Rc<List>);

impl Seen {
    fn new() -> Self {
        Self(HashSet::default(), List::new(Vec::new()))
    }

    fn contains(&self, item: &Val) -> Outcome<bool> {
        Key::new(item.defined()?).map_or_else(|_| Ok(self.1.position(item)?.is_some()), |key| Ok(self.0.contains(&key)))
    }

    fn add(&mut self, item: &Val) {
        match Key::new(item) {
            Ok(key) => drop(self.0.insert(key)),
            Err(_) => self.1.edit(|items| items.push(item.clone())),
        }
    }
}

fn distinct(items: Vec<Val>) -> Outcome {
    let (mut seen, mut kept) = (Seen::new(), Vec::new());
    for item in items {
        if !seen.contains(&item)? {
            seen.add(&item);
            kept.push(item);
        }
    }
    Ok(kept.into())
}

/// The items that `other` also has, or those that it lacks.
fn shared_with(items: &Val, other: &Val, wanted: bool) -> Outcome<Vec<Val>> {
    let mut seen = Seen::new();
    other.items()?.iter().for_each(|item| seen.add(item));
    items
        .items()?
        .into_iter()
        .filter_map(|item| seen.contains(&item).map(|has| (has == wanted).then_some(item)).transpose())
        .collect()
}

fn compare_dicts(call: &mut Call<'_>) -> Outcome {
    let (old, new) = (call.value.need_dict()?, call.required("new")?.need_dict()?);
    let changes = Dict::new([], false);
    for (key, _) in new.pairs()?.into_iter().chain(old.pairs()?) {
        let sides = [old.get(&key), new.get(&key)];
        if !matches!(&sides, [Some(old), Some(new)] if old.equals(new)?) {
            // The side that lacks the key comes first.
            let mut sides: Vec<_> = ["old", "new"].into_iter().zip(sides).collect();
            sides.sort_by_key(|(_, side)| side.is_some());
            changes.insert(
                key,
                Dict::of(sides.into_iter().map(|(name, side)| (name, side.unwrap_or_else(|| "".into())))).into(),
            );
        }
    }
    Ok(changes.into())
}

fn flatten(value: &Val, levels: usize, keeps_nulls: bool, depth: usize, flat: &mut Vec<Val>) -> Outcome<()> {
    for item in value.items()? {
        let depth = budget::descend(depth)?;
        if item.is_iterable() && item.as_str().is_none() && levels > 0 {
            flatten(&item, levels - 1, keeps_nulls, depth, flat)?;
        } else if keeps_nulls || !(item.is_none() || matches!(item.as_str(), Some("None" | "null"))) {
            flat.push(item);
        }
    }
    budget::reserve(flat.len() * size_of::<Val>())
}

fn count_true(call: &Call<'_>) -> Outcome<usize> {
    call.value.items()?.iter().map(|item| item.is_true().map(usize::from)).sum()
}

/// Makes the dicts on the way to the last of `keys`, has `change` set that, and returns the outermost.
fn at_path(call: &Call<'_>, change: fn(&Rc<Dict>, Key, &Val) -> Outcome<()>) -> Outcome {
    let (path, is_ordered) = (call.string("keys")?, call.flag("ordered_dict", false)?);
    let mut steps: Vec<&str> = path.split(&*call.string_or("delimiter", ":")?).collect();
    let last = steps.pop().unwrap_or_default();
    let mut dict = call.value.need_dict()?;
    for step in steps {
        budget::spend(1)?;
        dict = dict
            .ensure(step.into(), |old| matches!(old, Val::Dict(_)), || Dict::new([], is_ordered).into())
            .need_dict()?;
    }
    change(&dict, last.into(), call.required("value")?).map(|()| call.value.clone())
}

fn extend_at(dict: &Rc<Dict>, key: Key, more: Vec<Val>) -> Outcome<()> {
    match dict.ensure(key, |old| !old.is_none(), || Vec::new().into()) {
        Val::List(list) => list.edit(|items| items.extend(more)),
        other => return Err(other.mismatch("a list")),
    }
    Ok(())
}

fn pools(call: &Call<'_>) -> Outcome<Vec<Vec<Val>>> {
    [&call.value].into_iter().chain(&call.rest.positional).map(Val::items).collect()
}

fn zip(call: &Call<'_>, to_longest: bool) -> Outcome {
    let pools = pools(call)?;
    let lengths = pools.iter().map(Vec::len);
    let cell = |pool: &Vec<Val>, at: usize| pool.get(at).or(call.rest.get("fillvalue")).cloned().into();
    let row = |at| budget::spend(pools.len()).map(|()| Val::tuple(pools.iter().map(|pool| cell(pool, at)).collect()));
    (0..if to_longest { lengths.max() } else { lengths.min() }.unwrap_or(0)).map(row).collect()
}

fn choose(call: &Call<'_>, may_follow: fn(&[usize], usize) -> bool) -> Outcome {
    let pool = call.value.items()?;
    arrangements(call.size("r", pool.len() as i64)?, |_| &pool, may_follow)
}

/// Every tuple of `length` items, one from each place's pool, whose positions `may_follow` each other.
fn arrangements<'a>(
    length: usize,
    pool: impl Fn(usize) -> &'a Vec<Val>,
    may_follow: fn(&[usize], usize) -> bool,
) -> Outcome {
    let (mut found, mut taken, mut next) = (Vec::new(), Vec::new(), 0);
    loop {
        budget::spend(1 + taken.len() / 8)?;
        if taken.len() == length {
            found.push(Val::tuple(taken.iter().enumerate().map(|(place, &at)| Val::clone(&pool(place)[at])).collect()));
        } else if next < pool(taken.len()).len() {
            if may_follow(&taken, next) {
                taken.push(std::mem::take(&mut next));
            } else {
                next += 1;
            }
            continue;
        }
        let Some(last) = taken.pop() else { return Ok(found.into()) };
        next = last + 1;
    }
}

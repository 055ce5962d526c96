//! Looking keys up in grains, pillar and configuration, and reading the arguments for that.

use brine_api::{Call, Result};
use brine_proto::{Map, Value, glob};
use brine_render::merge::Merge;

/// What `key` leads to in `data`, by the call's `delimiter`. A list is taken as the steps themselves.
pub(crate) fn look_up<'a>(data: &'a Value, key: &Value, call: &Call) -> Option<&'a Value> {
    match key {
        Value::List(steps) => steps.iter().try_fold(data, |data, step| data.child(&step.to_string())),
        key => data.traverse(
            &key.to_string(),
            call.get("delimiter").and_then(Value::as_str).filter(|text| !text.is_empty()).unwrap_or(":"),
        ),
    }
}

/// The call's `default`, which is empty text if left out.
pub(crate) fn default_of(call: &Call) -> Value {
    call.given("default").cloned().unwrap_or_else(|| "".into())
}

/// Each of the call's further arguments, with what it leads to in `data`.
pub(crate) fn look_up_each(data: &Value, call: &Call) -> Value {
    let entry = |key: &Value| (key.clone(), look_up(data, key, call).cloned().unwrap_or_else(|| default_of(call)));
    Value::Map(call.rest.iter().map(entry).collect())
}

pub(crate) fn mapping<'a>(call: &'a Call, name: &str) -> Result<&'a Map> {
    call.value(name).as_map().ok_or_else(|| call.wrong_type(name, "a mapping"))
}

pub(crate) fn integer(call: &Call, name: &str, default: i64) -> Result<i64> {
    call.get(name)
        .map_or(Ok(default), |value| value.to_string().parse().map_err(|_| call.wrong_type(name, "an integer")))
}

pub(crate) fn keys_of(data: &Value) -> Vec<Value> {
    data.as_map().into_iter().flat_map(Map::keys).cloned().collect()
}

/// The entry of `lookup_dict` whose key, as a glob, first matches `selector` or one of its items; with `base` under it
/// and `merge` over it.
pub(crate) fn filter_by(selector: Option<&Value>, call: &Call) -> Result<Value> {
    let table = mapping(call, "lookup_dict")?;
    let entry = |key: &Value| table.entries().get(key).filter(|entry| !entry.is_null());
    let candidates = selector.map_or(&[][..], |selector| selector.as_list().unwrap_or(std::slice::from_ref(selector)));
    let matching =
        |candidate: &Value| entry(table.keys().find(|key| glob::matches(&key.to_string(), &candidate.to_string()))?);
    let chosen =
        candidates.iter().find_map(matching).or_else(|| entry(call.given("default").unwrap_or(&"default".into())));
    let chosen = match (call.get("base").and_then(entry), chosen) {
        (Some(base @ Value::Map(_)), Some(chosen)) => merge_over(base.clone(), chosen, call)?,
        (base, chosen) => chosen.or(base).cloned().unwrap_or_default(),
    };
    merge_over(chosen, call.value("merge"), call)
}

pub(crate) fn merge_over(below: Value, above: &Value, call: &Call) -> Result<Value> {
    match (below, above) {
        (below, above) if !above.is_truthy() => Ok(below),
        (Value::Null, Value::Map(_)) => Ok(above.clone()),
        (Value::Map(mut below), Value::Map(above)) => {
            Merge::recursive(call.flag("merge_lists", false)).apply(&mut below, above.clone());
            Ok(below.into())
        }
        (below, _) => brine_api::fail!("`{}` cannot merge {} into {}", call.function, above.kind(), below.kind()),
    }
}

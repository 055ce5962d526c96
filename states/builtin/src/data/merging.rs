//! Merging mappings. Where Salt's functions change their first argument, the Jinja evaluator does so too.

use brine_api::function::{Function, computes};
use brine_api::{Call, Error, Result};
use brine_proto::{Map, Value};
use brine_render::merge::{Merge, Strategy};

use super::lookup::mapping;

pub(super) const FUNCTIONS: &[Function] = &[
    computes(
        "slsutil.merge",
        "obj_a, obj_b, strategy='smart', renderer='yaml', merge_lists=False",
        "The second mapping laid over the first.",
        |_, call| Ok(merged(rule(call)?, mapping(call, "obj_a")?.clone(), mapping(call, "obj_b")?)),
    ),
    computes(
        "slsutil.merge_all",
        "lst, strategy='smart', renderer='yaml', merge_lists=False",
        "Each mapping laid over those before it.",
        |_, call| {
            let mut all = Map::new();
            for layer in call.value("lst").one_or_many() {
                rule(call)?.apply(
                    &mut all,
                    layer.as_map().ok_or_else(|| call.wrong_type("lst", "a list of mappings"))?.clone(),
                );
            }
            Ok(all.into())
        },
    ),
    computes(
        "slsutil.update",
        "dest, upd, recursive_update=True, merge_lists=False",
        "Lays the second mapping over the first.",
        |_, call| {
            let strategy = if call.flag("recursive_update", true) { Strategy::Recurse } else { Strategy::Overwrite };
            Ok(merged(Merge { strategy, ..rule(call)? }, mapping(call, "dest")?.clone(), mapping(call, "upd")?))
        },
    ),
    computes(
        "defaults.merge",
        "dest, src, merge_lists=False, in_place=True, convert_none=True",
        "Lays the second mapping over the first.",
        |_, call| Ok(merged(rule(call)?, or_empty(call, "dest")?, &or_empty(call, "src")?)),
    ),
    computes(
        "defaults.update",
        "dest, defaults, merge_lists=True, in_place=True, convert_none=True",
        "Lays each entry of the first mapping over the defaults.",
        |_, call| {
            let (rule, defaults) = (Merge::recursive(call.flag("merge_lists", true)), or_empty(call, "defaults")?);
            let update = |(name, own): (Value, Value)| match own {
                Value::Map(own) => Ok((name, merged(rule, defaults.clone(), &own))),
                Value::Null => Ok((name, defaults.clone().into())),
                _ => Err(call.wrong_type("dest", "a mapping of mappings")),
            };
            or_empty(call, "dest")?.into_iter().map(update).collect::<Result<Map>>().map(Value::Map)
        },
    ),
    computes("defaults.deepcopy", "source", "A copy that shares nothing with the original.", |_, call| {
        Ok(call.value("source").clone())
    }),
];

fn rule(call: &Call) -> Result<Merge> {
    let strategy = call
        .optional_text("strategy")?
        .map(|name| name.parse())
        .transpose()
        .map_err(|error: String| Error::new(error))?;
    Ok(Merge { strategy: strategy.unwrap_or_default(), lists: call.flag("merge_lists", false) })
}

fn merged(rule: Merge, mut below: Map, above: &Map) -> Value {
    rule.apply(&mut below, above.clone());
    below.into()
}

fn or_empty(call: &Call, name: &str) -> Result<Map> {
    if call.get(name).is_none() && call.flag("convert_none", true) {
        Ok(Map::new())
    } else {
        mapping(call, name).cloned()
    }
}

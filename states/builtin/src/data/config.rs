//! Looking a setting up in the configuration, the grains and the pillar at once.

use brine_api::function::{Function, computes};
use brine_api::{Call, Context, Result};
use brine_proto::{Arguments, Map, Value, glob};
use brine_render::merge::{Merge, Strategy};

use super::lookup::{default_of, look_up};

pub(super) const FUNCTIONS: &[Function] = &[
    computes(
        "config.get",
        "key, default='', delimiter=':', merge=None, omit_opts=False, omit_pillar=False, omit_master=False, omit_grains=False",
        "A value from the configuration, the grains or the pillar, whichever has it first.",
        get,
    ),
    computes(
        "config.option",
        "value, default='', omit_opts=False, omit_grains=False, omit_pillar=False, omit_master=False, omit_all=False, wildcard=False",
        "Like `config.get`, for a top-level key or, with `wildcard`, a glob of them.",
        option,
    ),
    computes("config.items", "", "The configuration.", |context, _| Ok(Value::clone(&context.opts))),
];

/// What `config.option` gives for `name`, or null.
pub(crate) fn setting(context: &Context, name: &str) -> Result<Value> {
    Ok(search(context, &Call::default(), |source| source.get(name).cloned())?.unwrap_or_default())
}

/// Offers each source to `look`, the strongest first, until it answers. The pillar is rendered only if reached.
fn search(context: &Context, call: &Call, mut look: impl FnMut(&Value) -> Option<Value>) -> Result<Option<Value>> {
    for source in ["opts", "grains", "pillar", "master"] {
        let found = match source {
            _ if call.flag(&format!("omit_{source}"), false) || call.flag("omit_all", false) => None,
            "opts" => look(&context.opts),
            "grains" => look(&context.grains()),
            "pillar" => look(&*context.pillar()?),
            _ => context.pillar()?.get("master").and_then(&mut look),
        };
        if found.is_some() {
            return Ok(found);
        }
    }
    Ok(None)
}

/// In a pillar template, a value that is an `sdb://` address stands for what is there.
fn get(context: &Context, call: &Call) -> Result<Value> {
    let value = find(context, call)?;
    let is_address =
        value.as_str().is_some_and(|text| text.starts_with("sdb://")) && context.has_built_in_function("sdb.get");
    if is_address { context.call_built_in("sdb.get", Arguments::positional([value]), "") } else { Ok(value) }
}

fn find(context: &Context, call: &Call) -> Result<Value> {
    let key = call.value("key");
    let Some(strategy) = call.get("merge") else {
        return Ok(
            search(context, call, |source| look_up(source, key, call).cloned())?.unwrap_or_else(|| default_of(call))
        );
    };
    let strategy = if strategy.as_str() == Some("overwrite") { Strategy::Overwrite } else { Strategy::Recurse };
    let path = key.to_string();
    let merged = combine(context, call, strategy, |name| path.starts_with(name))?;
    Ok(look_up(&merged.into(), key, call).cloned().unwrap_or_else(|| default_of(call)))
}

/// The wanted top-level keys of all sources, the strongest on top.
fn combine(context: &Context, call: &Call, strategy: Strategy, is_wanted: impl Fn(&str) -> bool) -> Result<Map> {
    let mut layers: Vec<Map> = Vec::new();
    search(context, call, |source| {
        let wanted = source.as_map()?.iter().filter(|(name, _)| is_wanted(&name.to_string()));
        layers.push(wanted.map(|(name, value)| (name.clone(), value.clone())).collect());
        None
    })?;
    let mut merged = Map::new();
    for layer in layers.into_iter().rev() {
        Merge { strategy, lists: false }.apply(&mut merged, layer);
    }
    Ok(merged)
}

fn option(context: &Context, call: &Call) -> Result<Value> {
    let name = call.text("value")?;
    if call.flag("wildcard", false) {
        let found = combine(context, call, Strategy::Overwrite, |key| glob::matches(&name, key))?;
        return Ok(call.get("default").filter(|_| found.is_empty()).cloned().unwrap_or(found.into()));
    }
    Ok(search(context, call, |source| source.get(&name).cloned())?
        .or(call.get("default").cloned())
        .unwrap_or_else(|| "".into()))
}

//! Reading pillar.

use std::sync::Arc;

use brine_api::function::{Function, computes, reads};
use brine_api::{Call, Context, PillarRequest, Result, fail};
use brine_proto::{Map, Value};
use brine_render::merge::{Merge, append_new};
use brine_tree::FolderTree;

use super::lookup::{default_of, filter_by, keys_of, look_up, look_up_each, mapping};

const MASK: &str = "**********";
const GET: &str =
    "key, default='', merge=False, merge_nested_lists=None, delimiter=':', pillarenv=None, saltenv=None, unmask=None";
const ITEMS: &str = "*args, pillar=None, pillarenv=None, saltenv=None, unmask=None";

pub(super) const FUNCTIONS: &[Function] = &[
    computes("pillar.get", GET, "One value of the pillar, such as `app:port`. Masked unless `unmask=True`.", get),
    computes("pillar.fetch", GET, "The same as `pillar.get`.", get),
    computes("pillar.items", ITEMS, "The whole pillar. Masked unless `unmask=True`.", items),
    computes("pillar.data", ITEMS, "The same as `pillar.items`.", items),
    computes(
        "pillar.item",
        "*args, default='', delimiter=':', pillarenv=None, saltenv=None, unmask=None",
        "The named values of the pillar. Masked unless `unmask=True`.",
        |context, call| Ok(shown(look_up_each(&*pillar(context, call)?, call), context, call)),
    ),
    computes(
        "pillar.raw",
        "key=None, unmask=True",
        "The pillar, or one top-level key of it, unmasked.",
        |context, call| {
            let pillar = context.pillar()?;
            let part = call.optional_text("key")?.map_or(Some(&*pillar), |key| pillar.get(&key));
            let part = part.cloned().unwrap_or_else(|| Map::new().into());
            Ok(if call.flag("unmask", true) { part } else { replace_scalars(part, mask) })
        },
    ),
    computes("pillar.ls", ITEMS, "The pillar's top-level keys.", |context, call| {
        Ok(keys_of(&items(context, call)?).into())
    }),
    computes(
        "pillar.keys",
        "key, delimiter=':', unmask=None",
        "The keys under a key of the pillar.",
        |context, call| match look_up(&*context.pillar()?, call.value("key"), call) {
            Some(found @ Value::Map(_)) => Ok(keys_of(found).into()),
            Some(other) => fail!("the pillar holds {} at `{}`, not a mapping", other.kind(), call.value("key")),
            None => fail!("the pillar has no key `{}`", call.value("key")),
        },
    ),
    computes(
        "pillar.explain",
        "key, delimiter=':', pillar=None, pillarenv=None, saltenv=None, unmask=None",
        "The files and sources that set a key of the pillar, in order, and which of them won.",
        explain,
    ),
    computes("pillar.obfuscate", ITEMS, "The pillar with the type of each value in its place.", |context, call| {
        Ok(replace_scalars(selected(context, call)?, type_name))
    }),
    reads(
        "pillar.file_exists",
        "path, saltenv=None",
        "Whether the pillar roots have a file, in one environment or in any. It is for pillar templates: a minion that \
         has a master looks in its own `pillar_roots`.",
        file_exists,
    ),
    computes(
        "pillar.filter_by",
        "lookup_dict, pillar, merge=None, default='default', base=None",
        "The entry of a table whose key matches a value of the pillar.",
        |context, call| filter_by(look_up(&*context.pillar()?, call.value("pillar"), call), call),
    ),
];

/// The job's pillar, unless the call asks for another environment's or for overrides.
fn pillar(context: &Context, call: &Call) -> Result<Arc<Value>> {
    with_own_pillar(context, call)?.pillar()
}

fn explain(context: &Context, call: &Call) -> Result<Value> {
    let (key, delimiter) = (call.text("key")?, call.optional_text("delimiter")?.unwrap_or_else(|| ":".to_owned()));
    let pillar = with_own_pillar(context, call)?.explain_pillar(key.split(&delimiter).map(str::to_owned).collect())?;
    let value = Value::from(pillar.data).traverse(&key, &delimiter).cloned();
    if value.is_none() && pillar.origins.is_empty() {
        fail!("no file or source sets `{key}` for this minion");
    }
    let mut explanation = Map::from_iter(value.map(|value| ("value", shown(value, context, call))));
    explanation.insert("set_by", pillar.origins);
    Ok(explanation.into())
}

fn with_own_pillar(context: &Context, call: &Call) -> Result<Context> {
    let follows_saltenv = is_on(context, "pillarenv_from_saltenv");
    let pillarenv = call.get("pillarenv").or(call.get("saltenv").filter(|_| follows_saltenv)).map(Value::to_string);
    let overrides = call.get("pillar").map(|_| mapping(call, "pillar")).transpose()?.cloned();
    let saltenv = call.get("saltenv");
    if pillarenv.is_none() && overrides.is_none() && saltenv.is_none() {
        return Ok(context.clone());
    }
    let (mut context, mut opts) = (context.clone(), context.opts.as_map().cloned().unwrap_or_default());
    opts.extend(saltenv.map(|saltenv| ("saltenv", saltenv.clone())));
    context.opts = Arc::new(opts.into());
    let pillarenv =
        pillarenv.or_else(|| Some(context.opts.get("pillarenv")?.as_str()?.to_owned()).filter(|_| overrides.is_none()));
    Ok(context.with_pillar_request(PillarRequest::new(pillarenv, overrides.unwrap_or_default())))
}

fn file_exists(context: &Context, call: &Call) -> Result<Value> {
    let Some(path) = brine_tree::normalize(&call.text("path")?) else { return Ok(false.into()) };
    let tree = context.job.services.pillar_tree().unwrap_or_else(|| {
        let folders = |listed: &Value| listed.one_or_many().iter().map(|folder| folder.to_string().into()).collect();
        let roots = context.opts.get("pillar_roots").and_then(Value::as_map).into_iter().flatten();
        Arc::new(FolderTree::new(roots.map(|(name, listed)| (name.to_string(), folders(listed))).collect()))
    });
    let only = call.optional_text("saltenv")?.filter(|name| !name.is_empty());
    for environment in only.map_or_else(|| tree.environments(), |name| Ok(vec![name]))? {
        if tree.contains(&environment, &path)? {
            return Ok(true.into());
        }
    }
    Ok(false.into())
}

fn is_on(context: &Context, option: &str) -> bool {
    context.opts.get(option).is_some_and(Value::is_truthy)
}

fn get(context: &Context, call: &Call) -> Result<Value> {
    let found = look_up(&*pillar(context, call)?, call.value("key"), call).cloned();
    let default = || default_of(call);
    let value = match found {
        None if call.given("default").is_none() && is_on(context, "pillar_raise_on_missing") => {
            fail!("the pillar has no key `{}`", call.value("key"))
        }
        None => default(),
        Some(found) if !call.flag("merge", false) => found,
        Some(found) => match (default(), found) {
            (Value::Map(mut default), Value::Map(found)) => {
                Merge::recursive(call.flag("merge_nested_lists", is_on(context, "pillar_merge_lists")))
                    .apply(&mut default, found);
                default.into()
            }
            (Value::List(mut default), Value::List(found)) => {
                append_new(&mut default, found);
                default.into()
            }
            (_, found) => found,
        },
    };
    Ok(shown(value, context, call))
}

fn selected(context: &Context, call: &Call) -> Result<Value> {
    let pillar = pillar(context, call)?;
    Ok(if call.rest.is_empty() { Value::clone(&pillar) } else { look_up_each(&pillar, call) })
}

fn items(context: &Context, call: &Call) -> Result<Value> {
    Ok(shown(selected(context, call)?, context, call))
}

/// Templates and states get the values; an operator's screen and the job record get them only on request.
fn shown(value: Value, context: &Context, call: &Call) -> Value {
    let masks_output = context.opts.get("pillar_mask_output").is_none_or(Value::is_truthy);
    if call.flag("unmask", !context.called_directly || !masks_output) { value } else { replace_scalars(value, mask) }
}

fn replace_scalars(value: Value, replace: fn(Value) -> Value) -> Value {
    match value {
        Value::List(items) => items.into_iter().map(|item| replace_scalars(item, replace)).collect(),
        Value::Map(map) => {
            Value::Map(map.into_iter().map(|(key, value)| (key, replace_scalars(value, replace))).collect())
        }
        scalar => replace(scalar),
    }
}

fn mask(scalar: Value) -> Value {
    if scalar.is_truthy() { MASK.into() } else { scalar }
}

#[expect(clippy::needless_pass_by_value, reason = "made for `replace_scalars`")]
fn type_name(scalar: Value) -> Value {
    Value::from(match scalar {
        Value::Null => "<NoneType>",
        Value::Bool(_) => "<bool>",
        Value::Int(_) => "<int>",
        Value::Float(_) => "<float>",
        Value::Bytes(_) => "<bytes>",
        _ => "<str>",
    })
}

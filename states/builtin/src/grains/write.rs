//! Grains that are stored on the host.

use brine_api::function::{Function, acts};
use brine_api::{Call, Change, Context, Report, Result, WriteHandle};
use brine_proto::{Map, Value, map};

use super::states::{Key, Store};

pub(super) const FUNCTIONS: &[Function] = &[
    acts(
        "grains.setval",
        "key, val, destructive=False",
        "Stores a grain. With `destructive`, `None` removes it.",
        |context, call| {
            set(context, &map! {call.text("key")? => call.value("val").clone()}, call.flag("destructive", false))
        },
    ),
    acts(
        "grains.set",
        "key, val='', force=False, destructive=False, delimiter=':'",
        "Stores a grain at a path such as `backup:hour`. Only with `force` does a list or a mapping replace a value, or \
         get replaced. Returns the `result`, the `changes` and a `comment`.",
        |context, call| {
            let (result, changes, comment) = match set_path(context, call) {
                Ok(changes) => (true, changes, String::new()),
                Err(error) => (false, Map::new().into(), error.to_string()),
            };
            if !result {
                context.mark_failed();
            }
            Ok(map! {"comment" => comment, "changes" => changes, "result" => result}.into())
        },
    ),
    acts("grains.setvals", "grains, destructive=False", "Stores each grain of a mapping.", |context, call| {
        let grains = call.value("grains").as_map().ok_or_else(|| call.wrong_type("grains", "a mapping"))?;
        set(context, grains, call.flag("destructive", false))
    }),
    acts(
        "grains.append",
        "key, val, convert=False, delimiter=':'",
        "Adds to a grain that is a list.",
        |context, call| edit_list(context, call, |items| items.extend_from_slice(call.value("val").one_or_many())),
    ),
    acts(
        "grains.remove",
        "key, val, delimiter=':'",
        "Removes a value from a grain that is a list.",
        |context, call| edit_list(context, call, |items| items.retain(|item| item != call.value("val"))),
    ),
    acts("grains.delkey", "key, force=False", "Removes a stored or configured grain.", |context, call| {
        store(context, key(call)?.store(&context.grains(), None, true)?)
    }),
    acts(
        "grains.delval",
        "key, destructive=False, force=False",
        "Empties a grain, or with `destructive` removes it.",
        |context, call| {
            let value = (!call.flag("destructive", false)).then_some(Value::Null);
            store(context, key(call)?.store(&context.grains(), value, true)?)
        },
    ),
];

fn key(call: &Call) -> Result<Key> {
    Ok(Key { name: call.text("key")?, delimiter: call.optional_text("delimiter")?.unwrap_or_else(|| ":".into()) })
}

fn store(context: &Context, store: Store) -> Result<Value> {
    store.apply(&WriteHandle::new(context), &mut Report::default())?;
    Ok(map! {store.key => store.value}.into())
}

fn set(context: &Context, grains: &Map, destructive: bool) -> Result<Value> {
    for (key, value) in grains {
        store(
            context,
            Store {
                key: key.to_string(),
                value: Some(value.clone()).filter(|value| !(destructive && value.is_null())),
            },
        )?;
    }
    Ok(grains.clone().into())
}

fn set_path(context: &Context, call: &Call) -> Result<Value> {
    let (key, grains, force) = (key(call)?, context.grains(), call.flag("force", false));
    let value = call.given("val").cloned().unwrap_or_else(|| "".into());
    let wanted = Some(value.clone()).filter(|value| !(value.is_null() && call.flag("destructive", false)));
    if key.find(&grains) == wanted.as_ref() {
        return Ok(Map::new().into());
    }
    key.refuse_replacing_structure(key.find(&grains), &value, force)?;
    store(context, key.store(&grains, wanted, force)?)
}

fn edit_list(context: &Context, call: &Call, edit: impl FnOnce(&mut Vec<Value>)) -> Result<Value> {
    let (key, grains) = (key(call)?, context.grains());
    let mut items = match key.find(&grains) {
        Some(old) if call.flag("convert", false) => old.one_or_many().to_vec(),
        _ => key.list(&grains)?,
    };
    edit(&mut items);
    store(context, key.store(&grains, Some(Value::List(items)), false)?)
}

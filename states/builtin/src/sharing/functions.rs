//! The mine and events: what a minion makes known beyond its own jobs.

use brine_api::events::{MINE_FUNCTIONS, holds_secret, send_event};
use brine_api::function::{Function, acts, computes};
use brine_api::{Call, Context, Error, Result, fail};
use brine_proto::target::TargetKind;
use brine_proto::wire::{Readers, Sharing};
use brine_proto::{Arguments, Map, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    computes(
        "mine.get",
        "tgt, fun, tgt_type='glob', exclude_minion=False",
        "What each matching minion has in the mine under `fun`. For several names, that by name. Empty without a master.",
        get,
    ),
    acts(
        "mine.update",
        "clear=False, mine_functions=None",
        "Calls the `mine_functions` of the configuration and the pillar, and puts their returns in the mine.",
        update,
    ),
    acts(
        "mine.send",
        "name, *args, mine_function=None, **kwargs",
        "Calls `mine_function`, or else `name`, and puts its return in the mine under `name`. With `allow_tgt`, only the minions that match may read it.",
        |context, call| {
            let (name, mut named) = (call.text("name")?, call.named.clone());
            named.remove("name");
            let entry = call_for_mine(context, name, Arguments { positional: call.rest.clone(), named })?;
            publish(context, vec![entry], false)
        },
    ),
    computes("mine.valid", "", "The `mine_functions` of the configuration and the pillar.", |context, _| {
        configured(context).map(Value::from)
    }),
    acts("mine.delete", "fun", "Takes one of this minion's names out of the mine.", |context, call| {
        context.job.services.share(Sharing::Withdraw { name: call.text("fun")? }).map(|_| true.into())
    }),
    acts("mine.flush", "", "Takes all of this minion's names out of the mine.", |context, _| {
        publish(context, Vec::new(), true)
    }),
    acts(
        "event.send",
        "tag, data=None, with_grains=False, **kwargs",
        "Sends an event to the master, with `data`, any further arguments, and all grains or those listed.",
        send,
    ),
    acts("event.fire_master", "data, tag", "The same as `event.send`.", send),
];

struct Entry {
    name: String,
    value: Value,
    readers: Option<Readers>,
}

fn publish(context: &Context, all: Vec<Entry>, clear: bool) -> Result<Value> {
    let readers: Vec<_> = all.iter().filter_map(|entry| Some((entry.name.clone(), entry.readers.clone()?))).collect();
    let entries = all.into_iter().map(|entry| (entry.name, entry.value)).collect();
    let sharing = if readers.is_empty() {
        Sharing::Publish { entries, clear }
    } else {
        Sharing::PublishFor { entries, clear, readers }
    };
    context.job.services.share(sharing).map(|_| true.into())
}

pub(super) fn target_of(target: &Value, kind: Option<&Value>) -> Result<(TargetKind, String)> {
    brine_proto::target::from_arguments(target, kind).map_err(Error::new)
}

fn send(context: &Context, call: &Call) -> Result<Value> {
    let mut data = call.named.clone();
    for refused in ["with_pillar", "with_env", "with_env_opts", "preload"] {
        if data.remove(refused).is_some_and(|value| value.is_truthy()) {
            fail!("Brine does not support the argument `{refused}` of `{}`", call.function);
        }
    }
    data.entries_mut().retain(|name, _| !matches!(name.as_str(), Some("tag" | "data" | "with_grains")));
    match call.value("with_grains") {
        Value::List(names) => {
            let grains = context.grains();
            let listed = names.iter().filter_map(|name| Some((name.clone(), grains.get(&name.to_string())?.clone())));
            data.insert("grains", listed.collect::<Map>());
        }
        all if all.is_truthy() => drop(data.insert("grains", Value::clone(&context.grains()))),
        _ => {}
    }
    if let Some(given) = call.get("data") {
        data.extend(given.as_map().ok_or_else(|| call.wrong_type("data", "a mapping"))?.clone());
    }
    send_event(context, &call.text("tag")?, data, false).map(|()| true.into())
}

fn get(context: &Context, call: &Call) -> Result<Value> {
    let joined = |name| call.value(name).one_or_many().iter().map(Value::to_string).collect::<Vec<_>>().join(",");
    let (kind, target) = target_of(call.value("tgt"), call.get("tgt_type"))?;
    let names: Vec<String> = joined("fun").split(',').map(|name| name.trim().to_owned()).collect();
    let by_name = names.len() > 1 || call.value("fun").as_list().is_some();
    let mut found = context.job.services.share(Sharing::Lookup { target, kind, names })?;
    for values in found.entries_mut().values_mut() {
        if let (Value::Map(values), true) = (values, call.flag("exclude_minion", false)) {
            values.remove(&context.job.settings.minion_id);
        }
    }
    found.entries_mut().retain(|_, values| values.is_truthy());
    if by_name {
        return Ok(found.into());
    }
    Ok(found.into_iter().next().map_or_else(|| Map::new().into(), |(_, values)| values))
}

/// The mine's functions. Those in the configuration override those in the pillar.
fn configured(context: &Context) -> Result<Map> {
    let mut functions = Map::new();
    for source in [&*context.pillar()?, &*context.opts] {
        functions.extend(definitions(source.get(MINE_FUNCTIONS).unwrap_or(&Value::Null))?);
    }
    Ok(functions)
}

fn definitions(written: &Value) -> Result<Map> {
    match written {
        Value::Map(functions) => Ok(functions.clone()),
        Value::List(_) | Value::Null => {
            Ok(written.one_or_many().iter().map(|name| (name.clone(), Value::Null)).collect())
        }
        other => fail!("`{MINE_FUNCTIONS}` must be a mapping, not {}", other.kind()),
    }
}

/// One function that fails does not keep the others' returns out of the mine.
fn update(context: &Context, call: &Call) -> Result<Value> {
    let functions = call.get(MINE_FUNCTIONS).map_or_else(|| configured(context), definitions)?;
    let (mut entries, mut errors) = (Vec::new(), Vec::new());
    for (name, definition) in functions {
        let mut arguments = Arguments::default();
        for argument in definition.one_or_many() {
            match argument {
                Value::Map(named) => arguments.named.extend(named.clone()),
                other => arguments.positional.push(other.clone()),
            }
        }
        match call_for_mine(context, name.to_string(), arguments) {
            Ok(entry) => entries.push(entry),
            Err(error) => errors.push(error.to_string()),
        }
    }
    let published = publish(context, entries, call.flag("clear", false) && errors.is_empty())?;
    if errors.is_empty() { Ok(published) } else { Err(Error::new(errors.join("\n"))) }
}

fn call_for_mine(context: &Context, name: String, mut arguments: Arguments) -> Result<Entry> {
    let [allowed, kind] =
        ["allow_tgt", "allow_tgt_type"].map(|key| arguments.named.remove(key).filter(|it| !it.is_null()));
    let readers = allowed.map(|allowed| target_of(&allowed, kind.as_ref())).transpose()?;
    let readers = readers.map(|(kind, target)| Readers { kind, target });
    let function = arguments.named.remove("mine_function").filter(Value::is_truthy);
    let function = function.map_or_else(|| name.clone(), |function| function.to_string());
    if function.starts_with("mine.") || function.starts_with("state.") {
        fail!("`{name}` was not put in the mine: `{function}` cannot be a mine function");
    }
    let mut context = context.with_own_failure_mark();
    context.called_directly = false;
    match context.call(&function, arguments) {
        Ok(_) if context.has_failed() => fail!("`{name}` was not put in the mine: `{function}` failed"),
        Ok(value) if holds_secret(&context, brine_proto::map! {&name => value.clone()})? => {
            fail!("`{name}` was not put in the mine: it holds a secret, and the mine is stored as it is")
        }
        Ok(value) => Ok(Entry { name, value, readers }),
        Err(error) => fail!("`{name}` was not put in the mine: {error}"),
    }
}

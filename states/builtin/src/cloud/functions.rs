//! The `cloud.*` functions. Each calls the runner of the same name.

use brine_api::function::{Function, acts};
use brine_api::{Call, Context, Result, dry_run};
use brine_proto::{Arguments, Value};

use super::ask_master;

const fn forwarded(name: &'static str, parameters: &'static str, doc: &'static str) -> Function {
    acts(name, parameters, doc, forward)
}

pub(super) const FUNCTIONS: &[Function] = &[
    forwarded(
        "cloud.action",
        "fun, names=None, instance=None, provider=None",
        "Does `show_instance`, `start`, `stop` or `reboot` for machines.",
    ),
    forwarded("cloud.create", "provider, names, **kwargs", "Creates machines at a provider, from the settings given."),
    forwarded("cloud.destroy", "names", "Destroys machines that Brine made, and deletes their keys."),
    forwarded("cloud.full_query", "", "All that each provider says of its machines."),
    acts("cloud.get_instance", "name, provider=None", "What its provider says of a machine, or `None`.", instance),
    acts("cloud.has_instance", "name, provider=None", "Whether a machine exists.", |context, call| {
        Ok((!instance(context, call)?.is_null()).into())
    }),
    forwarded("cloud.list_images", "provider='all'", "The images of each provider."),
    forwarded("cloud.list_locations", "provider='all'", "The locations of each provider."),
    forwarded("cloud.list_sizes", "provider='all'", "The sizes of each provider."),
    forwarded("cloud.map_run", "path=None, map_data=None, map_pillar=None", "Creates the machines of a map."),
    forwarded("cloud.profile", "profile, names, vm_overrides=None, **kwargs", "Creates machines from a profile."),
    forwarded("cloud.query", "query_type='list_nodes'", "The machines of each provider."),
    forwarded("cloud.select_query", "", "The same, with the fields that `query.selection` lists."),
];

fn forward(context: &Context, call: &Call) -> Result<Value> {
    let mut named = call.renamed(&[("names", "instances"), ("fun", "func")]);
    if call.function == "cloud.profile" {
        let profile = named.remove("profile");
        named.insert("prof", profile);
    }
    let changes_machines =
        ["action", "create", "destroy", "map_run", "profile"].iter().any(|verb| call.function.ends_with(verb));
    if changes_machines && dry_run::is_preview(context) {
        named.insert("test", true);
    }
    let returned = ask_master(context, call.function, Arguments { positional: Vec::new(), named })?;
    if returned.as_map().is_some_and(|entries| entries.values().any(|entry| entry.get("Error").is_some())) {
        context.mark_failed();
    }
    Ok(returned)
}

fn instance(context: &Context, call: &Call) -> Result<Value> {
    let (name, arguments) =
        (call.text("name")?, Arguments::default().with("provider", call.optional_text("provider")?));
    let providers = ask_master(context, "cloud.full_query", arguments)?;
    let providers = || providers.as_map().into_iter().flatten();
    let drivers = providers().flat_map(|(_, drivers)| drivers.as_map().into_iter().flatten());
    if let Some(found) = drivers.into_iter().find_map(|(_, machines)| machines.get(&name)) {
        return Ok(found.clone());
    }
    match providers().find_map(|(_, drivers)| drivers.get("Error")) {
        Some(error) => brine_api::fail!("it is not known whether {name} exists: {error}"),
        None => Ok(Value::Null),
    }
}

//! What a minion or a token with limits may give to a `cloud.*` runner that it is allowed to call.
//!
//! It may choose a machine's shape. It may not send the master's credentials elsewhere, read the master's files, or
//! have a template rendered there.

use brine_master_api::runners::Runner;
use brine_master_api::{Caller, ErrorKind, Refusal};
use brine_proto::{Arguments, Map, Value};

const MASTERS_OWN: &str = "auth aws_profile connection create_arguments driver endpoint include libcloud role_arn service_url \
                           sts_endpoint userdata_file userdata_template";

/// The first key in `settings` that only the master's own files may have.
fn objection(settings: &Map) -> Option<String> {
    settings.iter().find_map(|(key, value)| match key.as_str() {
        Some(key) if MASTERS_OWN.split(' ').any(|own| own == key) => Some(format!("`{key}`")),
        Some("map_data") => mappings(value).find_map(objection_to_map),
        // These hold only data for the machine itself.
        Some("grains" | "minion" | "tag") => None,
        _ => mappings(value).find_map(objection),
    })
}

/// A map's keys are the names of profiles and then of machines, which mean nothing even if a setting is called the same.
fn objection_to_map(map: &Map) -> Option<String> {
    if map.contains_key("include") {
        return Some("`include`".to_owned());
    }
    map.values().flat_map(mappings).flat_map(Map::values).flat_map(mappings).find_map(objection)
}

fn mappings(value: &Value) -> impl Iterator<Item = &Map> {
    value.one_or_many().iter().filter_map(Value::as_map)
}

fn address_in(value: &Value) -> Option<String> {
    match value {
        Value::Map(entries) => entries.values().find_map(address_in),
        Value::List(items) => items.iter().find_map(address_in),
        other => other.as_str().filter(|text| text.starts_with("sdb://")).map(|_| "an sdb:// address".to_owned()),
    }
}

/// Checks the call of a minion, which `peer_run` allows.
pub(crate) fn check_delegated(name: &str, arguments: &Arguments) -> Result<(), Refusal> {
    let Some(runner) = Runner::named(name).filter(|_| name.starts_with("cloud.")) else { return Ok(()) };
    let call = brine_api::bind(runner.name(), runner.parameters, arguments.clone()).map_err(Refusal::invalid)?;
    let is_local = |key| call.get(key).is_some_and(|path| !path.to_string().starts_with("salt://"));
    let refused = if is_local("path") || is_local("cloudmap") {
        Some("a map from outside the state tree".to_owned())
    } else if call.get("map_data").is_some_and(|map| map.as_map().is_none()) {
        Some("a map as a template".to_owned())
    } else {
        objection(&call.named).or_else(|| call.named.values().find_map(address_in))
    };
    refused.map_or(Ok(()), |what| {
        let refusal = ErrorKind::Forbidden.refuse(format!("only the master itself may give {what} to `{name}`"));
        Err(refusal.hint("put that into a provider or a profile on the master"))
    })
}

/// The caller as whom the runner runs.
pub(crate) fn runner_caller(caller: &Caller, name: &str, arguments: &Arguments) -> Result<Caller, Refusal> {
    if caller.has_grants() && !caller.scope.lists_everything() {
        check_delegated(name, arguments)?;
    }
    Ok(caller.for_runner(name))
}

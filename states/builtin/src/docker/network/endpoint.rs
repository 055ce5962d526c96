//! A container's connection to a network.

use brine_api::arguments::Argument;
use brine_api::{Error, Result, WriteHandle};
use brine_proto::{Map, Value, map};

use crate::docker::comparison::Items;
use crate::docker::engine::{Engine, at};
use crate::docker::forms::{self, Name, Parsed};

/// The argument `networks`: each network's name with the connection's settings, as the API takes them.
#[derive(Clone)]
pub(in crate::docker) struct Endpoints(pub Vec<(Name, Map)>);

impl Argument for Endpoints {
    fn kind() -> String {
        "list".into()
    }

    fn parse(value: &Value) -> Parsed<Self> {
        let endpoint = |(name, written): (Value, Value)| {
            let settings = settings(&written).map_err(|complaint| format!("has settings for {name} where {complaint}"));
            Ok((Name::parse(&name)?, settings?))
        };
        forms::pairs(value, ':', Some(""))?.into_iter().map(endpoint).collect::<Parsed<_>>().map(Self)
    }
}

fn settings(written: &Value) -> Parsed<Map> {
    let mut settings = Map::new();
    for (key, value) in Map::parse(written).map_err(|complaint| format!("the whole {complaint}"))? {
        let (is_address, field, parse): (_, _, fn(&Value) -> Parsed) = match key.to_string().as_str() {
            "aliases" => (false, "Aliases", forms::list),
            "links" => (false, "Links", forms::links),
            "driver_opt" => (false, "DriverOpts", forms::options),
            "mac_address" => (false, "MacAddress", forms::text),
            "ipv4_address" => (true, "IPv4Address", forms::address),
            "ipv6_address" => (true, "IPv6Address", forms::address),
            "link_local_ips" => (true, "LinkLocalIPs", forms::list),
            _ => return Err(format!("`{key}` is unknown")),
        };
        let setting = map! {field => parse(&value).map_err(|complaint| format!("`{key}` {complaint}"))?};
        settings.merge(if is_address {
            map! {"IPAMConfig" => setting}
        } else {
            setting
        });
    }
    Ok(settings)
}

/// `own_names` are those that the Engine adds to the aliases by itself.
pub(in crate::docker) fn flatten(items: &mut Items, network: &str, endpoint: &Value, own_names: &[&str]) {
    let members = |field| at(endpoint, field).one_or_many().iter();
    let aliases = members("Aliases").filter(|alias| !own_names.contains(&alias.as_str().unwrap_or_default()));
    items.put(&["Networks", network, "Connected"], true);
    items.add_set(&["Networks", network, "Aliases"], aliases.cloned());
    items.add_set(&["Networks", network, "Links"], members("Links").cloned());
    for field in ["IPAMConfig", "DriverOpts", "MacAddress"] {
        items.add(&["Networks", network, field], at(endpoint, field));
    }
}

/// What was asked for in a connection that the Engine reports, without what the Engine assigned.
pub(in crate::docker) fn asked_for(endpoint: &Value) -> Map {
    ["IPAMConfig", "Aliases", "Links", "DriverOpts"].into_iter().map(|key| (key, at(endpoint, key).clone())).collect()
}

pub(in crate::docker) fn connect(
    engine: &Engine,
    host: &WriteHandle,
    network: &str,
    container: &str,
    settings: &Map,
) -> Result<()> {
    let body = map! {"Container" => container, "EndpointConfig" => settings.clone()};
    let answer = engine.post(host, &format!("/networks/{network}/connect"), Some(body));
    answer.map(drop).map_err(|cause| Error::new(format!("cannot connect to the network {network}: {cause}")))
}

pub(in crate::docker) fn disconnect(engine: &Engine, host: &WriteHandle, network: &str, container: &str) -> Result<()> {
    // `Force` covers a connection to a network that is gone.
    let body = map! {"Container" => container, "Force" => true};
    let answer = engine.post(host, &format!("/networks/{network}/disconnect"), Some(body));
    answer.map(drop).map_err(|cause| Error::new(format!("cannot disconnect from the network {network}: {cause}")))
}

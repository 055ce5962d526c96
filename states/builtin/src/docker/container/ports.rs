//! The arguments `ports` and `port_bindings`.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use brine_api::arguments::Argument;
use brine_proto::{Map, Value, map};

use crate::docker::forms::{self, Parsed};

fn range(text: &str) -> Parsed<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err(format!("has `{text}`, which is neither a port nor a range of ports")),
    }
}

/// Each port of a text such as `5000-5002/udp`, as `5000/udp`.
fn container_ports(text: &str) -> Parsed<Vec<String>> {
    let (ports, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    let protocol = protocol.to_lowercase();
    if !["tcp", "udp", "sctp"].contains(&protocol.as_str()) {
        return Err(format!("has `{text}`, whose protocol is not tcp, udp or sctp"));
    }
    Ok(range(ports)?.map(|port| format!("{port}/{protocol}")).collect())
}

pub(super) fn exposed(value: &Value) -> Parsed {
    let mut exposed = Map::new();
    for text in forms::texts(value)? {
        exposed.extend(container_ports(&text)?.into_iter().map(|port| (port, Map::new())));
    }
    Ok(exposed.into())
}

/// A port of the container, with the host's address and port. Either of those may be empty.
type Binding = (String, String, String);

/// `[[address:]host ports:]container ports`
fn from_text(text: &str) -> Parsed<Vec<Binding>> {
    let mut parts = text.rsplitn(3, ':').map(str::trim);
    let inside = container_ports(parts.next().unwrap_or_default())?;
    let (outside, address) = (parts.next(), parts.next().map(|address| address.trim_matches(['[', ']'])));
    if address.is_some_and(|address| address.parse::<IpAddr>().is_err()) {
        return Err(format!("has `{text}`, which does not start with an IP address"));
    }
    let outside: Vec<String> = match outside {
        Some(ports) if !ports.is_empty() || address.is_none() => range(ports)?.map(|port| port.to_string()).collect(),
        _ => vec![String::new(); inside.len()],
    };
    if outside.len() != inside.len() {
        return Err(format!("has `{text}`, whose two ranges differ in length"));
    }
    let address = address.unwrap_or_default();
    Ok(inside.into_iter().zip(outside).map(|(inside, outside)| (inside, address.to_owned(), outside)).collect())
}

/// An entry of a mapping, which goes from the container's port to one or several of the host's.
fn from_entry(inside: &Value, outside: &Value) -> Parsed<Vec<Binding>> {
    let text = |value: Option<&Value>| value.filter(|value| !value.is_null()).map(Value::to_string).unwrap_or_default();
    let targets = match outside.one_or_many() {
        [] => vec![(String::new(), String::new())],
        [address, port @ ..] if port.len() <= 1 && IpAddr::parse(address).is_ok() => {
            vec![(address.to_string(), text(port.first()))]
        }
        several => {
            let target = |target: &Value| match target {
                Value::Map(_) => (text(target.get("HostIp")), text(target.get("HostPort"))),
                port => (String::new(), text(Some(port))),
            };
            several.iter().map(target).collect()
        }
    };
    let mut bindings = Vec::new();
    for (address, port) in targets {
        if !port.is_empty() {
            range(&port)?;
        }
        let ports = container_ports(&inside.to_string())?;
        bindings.extend(ports.into_iter().map(|inside| (inside, address.clone(), port.clone())));
    }
    Ok(bindings)
}

pub(super) fn bindings(value: &Value) -> Parsed {
    let mut all = Vec::new();
    for item in forms::items(value) {
        match &item {
            Value::Map(map) => {
                for (inside, outside) in map {
                    all.extend(from_entry(inside, outside)?);
                }
            }
            other => all.extend(from_text(&String::parse(other)?)?),
        }
    }
    let mut by_port = std::collections::BTreeMap::<String, Vec<(String, String)>>::new();
    for (inside, address, port) in all {
        by_port.entry(inside).or_default().push((address, port));
    }
    let describe = |(inside, targets): (String, Vec<(String, String)>)| {
        // Salt publishes a bare port under its own number if it has other bindings too.
        let bare = if targets.len() > 1 { inside.split('/').next().unwrap_or_default() } else { "" };
        let target = |(address, port): &(String, String)| {
            map! {"HostIp" => address, "HostPort" => if address.is_empty() && port.is_empty() { bare } else { port }}
        };
        let targets: Value = targets.iter().map(target).collect();
        (inside, targets)
    };
    Ok(by_port.into_iter().map(describe).collect::<Map>().into())
}

//! A network's settings: the request that the arguments stand for, and how it compares with what exists.

use brine_api::arguments::{Field, Parameter, Reader};
use brine_api::{Error, Result, arguments, fail};
use brine_host::Host;
use brine_proto::{Map, Value, map};
use ipnet::IpNet;

use crate::docker::comparison::{Comparison, Items, Key, Record};
use crate::docker::engine::{at, text_at};
use crate::docker::forms::{self, Parsed};

arguments! {
    struct Written {
        /// The driver.
        driver: String = "bridge",
        /// The driver's options, as a mapping or `key=value` texts.
        options: Value,
        /// Another name for `options`.
        driver_opts: Value,
        /// Another name for `options`.
        driver_opt: Value,
        /// Labels, as a mapping or `key=value` texts.
        labels: Value,
        /// Give the network no route to the outside.
        internal: bool,
        /// Let containers join a swarm's network.
        attachable: bool,
        /// Make it a swarm's ingress network.
        ingress: bool,
        /// Turn on IPv6.
        enable_ipv6: bool,
        /// Another name for `enable_ipv6`.
        ipv6: bool,
        /// `local`, `global` or `swarm`.
        scope: Option<String>,
        /// The subnet, such as `10.0.20.0/24`. Absent: Docker chooses.
        subnet: Value,
        /// The gateway's address in `subnet`.
        gateway: Value,
        /// The part of `subnet` from which containers get their addresses.
        iprange: Value,
        /// Another name for `iprange`.
        ip_range: Value,
        /// Addresses in `subnet` that are reserved, by name.
        aux_addresses: Value,
        /// Another name for `aux_addresses`.
        aux_address: Value,
        /// Several subnets, each a mapping of `subnet`, `gateway`, `iprange` and `aux_addresses`.
        ipam_pools: Vec<Map>,
        /// The driver that manages addresses.
        ipam_driver: Option<String>,
        /// That driver's options.
        ipam_opts: Value,
        /// All address settings as Docker's API takes them, in place of the arguments above.
        ipam: Map,
        /// If an argument is given under two names, use the main one rather than fail.
        ignore_collisions: bool,
    }
}

fn subnet(value: &Value) -> Parsed {
    let parsed = value.to_string().parse::<IpNet>();
    parsed
        .map(|net| net.to_string().into())
        .map_err(|_| format!("must be a subnet such as 10.0.20.0/24, not `{value}`"))
}

/// One subnet as the API takes it.
fn pool(written: &Map) -> Parsed<Map> {
    let mut pool = Map::new();
    for (key, value) in written.iter().filter(|(_, value)| value.is_truthy()) {
        let (field, parsed) = match key.to_string().as_str() {
            "subnet" => ("Subnet", subnet(value)),
            "iprange" | "ip_range" => ("IPRange", subnet(value)),
            "gateway" => ("Gateway", forms::address(value)),
            "aux_addresses" | "aux_address" => ("AuxiliaryAddresses", forms::options(value)),
            _ => return Err(format!("a pool of `ipam_pools` has no key `{key}`")),
        };
        pool.entries_mut().entry(field.into()).or_insert(parsed.map_err(|complaint| format!("`{key}` {complaint}"))?);
    }
    if pool.is_empty() || pool.contains_key("Subnet") { Ok(pool) } else { Err("each pool needs a `subnet`".into()) }
}

impl Written {
    fn one_of<'a>(&self, name: &str, values: &[&'a Value]) -> Result<&'a Value> {
        let mut given = values.iter().filter(|value| !value.is_null());
        match (given.next(), given.next()) {
            (_, Some(_)) if !self.ignore_collisions => fail!("`{name}` is given under two of its names"),
            (first, _) => Ok(first.unwrap_or(&values[0])),
        }
    }

    fn addresses(&self) -> Result<Map> {
        let single = map! {
            "subnet" => self.subnet.clone(),
            "gateway" => self.gateway.clone(),
            "iprange" => self.one_of("iprange", &[&self.iprange, &self.ip_range])?.clone(),
            "aux_addresses" => self.one_of("aux_addresses", &[&self.aux_addresses, &self.aux_address])?.clone(),
        };
        let pools = [&single].into_iter().chain(&self.ipam_pools).map(pool);
        let mut pools = pools.collect::<Parsed<Vec<Map>>>().map_err(Error::new)?;
        pools.retain(|pool| !pool.is_empty());
        if self.ipam.is_empty() {
            let driver = self.ipam_driver.as_deref().unwrap_or("default");
            let options = parsed("ipam_opts", forms::options(&self.ipam_opts))?;
            return Ok(map! {"Driver" => driver, "Options" => options, "Config" => pools});
        }
        if !pools.is_empty() || self.ipam_driver.is_some() || !self.ipam_opts.is_null() {
            fail!("`ipam` cannot be combined with the other arguments about addresses");
        }
        parsed("ipam", forms::record(&self.ipam.clone().into(), &["Driver", "Options", "Config"]))
    }
}

fn parsed<T>(argument: &str, parsed: Parsed<T>) -> Result<T> {
    parsed.map_err(|complaint| Error::new(format!("`{argument}` {complaint}")))
}

/// The body of the request that creates the network, without its name.
#[derive(Clone)]
pub(super) struct Settings(pub Map);

impl Field for Settings {
    fn take(reader: &mut Reader, name: &'static str, default: Option<Value>) -> Result<Self> {
        let written = Written::take(reader, name, default)?;
        let options = written.one_of("options", &[&written.options, &written.driver_opts, &written.driver_opt])?;
        Ok(Self(map! {
            "Driver" => &written.driver,
            "Options" => parsed("options", forms::options(options))?,
            "Labels" => parsed("labels", forms::labels(&written.labels))?,
            "Internal" => written.internal,
            "Attachable" => written.attachable,
            "Ingress" => written.ingress,
            "EnableIPv6" => written.enable_ipv6 || written.ipv6,
            "Scope" => written.scope.clone(),
            "IPAM" => written.addresses()?,
        }))
    }

    fn describe(name: &'static str, doc: &'static str, default: Option<Value>, into: &mut Vec<Parameter>) {
        <Written as Field>::describe(name, doc, default, into);
    }
}

const PLAIN_FIELDS: [&str; 6] = ["Driver", "Internal", "Attachable", "Ingress", "EnableIPv6", "Scope"];

fn flatten(network: &Value) -> Items {
    let mut items = Items::default();
    PLAIN_FIELDS.iter().for_each(|field| items.add(&[field], at(network, field)));
    items.add_each(&["Options"], at(network, "Options"));
    items.add_each(&["Labels"], at(network, "Labels"));
    items.add_each(&["IPAM", "Options"], at(network, "IPAM.Options"));
    items.add(&["IPAM", "Driver"], &Some(text_at(network, "IPAM.Driver")).filter(|name| *name != "default").into());
    for (family, is_ipv6) in [("IPv4", false), ("IPv6", true)] {
        let pools = at(network, "IPAM.Config").one_or_many().iter();
        let mut pools: Vec<_> = pools.filter(|pool| text_at(pool, "Subnet").contains(':') == is_ipv6).collect();
        pools.sort_by_key(|pool| text_at(pool, "Subnet"));
        for (index, pool) in pools.into_iter().enumerate() {
            let name = if index == 0 { family.to_owned() } else { format!("{family} {}", index + 1) };
            for field in ["Subnet", "IPRange"] {
                items.add(&["IPAM", &name, field], &subnet(at(pool, field)).unwrap_or_default());
            }
            // Some Engines report an IPv6 gateway with its prefix length.
            let gateway = text_at(pool, "Gateway").split('/').next().unwrap_or_default();
            items.add(&["IPAM", &name, "Gateway"], &forms::address(&gateway.into()).unwrap_or_default());
            items.add(&["IPAM", &name, "AuxiliaryAddresses"], at(pool, "AuxiliaryAddresses"));
        }
    }
    items
}

fn may_be_default(key: &Key) -> bool {
    let path: Vec<&str> = key.iter().map(String::as_str).collect();
    matches!(path[..], ["Scope"] | ["Options", _] | ["IPAM", "IPv4" | "IPv6", "Subnet"] | ["IPAM", _, "Gateway"])
}

impl Settings {
    /// The settings that would create `network` again.
    pub(super) fn of(network: &Value) -> Self {
        let fields = PLAIN_FIELDS.into_iter().chain(["Options", "Labels", "IPAM"]);
        Self(fields.map(|field| (field, at(network, field).clone())).collect())
    }

    pub(super) fn compare(&self, host: &Host, network: &Value) -> Comparison {
        let found = flatten(network);
        Comparison {
            wanted: flatten(&self.0.clone().into()),
            defaults: found.0.keys().filter(|key| may_be_default(key)).cloned().collect(),
            found,
            record: Record::load(host, "network", text_at(network, "Name"), text_at(network, "Id")),
        }
    }
}

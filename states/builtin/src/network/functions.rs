//! Addresses: arithmetic on them, the host's own, and looking up names.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use brine_api::function::{Function, computes, reads};
use brine_api::{Call, Context, Error, Result, fail};
use brine_host::STOP_POLL;
use brine_proto::{Map, Value, glob, map};
use brine_render::address::{self, is_of_kind};
use ipnet::IpNet;

use crate::grains::network::{Interface, as_texts, host_name, interfaces, resolve};

const LOOKUP_DEADLINE: Duration = Duration::from_secs(30);
const ADDRESSES: &str = "interface=None, include_loopback=False, cidr=None, type=None";

pub(super) const FUNCTIONS: &[Function] = &[
    computes("network.ip_in_subnet", "ip_addr, cidr", "Whether an address is in a subnet.", |_, call| {
        Ok(network(call, "cidr")?.contains(&network(call, "ip_addr")?.addr()).into())
    }),
    computes(
        "network.calc_net",
        "ip_addr, netmask=None",
        "The subnet of an address, as in 192.0.2.0/24.",
        |_, call| {
            let mask = call.optional_text("netmask")?.map(|mask| format!("/{mask}")).unwrap_or_default();
            Ok(parse(&(call.text("ip_addr")? + &mask))?.trunc().to_string().into())
        },
    ),
    computes("network.convert_cidr", "cidr", "The network, netmask and broadcast address of a subnet.", |_, call| {
        let subnet = network(call, "cidr")?;
        let parts = [("network", subnet.network()), ("netmask", subnet.netmask()), ("broadcast", subnet.broadcast())];
        Ok(Value::Map(parts.into_iter().map(|(name, address)| (name, address.to_string())).collect()))
    }),
    computes("network.is_private", "ip_addr", "Whether an address is private.", |_, call| {
        Ok(is_of_kind(network(call, "ip_addr")?.addr(), "private").into())
    }),
    computes("network.is_loopback", "ip_addr", "Whether an address is a loopback one.", |_, call| {
        Ok(network(call, "ip_addr")?.addr().is_loopback().into())
    }),
    computes("network.reverse_ip", "ip_addr", "The name under which an address has its PTR record.", |_, call| {
        Ok(Value::Str(match network(call, "ip_addr")?.addr() {
            IpAddr::V4(address) => format!("{}.in-addr.arpa", std::net::Ipv4Addr::from(address.to_bits().swap_bytes())),
            IpAddr::V6(address) => {
                format!("{:032x}", address.to_bits()).chars().rev().flat_map(|digit| [digit, '.']).collect::<String>()
                    + "ip6.arpa"
            }
        }))
    }),
    reads("network.ip_addrs", ADDRESSES, "The host's IPv4 addresses.", |_, call| addresses(call, IpAddr::is_ipv4)),
    reads("network.ipaddrs", ADDRESSES, "The same as `network.ip_addrs`.", |_, call| addresses(call, IpAddr::is_ipv4)),
    reads("network.ip_addrs6", ADDRESSES, "The host's IPv6 addresses.", |_, call| addresses(call, IpAddr::is_ipv6)),
    reads("network.ipaddrs6", ADDRESSES, "The same as `network.ip_addrs6`.", |_, call| {
        addresses(call, IpAddr::is_ipv6)
    }),
    reads("network.subnets", "interfaces=None", "The host's IPv4 subnets.", |_, call| subnets(call, IpAddr::is_ipv4)),
    reads("network.subnets6", "", "The host's IPv6 subnets.", |_, call| subnets(call, IpAddr::is_ipv6)),
    reads("network.in_subnet", "cidr", "Whether the host has an address in a subnet.", |_, call| {
        let subnet = network(call, "cidr")?;
        Ok(own_networks(call, "interface")?.iter().any(|own| subnet.contains(&own.addr())).into())
    }),
    reads("network.interfaces", "", "The host's interfaces and their addresses.", |_, _| {
        Ok(Value::Map(interfaces()?.iter().map(|interface| (&interface.name, describe(interface))).collect()))
    }),
    reads("network.interface", "iface", "The IPv4 addresses of an interface.", |_, call| {
        Ok(describe(&named(call)?).remove("inet").unwrap_or_else(|| Value::List(Vec::new())))
    }),
    reads("network.interface_ip", "iface", "The first IPv4 address of an interface.", |_, call| {
        Ok(named(call)?
            .addresses
            .iter()
            .map(IpNet::addr)
            .find(IpAddr::is_ipv4)
            .map(|address| address.to_string())
            .unwrap_or_default()
            .into())
    }),
    reads("network.hw_addr", "iface", "The hardware address of an interface.", |_, call| {
        Ok(named(call)?.hardware_address.into())
    }),
    reads("network.hwaddr", "iface", "The same as `network.hw_addr`.", |_, call| {
        Ok(named(call)?.hardware_address.into())
    }),
    reads("network.get_hostname", "", "The host's name.", |_, _| Ok(host_name().into())),
    reads("network.get_fqdn", "", "The host's fully qualified name.", |context, _| {
        Ok(look_up(context, host_name())?.0.unwrap_or_else(host_name).into())
    }),
    reads("dnsutil.A", "host", "The IPv4 addresses of a name.", |context, call| {
        records(context, call, IpAddr::is_ipv4)
    }),
    reads("dnsutil.AAAA", "host", "The IPv6 addresses of a name.", |context, call| {
        records(context, call, IpAddr::is_ipv6)
    }),
    reads("dig.A", "host", "The same as `dnsutil.A`.", |context, call| records(context, call, IpAddr::is_ipv4)),
    reads("dig.AAAA", "host", "The same as `dnsutil.AAAA`.", |context, call| records(context, call, IpAddr::is_ipv6)),
];

type Family = fn(&IpAddr) -> bool;

fn parse(text: &str) -> Result<IpNet> {
    address::parse(text).ok_or_else(|| Error::new(format!("`{text}` is not an IP address or a subnet")))
}

fn network(call: &Call, name: &str) -> Result<IpNet> {
    parse(&call.text(name)?)
}

/// The addresses of the interfaces that the argument names, by globs; without it, of all.
fn own_networks(call: &Call, argument: &str) -> Result<Vec<IpNet>> {
    let patterns: Vec<String> = call.value(argument).one_or_many().iter().map(Value::to_string).collect();
    let is_wanted = |name: &str| {
        patterns.is_empty()
            || patterns.iter().flat_map(|list| list.split(',')).any(|pattern| glob::matches(pattern, name))
    };
    Ok(interfaces()?
        .into_iter()
        .filter(|interface| is_wanted(&interface.name))
        .flat_map(|interface| interface.addresses)
        .collect())
}

fn addresses(call: &Call, family: Family) -> Result<Value> {
    let (subnet, kind) = (call.get("cidr").map(|_| network(call, "cidr")).transpose()?, call.optional_text("type")?);
    let is_wanted = |address: &IpAddr| {
        (call.flag("include_loopback", false) || !address.is_loopback())
            && subnet.is_none_or(|subnet| subnet.contains(address))
            && kind.as_ref().is_none_or(|kind| is_of_kind(*address, kind) != Some(false))
    };
    let found: BTreeSet<IpAddr> = own_networks(call, "interface")?.iter().map(IpNet::addr).filter(is_wanted).collect();
    Ok(as_texts(&found, family))
}

fn subnets(call: &Call, family: Family) -> Result<Value> {
    let own =
        own_networks(call, "interfaces")?.into_iter().filter(|own| family(&own.addr()) && !own.addr().is_loopback());
    Ok(own.map(|own| own.trunc()).collect::<BTreeSet<_>>().iter().map(IpNet::to_string).collect())
}

fn named(call: &Call) -> Result<Interface> {
    let name = call.text("iface")?;
    interfaces()?
        .into_iter()
        .find(|interface| interface.name == name)
        .ok_or_else(|| Error::new(format!("there is no interface `{name}`")))
}

fn describe(interface: &Interface) -> Map {
    let entry = |own: &IpNet| match own.addr() {
        IpAddr::V4(address) => map! {
            "address" => address.to_string(),
            "netmask" => own.netmask().to_string(),
            "broadcast" => (!address.is_loopback()).then(|| own.broadcast().to_string()),
            "label" => &interface.name,
        },
        IpAddr::V6(address) => map! {
            "address" => address.to_string(),
            "prefixlen" => own.prefix_len().to_string(),
            "scope" => if address.is_loopback() { "host" } else if address.is_unicast_link_local() { "link" } else { "global" },
        },
    };
    let mut description = map! {"up" => interface.is_up, "hwaddr" => interface.hardware_address.as_ref()};
    for (key, family) in [("inet", IpAddr::is_ipv4 as Family), ("inet6", IpAddr::is_ipv6)] {
        let entries: Value = interface.addresses.iter().filter(|own| family(&own.addr())).map(entry).collect();
        description.extend(entries.is_truthy().then_some((key, entries)));
    }
    description
}

fn records(context: &Context, call: &Call, family: Family) -> Result<Value> {
    Ok(as_texts(&look_up(context, call.text("host")?)?.1, family))
}

/// The resolver cannot be interrupted, so it runs on a thread that a stopped job leaves behind.
pub(super) fn look_up(context: &Context, host: String) -> Result<(Option<String>, BTreeSet<IpAddr>)> {
    let (sender, receiver) = mpsc::channel();
    let (started, reason) = (Instant::now(), format!("the address of {host}"));
    std::thread::Builder::new()
        .spawn(move || sender.send(resolve(&host)))
        .map_err(|error| Error::new(error.to_string()))?;
    context.waiting_for(&reason, || {
        loop {
            match receiver.recv_timeout(STOP_POLL) {
                Ok(answer) => return Ok(answer),
                Err(RecvTimeoutError::Timeout) if started.elapsed() < LOOKUP_DEADLINE => context.check_running()?,
                Err(_) => fail!("the resolver did not give {reason} within {} s", LOOKUP_DEADLINE.as_secs()),
            }
        }
    })
}

//! Names, addresses, routes and resolvers.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use brine_api::{Error, Result};
use brine_proto::{Map, Value, map};
use dns_lookup::AddrInfoHints;
use ipnet::IpNet;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;

use super::sources::{GrainSources, read};

pub(crate) struct Interface {
    pub(crate) name: String,
    pub(crate) is_up: bool,
    pub(crate) hardware_address: Option<String>,
    pub(crate) addresses: Vec<IpNet>,
}

pub(crate) fn interfaces() -> Result<Vec<Interface>> {
    let ip = |address: &SockaddrStorage| {
        let v4 = address.as_sockaddr_in().map(|address| IpAddr::V4(address.ip()));
        v4.or_else(|| address.as_sockaddr_in6().map(|address| IpAddr::V6(address.ip())))
    };
    let mut interfaces: Vec<Interface> = Vec::new();
    for entry in
        nix::ifaddrs::getifaddrs().map_err(|error| Error::new(format!("cannot list the interfaces: {error}")))?
    {
        // An alias such as `eth0:1` belongs to its interface.
        let name = entry.interface_name.split(':').next().unwrap_or_default();
        let index = interfaces.iter().position(|known| known.name == name).unwrap_or_else(|| {
            let is_up = entry.flags.contains(InterfaceFlags::IFF_UP);
            interfaces.push(Interface { name: name.to_owned(), is_up, hardware_address: None, addresses: Vec::new() });
            interfaces.len() - 1
        });
        let Some(address) = &entry.address else { continue };
        if let Some(bytes) = address.as_link_addr().and_then(nix::sys::socket::LinkAddr::addr) {
            interfaces[index].hardware_address = Some(bytes.map(|byte| format!("{byte:02x}")).join(":"));
        }
        let network = ip(address).zip(entry.netmask.as_ref().and_then(ip));
        interfaces[index].addresses.extend(network.and_then(|(address, mask)| IpNet::with_netmask(address, mask).ok()));
    }
    Ok(interfaces)
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The canonical name of `host` and its addresses, as the system's resolver gives them.
pub(crate) fn resolve(host: &str) -> (Option<String>, BTreeSet<IpAddr>) {
    let hints = AddrInfoHints { flags: libc::AI_CANONNAME, socktype: libc::SOCK_STREAM, ..AddrInfoHints::default() };
    let answers: Vec<_> =
        dns_lookup::getaddrinfo(Some(host), None, Some(hints)).into_iter().flatten().flatten().collect();
    (
        answers.iter().find_map(|answer| answer.canonname.clone()),
        answers.iter().map(|answer| answer.sockaddr.ip()).collect(),
    )
}

pub(crate) fn as_texts<'a>(addresses: impl IntoIterator<Item = &'a IpAddr>, wanted: fn(&IpAddr) -> bool) -> Value {
    addresses.into_iter().filter(|address| wanted(address)).map(IpAddr::to_string).collect()
}

/// The canonical name, unless /etc/hosts makes that `localhost` or drops a domain that the host's own name has.
fn qualified(own: String, canonical: Option<String>) -> String {
    let is_loopback = |name: &str| {
        matches!(name.split('.').next(), Some("localhost" | "localhost4" | "localhost6" | "ip6-localhost"))
    };
    canonical.filter(|name| !is_loopback(name) && (name.contains('.') || !own.contains('.'))).unwrap_or(own)
}

#[expect(clippy::unnecessary_wraps, reason = "every group of grains has the same signature")]
pub(super) fn names(_: &GrainSources) -> Result<Map> {
    let own = host_name();
    let (canonical, addresses) = resolve(&own);
    let fqdn = qualified(own, canonical);
    let (host, domain) = fqdn.split_once('.').unwrap_or((&fqdn, ""));
    Ok(map! {
        "fqdn" => &fqdn,
        "host" => host,
        "domain" => domain,
        "fqdns" => Some(&fqdn).filter(|_| !domain.is_empty()).into_iter().collect::<Value>(),
        "fqdn_ip4" => as_texts(&addresses, IpAddr::is_ipv4),
        "fqdn_ip6" => as_texts(&addresses, IpAddr::is_ipv6),
    })
}

pub(super) fn addresses(_: &GrainSources) -> Result<Map> {
    let interfaces = interfaces()?;
    let all: BTreeSet<IpAddr> = interfaces.iter().flat_map(|interface| &interface.addresses).map(IpNet::addr).collect();
    let by_interface = |wanted: fn(&IpAddr) -> bool| -> Map {
        let own = |interface: &Interface| interface.addresses.iter().map(IpNet::addr).collect::<Vec<_>>();
        interfaces.iter().map(|interface| (&interface.name, as_texts(&own(interface), wanted))).collect()
    };
    let hardware =
        interfaces.iter().filter_map(|interface| Some((&interface.name, interface.hardware_address.as_ref()?)));
    let gateway4 = gateway4(&read("/proc/net/route").unwrap_or_default());
    let gateway6 = gateway6(&read("/proc/net/ipv6_route").unwrap_or_default());
    // A default route with no next hop is `true`.
    let describe = |gateway: Option<IpAddr>| match gateway {
        Some(address) if !address.is_unspecified() => address.to_string().into(),
        other => Value::Bool(other.is_some()),
    };
    Ok(map! {
        "ipv4" => as_texts(&all, IpAddr::is_ipv4),
        "ipv6" => as_texts(&all, IpAddr::is_ipv6),
        "ip_interfaces" => by_interface(|_| true),
        "ip4_interfaces" => by_interface(IpAddr::is_ipv4),
        "ip6_interfaces" => by_interface(IpAddr::is_ipv6),
        "hwaddr_interfaces" => hardware.collect::<Map>(),
        "ip_gw" => gateway4.or(gateway6).is_some(),
        "ip4_gw" => describe(gateway4),
        "ip6_gw" => describe(gateway6),
        "dns" => resolvers(&read("/etc/resolv.conf").unwrap_or_default()),
    })
}

fn gateway4(routes: &str) -> Option<IpAddr> {
    routes.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "00000000", gateway, _, _, _, _, "00000000", ..] => {
            Some(Ipv4Addr::from(u32::from_str_radix(gateway, 16).ok()?.to_ne_bytes()).into())
        }
        _ => None,
    })
}

fn gateway6(routes: &str) -> Option<IpAddr> {
    routes.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "00", _, _, gateway, .., device] if device != "lo" => {
            Some(Ipv6Addr::from(u128::from_str_radix(gateway, 16).ok()?).into())
        }
        _ => None,
    })
}

fn resolvers(configuration: &str) -> Map {
    let values = |keyword: &'static str| {
        let lines =
            configuration.lines().map(|line| line.split(['#', ';']).next().unwrap_or_default().split_whitespace());
        lines.filter_map(move |mut words| (words.next() == Some(keyword)).then_some(words))
    };
    let servers: Vec<IpAddr> = values("nameserver").filter_map(|mut words| words.next()?.parse().ok()).collect();
    map! {
        "nameservers" => as_texts(&servers, |_| true),
        "ip4_nameservers" => as_texts(&servers, IpAddr::is_ipv4),
        "ip6_nameservers" => as_texts(&servers, IpAddr::is_ipv6),
        "sortlist" => values("sortlist").flatten().collect::<Value>(),
        "domain" => values("domain").flatten().last().unwrap_or_default(),
        "search" => values("search").next_back().into_iter().flatten().collect::<Value>(),
        "options" => values("options").flatten().collect::<Value>(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_resolvers_and_default_routes() {
        let dns =
            resolvers("nameserver 192.0.2.53 # first\n;nameserver 192.0.2.9\nnameserver ::1\nsearch a\nsearch b c\n");
        assert_eq!(dns.get("nameservers"), Some(&vec!["192.0.2.53", "::1"].into()));
        assert_eq!(dns.get("search"), Some(&vec!["b", "c"].into()));
        let gateway = u32::from_ne_bytes([192, 0, 2, 1]);
        let routes = format!("eth0 000200C0 00000000 1 0 0 0 00FFFFFF\neth0 00000000 {gateway:08X} 3 0 0 0 00000000 0");
        assert_eq!(gateway4(&routes), "192.0.2.1".parse().ok());
    }

    #[test]
    fn the_fqdn_is_the_canonical_name_unless_that_says_less() {
        for (own, canonical, expected) in [
            ("ip-10-0-0-100", "db.corp.io", "db.corp.io"),
            ("web1", "localhost", "web1"),
            ("web1", "localhost.localdomain", "web1"),
            ("web1", "localhosting.example.com", "localhosting.example.com"),
            ("web1.example.com", "web1", "web1.example.com"),
        ] {
            assert_eq!(qualified(own.into(), Some(canonical.into())), expected);
        }
    }
}

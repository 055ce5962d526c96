//! IP addresses as Python's `ipaddress` sorts them into kinds.

use std::net::IpAddr;

use ipnet::IpNet;

const PRIVATE: [&str; 19] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/29",
    "192.0.2.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "240.0.0.0/4",
    "::/127",
    "::ffff:0:0/96",
    "100::/64",
    "2001::/23",
    "2001:db8::/32",
    "fc00::/7",
    "fe80::/10",
];

/// Reads `192.0.2.1`, `192.0.2.1/24` or `192.0.2.1/255.255.255.0`. The host's bits are kept.
pub fn parse(text: &str) -> Option<IpNet> {
    let Some((address, size)) = text.split_once('/') else { return text.parse::<IpAddr>().ok().map(IpNet::from) };
    let address = address.parse().ok()?;
    size.parse().map_or_else(
        |_| IpNet::with_netmask(address, size.parse().ok()?).ok(),
        |length| IpNet::new(address, length).ok(),
    )
}

/// Whether `address` is `private`, `loopback` and so on; `None` for a kind that there is not.
pub fn is_of_kind(address: IpAddr, kind: &str) -> Option<bool> {
    let within = |networks: &[&str]| {
        networks.iter().filter_map(|network| parse(network)).any(|network| network.contains(&address))
    };
    Some(match kind {
        "private" => within(&PRIVATE),
        "public" | "global" => !within(&PRIVATE),
        "loopback" | "lo" => address.is_loopback(),
        "multicast" => address.is_multicast(),
        "unspecified" => address.is_unspecified(),
        "link-local" | "link_local" | "linklocal" | "ll" => within(&["169.254.0.0/16", "fe80::/10"]),
        "site-local" | "site_local" | "sl" => within(&["fec0::/10"]),
        "reserved" => {
            within(&["240.0.0.0/4"])
                || (address.is_ipv6() && !within(&["2000::/3", "fc00::/7", "fe80::/9", "ff00::/8"]))
        }
        _ => return None,
    })
}

//! IP addresses as Python's `ipaddress` sorts them into kinds.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

const PRIVATE: [&str; 19] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/29",
    "192.0.0.170/31",
    "192.0.2.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "240.0.0.0/4",
    "::/127",
    "100::/64",
    "2001::/23",
    "2001:db8::/32",
    "fc00::/7",
    "fe80::/10",
];

/// An address as it is written in a host's configuration.
pub struct Interface<'a> {
    /// With the host's bits.
    pub network: IpNet,
    /// The `%eth0` of a link-local IPv6 address, or nothing.
    pub zone: &'a str,
    pub has_prefix: bool,
}

impl<'a> Interface<'a> {
    /// Reads `192.0.2.1` or `fe80::1%eth0`, and after a `/` a prefix length or, for IPv4, a netmask or a host mask.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (written, size) = text.split_once('/').map_or((text, None), |(address, size)| (address, Some(size)));
        let (address, zone) = written.split_at(written.find('%').unwrap_or(written.len()));
        let address: IpAddr = address.parse().ok()?;
        if !zone.is_empty() && (address.is_ipv4() || zone.len() == 1 || zone[1..].contains('%')) {
            return None;
        }
        let network = match size {
            None => address.into(),
            Some(length) if length.bytes().all(|byte| byte.is_ascii_digit()) => {
                IpNet::new(address, length.parse().ok()?).ok()?
            }
            Some(mask) => {
                let mask: Ipv4Addr = mask.parse().ok().filter(|_| address.is_ipv4())?;
                [mask, !mask].into_iter().find_map(|mask| IpNet::with_netmask(address, mask.into()).ok())?
            }
        };
        Some(Self { network, zone, has_prefix: size.is_some() })
    }

    pub fn without_prefix(&self) -> String {
        format!("{}{}", self.network.addr(), self.zone)
    }

    pub fn with_prefix(&self) -> String {
        format!("{}/{}", self.without_prefix(), self.network.prefix_len())
    }
}

/// The network of an [`Interface`].
pub fn parse(text: &str) -> Option<IpNet> {
    Interface::parse(text).map(|interface| interface.network)
}

/// Whether `address` is `private`, `loopback` and so on; `None` for a kind that there is not.
pub fn is_of_kind(address: IpAddr, kind: &str) -> Option<bool> {
    let within = |networks: &[&str]| {
        networks.iter().filter_map(|network| parse(network)).any(|network| network.contains(&address))
    };
    Some(match kind {
        "private" if address != address.to_canonical() => return is_of_kind(address.to_canonical(), kind),
        "private" => within(&PRIVATE),
        "public" | "global" => !is_of_kind(address, "private")?,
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

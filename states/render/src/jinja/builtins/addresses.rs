//! Salt's filters on network addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::{Builtin, Call};
use crate::address::{Interface, is_of_kind, parse};
use crate::jinja::budget;
use crate::jinja::fault::{Fault, Outcome};
use crate::jinja::value::{Dict, Val};

pub(super) const FILTERS: &[Builtin] = &[
    Builtin("is_ip", "options", |call| is_accepted(call, BOTH)),
    Builtin("is_ipv4", "options", |call| is_accepted(call, &[IpAddr::is_ipv4])),
    Builtin("is_ipv6", "options", |call| is_accepted(call, &[IpAddr::is_ipv6])),
    Builtin("ipv4", "options", |call| each(call, &[IpAddr::is_ipv4], as_written)),
    Builtin("ipv6", "options", |call| each(call, &[IpAddr::is_ipv6], as_written)),
    Builtin("ipaddr", "options", |call| each(call, BOTH, as_written)),
    Builtin("ip_host", "options version", |call| each_of_version(call, |found| Ok(found.with_prefix().into()))),
    Builtin("network_hosts", "options version", |call| each_of_version(call, hosts)),
    Builtin("network_size", "options version", |call| {
        each_of_version(call, |Interface { network, .. }| {
            let bits = network.max_prefix_len() - network.prefix_len();
            Ok(if bits < 63 { Val::Int(1 << bits) } else { Val::Float(2_f64.powi(bits.into())) })
        })
    }),
    Builtin("ipwrap", "", |call| {
        let wrap = |item: Val| match item.as_str().and_then(Interface::parse) {
            Some(found) if found.network.addr().is_ipv6() => {
                let prefix = if found.has_prefix { format!("/{}", found.network.prefix_len()) } else { String::new() };
                format!("[{}]{prefix}", found.without_prefix()).into()
            }
            _ => item.clone(),
        };
        Ok(call.value.as_sequence().map_or_else(|| wrap(call.value.clone()), |items| items.iter().map(wrap).collect()))
    }),
    Builtin("filter_by_networks", "networks", by_networks),
    Builtin("gen_mac", "", |call| {
        let [a, b, c] = [(); 3].map(|()| fastrand::u8(..));
        Ok(format!("{}:{a:02X}:{b:02X}:{c:02X}", &*call.text()?).into())
    }),
    Builtin("mac_str_to_bytes", "", |call| {
        let bytes = hex::decode(call.text()?.replace([':', '-'], "")).ok().filter(|bytes| bytes.len() == 6);
        bytes.map(|bytes| Val::bytes(&bytes)).ok_or_else(|| Fault::new("the text is not a MAC address"))
    }),
];

type Family = fn(&IpAddr) -> bool;
type Conversion = fn(&Interface<'_>) -> Outcome;

const BOTH: &[Family] = &[IpAddr::is_ipv4, IpAddr::is_ipv6];

/// The conversion of `item`, if it is an address of the family and of every kind in `options`.
fn accepted(call: &Call<'_>, item: &Val, family: Family, convert: Conversion) -> Outcome<Option<Val>> {
    let options = call.string_or("options", "")?;
    let text = match item.defined()? {
        Val::Str(text) => text.to_string(),
        Val::Int(number @ 0..) => match u32::try_from(*number) {
            Ok(small) => Ipv4Addr::from(small).to_string(),
            Err(_) => Ipv6Addr::from(*number as u128).to_string(),
        },
        _ => return Ok(None),
    };
    let is_wanted = |found: &Interface<'_>| {
        let address = found.network.addr();
        family(&address) && options.split(',').all(|kind| is_of_kind(address, kind.trim()) != Some(false))
    };
    Interface::parse(&text).filter(is_wanted).as_ref().map(convert).transpose()
}

fn is_accepted(call: &Call<'_>, families: &[Family]) -> Outcome {
    let found = families.iter().filter_map(|family| accepted(call, &call.value, *family, as_written).transpose());
    Ok((!found.collect::<Outcome<Vec<_>>>()?.is_empty()).into())
}

#[expect(clippy::unnecessary_wraps, reason = "it is a `Conversion`")]
fn as_written(found: &Interface<'_>) -> Outcome {
    Ok(if found.has_prefix { found.with_prefix() } else { found.without_prefix() }.into())
}

fn hosts(found: &Interface<'_>) -> Outcome {
    let network: IpNet = found.network;
    if network.prefix_len() == network.max_prefix_len() {
        return Ok(vec![found.without_prefix().into()].into());
    }
    // The first address of an IPv6 network is its routers'.
    let reserved = usize::from(network.addr().is_ipv6() && network.prefix_len() < 127);
    network.hosts().skip(reserved).map(|host| budget::spend(8).map(|()| host.to_string())).collect()
}

/// For a list, the converted addresses in it, family by family; for text, its conversion or `None`.
fn each(call: &Call<'_>, families: &[Family], convert: Conversion) -> Outcome {
    let items = match call.value.defined()? {
        Val::Str(_) => vec![call.value.clone()],
        other if let Some(items) = other.as_sequence() => items.to_vec(),
        _ => return Ok(Val::None),
    };
    let mut found = Vec::new();
    for family in families {
        for item in &items {
            found.extend(accepted(call, item, *family, convert)?);
        }
    }
    Ok(if call.value.as_sequence().is_some() { found.into() } else { found.pop().into() })
}

/// The same for the filters that take a `version`, which give `None` for a list without such addresses too.
fn each_of_version(call: &Call<'_>, convert: Conversion) -> Outcome {
    let families = match call.int("version", 0)? {
        0 => BOTH,
        4 => &BOTH[..1],
        6 => &BOTH[1..],
        _ => &[],
    };
    let found = each(call, families, convert)?;
    Ok(if found.is_true()? { found } else { Val::None })
}

fn by_networks(call: &mut Call<'_>) -> Outcome {
    let Some(networks) = call.optional("networks") else { return Ok(call.value.clone()) };
    let network = |item: &Val| item.as_str().and_then(parse).ok_or_else(|| item.mismatch("an IP address or network"));
    let networks = networks.items()?.iter().map(network).collect::<Outcome<Vec<_>>>()?;
    let filter = |addresses: &Val| -> Outcome {
        let mut within = Vec::new();
        for item in addresses.items()? {
            // An address comes once for each network that holds it, as in Salt.
            let address = network(&item)?.addr();
            within.extend(networks.iter().filter(|network| network.contains(&address)).map(|_| item.clone()));
        }
        within.into_iter().map(Ok).collect()
    };
    let Val::Dict(interfaces) = &call.value else { return filter(&call.value) };
    let pairs = interfaces.pairs()?.into_iter().map(|(name, addresses)| Ok((name, filter(&addresses)?)));
    Ok(Dict::new(pairs.collect::<Outcome<Vec<_>>>()?, false).into())
}

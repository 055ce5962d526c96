//! Salt's filters on network addresses.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Builtin, Call};
use crate::address::{is_of_kind, parse};
use crate::jinja::budget;
use crate::jinja::fault::{Fault, Outcome};
use crate::jinja::value::{Dict, Val};

pub(super) const FILTERS: &[Builtin] = &[
    Builtin("is_ip", "options", |call| Ok(accepted(call, &call.value, |_| true)?.is_some().into())),
    Builtin("is_ipv4", "options", |call| Ok(accepted(call, &call.value, IpAddr::is_ipv4)?.is_some().into())),
    Builtin("is_ipv6", "options", |call| Ok(accepted(call, &call.value, IpAddr::is_ipv6)?.is_some().into())),
    Builtin("ipv4", "options", |call| each(call, IpAddr::is_ipv4, as_written)),
    Builtin("ipv6", "options", |call| each(call, IpAddr::is_ipv6, as_written)),
    Builtin("ipaddr", "options", |call| each(call, |_| true, as_written)),
    Builtin("ip_host", "options version", |call| {
        each(call, version(call)?, |network, _| Ok(network.to_string().into()))
    }),
    Builtin("network_hosts", "options version", |call| {
        each(call, version(call)?, |network, _| {
            network.hosts().map(|host| budget::spend(8).map(|()| host.to_string())).collect()
        })
    }),
    Builtin("network_size", "options version", |call| {
        each(call, version(call)?, |network, _| {
            let bits = network.max_prefix_len() - network.prefix_len();
            Ok(if bits < 63 { Val::Int(1 << bits) } else { Val::Float(2_f64.powi(bits.into())) })
        })
    }),
    Builtin("ipwrap", "", |call| {
        let wrap = |item: Val| match item
            .as_str()
            .filter(|text| parse(text).is_some_and(|network| network.addr().is_ipv6()))
        {
            Some(text) => Val::from(
                text.split_once('/')
                    .map_or_else(|| format!("[{text}]"), |(address, size)| format!("[{address}]/{size}")),
            ),
            None => item,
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

fn version(call: &Call<'_>) -> Outcome<Family> {
    Ok(match call.int("version", 0)? {
        4 => IpAddr::is_ipv4,
        6 => IpAddr::is_ipv6,
        _ => |_| true,
    })
}

/// `item` as an address, if it is one of the family and of every kind in `options`.
fn accepted(call: &Call<'_>, item: &Val, family: Family) -> Outcome<Option<IpNet>> {
    let options = call.string_or("options", "")?;
    let has_kinds =
        |network: &IpNet| options.split(',').all(|kind| is_of_kind(network.addr(), kind.trim()) != Some(false));
    Ok(item.defined()?.as_str().and_then(parse).filter(|network| family(&network.addr()) && has_kinds(network)))
}

fn as_written(network: IpNet, item: &Val) -> Outcome {
    Ok(if item.to_text()?.contains('/') { network.to_string() } else { network.addr().to_string() }.into())
}

/// For a list, the converted addresses in it; for one value, its conversion or `None`.
fn each(call: &Call<'_>, family: Family, convert: fn(IpNet, &Val) -> Outcome) -> Outcome {
    let one = |item: &Val| accepted(call, item, family)?.map(|network| convert(network, item)).transpose();
    match call.value.as_sequence() {
        Some(items) => items.iter().filter_map(|item| one(&item).transpose()).collect(),
        None => one(&call.value).map(Val::from),
    }
}

fn by_networks(call: &mut Call<'_>) -> Outcome {
    let Some(networks) = call.optional("networks") else { return Ok(call.value.clone()) };
    let network = |item: &Val| item.as_str().and_then(parse).ok_or_else(|| item.mismatch("an IP address or network"));
    let networks = networks.items()?.iter().map(network).collect::<Outcome<Vec<_>>>()?;
    let filter = |addresses: &Val| -> Outcome {
        let is_within =
            |item: &Val| network(item).map(|address| networks.iter().any(|network| network.contains(&address.addr())));
        addresses
            .items()?
            .into_iter()
            .filter_map(|item| is_within(&item).map(|yes| yes.then_some(item)).transpose())
            .collect()
    };
    let Val::Dict(interfaces) = &call.value else { return filter(&call.value) };
    let pairs = interfaces.pairs()?.into_iter().map(|(name, addresses)| Ok((name, filter(&addresses)?)));
    Ok(Dict::new(pairs.collect::<Outcome<Vec<_>>>()?, false).into())
}

//! The `hosts` functions.

use std::net::IpAddr;

use brine_api::function::{Function, acts, reads};
use brine_api::{Call, Context, ReadHandle, Result, State, apply_state, fail};
use brine_proto::{Map, Value, map};

use super::{Absent, Entry, HOSTS, Only, Present};

pub(in crate::network) const FUNCTIONS: &[Function] = &[
    reads("hosts.list_hosts", "", "The `aliases` and the `comment` of each address in /etc/hosts.", |context, _| {
        let (entries, mut hosts) = (entries(context)?, Map::new());
        for entry in &entries {
            let mut described = map! {"aliases" => names_of(&entries, entry.address)};
            described.extend((!entry.comment.is_empty()).then_some(("comment", &entry.comment)));
            hosts.merge(map! {entry.address.to_string() => described});
        }
        Ok(hosts.into())
    }),
    reads("hosts.get_ip", "host", "The first address that has a name; empty if none has.", |context, call| {
        let name = call.text("host")?;
        let entry = entries(context)?.into_iter().find(|entry| entry.names.contains(&name));
        Ok(entry.map(|entry| entry.address.to_string()).unwrap_or_default().into())
    }),
    reads("hosts.get_alias", "ip", "The names of an address.", |context, call| {
        Ok(names_of(&entries(context)?, call.parsed("ip")?).into())
    }),
    reads("hosts.has_pair", "ip, alias", "Whether an address has a name, or all of a list.", |context, call| {
        let names = names_of(&entries(context)?, call.parsed("ip")?);
        Ok(aliases(call)?.iter().all(|name| names.contains(name)).into())
    }),
    acts("hosts.add_host", "ip, alias", "Gives a name, or several, to an address.", for_each_alias::<Present>),
    acts("hosts.rm_host", "ip, alias", "Takes a name, or several, from an address.", for_each_alias::<Absent>),
    acts("hosts.set_host", "ip, alias, comment=None", "Gives an address exactly these names.", |context, call| {
        let names = call.text("alias")?;
        apply_state::<Only>(context, call, &map! {"name" => call.text("ip")?, "hostnames" => &names})?;
        if let (Some(name), Some(comment)) = (names.split_whitespace().next(), call.optional_text("comment")?) {
            apply_state::<Present>(
                context,
                call,
                &map! {"name" => name, "ip" => call.text("ip")?, "comment" => comment},
            )?;
        }
        Ok(true.into())
    }),
];

fn entries(context: &Context) -> Result<Vec<Entry>> {
    Ok(ReadHandle::new(context).text_file(HOSTS)?.text.lines().filter_map(Entry::parse).collect())
}

fn names_of(entries: &[Entry], address: IpAddr) -> Vec<String> {
    entries.iter().filter(|entry| entry.address == address).flat_map(|entry| entry.names.clone()).collect()
}

/// The names in `alias`, which is a list or has spaces between them.
fn aliases(call: &Call) -> Result<Vec<String>> {
    let given = call.parsed::<Vec<String>>("alias")?.join(" ");
    if given.trim().is_empty() {
        fail!("`alias` of `{}` is empty", call.function);
    }
    Ok(given.split_whitespace().map(str::to_owned).collect())
}

fn for_each_alias<S: State>(context: &Context, call: &Call) -> Result<Value> {
    for alias in aliases(call)? {
        apply_state::<S>(context, call, &map! {"name" => alias, "ip" => call.value("ip").clone()})?;
    }
    Ok(true.into())
}

//! The `hosts` functions.

use std::net::IpAddr;

use brine_api::function::{Function, acts, reads};
use brine_api::{Call, Context, ReadHandle, Result, apply_state};
use brine_proto::{Map, map};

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
        Ok(call.parsed::<Vec<String>>("alias")?.iter().all(|name| names.contains(name)).into())
    }),
    acts("hosts.add_host", "ip, alias", "Gives a name to an address.", |context, call| {
        apply_state::<Present>(context, call, &pair(call)).map(|_| true.into())
    }),
    acts("hosts.rm_host", "ip, alias", "Takes a name from an address.", |context, call| {
        apply_state::<Absent>(context, call, &pair(call)).map(|_| true.into())
    }),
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

fn pair(call: &Call) -> Map {
    map! {"name" => call.value("alias").clone(), "ip" => call.value("ip").clone()}
}

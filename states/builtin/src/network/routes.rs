//! Routes, neighbours and sockets as iproute2 shows them, and whether another host answers.

use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

use brine_api::arguments::Word;
use brine_api::function::{Function, acts, reads};
use brine_api::{Call, Context, Error, ReadHandle, Result, fail};
use brine_proto::{Map, Value, map};
use brine_render::{address, json};

use super::functions::look_up;

const USUAL_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) const FUNCTIONS: &[Function] = &[
    reads(
        "network.routes",
        "family=None",
        "The main table's routes, of `inet`, of `inet6` or of both.",
        |context, call| routes(context, call, &[]),
    ),
    reads("network.default_route", "family=None", "The default routes among those.", |context, call| {
        routes(context, call, &["default"])
    }),
    reads(
        "network.get_route",
        "ip",
        "The gateway, interface and source that are used for an address.",
        |context, call| {
            let address = call.parsed::<IpAddr>("ip")?.to_string();
            let route = ip(context, &["route", "get", &address])?.pop().unwrap_or_default();
            let part = |name| route.get(name).cloned();
            Ok(map! {"destination" => address, "gateway" => part("gateway"), "interface" => part("dev"), "source" => part("prefsrc")}.into())
        },
    ),
    reads("network.arp", "", "The IPv4 address of each neighbour, by its hardware address.", |context, _| {
        let entry = |neighbour: &Value| Some((neighbour.get("lladdr")?.clone(), neighbour.get("dst")?.clone()));
        Ok(Value::Map(ip(context, &["-4", "neighbour"])?.iter().filter_map(entry).collect()))
    }),
    reads("network.netstat", "", "Each TCP and UDP socket, with its state and its program.", sockets),
    acts(
        "network.ping",
        "host, timeout=False, return_boolean=False",
        "Sends four pings. Returns what `ping` prints, or with `return_boolean` whether the host answered.",
        ping,
    ),
    acts(
        "network.connect",
        "host, port, *, proto='tcp', timeout=5, family=None",
        "Tries a TCP connection, and returns the `result` and a `comment`. `family` is `ipv4` or `ipv6`.",
        connect,
    ),
];

fn ip(context: &Context, arguments: &[&str]) -> Result<Vec<Value>> {
    let host = ReadHandle::new(context);
    let listing = json::load(&host.query(host.tool("ip")?.with(["-json"]).args(arguments))?);
    Ok(listing
        .map_err(|error| Error::new(format!("cannot read what `ip` says: {}", error.message)))?
        .one_or_many()
        .to_vec())
}

fn routes(context: &Context, call: &Call, selector: &[&str]) -> Result<Value> {
    let wanted = call.optional_text("family")?;
    if wanted.as_deref().is_some_and(|family| !["inet", "inet6"].contains(&family)) {
        fail!("`family` of `{}` must be `inet` or `inet6`", call.function);
    }
    let mut found = Vec::new();
    for family in
        ["inet", "inet6"].into_iter().filter(|family| wanted.as_deref().is_none_or(|wanted| wanted == *family))
    {
        // Only routes that lead nowhere, such as blackholes, state a type.
        for route in ip(context, &[&["-family", family, "route", "show"], selector].concat())? {
            let hops = route.get("nexthops").map_or(std::slice::from_ref(&route), Value::one_or_many);
            found.extend(
                hops.iter().filter(|_| route.get("type").is_none()).filter_map(|hop| describe(family, &route, hop)),
            );
        }
    }
    Ok(found.into())
}

fn describe(family: &str, route: &Value, hop: &Value) -> Option<Map> {
    let (nowhere, everywhere) = if family == "inet" { ("0.0.0.0", "0.0.0.0/0") } else { ("::", "::/0") };
    let network = address::parse(route.get("dst")?.as_str().filter(|to| *to != "default").unwrap_or(everywhere))?;
    let gateway = hop.get("gateway").or_else(|| hop.get("via")?.get("host")).and_then(Value::as_str);
    let is_host = network.prefix_len() == network.max_prefix_len();
    let (destination, netmask) = match family {
        "inet" => (network.network().to_string(), network.netmask().to_string()),
        _ => (network.to_string(), String::new()),
    };
    Some(map! {
        "addr_family" => family, "destination" => destination, "gateway" => gateway.unwrap_or(nowhere), "netmask" => netmask,
        "flags" => format!("U{}{}", gateway.map_or("", |_| "G"), if is_host { "H" } else { "" }),
        "interface" => hop.get("dev").cloned(),
    })
}

fn sockets(context: &Context, _: &Call) -> Result<Value> {
    let host = ReadHandle::new(context);
    let socket = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        let [protocol, state, received, sent, local, remote, details @ ..] = &words[..] else { return None };
        let detail = |name: &str| details.iter().find_map(|word| word.strip_prefix(name));
        let mut socket = map! {
            "proto" => *protocol, "recv-q" => *received, "send-q" => *sent, "local-address" => *local,
            "remote-address" => *remote, "user" => detail("uid:").unwrap_or("0"), "inode" => detail("ino:").unwrap_or("0"),
            "program" => line.split('"').nth(1).unwrap_or_default(),
        };
        socket.extend((*protocol == "tcp").then(|| ("state", if *state == "ESTAB" { "ESTABLISHED" } else { state })));
        Some(socket)
    };
    Ok(host.query(host.tool("ss")?.with(["-tunapeH"]))?.lines().filter_map(socket).collect())
}

fn ping(context: &Context, call: &Call) -> Result<Value> {
    let (host, timeout) =
        (ReadHandle::new(context), call.parsed::<Option<u32>>("timeout")?.filter(|seconds| *seconds > 0));
    let command = host.tool("ping")?.with(["-c", "4"]).option("-W", timeout).arg(&*call.parsed::<Word>("host")?);
    let output = host.probe(command)?;
    if !output.succeeded() {
        context.mark_failed();
    }
    let text = output.stdout_text() + &output.stderr_text();
    Ok(if call.flag("return_boolean", false) { output.succeeded().into() } else { text.trim_end().into() })
}

fn connect(context: &Context, call: &Call) -> Result<Value> {
    if call.optional_text("proto")?.is_some_and(|protocol| protocol != "tcp") {
        fail!("`network.connect` can only try `tcp`");
    }
    let (name, family) = (call.text("host")?, call.optional_text("family")?);
    let port = u16::try_from(call.parsed::<u32>("port")?).map_err(|_| call.wrong_type("port", "at most 65535"))?;
    let timeout = call.parsed::<Option<Duration>>("timeout")?.unwrap_or(USUAL_CONNECT_TIMEOUT);
    let mut addresses = look_up(context, name.clone())?.1;
    addresses.retain(|address| family.as_deref() != Some(if address.is_ipv4() { "ipv6" } else { "ipv4" }));
    let mut comment = format!("{name} has no address");
    for address in addresses {
        context.check_running()?;
        match TcpStream::connect_timeout(&SocketAddr::new(address, port), timeout) {
            Ok(_) => {
                return Ok(
                    map! {"result" => true, "comment" => format!("Connected to {name} ({address}) on port {port}")}
                        .into(),
                );
            }
            Err(cause) => comment = format!("Cannot connect to {name} ({address}) on port {port}: {cause}"),
        }
    }
    context.mark_failed();
    Ok(map! {"result" => false, "comment" => comment}.into())
}

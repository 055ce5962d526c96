//! What is watched for the drift of each service state.

use std::path::Path;

use brine_api::watch::{Extent, Watch, Watched};
use brine_host::{Host, system};
use brine_proto::Map;

/// systemd keeps a link with this name and a unit's for as long as the unit is not stopped.
const INVOCATION: &str = "/run/systemd/units/invocation:";
const CONFIGURED_UNITS: &str = "/etc/systemd/system";
const UNIT_FOLDERS: [&str; 3] = [CONFIGURED_UNITS, "/usr/lib/systemd/system", "/lib/systemd/system"];
const UNIT_TYPES: [&str; 9] = ["service", "socket", "timer", "mount", "automount", "path", "target", "swap", "slice"];

/// The unit's names: the one that the state gives, and its own if that is an alias.
fn unit_names(name: &str) -> Vec<String> {
    let has_type = name.rsplit_once('.').is_some_and(|(_, suffix)| UNIT_TYPES.contains(&suffix));
    let given = if has_type { name.to_owned() } else { format!("{name}.service") };
    let file = UNIT_FOLDERS.iter().find_map(|folder| system::canonicalize(Path::new(folder).join(&given)).ok());
    let own = file.and_then(|file| Some(file.file_name()?.to_str()?.to_owned()));
    let own = own.filter(|own| *own != given && !given.contains('@'));
    [given].into_iter().chain(own).collect()
}

pub(super) fn watched(_: &Host, function: &str, arguments: &Map) -> Option<Watched> {
    let name = arguments.get("name")?.as_str().filter(|name| !name.contains('/'))?;
    let (runs, is_switched) = match function {
        "running" | "dead" => (true, arguments.get("enable").is_some_and(|enable| !enable.is_null())),
        "enabled" | "disabled" | "masked" | "unmasked" => (false, true),
        _ => return None,
    };
    let invocations = unit_names(name).into_iter().map(|unit| Watch::new(format!("{INVOCATION}{unit}"), Extent::Entry));
    Some(Watched {
        own: invocations.filter(|_| runs).collect(),
        shared: is_switched.then(|| Watch::new(CONFIGURED_UNITS, Extent::Tree)).into_iter().collect(),
        settles_slowly: runs,
    })
}

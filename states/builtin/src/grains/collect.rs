//! Grains: Salt's standard facts about a Linux host, and the layers that an operator lays over them.
//!
//! Groups of grains are collected at once, each on its own thread and under one deadline. A dead mount, a slow
//! resolver or a stuck program costs its own group and a warning.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use brine_api::{Error, Result};
use brine_host::system;
use brine_proto::{Map, Value, map};

use super::sources::{DEADLINE, GrainSources};
use super::{hardware, network, os, persisted, platform};

#[derive(Clone, Debug, Default)]
pub struct Collected {
    pub grains: Map,
    pub warnings: Vec<String>,
}

/// Some grains, as a warning names them, and how to get them.
type Group = (&'static str, fn(&GrainSources) -> Result<Map>);

const DETECTED: [Group; 8] = [
    ("`systemd`", platform::systemd),
    ("`fqdn`, `domain`, `fqdn_ip4` and `fqdn_ip6`", network::names),
    ("`os`, `os_family` and `osrelease`", os::release),
    ("`ipv4`, `ipv6`, `dns` and `ip_gw`", network::addresses),
    ("`username` and `groupname`", platform::account),
    ("`init`, `selinux` and `machine_id`", platform::services),
    ("`num_cpus`, `mem_total` and `virtual`", hardware::machine),
    ("`disks` and `gpus`", hardware::devices),
];

/// [`detect`], then [`layer`].
pub fn collect(sources: &GrainSources) -> Collected {
    let Collected { grains, mut warnings } = detect(sources);
    let layered = layer(grains, sources);
    warnings.extend(layered.warnings);
    Collected { grains: layered.grains, warnings }
}

/// What the host says of itself.
pub fn detect(sources: &GrainSources) -> Collected {
    let mut grains = platform::immediate(sources);
    let (found, warnings) = gather(&DETECTED, sources);
    grains.extend(found.into_iter().flatten());
    Collected { grains, warnings }
}

/// Lays over `detected`, in rising order: the `grains` file, the `grains` setting, and what `grains.setval` stored.
/// A grain is replaced whole. One that `grains.delkey` deleted is left out of the first two.
pub fn layer(mut detected: Map, sources: &GrainSources) -> Collected {
    let layers: [Group; 2] = [
        ("the `grains` file", |sources| configured(&sources.config_dir, Map::new())),
        ("`grains.setval`", |sources| {
            persisted::load(&sources.data_dir)
                .map(|stored| map! {"grains" => stored.grains, "deleted" => stored.deleted})
        }),
    ];
    let (found, warnings) = gather(&layers, sources);
    let stored = |part| found[1].get(part).and_then(Value::as_map).cloned().unwrap_or_default();
    let (mut configured, deleted) = (found[0].clone(), stored("deleted"));
    configured.extend(sources.configured.clone());
    detected.extend(configured.into_iter().filter(|(key, value)| deleted.entries().get(key) != Some(value)));
    detected.extend(stored("grains"));
    Collected { grains: detected, warnings }
}

/// One mapping for each group, empty where it failed, and the warnings. A thread that is stuck is left behind.
fn gather(groups: &[Group], sources: &GrainSources) -> (Vec<Map>, Vec<String>) {
    let deadline = Instant::now() + DEADLINE;
    let start = |&(_, collect): &Group| {
        let (sender, receiver) = mpsc::channel();
        let sources = sources.clone();
        thread::Builder::new().name("grains".to_owned()).spawn(move || sender.send(collect(&sources))).map(|_| receiver)
    };
    let started: Vec<_> = groups.iter().map(start).collect();
    let mut warnings = Vec::new();
    let finish = |(receiver, (label, _)): (std::io::Result<mpsc::Receiver<Result<Map>>>, &Group)| {
        let answer = receiver.map_err(|error| Error::new(error.to_string())).and_then(|receiver| {
            let late = |_| Error::new(format!("no answer within {} s", DEADLINE.as_secs()));
            receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())).map_err(late)?
        });
        answer.map_err(|error| warnings.push(format!("grains are missing ({label}): {error}"))).unwrap_or_default()
    };
    let found = started.into_iter().zip(groups).map(finish).collect();
    (found, warnings)
}

/// The `grains` file with the `grains` setting over it.
pub(crate) fn configured(config_dir: &Path, setting: Map) -> Result<Map> {
    let mut grains = from_file(&config_dir.join("grains"))?;
    grains.extend(setting);
    Ok(grains)
}

fn from_file(path: &Path) -> Result<Map> {
    let text = match system::read_to_string(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(Map::new()),
        text => text.map_err(|error| Error::cannot("read", path, error))?,
    };
    match brine_render::yaml::load(&text) {
        Ok(Value::Map(grains)) => Ok(grains),
        Ok(Value::Null) => Ok(Map::new()),
        Ok(other) => Err(Error::cannot("use", path, format!("it holds {}, not a mapping", other.kind()))),
        Err(mut error) => {
            error.location.iter_mut().for_each(|location| location.file = path.display().to_string());
            Err(error.into())
        }
    }
}

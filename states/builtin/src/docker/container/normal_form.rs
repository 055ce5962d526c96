//! Brings a request and the Engine's report into one form, in which equal settings are equal values.

use brine_proto::Value;

use super::settings::{bind_targets, has_argument};
use crate::docker::comparison::{Items, Key, key};
use crate::docker::engine::{at, entries, text_at};

fn texts(value: &Value) -> impl Iterator<Item = &str> {
    value.one_or_many().iter().filter_map(Value::as_str)
}

/// `body` is a `Config` that has its `HostConfig` inside, as a request does.
pub(super) fn flatten(body: &Value) -> Items {
    let mut items = Items::default();
    for (field, value) in entries(body) {
        add_config(&mut items, &field, value);
    }
    for (field, value) in entries(at(body, "HostConfig")) {
        add_host_config(&mut items, &field, value);
    }
    items
}

fn add_config(items: &mut Items, field: &str, value: &Value) {
    let path = ["Config", field];
    match field {
        "Env" => texts(value).for_each(|variable| {
            items.put(&["Config", field, variable.split('=').next().unwrap_or_default()], variable)
        }),
        "Labels" => items.add_each(&path, value),
        "Healthcheck" => entries(value).for_each(|(part, value)| items.add(&["Config", field, &part], value)),
        "ExposedPorts" | "Volumes" => entries(value).for_each(|(name, _)| items.put(&["Config", field, &name], true)),
        "WorkingDir" if value.is_truthy() => items.put(&path, cleaned(&value.to_string())),
        "StopTimeout" if !value.is_null() => items.put(&path, value.clone()),
        "Entrypoint" if value.one_or_many() == ["".into()] => {}
        "HostConfig" => {}
        _ if field == "StdinOnce" || has_argument("Config", field) => items.add(&path, value),
        _ => {}
    }
}

fn add_host_config(items: &mut Items, field: &str, value: &Value) {
    let path = ["HostConfig", field];
    let each = |normal: fn(&str) -> String| texts(value).map(move |text| Value::from(normal(text)));
    match field {
        "Binds" => items.add_set(&path, each(|bind| bind.strip_suffix(":rw").unwrap_or(bind).into())),
        "CapAdd" | "CapDrop" => items.add_set(&path, each(|name| name.to_uppercase().replace("CAP_", ""))),
        "Links" => items.add_set(&path, each(link)),
        "ExtraHosts" | "GroupAdd" | "Devices" | "DeviceCgroupRules" | "Mounts" => {
            items.add_set(&path, value.one_or_many().iter().cloned())
        }
        "SecurityOpt" => texts(value).for_each(|option| items.put(&["HostConfig", field, option], true)),
        "Sysctls" | "Tmpfs" | "StorageOpt" => items.add_each(&path, value),
        "Ulimits" => value.one_or_many().iter().for_each(|limit| {
            let number = |key| at(limit, key).as_int().unwrap_or(0);
            items.put(&["HostConfig", field, text_at(limit, "Name")], format!("{}:{}", number("Soft"), number("Hard")))
        }),
        "PortBindings" => entries(value).for_each(|(port, targets)| {
            let target = |target: &Value| format!("{}:{}", text_at(target, "HostIp"), text_at(target, "HostPort"));
            items.add_set(&["HostConfig", field, &port], targets.one_or_many().iter().map(target).map(Value::from))
        }),
        "LogConfig" => {
            items.add(&["HostConfig", field, "Type"], at(value, "Type"));
            items.add_each(&["HostConfig", field, "Config"], at(value, "Config"));
        }
        "RestartPolicy" if text_at(value, "Name") == "no" => {}
        "NetworkMode" | "Isolation" if matches!(value.as_str(), Some("default" | "bridge")) => {}
        "PidsLimit" | "MemorySwappiness" if value.as_int().is_some_and(|number| number < 0) => {}
        "MemorySwappiness" | "Init" if !value.is_null() => items.put(&path, value.clone()),
        _ => items.add(&path, value),
    }
}

/// The Engine reports the working folder `/srv/./app/` as `/srv/app`. It reports all other paths as they were given.
fn cleaned(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            name => parts.push(name),
        }
    }
    format!("/{}", parts.join("/"))
}

/// The Engine reports the link `db:sql` of the container `web` as `/db:/web/sql`.
fn link(link: &str) -> String {
    let (name, alias) = link.split_once(':').unwrap_or((link, link));
    format!("{}:{}", name.trim_start_matches('/'), alias.rsplit('/').next().unwrap_or_default())
}

/// Adds what the Engine takes from the image, and those of its own defaults that `info` tells.
pub(super) fn add_defaults(wanted: &mut Items, request: &Value, image: &Value, info: &Value) {
    let mut defaults = flatten(at(image, "Config"));
    let entrypoint = at(request, "Entrypoint");
    defaults.0.retain(|key, _| match key[1].as_str() {
        "Cmd" => !entrypoint.is_truthy(),
        "Entrypoint" => entrypoint.is_null(),
        "ExposedPorts" | "Volumes" | "Env" | "Labels" | "Healthcheck" | "User" | "WorkingDir" | "StopSignal" => true,
        _ => false,
    });
    defaults.add(&["HostConfig", "LogConfig", "Type"], at(info, "LoggingDriver"));
    defaults.add(&["HostConfig", "Runtime"], at(info, "DefaultRuntime"));
    for (key, value) in defaults.0 {
        wanted.0.entry(key).or_insert(value);
    }
}

/// Leaves out the exposed ports and the volumes that a binding of `body` implies, since only some clients list them.
pub(super) fn drop_implied(items: &mut Items, body: &Value) {
    for (port, _) in entries(at(body, "HostConfig.PortBindings")) {
        items.0.remove(&key(&["Config", "ExposedPorts", &port]));
    }
    for path in bind_targets(body) {
        items.0.remove(&key(&["Config", "Volumes", path]));
    }
}

/// Leaves out the settings that the Engine discards, which are mostly limits that the kernel lacks.
pub(super) fn drop_unsupported(wanted: &mut Items, found: &mut Items, info: &Value) {
    let lacks = |feature: &str| !at(info, feature).is_truthy();
    let warns_of =
        |words: &[&str]| texts(at(info, "Warnings")).any(|line| words.iter().any(|word| line.contains(word)));
    let network = wanted.0.get(&key(&["HostConfig", "NetworkMode"])).map(Value::to_string);
    let is_discarded = |field: &str| match field {
        "Memory" | "MemoryReservation" => lacks("MemoryLimit"),
        "MemorySwap" => lacks("MemoryLimit") || lacks("SwapLimit"),
        "MemorySwappiness" => lacks("MemoryLimit") || text_at(info, "CgroupVersion") == "2",
        "KernelMemory" | "PidsLimit" | "OomKillDisable" => lacks(field),
        "CpuShares" => lacks("CPUShares"),
        "CpuPeriod" => lacks("CpuCfsPeriod"),
        "CpuQuota" => lacks("CpuCfsQuota"),
        "CpusetCpus" | "CpusetMems" => lacks("CPUSet"),
        "BlkioWeight" | "BlkioWeightDevice" => warns_of(&["io.weight", "blkio weight"]),
        "Links" => network.is_some(),
        _ => field.starts_with("BlkioDevice") && warns_of(&["io.max", "blkio throttle"]),
    };
    for items in [wanted, found] {
        items.0.retain(|key, _| key[0] != "HostConfig" || !is_discarded(&key[1]));
    }
}

/// Whether the Engine may have given the container this setting without being asked.
pub(super) fn may_be_default(key: &Key, value: &Value, body: &Value) -> bool {
    let path: Vec<&str> = key.iter().map(String::as_str).collect();
    match path[..] {
        ["Config", "Hostname" | "Domainname"] => {
            let mode = text_at(body, "HostConfig.NetworkMode");
            mode == "host" || mode.starts_with("container:") || text_at(body, "HostConfig.UTSMode") == "host"
        }
        ["HostConfig", "IpcMode"] => matches!(value.as_str(), Some("private" | "shareable")),
        ["HostConfig", "SecurityOpt", option] => option.starts_with("label"),
        ["Config", "MacAddress" | "NetworkDisabled"]
        | ["HostConfig", "ShmSize" | "CgroupnsMode" | "MemorySwap"]
        | ["HostConfig", "Ulimits", _]
        | ["HostConfig", "LogConfig", "Config", _] => true,
        ["HostConfig", field, ..] => !has_argument("HostConfig", field),
        _ => false,
    }
}

//! Turns the container arguments that have a structure into what the API takes.

use brine_api::arguments::Argument;
use brine_proto::{Map, Value, map};

use crate::docker::engine::{at, entries};
use crate::docker::forms::{self, Parsed, refine};
use crate::words;

/// A list of words, or a line that is split into words.
pub(super) fn command(value: &Value) -> Parsed {
    match value {
        Value::List(words) => Ok(words.iter().map(Value::to_string).collect()),
        line => {
            words::split(&String::parse(line)?).map(Value::from).map_err(|_| "has a quote that is not closed".into())
        }
    }
}

fn holds_mapping(value: &Value) -> bool {
    match value {
        Value::List(items) => items.iter().any(holds_mapping),
        other => other.as_map().is_some(),
    }
}

/// A variable without a value is taken out of the image's environment.
pub(super) fn environment(value: &Value) -> Parsed {
    let variable = |(name, value): (Value, Value)| match value {
        _ if name.as_str().is_some_and(|name| name.is_empty() || name.contains('=')) => {
            Err("has a variable whose name is empty or contains `=`; put quotes around an item that has `: `"
                .to_owned())
        }
        Value::Str(text) if text.contains('\0') => Err(format!("has a null character in {name}")),
        _ if holds_mapping(&value) => {
            Err(format!("has a mapping as the value of {name}; put quotes around it to make it text"))
        }
        Value::Null => Ok(name.to_string()),
        value => Ok(format!("{name}={value}")),
    };
    forms::pairs(value, '=', None)?.into_iter().map(variable).collect()
}

pub(super) fn absolute_path(value: &Value) -> Parsed {
    let path = String::parse(value)?;
    if path.starts_with('/') { Ok(path.into()) } else { Err(format!("needs an absolute path, not {path:?}")) }
}

pub(super) fn volumes(value: &Value) -> Parsed {
    let paths = forms::items(value).into_iter().map(|path| Ok((absolute_path(&path)?, Map::new())));
    paths.collect::<Parsed<Map>>().map(Value::from)
}

pub(super) fn binds(value: &Value) -> Parsed {
    let from_entry = |(source, target): (String, &Value)| {
        if target.as_map().is_none() {
            return Ok(format!("{source}:{}:rw", String::parse(target)?));
        }
        let bind: Value = forms::record(target, &["bind", "mode", "ro", "propagation"])?.into();
        let mode = match (bind.get("mode"), bind.get("ro")) {
            (Some(_), Some(_)) => return Err(format!("has both `mode` and `ro` for {source}")),
            (Some(mode), None) => mode.to_string(),
            (None, read_only) => if bool::parse(read_only.unwrap_or(&Value::Null))? { "ro" } else { "rw" }.to_owned(),
        };
        let propagation = bind.get("propagation").map(|kind| format!(",{kind}")).unwrap_or_default();
        let target = bind.get("bind").ok_or_else(|| format!("needs `bind` for {source}"))?;
        Ok(format!("{source}:{target}:{mode}{propagation}"))
    };
    let mut binds = Vec::new();
    for item in forms::items(value) {
        match &item {
            Value::Map(_) => binds.extend(entries(&item).map(from_entry).collect::<Parsed<Vec<_>>>()?),
            text => binds.push(String::parse(text)?),
        }
    }
    Ok(binds.into())
}

pub(super) fn addresses(value: &Value) -> Parsed {
    forms::items(value).iter().try_for_each(|address| forms::address(address).map(drop))?;
    forms::list(value)
}

pub(super) fn extra_hosts(value: &Value) -> Parsed {
    let host = |(name, address): (Value, Value)| match address.as_str() {
        Some("host-gateway") => Ok(format!("{name}:{address}")),
        _ => forms::address(&address).map(|_| format!("{name}:{address}")),
    };
    let mut hosts = forms::pairs(value, ':', None)?.into_iter().map(host).collect::<Parsed<Vec<_>>>()?;
    hosts.sort();
    Ok(hosts.into())
}

pub(super) fn restart_policy(value: &Value) -> Parsed {
    let mut policy = match value.one_or_many() {
        // YAML reads `no` as a boolean.
        [Value::Bool(false)] => map! {"Name" => "no"},
        [Value::Str(text)] => {
            let (name, count) = text.split_once(':').unwrap_or((text, "0"));
            map! {"Name" => name.trim(), "MaximumRetryCount" => count}
        }
        _ => forms::record(value, &["Name", "MaximumRetryCount"])?,
    };
    refine(&mut policy, "MaximumRetryCount", forms::integer)?;
    match policy.get("Name").and_then(Value::as_str) {
        Some("no" | "always" | "unless-stopped" | "on-failure") => Ok(policy.into()),
        _ => Err(format!("must be no, always, unless-stopped or on-failure[:COUNT], not `{value}`")),
    }
}

/// Items that are mappings of `fields`, or texts that `from_text` turns into such.
fn records(value: &Value, fields: &[&str], from_text: impl Fn(&str) -> Option<Map>, form: &str) -> Parsed<Vec<Map>> {
    let record = |item: &Value| match item {
        Value::Map(_) => forms::record(item, fields),
        text => from_text(&text.to_string()).ok_or_else(|| format!("needs the form `{form}`, not `{text}`")),
    };
    forms::items(value).iter().map(record).collect()
}

pub(super) fn ulimits(value: &Value) -> Parsed {
    let from_text = |text: &str| {
        let (name, limits) = text.split_once('=')?;
        let (soft, hard) = limits.split_once(':').unwrap_or((limits, limits));
        Some(map! {"Name" => name.trim(), "Soft" => soft, "Hard" => hard})
    };
    let mut limits = records(value, &["Name", "Soft", "Hard"], from_text, "name=soft[:hard]")?;
    for limit in &mut limits {
        refine(limit, "Soft", forms::integer).and_then(|()| refine(limit, "Hard", forms::integer))?;
    }
    Ok(limits.into())
}

pub(super) fn devices(value: &Value) -> Parsed {
    let from_text = |text: &str| {
        let mut parts = text.splitn(3, ':');
        let outside = parts.next()?;
        let (inside, permissions) = (parts.next().unwrap_or(outside), parts.next().unwrap_or("rwm"));
        Some(map! {"PathOnHost" => outside, "PathInContainer" => inside, "CgroupPermissions" => permissions})
    };
    records(value, &["PathOnHost", "PathInContainer", "CgroupPermissions"], from_text, "").map(Value::from)
}

fn per_device(value: &Value, field: &str) -> Parsed {
    let from_text =
        |text: &str| text.split_once(':').map(|(path, amount)| map! {"Path" => path.trim(), field => amount});
    let mut devices = records(value, &["Path", field], from_text, "path:amount")?;
    for device in &mut devices {
        refine(device, "Path", absolute_path).and_then(|()| refine(device, field, forms::size))?;
    }
    Ok(devices.into())
}

pub(super) fn device_rates(value: &Value) -> Parsed {
    per_device(value, "Rate")
}

pub(super) fn device_weights(value: &Value) -> Parsed {
    per_device(value, "Weight")
}

pub(super) fn device_requests(value: &Value) -> Parsed {
    records(value, &["Driver", "Count", "DeviceIDs", "Capabilities", "Options"], |_| None, "{...}").map(Value::from)
}

pub(super) fn mounts(value: &Value) -> Parsed {
    let fields =
        ["Type", "Source", "Target", "ReadOnly", "Consistency", "BindOptions", "VolumeOptions", "TmpfsOptions"];
    let mut mounts = records(value, &fields, |_| None, "{Target: path, ...}")?;
    for mount in &mut mounts {
        mount.entries_mut().entry("Type".into()).or_insert("volume".into());
    }
    Ok(mounts.into())
}

pub(super) fn healthcheck(value: &Value) -> Parsed {
    let fields = ["Test", "Interval", "Timeout", "Retries", "StartPeriod", "StartInterval"];
    let mut check = forms::record(value, &fields)?;
    refine(&mut check, "Test", |test| match test {
        Value::List(_) => command(test),
        line => Ok(vec!["CMD-SHELL".to_owned(), String::parse(line)?].into()),
    })?;
    fields[1..].iter().try_for_each(|field| refine(&mut check, field, forms::integer))?;
    Ok(check.into())
}

pub(super) fn log_config(value: &Value) -> Parsed {
    let written: Value = forms::record(value, &["Type", "Config"])?.into();
    Ok(map! {"Type" => at(&written, "Type").clone(), "Config" => forms::options(at(&written, "Config"))?}.into())
}

//! Services under systemd.

use std::collections::BTreeSet;

use brine_api::arguments::Word;
use brine_api::function::{Function, acts, reads};
use brine_api::{Call, Change, Context, ReadHandle, Report, Result, WriteHandle, fail};
use brine_host::systemd::{Control, DaemonReload};
use brine_proto::{Map, Value, glob};

const CONTROL: &str = "name, no_block=False";

pub(super) const FUNCTIONS: &[Function] = &[
    reads(
        "service.status",
        "name, sig=None",
        "Whether a service is running. For a glob, a mapping of the services that match.",
        |context, call| {
            let (host, name) = (ReadHandle::new(context), call.text("name")?);
            if !glob::is_pattern(&name) {
                return Ok(host.unit(&name)?.is_running().into());
            }
            let matching = all(&host)?.into_iter().filter(|unit| glob::matches(&name, unit) && !unit.ends_with('@'));
            Ok(matching.map(|unit| Ok((unit.clone(), host.unit(&unit)?.is_running()))).collect::<Result<Map>>()?.into())
        },
    ),
    reads("service.available", "name", "Whether a service exists.", |context, call| Ok(exists(context, call)?.into())),
    reads("service.missing", "name", "Whether a service does not exist.", |context, call| {
        Ok((!exists(context, call)?).into())
    }),
    reads("service.enabled", "name", "Whether a service starts at boot.", |context, call| {
        Ok(is_enabled(context, call)?.into())
    }),
    reads("service.disabled", "name", "Whether a service does not start at boot.", |context, call| {
        Ok((!is_enabled(context, call)?).into())
    }),
    reads("service.masked", "name, runtime=False", "Whether a unit is masked.", |context, call| {
        Ok(ReadHandle::new(context).is_masked(&call.text("name")?, call.flag("runtime", false))?.into())
    }),
    reads("service.get_all", "", "Every service that has a unit file.", |context, _| {
        Ok(all(&ReadHandle::new(context))?.into())
    }),
    reads("service.get_running", "", "Every unit that is running.", |context, _| {
        Ok(units(context, "list-units", "running")?.into_iter().collect())
    }),
    reads("service.get_enabled", "", "Every unit that starts at boot.", |context, _| by_enablement(context, true)),
    reads("service.get_disabled", "", "Every unit that is disabled.", |context, _| by_enablement(context, false)),
    reads("service.get_static", "", "Every unit that cannot be enabled.", |context, _| {
        Ok(units(context, "list-unit-files", "static")?.into_iter().collect())
    }),
    reads("service.show", "name", "The properties of a unit.", show),
    acts("service.start", CONTROL, "Starts a service.", |context, call| control(context, call, "start")),
    acts("service.stop", CONTROL, "Stops a service.", |context, call| control(context, call, "stop")),
    acts("service.restart", CONTROL, "Restarts a service.", |context, call| control(context, call, "restart")),
    acts("service.reload", CONTROL, "Has a service reread its configuration.", |context, call| {
        control(context, call, "reload")
    }),
    acts("service.force_reload", CONTROL, "Reloads a service, or restarts one that cannot.", |context, call| {
        control(context, call, "force-reload")
    }),
    acts("service.enable", CONTROL, "Makes a service start at boot.", |context, call| control(context, call, "enable")),
    acts("service.disable", CONTROL, "Keeps a service from starting at boot.", |context, call| {
        control(context, call, "disable")
    }),
    acts("service.mask", "name, runtime=False", "Masks a unit.", |context, call| control(context, call, "mask")),
    acts("service.unmask", "name, runtime=False", "Lifts a unit's mask.", |context, call| {
        control(context, call, "unmask")
    }),
    acts("service.systemctl_reload", "", "Has systemd reread its unit files.", |context, _| {
        DaemonReload.apply(&WriteHandle::new(context), &mut Report::default()).map(|()| true.into())
    }),
];

fn all(host: &ReadHandle) -> Result<Vec<String>> {
    let listing =
        host.query(host.tool("systemctl")?.with(["list-unit-files", "--type=service", "--no-legend", "--no-pager"]))?;
    let mut names: Vec<_> =
        listing.lines().filter_map(|line| Some(line.split_once(".service ")?.0.to_owned())).collect();
    names.sort();
    Ok(names)
}

/// The units that `listing` shows in this state. A service is named without its suffix.
fn units(context: &Context, listing: &str, state: &str) -> Result<BTreeSet<String>> {
    let host = ReadHandle::new(context);
    let command = host.tool("systemctl")?.with([listing, "--state", state, "--plain", "--full", "--no-legend"]);
    let output = host.probe(command)?;
    // Some releases exit with 1 when no unit matches.
    if !output.succeeded() && !output.stderr.is_empty() {
        fail!("cannot list the units: {}", output.stderr_text().trim());
    }
    let listed = output.stdout_text();
    let names = listed.lines().filter_map(|line| line.split_whitespace().next());
    let names = names.filter(|name| name.rsplit('.').next().is_some_and(|kind| !["scope", "slice"].contains(&kind)));
    Ok(names.map(|name| name.strip_suffix(".service").unwrap_or(name).to_owned()).collect())
}

fn by_enablement(context: &Context, enabled: bool) -> Result<Value> {
    let host = ReadHandle::new(context);
    let mut names = units(context, "list-unit-files", if enabled { "enabled" } else { "disabled" })?;
    // The listing says of an init script only that its unit is generated.
    for name in units(context, "list-unit-files", "generated")? {
        if host.exists(format!("/etc/init.d/{name}")) && host.enablement(&name)?.switches(&host, enabled)?.is_empty() {
            names.insert(name);
        }
    }
    Ok(names.into_iter().collect())
}

fn show(context: &Context, call: &Call) -> Result<Value> {
    let host = ReadHandle::new(context);
    let listed = host.query(host.tool("systemctl")?.with(["show", "--", &call.parsed::<Word>("name")?]))?;
    let value = |name: &str, text: &str| match text.strip_prefix("{ ").and_then(|text| text.strip_suffix(" }")) {
        Some(command) => Value::Map(command.split(" ; ").filter_map(|part| part.split_once('=')).collect()),
        None if ["Before", "After", "Wants"].contains(&name) => text.split_whitespace().collect(),
        None => text.into(),
    };
    Ok(Value::Map(
        listed.lines().filter_map(|line| line.split_once('=')).map(|(name, text)| (name, value(name, text))).collect(),
    ))
}

fn exists(context: &Context, call: &Call) -> Result<bool> {
    let (host, name) = (ReadHandle::new(context), call.text("name")?);
    host.live_unit(&name)?.map_or_else(|| Ok(host.enablement(&name)?.exists()), |unit| Ok(unit.exists()))
}

fn is_enabled(context: &Context, call: &Call) -> Result<bool> {
    let host = ReadHandle::new(context);
    Ok(host.enablement(&call.text("name")?)?.switches(&host, true)?.is_empty())
}

fn control(context: &Context, call: &Call, verb: &'static str) -> Result<Value> {
    let (host, mut name, mut report) = (WriteHandle::new(context), call.text("name")?, Report::default());
    if ["enable", "disable"].contains(&verb) {
        name = host.enablement(&name)?.unit;
    }
    // systemd has no state for a template.
    if !name.trim_end_matches(".service").ends_with('@') && host.live_unit(&name)?.is_some_and(|unit| unit.is_stale()) {
        DaemonReload.apply(&host, &mut report)?;
    }
    let control = Control {
        runtime: call.flag("runtime", false),
        no_block: call.flag("no_block", false),
        ..Control::new(verb, &name)
    };
    control.apply(&host, &mut report).map(|()| true.into())
}

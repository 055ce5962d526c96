//! Hands the host from Salt's minion to Brine's, and back.

use std::path::{Path, PathBuf};

use brine_api::function::{Function, acts, reads};
use brine_api::{Call, Context, DaemonRequest, Error, Result, WriteHandle, blackout, fail, standby};
use brine_host::systemd::{Control, DaemonReload};
use brine_host::{HostChange, own_files, system};
use brine_proto::{Map, Value, map};
use brine_salt::SaltConfig;

const UNIT: &str = "salt-minion.service";
/// While this drop-in exists, systemd skips every start of the unit, be it at boot or by a package's script. Unlike a
/// mask, it makes none of those fail.
const HOLD: &str = "/etc/systemd/system/salt-minion.service.d/brine-cutover.conf";
const WAS_RUNNING: &str = "# The service was running, and is started again then.\n";
const CRON: [&str; 7] = [
    "/etc/crontab",
    "/etc/cron.d",
    "/etc/cron.hourly",
    "/etc/cron.daily",
    "/etc/cron.weekly",
    "/var/spool/cron",
    "/var/spool/cron/crontabs",
];

pub(super) const FUNCTIONS: &[Function] = &[
    acts(
        "cutover.to_brine",
        "force=False",
        "Waits for any state run, stops Salt's minion and keeps it from starting, and ends Brine's standby. It applies \
         no state. Without `force`, it refuses if Salt's minion has a restriction that Brine lacks, such as `test: True`.",
        to_brine,
    ),
    acts(
        "cutover.to_salt",
        "",
        "Waits for any state run, puts Brine on standby, and starts Salt's minion if it ran before.",
        to_salt,
    ),
    reads("cutover.status", "", "`salt` while Brine is on standby, and otherwise `brine`.", |context, _| {
        Ok(if standby::is_on(&context.job.settings.data_dir) { "salt" } else { "brine" }.into())
    }),
];

/// Whether the unit is Salt's minion on a host that has been switched to Brine.
pub(crate) fn is_held(unit: &str) -> bool {
    unit.trim_end_matches(".service") == UNIT.trim_end_matches(".service") && system::exists(HOLD)
}

fn perform(host: &WriteHandle, change: &dyn HostChange) -> Result<()> {
    change.apply(&host.writer(), &mut Map::new())
}

/// Returns whether that was a change.
fn set_standby(context: &Context, is_on: bool) -> Result<bool> {
    let (marker, was_on) =
        (standby::marker(&context.job.settings.data_dir), standby::is_on(&context.job.settings.data_dir));
    if is_on {
        own_files::replace_durably(&marker, b"").map_err(|error| Error::cannot("write", &marker, error))?;
    } else if was_on {
        let host = WriteHandle::new(context);
        host.writer().remove(&host.inspect_link(&marker)?.path)?;
    }
    // A daemon that is not running looks when it starts.
    let _ = context.job.services.ask_daemon(DaemonRequest::FollowStandby);
    Ok(was_on != is_on)
}

/// Removes the drop-in, and starts the unit if it ran before.
fn release(host: &WriteHandle) -> Result<bool> {
    let Ok(written) = system::read_to_string(HOLD) else { return Ok(false) };
    host.writer().remove(&host.inspect_link(Path::new(HOLD))?.path)?;
    perform(host, &DaemonReload)?;
    if written.contains(WAS_RUNNING) {
        perform(host, &Control::new("start", UNIT))?;
    }
    Ok(true)
}

/// Returns whether that was a change.
fn hold(host: &WriteHandle) -> Result<bool> {
    let Some(unit) = host.live_unit(UNIT)?.filter(brine_host::systemd::Unit::exists) else { return Ok(false) };
    let is_new = !system::exists(HOLD);
    if is_new {
        let ran = if unit.is_stopped() { "" } else { WAS_RUNNING };
        let text = format!(
            "# Brine manages this host. `minion call --local cutover.to_salt` removes this file.\n{ran}[Unit]\nConditionPathExists=!{HOLD}\n"
        );
        crate::file::write_with_folders(host, Path::new(HOLD), text.into_bytes(), None)?;
    }
    perform(host, &DaemonReload)?;
    perform(host, &Control::new("stop", UNIT))?;
    Ok(is_new || !unit.is_stopped())
}

fn warn_of_cron_jobs(context: &Context) {
    let within = |place: &str| {
        system::list(place).unwrap_or_default().into_iter().map(|name| Path::new(place).join(name)).collect::<Vec<_>>()
    };
    let files = CRON.iter().flat_map(|place| within(place).into_iter().chain([PathBuf::from(place)]));
    for file in files.filter(|file| system::is_file(file)) {
        let text = system::read_to_string(&file).unwrap_or_default();
        if text
            .lines()
            .any(|line| !line.trim_start().starts_with('#') && line.contains("salt-call") && line.contains("state."))
        {
            context.warn(&format!("{} still has Salt apply states; make it run `minion call`", file.display()));
        }
    }
}

fn to_brine(context: &Context, call: &Call) -> Result<Value> {
    let (host, salt) = (WriteHandle::new(context), SaltConfig::read(&super::salt_file(context)).map_err(Error::new)?);
    if let Some(name) = salt.restrictions().first().filter(|_| !call.flag("force", false)) {
        fail!(
            "Salt's minion is restricted by `{name}` ({}), and Brine would not be\nhint: `force=True` switches all the same",
            salt.place_of(name)
        );
    }
    if !call.flag("force", false) && [&*context.pillar()?, &*context.grains()].into_iter().any(blackout::is_on) {
        fail!(
            "this minion is in blackout mode, in which Brine refuses only state runs\nhint: `force=True` switches all the same"
        );
    }
    let has_stopped = hold(&host).and_then(|has_stopped| match salt.running_minion() {
        Some(pid) => {
            fail!("Salt's minion is running as process {pid}, and not under {UNIT}\nhint: stop it, and switch again")
        }
        None => Ok(has_stopped),
    });
    // The host must not be left without either program.
    let has_stopped = has_stopped.inspect_err(|_| {
        if standby::is_on(&context.job.settings.data_dir)
            && let Err(error) = release(&host)
        {
            context.warn(&format!("Salt's minion could not be started again: {error}"));
        }
    })?;
    let has_changed = set_standby(context, false)? || has_stopped;
    warn_of_cron_jobs(context);
    Ok(map! {"managed_by" => "brine", "changed" => has_changed}.into())
}

fn to_salt(context: &Context, _: &Call) -> Result<Value> {
    let salt = SaltConfig::read(&super::salt_file(context)).map_err(Error::new)?;
    if !salt.exists() && !system::exists(HOLD) {
        fail!("there is no Salt configuration in {}, so nothing would manage this host", salt.file.display());
    }
    let has_changed = set_standby(context, true)? | release(&WriteHandle::new(context))?;
    Ok(map! {"managed_by" => "salt", "changed" => has_changed}.into())
}

//! Units, through `systemctl`.

mod batch;
mod enablement;
mod names;

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use brine_proto::Map;
use parking_lot::Mutex;

use self::batch::Batch;
use crate::change::{Effect, HostChange};
use crate::error::{Error, Result};
use crate::fail;
use crate::handle::{Host, Writer};

pub use enablement::Enablement;

const LOG_LINES: &str = "20";
/// systemd reports a simple service as started before the service has read its configuration. Most services that reject
/// their configuration exit within this time.
const SETTLING: Duration = Duration::from_millis(150);

/// A file for each one-shot service that Brine has run since the boot. systemd forgets one that no other unit refers to.
const RUN_ONE_SHOTS: &str = "/run/brine-one-shots";

#[derive(Clone)]
pub struct Unit {
    properties: HashMap<String, String>,
}

impl Unit {
    fn get(&self, property: &str) -> &str {
        self.properties.get(property).map_or("", String::as_str)
    }

    /// Its own name, where it was asked for by an alias.
    fn id(&self) -> &str {
        self.get("Id")
    }

    pub fn exists(&self) -> bool {
        self.get("LoadState") != "not-found"
    }

    pub fn is_masked(&self) -> bool {
        self.get("LoadState") == "masked"
    }

    pub fn is_running(&self) -> bool {
        matches!(self.get("ActiveState"), "active" | "reloading" | "refreshing")
    }

    /// A unit that is about to be restarted does not count as stopped.
    pub fn is_stopped(&self) -> bool {
        matches!(self.get("ActiveState"), "inactive" | "failed")
    }

    /// Whether its files have changed since systemd read them.
    pub fn is_stale(&self) -> bool {
        self.get("NeedDaemonReload") == "yes"
    }

    /// Whether it is stopped again once it has done its work.
    fn is_one_shot(&self) -> bool {
        self.get("Type") == "oneshot" && self.get("RemainAfterExit") != "yes"
    }

    fn started_well(&self) -> bool {
        self.is_running() || (self.is_one_shot() && self.get("Result") == "success")
    }

    /// Whether it is running, or is a one-shot service whose last run since the boot succeeded.
    pub fn is_started(&self, host: &Host) -> bool {
        let has_run = || {
            !matches!(self.get("ExecMainExitTimestampMonotonic"), "" | "0")
                || host.exists(Path::new(RUN_ONE_SHOTS).join(self.id()))
        };
        self.is_running() || (self.started_well() && self.is_stopped() && has_run())
    }
}

/// `name` with its suffix.
fn full_name(name: &str) -> String {
    let kinds =
        ["service", "socket", "target", "timer", "mount", "automount", "swap", "path", "slice", "scope", "device"];
    let has_suffix = name.rsplit_once('.').is_some_and(|(_, kind)| kinds.contains(&kind));
    if has_suffix { name.to_owned() } else { format!("{name}.service") }
}

impl Host {
    /// Says that a state of the run will look at this unit, and perhaps at whether it starts at boot.
    pub fn expect_unit(&self, name: &str, with_enablement: bool) {
        // `systemctl` gives up on a whole batch at a name that it does not like.
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@:".contains(c));
        let unit = full_name(name);
        if is_plain && !unit.contains("@.") {
            self.shared::<Mutex<Batch<Unit>>>().lock().expect(&unit);
            if with_enablement {
                self.expect_enablement(&unit);
            }
        }
    }

    /// `None` where systemd is installed but not running, as in an image that is being built.
    pub fn live_unit(&self, name: &str) -> Result<Option<Unit>> {
        let ask = |names: &[String]| {
            let units = self.show_units(names).ok().filter(|units| units.len() == names.len());
            names.iter().cloned().zip(units.unwrap_or_default()).collect()
        };
        let known = self.shared::<Mutex<Batch<Unit>>>().lock().answer(self, &full_name(name), ask);
        known.map_or_else(|| Ok(self.show_units(&[name.to_owned()])?.pop()), |unit| Ok(Some(unit)))
    }

    /// The unit as it is at this moment.
    pub fn unit(&self, name: &str) -> Result<Unit> {
        let offline = || Error::new(format!("cannot manage the service {name}: this host is not running systemd"));
        self.show_units(&[name.to_owned()])?.pop().ok_or_else(offline)
    }

    /// Empty where systemd is not running.
    fn show_units(&self, names: &[String]) -> Result<Vec<Unit>> {
        names.iter().try_for_each(|name| refuse_pattern(name))?;
        let Ok(systemctl) = self.tool("systemctl") else {
            fail!("cannot manage the service {}: this host does not have systemd", names.join(", "));
        };
        if !self.exists("/run/systemd/system") {
            return Ok(Vec::new());
        }
        let properties = "--property=Id,LoadState,ActiveState,SubState,NeedDaemonReload,Type,Result,RemainAfterExit,\
                          ExecMainExitTimestampMonotonic";
        let shown = self.query(systemctl.with(["show", properties, "--"]).args(names))?;
        let unit = |paragraph: &str| {
            let properties = paragraph.lines().filter_map(|line| line.split_once('='));
            Unit { properties: properties.map(|(key, value)| (key.into(), value.into())).collect() }
        };
        // In a chroot, `systemctl` succeeds without an answer.
        Ok(shown.split("\n\n").map(unit).filter(|unit| !unit.id().is_empty()).collect())
    }

    pub fn is_masked(&self, name: &str, runtime: bool) -> Result<bool> {
        refuse_pattern(name)?;
        let path = format!("/{}/systemd/system/{}", if runtime { "run" } else { "etc" }, full_name(name));
        Ok(self.inspect(path.as_ref())?.path.as_os_str() == "/dev/null")
    }

    fn last_log_lines(&self, name: &str) -> Option<String> {
        let journalctl = self.tool("journalctl").ok()?;
        // The unit's last log lines may still be on their way to the journal.
        let _ = self
            .probe(crate::process::Command { timeout: Some(Duration::from_secs(5)), ..journalctl.with(["--sync"]) });
        let log = self
            .query(journalctl.with(["--no-pager", "--quiet", "--lines", LOG_LINES]).arg(format!("--unit={name}")))
            .ok()?;
        Some(log.trim_end().to_owned()).filter(|log| !log.is_empty())
    }
}

/// `systemctl` would act on every unit that matches, or take a path for a mount unit.
fn refuse_pattern(name: &str) -> Result<()> {
    if name.contains(['*', '?', '[', '/']) {
        fail!("{name:?} is not the name of a unit");
    }
    Ok(())
}

pub struct DaemonReload;

impl HostChange for DaemonReload {
    fn describe(&self) -> String {
        "systemctl daemon-reload".to_owned()
    }

    fn apply(&self, host: &Writer, _: &mut Map) -> Result<()> {
        host.run(&host.tool("systemctl")?.with(["daemon-reload"])).map(drop)
    }
}

/// One verb of `systemctl` on one unit.
#[derive(Clone, Default)]
pub struct Control {
    pub verb: &'static str,
    pub unit: String,
    /// Only until the next boot.
    pub runtime: bool,
    pub no_block: bool,
    /// How long a started unit gets before it must be running.
    pub delay: Option<Duration>,
}

impl Control {
    pub fn new(verb: &'static str, unit: &str) -> Self {
        Self { verb, unit: unit.to_owned(), ..Self::default() }
    }

    fn run(&self, host: &Writer) -> Result<()> {
        refuse_pattern(&self.unit)?;
        let systemctl = host.tool("systemctl")?;
        let starts = matches!(self.verb, "start" | "restart" | "reload" | "force-reload");
        if starts || self.verb == "stop" {
            // In a chroot, `systemctl` would ignore the verb and succeed.
            host.unit(&self.unit)?;
        }
        if matches!(self.verb, "start" | "restart") {
            // Earlier starts count towards a limit that is meant for crash loops, not for an operator.
            host.probe(systemctl.with(["reset-failed", "--", &self.unit]))?;
        }
        let command = systemctl
            .with(["--no-ask-password", self.verb])
            .arg_if(self.runtime, "--runtime")
            .arg_if(self.no_block, "--no-block");
        let outside = if self.verb == "disable" { host.outside_link(&self.unit) } else { None };
        host.run(&command.args(["--", &self.unit]))?;
        if let Some((link, target)) = outside {
            host.restore_link(&link, &target)?;
        }
        if starts && !self.no_block {
            host.sleep(self.delay.unwrap_or(SETTLING))?;
            let unit = host.unit(&self.unit)?;
            if !unit.started_well() {
                fail!(
                    "{} is {} ({}) after `systemctl {}`",
                    self.unit,
                    unit.get("ActiveState"),
                    unit.get("SubState"),
                    self.verb
                );
            }
            if unit.is_one_shot() {
                let marker = Path::new(RUN_ONE_SHOTS).join(unit.id());
                std::fs::create_dir_all(RUN_ONE_SHOTS)
                    .and_then(|()| std::fs::write(&marker, ""))
                    .map_err(|cause| Error::cannot("write", &marker, cause))?;
            }
        }
        Ok(())
    }
}

impl HostChange for Control {
    fn describe(&self) -> String {
        format!("systemctl {}{} {}", self.verb, if self.runtime { " --runtime" } else { "" }, self.unit)
    }

    fn apply(&self, host: &Writer, _: &mut Map) -> Result<()> {
        self.run(host).map_err(|error| match host.last_log_lines(&self.unit) {
            Some(log) => Error::new(format!("{error}\nThe last lines of its log:\n{log}")),
            None => error,
        })
    }

    fn effect(&self) -> Effect<'_> {
        if self.verb == "start" { Effect::Unknown } else { Effect::None }
    }
}

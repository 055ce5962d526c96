//! Units, through `systemctl`.

use std::collections::HashMap;
use std::time::Duration;

use super::{Host, Writer};
use crate::typed::{Change, Effect, Report};
use crate::{Error, Result, fail};

const LOG_LINES: &str = "20";
/// systemd calls a simple service started before it has read its configuration. Most that refuse it do so at once.
const SETTLING: Duration = Duration::from_millis(150);

pub(crate) struct Unit {
    properties: HashMap<String, String>,
}

impl Unit {
    fn get(&self, property: &str) -> &str {
        self.properties.get(property).map_or("", String::as_str)
    }

    /// Its own name, where it was asked for by an alias.
    pub(crate) fn id(&self) -> &str {
        self.get("Id")
    }

    pub(crate) fn exists(&self) -> bool {
        self.get("LoadState") != "not-found"
    }

    pub(crate) fn is_masked(&self) -> bool {
        self.get("LoadState") == "masked"
    }

    pub(crate) fn is_running(&self) -> bool {
        matches!(self.get("ActiveState"), "active" | "reloading" | "refreshing")
    }

    /// One that is about to be restarted is not.
    pub(crate) fn is_stopped(&self) -> bool {
        matches!(self.get("ActiveState"), "inactive" | "failed")
    }

    /// Whether its files have changed since systemd read them.
    pub(crate) fn is_stale(&self) -> bool {
        self.get("NeedDaemonReload") == "yes"
    }

    /// A one-shot service has done its work by the time that it is started.
    fn started_well(&self) -> bool {
        self.is_running() || (self.get("Type") == "oneshot" && self.get("Result") == "success")
    }
}

/// What `systemctl is-enabled` says; empty for a unit that does not exist.
pub(crate) struct Enablement(pub String);

impl Enablement {
    pub(crate) fn exists(&self) -> bool {
        !matches!(&*self.0, "" | "not-found")
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.0 == "enabled" || self.is_fixed()
    }

    /// Whether it has no switch, since other units or a generator decide when it starts.
    pub(crate) fn is_fixed(&self) -> bool {
        matches!(&*self.0, "static" | "indirect" | "generated" | "transient" | "alias")
    }
}

impl Host<'_> {
    pub(crate) fn systemd_is_running(&self) -> bool {
        self.exists("/run/systemd/system")
    }

    pub(crate) fn unit(&self, name: &str) -> Result<Unit> {
        if !self.systemd_is_running() {
            fail!("cannot manage the service {name}: this host is not running systemd");
        }
        refuse_pattern(name)?;
        let properties = "--property=Id,LoadState,ActiveState,SubState,NeedDaemonReload,Type,Result";
        let shown = self.query(self.tool("systemctl")?.with(["show", properties, "--", name]))?;
        Ok(Unit {
            properties: shown
                .lines()
                .filter_map(|line| line.split_once('='))
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        })
    }

    /// Works without a running systemd too, as in an image that is being built.
    pub(crate) fn enablement(&self, name: &str) -> Result<Enablement> {
        refuse_pattern(name)?;
        Ok(Enablement(
            self.probe(self.tool("systemctl")?.with(["is-enabled", "--", name]))?.stdout_text().trim().to_owned(),
        ))
    }

    /// The same for the unit that `name` is an alias of.
    pub(crate) fn real_enablement(&self, name: &str) -> Result<(String, Enablement)> {
        let enablement = self.enablement(name)?;
        if enablement.0 != "alias" || !self.systemd_is_running() {
            return Ok((name.to_owned(), enablement));
        }
        let id = self.unit(name)?.id().to_owned();
        self.enablement(&id).map(|enablement| (id, enablement))
    }

    pub(crate) fn is_masked(&self, name: &str, runtime: bool) -> Result<bool> {
        refuse_pattern(name)?;
        let kinds = ["service", "socket", "target", "timer", "mount", "automount", "swap", "path", "slice", "device"];
        let suffix = if name.rsplit_once('.').is_some_and(|(_, kind)| kinds.contains(&kind)) { "" } else { ".service" };
        let place =
            self.place(format!("/{}/systemd/system/{name}{suffix}", if runtime { "run" } else { "etc" }).as_ref())?;
        Ok(place.path.as_os_str() == "/dev/null")
    }

    fn last_log_lines(&self, name: &str) -> Option<String> {
        let journalctl = self.tool("journalctl").ok()?;
        // The unit's last words may still be on their way to the journal.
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

pub(crate) struct DaemonReload;

impl Change for DaemonReload {
    fn apply(&self, host: &Writer, _: &mut Report) -> Result<()> {
        host.run(&host.tool("systemctl")?.with(["daemon-reload"])).map(drop)
    }
}

/// One verb of `systemctl` on one unit.
#[derive(Clone, Default)]
pub(crate) struct Control {
    pub verb: &'static str,
    pub unit: String,
    /// Only until the next boot.
    pub runtime: bool,
    pub no_block: bool,
    /// How long a started unit gets before it must be running.
    pub delay: Option<Duration>,
}

impl Control {
    pub(crate) fn new(verb: &'static str, unit: &str) -> Self {
        Self { verb, unit: unit.to_owned(), ..Self::default() }
    }

    fn run(&self, host: &Writer) -> Result<()> {
        refuse_pattern(&self.unit)?;
        let systemctl = host.tool("systemctl")?;
        let starts = matches!(self.verb, "start" | "restart" | "reload" | "force-reload");
        if matches!(self.verb, "start" | "restart") {
            // Earlier starts count towards a limit that is meant for crash loops, not for an operator.
            host.probe(systemctl.with(["reset-failed", "--", &self.unit]))?;
        }
        let command = systemctl
            .with(["--no-ask-password", self.verb])
            .arg_if(self.runtime, "--runtime")
            .arg_if(self.no_block, "--no-block");
        host.run(&command.args(["--", &self.unit]))?;
        if starts && !self.no_block {
            host.context.sleep(self.delay.unwrap_or(SETTLING))?;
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
        }
        Ok(())
    }
}

impl Change for Control {
    fn apply(&self, host: &Writer, _: &mut Report) -> Result<()> {
        self.run(host).map_err(|error| match host.last_log_lines(&self.unit) {
            Some(log) => Error::new(format!("{error}\nThe last lines of its log:\n{log}")),
            None => error,
        })
    }

    fn effect(&self) -> Effect<'_> {
        if self.verb == "start" { Effect::Unknown } else { Effect::None }
    }
}

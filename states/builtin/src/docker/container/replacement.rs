//! Puts a new container in an old one's place, and keeps the old one until the new one runs.

use std::time::Duration;

use brine_api::{Change, Error, Outcome, Report, Result, WriteHandle, fail};
use brine_proto::{Map, Value, map};

use super::existing::Container;
use super::wanted::Wanted;
use crate::docker::comparison::Record;
use crate::docker::engine::{at, entries, is_id, text_at};
use crate::docker::network::endpoint;
use crate::docker::upcoming::Object;

/// How long a replacement must keep running before the old container is given up.
const TRIAL: Duration = Duration::from_secs(2);
const TRIAL_POLLS: u32 = 10;

/// The name of the new container until the old one has stopped.
pub(super) fn new_name(name: &str) -> String {
    format!("{name}.brine-new")
}

/// The name of the old container until the new one has passed its trial.
pub(super) fn old_name(name: &str) -> String {
    format!("{name}.brine-old")
}

/// Fails with the container's last words if it has exited, even if Docker has started it again.
pub(super) fn require_running(host: &WriteHandle, container: &Container) -> Result<()> {
    let Some(now) = container.again(host)? else { fail!("the container exited, and removed itself") };
    if now.is_running() && !now.is("Restarting") && !at(&now.report, "RestartCount").is_truthy() {
        return Ok(());
    }
    let status = Some(at(&now.report, "State.ExitCode")).filter(|_| !now.is_running() || now.is("Restarting"));
    let status = status.map(|status| format!(" with status {status}")).unwrap_or_default();
    match now.logs(host, "10").unwrap_or_default().trim_end() {
        "" => fail!("the container exited{status}"),
        logs => fail!("the container exited{status}. Its last output was:\n{logs}"),
    }
}

/// Creates the container under [`new_name`], in place of any that an interrupted run left there.
pub(super) fn create_beside(host: &WriteHandle, wanted: &Wanted) -> Result<Container> {
    let name = new_name(&wanted.name);
    if let Some(left) = Container::find(&wanted.engine, host, &name)? {
        left.remove(host)?;
    }
    wanted.create(host, &name)
}

pub(super) struct Replacement {
    pub wanted: Wanted,
    pub old: Container,
    /// Whether the old container runs, or ran until a replacement was interrupted.
    pub was_running: bool,
    pub must_run: bool,
    pub stop_seconds: Option<i64>,
}

impl Replacement {
    fn swap(&self, host: &WriteHandle, old: &Container, new: &Container) -> Result<()> {
        if old.is_running() {
            old.end(host, "stop", self.stop_seconds)?;
        }
        if old.again(host)?.is_some() {
            old.rename(host, &old_name(&self.wanted.name))?;
        }
        new.rename(host, &self.wanted.name)?;
        if self.must_run || self.was_running {
            new.order(host, "start")?;
        }
        if self.must_run {
            for _ in 0..TRIAL_POLLS {
                host.sleep(TRIAL / TRIAL_POLLS)?;
                require_running(host, new)?;
            }
        }
        Ok(())
    }

    fn restore(&self, host: &WriteHandle, old: &Container, new: &Container) -> Result<()> {
        let name = &*self.wanted.name;
        new.remove(host)?;
        let restored = match old.again(host)? {
            Some(kept) if kept.name() == name => kept,
            Some(kept) => kept.rename(host, name).map(|()| kept)?,
            // It had `auto_remove`, so all that is left of it is its settings.
            None => {
                let mut body = old.body();
                body.insert("Image", text_at(&old.report, "Image"));
                if text_at(&old.report, "Config.Hostname") == old.short_id() {
                    body.remove("Hostname");
                }
                let endpoints = entries(old.endpoints()).map(|(name, found)| (name, endpoint::asked_for(found)));
                let target = format!("/containers/create?name={name}");
                let again = Container::create(&old.engine, host, &target, body, &endpoints.collect::<Map>())?;
                Record::load(host, "container", name, old.id()).pass_on(host, again.id());
                again
            }
        };
        if self.was_running { restored.order(host, "start") } else { Ok(()) }
    }
}

impl Change for Replacement {
    fn apply(&self, host: &WriteHandle, report: &mut Report) -> Result<()> {
        let new = create_beside(host, &self.wanted)
            .map_err(|cause| Error::new(format!("{cause}\nThe old container was left as it is.")))?;
        let (old, new) = (self.old.uninterruptible(), new.uninterruptible());
        self.swap(host, &old, &new).map_err(|cause| {
            Error::new(match self.restore(host, &old, &new) {
                Ok(()) => format!("The replacement failed, so the old container was restored: {cause}"),
                Err(also) => {
                    format!("The replacement failed: {cause}\nNor could the old container be restored: {also}")
                }
            })
        })?;
        report.changes.insert("container_id", map! {"removed" => vec![old.id()], "added" => new.id()});
        old.remove(host)?;
        let volumes = at(&old.report, "Mounts").one_or_many().iter().map(|mount| text_at(mount, "Name"));
        let is_shared =
            |name: &str| at(&new.report, "Mounts").one_or_many().iter().any(|new| text_at(new, "Name") == name);
        let left: Value = volumes.filter(|name| is_id(name) && !is_shared(name)).collect();
        if left.is_truthy() && !old.removes_itself() {
            report.changes.insert("volumes_left_behind", left);
        }
        self.wanted.remember(host)
    }

    fn describe(&self) -> String {
        format!("replace {}", self.wanted.name)
    }

    fn predict(&self, host: &WriteHandle) -> Option<Outcome> {
        Object::container(&self.wanted.name).note_change(host);
        None
    }
}

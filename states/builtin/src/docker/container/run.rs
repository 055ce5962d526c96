//! `docker_container.run`

use brine_api::{Plan, ReadHandle, Report, Resource, Result, State, WriteHandle, arguments, fail};
use brine_proto::map;

use super::existing::Container;
use super::replacement::create_beside;
use super::wanted::{Description, Wanted};
use crate::docker::engine::at;
use crate::docker::upcoming::Object;

arguments! {
    /// Runs a container once in every run, unless a guard such as `creates` skips the state. A dry run cannot predict
    /// its exit status.
    pub(super) struct Run {
        description: Description,
        /// Do not wait for the container to exit.
        bg: bool,
        /// Fail if the exit status is not 0. If it is given as `True`, a failure also ends the run, as for any state.
        failhard: bool = true,
        /// Remove a stopped container that has this name.
        replace: bool,
        /// With `replace`: remove a running one too.
        force: bool,
    }
}

/// Waits for the container to exit, and reports what it printed.
fn finish(host: &WriteHandle, container: &Container, report: &mut Report) -> Result<i64> {
    let target = format!("/containers/{}/wait", container.id());
    let wait = || container.engine.allowing(None).post(host, &target, None);
    // Like a command, the container ends with its job.
    let ended = host
        .waiting_for("the container to exit", wait)
        .inspect_err(|_| drop(container.uninterruptible().signal(host, "SIGKILL")))?;
    let status = at(&ended, "StatusCode").as_int().unwrap_or(-1);
    report.changes.extend(map! {"ExitCode" => status, "Logs" => container.logs(host, "all")?});
    Ok(status)
}

impl State for Run {
    type Facts = (Wanted, bool, Option<Container>);
    const LACKS: &[&str] = Description::LACKS;
    const INERT: &[&str] = Description::INERT;
    const OWNS: &[&str] = &["failhard"];
    const REACTS: bool = true;

    fn validate(&self, unknown: &[String]) -> Result<()> {
        crate::docker::refuse_unknown::<Self>(unknown)
    }

    fn resources(&self) -> Vec<Resource> {
        crate::docker::resources("container", &self.description.name)
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let wanted = Wanted::resolve(host, &self.description)?;
        Object::container(&wanted.name).forget_in_real_run(host);
        let (image, old) = (wanted.find_image(host)?, Container::find(&wanted.engine, host, &wanted.name)?);
        Ok((wanted, image.is_some(), old))
    }

    fn plan(&self, (mut wanted, has_image, old): Self::Facts) -> Result<Plan> {
        let (name, in_background, must_succeed) = (&self.description.name, self.bg, self.failhard);
        match &old {
            Some(old) if old.is_running() && !(self.replace && self.force) => {
                fail!("the container {name} is running\nhint: `replace: True` with `force: True` removes it first")
            }
            Some(_) if !self.replace => fail!("the container {name} exists\nhint: `replace: True` removes it first"),
            _ => {}
        }
        let done = if in_background { "run in the background" } else { "run" };
        let plan = Plan::new(format_args!("Container {name}"), done).acting_every_time(true);
        let plan = if has_image { plan } else { wanted.with_pull(plan) };
        // The Engine would remove the container before its output could be read.
        let removes = !in_background && wanted.take_auto_remove();
        let step = wanted.engine.clone().step(format_args!("run {name}"), move |_, host, report| {
            let container = create_beside(host, &wanted)?;
            if let Some(old) = &old {
                old.remove(host)?;
                report.changes.insert("Replaces", vec![old.id()]);
            }
            container.rename(host, &wanted.name)?;
            report.changes.extend(map! {"Id" => container.id(), "Name" => &*wanted.name});
            let started = container.order(host, "start");
            if in_background {
                return started;
            }
            let status = started.and_then(|()| finish(host, &container, report));
            let removed = if removes { container.uninterruptible().remove(host) } else { Ok(()) };
            let status = status?;
            let comment = format!("Container {} exited with status {status}", wanted.name);
            if status != 0 && must_succeed {
                fail!("{comment}");
            }
            report.comment = Some(comment);
            removed
        });
        Ok(plan.with(step.changing(Object::container(name)), map! {"Name" => &**name}))
    }
}

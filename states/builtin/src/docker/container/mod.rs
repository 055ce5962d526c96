//! The `docker_container` states.

mod existing;
mod logs;
mod normal_form;
mod ports;
mod replacement;
mod run;
mod running;
mod settings;
mod values;
mod wanted;

use brine_api::state::Documented;
use brine_api::{Declared, Error, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::{Lack, accounts};
use brine_proto::{Map, map};

pub(super) use self::existing::Container;
use super::comparison::Record;
use super::engine::{Engine, USUAL_TIMEOUT};
use super::forms::Name;
use super::upcoming::Object;

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<running::Running>::new(
        "docker_container.running",
        "name: web, image: 'nginx:1.27', port_bindings: ['8080:80'], binds: ['/srv/www:/usr/share/nginx/html:ro'], \
         restart_policy: always",
    ),
    &Declared::<run::Run>::new("docker_container.run", "name: migrate, image: 'app:2', command: migrate, rm: True"),
    &Declared::<Stopped>::new("docker_container.stopped", "name: web").by_position("containers shutdown_timeout"),
    &Declared::<Absent>::new("docker_container.absent", "name: web, force: True").by_position("force"),
];

pub(super) fn state_change(old: Option<&str>, new: &str) -> Map {
    map! {"state" => map! {"old" => old, "new" => new}}
}

/// Stops the container if it runs, and removes it.
fn with_removal(plan: Plan, container: &Container, changes: Map) -> Plan {
    let doomed = container.clone();
    let step = container.engine.step(format_args!("remove {}", container.name()), move |_, host, _| {
        if doomed.is_running() {
            doomed.end(host, "stop", None)?;
        }
        doomed.remove(host).map(|()| Record::forget(host, "container", doomed.name()))
    });
    plan.with(step.changing(Object::container(container.name())), changes)
}

arguments! {
    /// Stops containers.
    struct Stopped {
        /// The container, or only a label if there is `containers`.
        name: String,
        /// Several containers.
        containers: Option<Vec<Name>>,
        /// The seconds that each gets to stop before it is killed. Absent: its `stop_timeout`, or else 10.
        shutdown_timeout: Option<i64>,
        /// Stop a paused container rather than fail.
        unpause: bool,
        /// Fail if a container does not exist.
        error_on_absent: bool = true,
    }
}

impl Stopped {
    fn names(&self) -> Vec<&str> {
        self.containers.as_ref().map_or_else(|| vec![&*self.name], |names| names.iter().map(|name| &**name).collect())
    }
}

impl State for Stopped {
    /// The containers that are running.
    type Facts = Vec<Container>;
    const REACTS: bool = true;

    fn resources(&self) -> Vec<Resource> {
        self.names().into_iter().flat_map(|name| super::resources("container", name)).collect()
    }

    fn check(&self, host: &ReadHandle) -> Result<Vec<Container>> {
        let (engine, mut running) = (Engine::connect(host, USUAL_TIMEOUT)?, Vec::new());
        for name in self.names() {
            match Container::find(&engine, host, name)? {
                None if self.error_on_absent => return Err(accounts::no_such("container", name)),
                Some(found) if found.is("Paused") && !self.unpause => {
                    fail!("the container {name} is paused\nhint: `unpause: True` stops it all the same")
                }
                found => running.extend(found.filter(Container::is_running)),
            }
        }
        Ok(running)
    }

    fn plan(&self, running: Vec<Container>) -> Result<Plan> {
        // A second check would take a container that has removed itself for a missing one.
        let vanishes = running.iter().any(Container::removes_itself);
        let subject = format!("Container {}", self.names().join(", "));
        let mut plan = Plan::new(subject, "stopped").acting_every_time(vanishes);
        for container in running {
            let (name, seconds) = (container.name().to_owned(), self.shutdown_timeout);
            let changes = map! {&name => state_change(Some(container.state()), "stopped")};
            let step = container.engine.clone().step(format!("stop {name}"), move |_, host, _| {
                if container.is("Paused") {
                    container.order(host, "unpause")?;
                }
                container.end(host, "stop", seconds)
            });
            plan.add(step, changes);
        }
        Ok(plan)
    }
}

arguments! {
    /// Removes a container, and keeps its volumes.
    struct Absent {
        /// The container.
        name: Name,
        /// Stop and remove a running container rather than fail.
        force: bool,
    }
}

impl State for Absent {
    /// The container, and any that an interrupted replacement left.
    type Facts = Vec<Container>;

    fn resources(&self) -> Vec<Resource> {
        super::resources("container", &self.name)
    }

    fn check(&self, host: &ReadHandle) -> Result<Vec<Container>> {
        let (engine, name, mut found) = (Engine::connect(host, USUAL_TIMEOUT)?, &*self.name, Vec::new());
        Object::container(name).forget_in_real_run(host);
        for name in [name, &replacement::old_name(name), &replacement::new_name(name)] {
            found.extend(Container::find(&engine, host, name)?);
        }
        if !self.force && found.iter().any(Container::is_running) {
            // An earlier state may stop it.
            let message = format!("the container {name} is running\nhint: `force: True` removes it all the same");
            return Err(Error::lacking(Lack::Other, message));
        }
        Ok(found)
    }

    fn plan(&self, found: Vec<Container>) -> Result<Plan> {
        let plan = Plan::new(format_args!("Container {}", self.name), "removed");
        Ok(found.iter().fold(plan, |plan, found| with_removal(plan, found, map! {"removed" => vec![found.id()]})))
    }
}

//! `docker_container.running`

use std::collections::BTreeSet;

use brine_api::arguments::Word;
use brine_api::{Error, Neighbour, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::Lack;
use brine_proto::{Map, map};

use super::existing::Container;
use super::replacement::{Replacement, new_name, old_name, require_running};
use super::wanted::{Description, Wanted};
use super::{state_change, with_removal};
use crate::docker::comparison::{Comparison, Key};
use crate::docker::engine::text_at;
use crate::docker::network::endpoint;
use crate::docker::upcoming::Object;

arguments! {
    /// Keeps a container running with the given image and settings. It replaces a container that differs, and restores
    /// the old one if the new one does not start. A dry run cannot tell whether Docker will accept the settings.
    /// [Run containers](../../guides/containers.md) has the details, and the forms of lists and pairs.
    pub(super) struct Running {
        description: Description,
        /// Start the container if it is stopped. A new container is started once in any case.
        start: bool = true,
        /// Replace the container in every run.
        force: bool,
        /// What `watch` does: `force` replaces the container, and anything else is a signal to send, such as `SIGHUP`.
        watch_action: Word = "force",
        /// The seconds that the old container gets to stop before it is killed. Absent: its `stop_timeout`, or else 10.
        shutdown_timeout: Option<i64>,
    }
}

pub(super) struct Found {
    wanted: Wanted,
    container: Option<Container>,
    /// There is none while the container or the image is missing.
    comparison: Option<Comparison>,
    has_image: bool,
    /// The containers that an interrupted replacement left, and that are to be removed.
    leftovers: Vec<Container>,
    /// Whether such a replacement left `container` under another name.
    is_parked: bool,
    /// In a dry run: something that the container is tied to, and that an earlier state would change.
    awaited: Option<Object>,
}

impl State for Running {
    type Facts = Found;
    const LACKS: &[&str] = Description::LACKS;
    const INERT: &[&str] = Description::INERT;
    const REACTS: bool = true;

    fn validate(&self, unknown: &[String]) -> Result<()> {
        crate::docker::refuse_unknown::<Self>(unknown)
    }

    fn resources(&self) -> Vec<Resource> {
        crate::docker::resources("container", &self.description.name)
    }

    fn check(&self, host: &ReadHandle) -> Result<Found> {
        let mut wanted = Wanted::resolve(host, &self.description)?;
        let named = Container::find(&wanted.engine, host, &wanted.name)?;
        let parked = Container::find(&wanted.engine, host, &old_name(&wanted.name))?;
        let has_started = |container: &Container| text_at(&container.report, "State.Status") != "created";
        let is_parked = parked.is_some() && !named.as_ref().is_some_and(has_started);
        let (container, leftover) = if is_parked { (parked, named) } else { (named, parked) };
        let unused = Container::find(&wanted.engine, host, &new_name(&wanted.name))?;
        let leftovers = leftover.into_iter().chain(unused).collect();
        let (image, mut comparison) = (wanted.find_image(host)?, None);
        if let (Some(container), Some(image)) = (&container, &image) {
            let comparison = comparison.insert(wanted.compare(host, image, container)?);
            wanted.excuse_salt(host, comparison);
            comparison.remember_if_same(host);
            if container.is("Restarting") {
                host.warn(&format!("the container {} has exited, and Docker is restarting it", wanted.name));
            }
        }
        if let Some(container) = &container {
            wanted.keep_connections_of(host, container)?;
        }
        let (own, mut ties) = (Object::container(&wanted.name), self.description.ties().into_iter());
        let awaited = ties.find(|object| container.is_some() && object.would_change(host));
        own.forget_in_real_run(host);
        if awaited.is_some() {
            own.note_change(host);
        }
        Ok(Found { wanted, container, comparison, has_image: image.is_some(), leftovers, is_parked, awaited })
    }

    fn plan(&self, found: Found) -> Result<Plan> {
        self.converge(&found, self.force.then_some("`force` is on"))
    }

    fn react(&self, host: &ReadHandle, _: &[Neighbour]) -> Result<Plan> {
        let found = self.check(host)?;
        if &*self.watch_action == "force" {
            // The check that follows is without `force`, so it can confirm the replacement.
            return Ok(self.converge(&found, Some("a watched state changed"))?.acting_every_time(self.force));
        }
        let plan = self.converge(&found, None)?;
        let Some(container) = found.container.filter(|container| plan.is_empty() && container.is_running()) else {
            return Ok(plan);
        };
        let signal = self.watch_action.to_string();
        let plan = Plan::new(self.subject(), format!("sent {signal}"));
        let changes = map! {"signal" => &signal};
        let step =
            found.wanted.engine.step(format!("send {signal}"), move |_, host, _| container.signal(host, &signal));
        Ok(plan.with(step, changes))
    }
}

impl Running {
    fn subject(&self) -> String {
        format!("Container {}", self.description.name)
    }

    /// `forced` is the reason to replace a container even if it does not differ.
    fn converge(&self, found: &Found, forced: Option<&str>) -> Result<Plan> {
        let Found { wanted, container, comparison, .. } = found;
        let mut first = Plan::nothing("");
        for leftover in &found.leftovers {
            first = with_removal(first, leftover, map! {"leftovers_removed" => vec![leftover.id()]});
        }
        if let Some(parked) = container.clone().filter(|_| found.is_parked) {
            let (name, changes) = (wanted.name.clone(), map! {"restored" => parked.id()});
            let description = format!("rename {} to {name}", parked.name());
            first.add(wanted.engine.step(description, move |_, host, _| parked.rename(host, &name)), changes);
        }
        if !found.has_image {
            first = wanted.with_pull(first);
        }
        let Some(old) = container else {
            return Ok(Plan::new(self.subject(), "created").then(first).then(self.creation(wanted)));
        };
        let differences = comparison.iter().flat_map(Comparison::differences);
        // The Engine ignores a MAC address when it connects a container that is running.
        let (networks, settings): (Vec<&Key>, Vec<&Key>) =
            differences.partition(|key| key[0] == "Networks" && key[2] != "MacAddress");
        if forced.is_some() || !settings.is_empty() {
            return Ok(self.replacement(found, old, first, forced, &[settings, networks].concat()));
        }
        if let Some(object) = &found.awaited {
            return Err(Error::lacking(
                Lack::Other,
                format!("the container {} is replaced if {object} changes", wanted.name),
            ));
        }
        let Some(comparison) = comparison else {
            // Only once the image is there can the container be compared with it.
            let plan = Plan::new(self.subject(), format!("compared with {} after a pull", wanted.image));
            return Ok(plan.then(first).uncovering_more(true).still_reacting(true));
        };
        let starts = self.start && !old.is_running();
        if self.start && old.is("Paused") {
            fail!("the container {} is paused\nhint: `docker unpause` lets it continue", wanted.name);
        }
        let done = match (networks.is_empty(), starts) {
            (true, true) => "started",
            (true, false) => "cleaned up",
            (false, true) => "reconnected and started",
            (false, false) => "reconnected",
        };
        let mut plan = Plan::new(self.subject(), done).then(first).still_reacting(!starts);
        for network in networks.iter().map(|key| &key[1]).collect::<BTreeSet<_>>() {
            let keys: Vec<&Key> = networks.iter().copied().filter(|key| key[1] == *network).collect();
            plan = with_reconnection(plan, wanted, old, network, map! {"container" => comparison.changes(&keys)});
        }
        if starts {
            let container = old.clone();
            let step = wanted.engine.step(format_args!("start {}", wanted.name), move |_, host, _| {
                container.order(host, "start").and_then(|()| require_running(host, &container))
            });
            plan.add(step, state_change(Some("stopped"), "running"));
        }
        Ok(plan)
    }

    fn creation(&self, wanted: &Wanted) -> Plan {
        let (new, must_run) = (wanted.clone(), self.start);
        let step = wanted.engine.step(format_args!("create {}", wanted.name), move |_, host, report| {
            let container = new.create(host, &new.name)?;
            report.changes.insert("container_id", map! {"added" => container.id()});
            let started = container.order(host, "start");
            new.remember(host).and(started)?;
            if must_run { require_running(host, &container) } else { Ok(()) }
        });
        Plan::nothing("").with(step, state_change(None, "running"))
    }

    fn replacement(&self, found: &Found, old: &Container, first: Plan, forced: Option<&str>, keys: &[&Key]) -> Plan {
        let mut changes = Map::new();
        let mut differences = found.comparison.as_ref().map(|found| found.changes(keys)).unwrap_or_default();
        changes.extend(differences.remove("Image").map(|image| ("image", image)));
        changes.extend((!differences.is_empty()).then_some(("container", differences)));
        changes.extend(forced.map(|_| ("forced_update", true)));
        if self.start && !old.is_running() {
            changes.extend(state_change(Some("stopped"), "running"));
        }
        let field = |key: &&Key| key[usize::from(key[0].ends_with("Config"))].clone();
        let fields = Vec::from_iter(keys.iter().map(field).collect::<BTreeSet<_>>()).join(", ");
        let done = match forced {
            Some(reason) if keys.is_empty() => format!("replaced, because {reason}"),
            _ => format!("replaced, for a difference in {fields}"),
        };
        let replacement = Replacement {
            wanted: found.wanted.clone(),
            old: old.clone(),
            was_running: old.is_running() || (self.start && (found.is_parked || !found.leftovers.is_empty())),
            must_run: self.start,
            stop_seconds: self.shutdown_timeout,
        };
        Plan::new(self.subject(), done).then(first).with(replacement, changes).acting_every_time(forced.is_some())
    }
}

/// If the new connection is refused, the container gets its old one back.
fn with_reconnection(plan: Plan, wanted: &Wanted, container: &Container, network: &str, changes: Map) -> Plan {
    let (old, new) = (container.endpoints().get(network).map(endpoint::asked_for), wanted.endpoint(network).cloned());
    let description = format!("{} {network}", if new.is_some() { "connect to" } else { "disconnect from" });
    let (network, id) = (network.to_owned(), container.id().to_owned());
    let step = wanted.engine.uninterruptible().step(description, move |engine, host, _| {
        if old.is_some() {
            endpoint::disconnect(engine, host, &network, &id)?;
        }
        let connect = |settings: &Map| endpoint::connect(engine, host, &network, &id, settings);
        new.as_ref().map_or(Ok(()), connect).inspect_err(|_| {
            // The Engine keeps a note of a connection that it has refused.
            let _ = endpoint::disconnect(engine, host, &network, &id);
            if let Some(Err(also)) = old.as_ref().map(connect) {
                host.warn(&format!("the old connection could not be restored either: {also}"));
            }
        })
    });
    plan.with(step, changes)
}

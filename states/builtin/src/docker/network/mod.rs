//! The states that create, replace and remove networks.

pub(super) mod endpoint;
mod settings;

use std::collections::BTreeSet;

use brine_api::arguments::Argument;
use brine_api::state::Documented;
use brine_api::{Declared, Error, Plan, ReadHandle, Resource, Result, State, WriteHandle, arguments, fail};
use brine_host::{Host, Lack};
use brine_proto::{Map, Value, map};

use self::settings::Settings;
use super::comparison::{Comparison, Record};
use super::container::Container;
use super::engine::{Engine, USUAL_TIMEOUT, at, text_at};
use super::forms::{self, Name};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new("docker_network.present", "name: backend, subnet: 10.0.20.0/24"),
    &Declared::<Absent>::new("docker_network.absent", "name: backend"),
];

pub(super) fn find(engine: &Engine, host: &Host, name: &Name) -> Result<Option<Value>> {
    engine.find_named(host, &format!("/networks/{name}"), name)
}

/// A container's name, and the settings of its connection.
type Member = (String, Map);

/// The containers that are connected, or would be if they ran. The network's own report leaves out the second kind.
fn members(engine: &Engine, host: &Host, network: &str) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    for listed in engine.read(host, "/containers/json?all=1")?.one_or_many() {
        if at(listed, "NetworkSettings.Networks").get(network).is_some()
            && let Some(container) = Container::find(engine, host, text_at(listed, "Id"))?
            && let Some(connection) = container.endpoints().get(network)
        {
            members.push((container.name().to_owned(), endpoint::asked_for(connection)));
        }
    }
    members.sort_by(|one, other| one.0.cmp(&other.0));
    Ok(members)
}

fn names(members: &[Member]) -> Value {
    members.iter().map(|(name, _)| name).collect()
}

fn refuse_if_built_in(name: &str) -> Result<()> {
    if ["bridge", "host", "none"].contains(&name) {
        fail!("the network {name} is Docker's own, and cannot be changed or removed");
    }
    Ok(())
}

fn create(engine: &Engine, host: &WriteHandle, name: &str, settings: &Settings) -> Result<Value> {
    let mut body = settings.0.clone();
    body.extend(map! {"Name" => name, "CheckDuplicate" => true});
    let created = engine.post(host, "/networks/create", Some(body))?;
    engine.read(host, &format!("/networks/{}", text_at(&created, "Id")))
}

/// Connects them all, even after a failure. One whose fixed address no longer fits gets another.
fn reconnect(engine: &Engine, host: &WriteHandle, network: &str, members: &[Member]) -> Result<()> {
    let connect = |(name, settings): &Member| {
        endpoint::connect(engine, host, network, name, settings).or_else(|cause| {
            let mut settings = settings.clone();
            settings.remove("IPAMConfig");
            endpoint::connect(engine, host, network, name, &settings)
                .map_err(|cause| Error::new(format!("the container {name}: {cause}")))?;
            host.warn(&format!("the container {name} has lost its fixed address: {cause}"));
            Ok(())
        })
    };
    members.iter().map(connect).fold(Ok(()), Result::and)
}

/// If the network cannot be removed, its members are connected again.
fn remove(engine: &Engine, host: &WriteHandle, name: &str, members: &[Member]) -> Result<()> {
    let mut disconnected = 0;
    let result = members
        .iter()
        .try_for_each(|(member, _)| endpoint::disconnect(engine, host, name, member).map(|()| disconnected += 1))
        .and_then(|()| engine.delete(host, &format!("/networks/{name}")));
    result.map(drop).map_err(|cause| match reconnect(engine, host, name, &members[..disconnected]) {
        Ok(()) => cause,
        Err(also) => Error::new(format!("{cause}\nNor could its containers be connected again: {also}")),
    })
}

arguments! {
    /// Creates a network, or replaces one whose settings differ. If the new one cannot be created, the old one is
    /// restored.
    struct Present {
        /// The network.
        name: Name,
        settings: Settings,
        /// Running containers to connect. When the network is replaced, only these are connected again.
        containers: Value,
        /// Without `containers`: connect the old network's containers to its replacement.
        reconnect: bool = true,
    }
}

struct Found {
    engine: Engine,
    network: Option<(Value, Comparison)>,
    members: Vec<Member>,
    /// Those of `containers` that are running.
    listed: Vec<String>,
}

impl State for Present {
    type Facts = Found;
    const INERT: &[&str] = &["check_duplicate", "skip_translate", "validate_ip_addrs"];

    fn validate(&self, unknown: &[String]) -> Result<()> {
        super::refuse_unknown::<Self>(unknown)
    }

    fn resources(&self) -> Vec<Resource> {
        super::resources("network", &self.name)
    }

    fn check(&self, host: &ReadHandle) -> Result<Found> {
        let wanted = Vec::<Name>::parse(&forms::items(&self.containers).into());
        let wanted = wanted.map_err(|complaint| Error::new(format!("`containers` {complaint}")))?;
        let (engine, mut listed) = (Engine::connect(host, USUAL_TIMEOUT)?, Vec::new());
        for name in wanted {
            match Container::find(&engine, host, &name)?.filter(Container::is_running) {
                Some(container) => listed.push(container.name().to_owned()),
                None if host.earlier_changes_pending() && host.dependencies().next().is_some() => {
                    return Err(Error::lacking(Lack::Other, format!("the container {name} is not running")));
                }
                None => host.warn(&format!("the container {name} is not running, so it is not connected")),
            }
        }
        let Some(network) = find(&engine, host, &self.name)? else {
            return Ok(Found { engine, network: None, members: Vec::new(), listed });
        };
        let mut comparison = self.settings.compare(host, &network);
        comparison.remember_if_same(host);
        let is_settled = listed.is_empty() && comparison.differences().is_empty();
        let members = if is_settled { Vec::new() } else { members(&engine, host, &self.name)? };
        Ok(Found { engine, network: Some((network, comparison)), members, listed })
    }

    fn plan(&self, Found { engine, network, mut members, listed }: Found) -> Result<Plan> {
        let (name, settings, subject) = (self.name.clone(), self.settings.clone(), format!("Network {}", self.name));
        let mut plan = match network {
            None => {
                let step = engine.step(format!("create {name}"), move |engine, host, _| {
                    create(engine, host, &name, &settings).map(|new| settings.compare(host, &new).remember_as_new(host))
                });
                Plan::new(subject, "created").with(step, map! {"created" => true})
            }
            Some((_, comparison)) if comparison.differences().is_empty() => Plan::new(subject, "connected"),
            Some((old, comparison)) => {
                refuse_if_built_in(&name)?;
                let (differences, all) = (comparison.differences(), members.clone());
                let named = forms::texts(&self.containers).unwrap_or_default();
                let stays = |(name, _): &Member| {
                    if self.containers.is_null() {
                        self.reconnect
                    } else {
                        listed.contains(name) || named.contains(name)
                    }
                };
                let dropped: Vec<Member> = members.extract_if(.., |member| !stays(member)).collect();
                let mut changes = map! {&*name => comparison.changes(&differences), "recreated" => true};
                let lists = [("reconnected", names(&members)), ("disconnected", names(&dropped))];
                changes.extend(lists.into_iter().filter(|(_, names)| names.is_truthy()));
                let kept = members.clone();
                let step = engine.uninterruptible().step(format!("replace {name}"), move |engine, host, _| {
                    remove(engine, host, &name, &all)?;
                    let new = create(engine, host, &name, &settings).map_err(|cause| {
                        let record = Record::load(host, "network", &name, text_at(&old, "Id"));
                        let restored = create(engine, host, &name, &Settings::of(&old));
                        let restored = restored.map(|again| record.pass_on(host, text_at(&again, "Id")));
                        Error::new(match restored.and_then(|()| reconnect(engine, host, &name, &all)) {
                            Ok(()) => format!("{cause}\nThe old network was restored."),
                            Err(also) => format!("{cause}\nNor could the old network be restored: {also}"),
                        })
                    })?;
                    settings.compare(host, &new).remember_as_new(host);
                    reconnect(engine, host, &name, &kept)
                });
                let fields: BTreeSet<&str> = differences.iter().map(|key| key[0].as_str()).collect();
                let fields = Vec::from_iter(fields).join(", ");
                Plan::new(subject, format!("replaced, for a difference in {fields}")).with(step, changes)
            }
        };
        for container in listed.into_iter().filter(|listed| members.iter().all(|(name, _)| name != listed)) {
            let (network, changes) = (self.name.clone(), map! {"connected" => vec![&container]});
            let step = engine.step(format!("connect {container}"), move |engine, host, _| {
                endpoint::connect(engine, host, &network, &container, &Map::new())
            });
            plan.add(step, changes);
        }
        Ok(plan)
    }
}

arguments! {
    /// Disconnects a network's containers, and removes it.
    struct Absent {
        /// The network.
        name: Name,
    }
}

impl State for Absent {
    type Facts = (Engine, Option<Vec<Member>>);

    fn resources(&self) -> Vec<Resource> {
        super::resources("network", &self.name)
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let engine = Engine::connect(host, USUAL_TIMEOUT)?;
        let found = find(&engine, host, &self.name)?;
        let members = found.map(|network| members(&engine, host, text_at(&network, "Name"))).transpose()?;
        Ok((engine, members))
    }

    fn plan(&self, (engine, members): Self::Facts) -> Result<Plan> {
        let (name, plan) = (self.name.clone(), Plan::new(format_args!("Network {}", self.name), "removed"));
        let Some(members) = members else { return Ok(plan) };
        refuse_if_built_in(&name)?;
        let mut changes = map! {"removed" => true};
        changes.extend((!members.is_empty()).then(|| ("disconnected", names(&members))));
        let step = engine.uninterruptible().step(format!("remove {name}"), move |engine, host, _| {
            remove(engine, host, &name, &members).map(|()| Record::forget(host, "network", &name))
        });
        Ok(plan.with(step, changes))
    }
}

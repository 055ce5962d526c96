//! A container that exists, and what can be done to it.

use std::time::Duration;

use brine_api::arguments::Argument;
use brine_api::{Error, Result, WriteHandle};
use brine_host::{Host, STOP_POLL, accounts};
use brine_proto::{Map, Value, map};

use crate::docker::engine::{Engine, at, escaped, text_at};
use crate::docker::forms::Name;
use crate::docker::network::endpoint;

/// How long the Engine waits between the stop signal and a kill, unless it is told otherwise.
const USUAL_STOP_SECONDS: i64 = 10;
/// How often to look whether a container that removes itself is gone: for 30 seconds.
const REMOVAL_POLLS: u32 = 600;

#[derive(Clone)]
pub(in crate::docker) struct Container {
    pub engine: Engine,
    /// What `docker inspect` showed when the container was found.
    pub report: Value,
}

impl Container {
    /// `name` may be an id.
    pub(in crate::docker) fn find(engine: &Engine, host: &Host, name: &str) -> Result<Option<Self>> {
        let name =
            Name::parse(&name.into()).map_err(|complaint| Error::new(format!("a container's name {complaint}")))?;
        let report = engine.find_named(host, &format!("/containers/{name}/json"), &name)?;
        Ok(report.map(|report| Self { engine: engine.clone(), report }))
    }

    pub(in crate::docker) fn existing(engine: &Engine, host: &Host, name: &str) -> Result<Self> {
        Self::find(engine, host, name)?.ok_or_else(|| accounts::no_such("container", name))
    }

    /// Creates a container that is connected to `endpoints`, or leaves nothing.
    pub(super) fn create(
        engine: &Engine,
        host: &WriteHandle,
        target: &str,
        mut body: Map,
        endpoints: &Map,
    ) -> Result<Self> {
        // Before version 1.44, the API takes only one network here.
        let mode = body.get("HostConfig").map_or("", |settings| text_at(settings, "NetworkMode"));
        let first = endpoints.iter().find(|(name, _)| name.as_str() == Some(mode)).or(endpoints.iter().next());
        let first: Map = first.map(|(name, settings)| (name.clone(), settings.clone())).into_iter().collect();
        body.insert("NetworkingConfig", map! {"EndpointsConfig" => first.clone()});
        let created = engine.post(host, target, Some(body))?;
        for warning in at(&created, "Warnings").one_or_many() {
            host.warn(&format!("Docker says: {warning}"));
        }
        let container = Self::existing(&engine.uninterruptible(), host, text_at(&created, "Id"))?;
        for (network, settings) in endpoints.iter().filter(|(name, _)| !first.entries().contains_key(*name)) {
            let settings = settings.as_map().cloned().unwrap_or_default();
            endpoint::connect(engine, host, &network.to_string(), container.id(), &settings)
                .inspect_err(|_| drop(container.remove(host)))?;
        }
        Ok(Self { engine: engine.clone(), ..container })
    }

    /// The container as it is now, if it still exists.
    pub(in crate::docker) fn again(&self, host: &Host) -> Result<Option<Self>> {
        Self::find(&self.engine, host, self.id())
    }

    pub(super) fn uninterruptible(&self) -> Self {
        Self { engine: self.engine.uninterruptible(), report: self.report.clone() }
    }

    pub(in crate::docker) fn id(&self) -> &str {
        text_at(&self.report, "Id")
    }

    pub(super) fn short_id(&self) -> &str {
        self.id().get(..12).unwrap_or(self.id())
    }

    pub(in crate::docker) fn name(&self) -> &str {
        text_at(&self.report, "Name").trim_start_matches('/')
    }

    pub(super) fn is(&self, state: &str) -> bool {
        at(at(&self.report, "State"), state).is_truthy()
    }

    /// A paused container counts too.
    pub(in crate::docker) fn is_running(&self) -> bool {
        self.is("Running")
    }

    pub(in crate::docker) fn state(&self) -> &'static str {
        match (self.is("Paused"), self.is_running()) {
            (true, _) => "paused",
            (false, true) => "running",
            (false, false) => "stopped",
        }
    }

    pub(super) fn removes_itself(&self) -> bool {
        at(&self.report, "HostConfig.AutoRemove").is_truthy()
    }

    /// Its connections, by the network's name.
    pub(in crate::docker) fn endpoints(&self) -> &Value {
        at(&self.report, "NetworkSettings.Networks")
    }

    /// Its settings in the shape of the request that creates a container.
    pub(super) fn body(&self) -> Map {
        let mut body = at(&self.report, "Config").as_map().cloned().unwrap_or_default();
        body.insert("HostConfig", at(&self.report, "HostConfig").clone());
        body
    }

    /// Such as `start` or `unpause`.
    pub(in crate::docker) fn order(&self, host: &WriteHandle, action: &str) -> Result<()> {
        self.engine.post(host, &format!("/containers/{}/{action}", self.id()), None).map(drop)
    }

    pub(super) fn rename(&self, host: &WriteHandle, name: &str) -> Result<()> {
        self.order(host, &format!("rename?name={name}"))
    }

    pub(in crate::docker) fn signal(&self, host: &WriteHandle, signal: &str) -> Result<()> {
        self.order(host, &format!("kill?signal={}", escaped(signal)))
    }

    /// `action` is `stop` or `restart`. After `seconds`, or else the container's own timeout, it is killed.
    pub(in crate::docker) fn end(&self, host: &WriteHandle, action: &str, seconds: Option<i64>) -> Result<()> {
        let seconds = seconds.or(at(&self.report, "Config.StopTimeout").as_int()).unwrap_or(USUAL_STOP_SECONDS);
        let engine =
            self.engine.allowing(u32::try_from(seconds).ok().map(|seconds| Duration::from_secs(seconds.into())));
        let stop = || engine.post(host, &format!("/containers/{}/{action}?t={seconds}", self.id()), None);
        host.waiting_for(&format!("the container {} to stop", self.name()), stop)?;
        if action == "stop" && self.removes_itself() && self.is_running() {
            self.await_removal(host)?;
        }
        Ok(())
    }

    fn await_removal(&self, host: &Host) -> Result<()> {
        for _ in 0..REMOVAL_POLLS {
            if self.again(host)?.is_none() {
                return Ok(());
            }
            std::thread::sleep(STOP_POLL);
        }
        Err(Error::new(format!("Docker has not removed the container {}", self.name())))
    }

    /// Kills it if it runs, and keeps its volumes.
    pub(in crate::docker) fn remove(&self, host: &WriteHandle) -> Result<()> {
        match self.engine.delete(host, &format!("/containers/{}?force=1", self.id())) {
            Err(error) if error.to_string().contains("already in progress") => self.await_removal(host),
            result => result.map(drop),
        }
    }
}

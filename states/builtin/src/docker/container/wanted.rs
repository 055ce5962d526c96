//! The container that a state describes: how to create it, and how an existing one differs from it.

use std::time::Duration;

use brine_api::arguments::{Argument, Word};
use brine_api::{Error, Plan, ReadHandle, Result, WriteHandle, arguments};
use brine_host::{Host, accounts};
use brine_proto::{Map, Value, map};

use super::existing::Container;
use super::normal_form;
use super::settings::Settings;
use crate::docker::comparison::{Comparison, Key, Record, key};
use crate::docker::engine::{Engine, at, entries, escaped, text_at};
use crate::docker::forms::Name;
use crate::docker::network::endpoint::{self, Endpoints};
use crate::docker::reference::Reference;
use crate::docker::upcoming::Object;
use crate::docker::{image, network, registry};

arguments! {
    pub(super) struct Description {
        /// The container.
        pub name: Name,
        /// The image. It is pulled if the host lacks it.
        image: Reference,
        /// The platform to pull and run, such as `linux/arm64`.
        platform: Option<Word>,
        /// All the networks to connect it to. Each is a name, or a mapping from the name to `aliases`, `links`,
        /// `ipv4_address`, `ipv6_address`, `link_local_ips`, `mac_address` and `driver_opt`.
        networks: Option<Endpoints>,
        settings: Settings,
        /// Give it the proxy variables in Docker's `config.json`.
        use_config_proxy: bool = true,
        /// How long Docker may stay silent.
        client_timeout: Duration = 60,
    }
}

/// The settings that can be `container:NAME`, to share a namespace of that container.
const NAMESPACE_MODES: [&str; 3] = ["NetworkMode", "PidMode", "IpcMode"];

impl Description {
    pub(super) const LACKS: &[&str] = &["networking_config", "lxc_conf", "init_path", "cpu_count", "cpu_percent"];
    pub(super) const INERT: &[&str] = &["skip_translate", "validate_ip_addrs"];

    /// The objects whose replacement makes an existing container differ. `volumes_from` gives none, since the Engine
    /// keeps only the name.
    pub(super) fn ties(&self) -> Vec<Object> {
        let settings = at(&self.settings.0, "HostConfig");
        let shared = NAMESPACE_MODES.iter().filter_map(|field| text_at(settings, field).strip_prefix("container:"));
        let has_links = matches!(text_at(settings, "NetworkMode"), "default" | "bridge");
        let links = at(settings, "Links").one_or_many().iter().filter(|_| has_links);
        let linked = links.filter_map(|link| link.as_str()?.split(':').next());
        shared.chain(linked).map(Object::container).chain([Object::image(&self.image)]).collect()
    }
}

/// A [`Description`] whose names have been looked up.
#[derive(Clone)]
pub(super) struct Wanted {
    pub engine: Engine,
    pub name: Name,
    pub image: Reference,
    platform: String,
    body: Map,
    /// Each network's name, its id, and the connection's settings.
    endpoints: Vec<(String, String, Map)>,
    /// The connections that something else gave the container that this one replaces, by the network's name.
    inherited: Map,
    /// Whether the state lists the networks, so that any other is one too many.
    lists_networks: bool,
    /// Docker names its default network in a container even where that network is turned off.
    has_bridge: bool,
}

fn existing_network(engine: &Engine, host: &Host, name: &str) -> Result<(String, String)> {
    let valid = Name::parse(&name.into()).map_err(|complaint| Error::new(format!("a network's name {complaint}")))?;
    let found = network::find(engine, host, &valid)?.ok_or_else(|| accounts::no_such("Docker network", name))?;
    Ok((text_at(&found, "Name").to_owned(), text_at(&found, "Id").to_owned()))
}

/// Gives a MAC address to the Engine in the one place where it takes it: the container, or its main connection.
fn place_mac_address(engine: &Engine, body: &mut Map, endpoints: &mut [(String, String, Map)]) {
    if !engine.has_mac_per_network() {
        return endpoints.iter_mut().for_each(|(.., settings)| drop(settings.remove("MacAddress")));
    }
    let mode = body.get("HostConfig").map_or("", |settings| text_at(settings, "NetworkMode"));
    let main = endpoints.iter().position(|(name, ..)| name == mode).unwrap_or(0);
    if let Some((.., settings)) = endpoints.get_mut(main)
        && let Some(address) = body.remove("MacAddress")
    {
        settings.entries_mut().entry("MacAddress".into()).or_insert(address);
    }
}

impl Wanted {
    pub(super) fn resolve(host: &ReadHandle, description: &Description) -> Result<Self> {
        let (engine, written) = (Engine::connect(host, description.client_timeout)?, &description.settings.0);
        let mut body = written.as_map().cloned().unwrap_or_default();
        body.insert("Image", description.image.to_string());
        let mut variables = if description.use_config_proxy { registry::proxy_variables(host)? } else { Vec::new() };
        if !variables.is_empty() {
            variables.extend(at(written, "Env").one_or_many().iter().map(Value::to_string));
            body.insert("Env", variables);
        }
        // The Engine keeps the id of a container whose namespace is shared, so a new one there is a difference.
        for field in NAMESPACE_MODES {
            if let Some(other) = text_at(at(written, "HostConfig"), field).strip_prefix("container:") {
                let mode = format!("container:{}", Container::existing(&engine, host, other)?.id());
                body.merge(map! {"HostConfig" => map! {field => mode}});
            }
        }
        let has_bridge = engine.find(host, "/networks/bridge")?.is_some();
        let mut listed: Vec<(&str, Map)> = Vec::new();
        listed.extend(description.networks.iter().flat_map(|all| &all.0).map(|(name, how)| (&**name, how.clone())));
        let lists_networks = description.networks.is_some();
        match text_at(written, "HostConfig.NetworkMode") {
            mode if mode.starts_with("container:") || at(written, "NetworkDisabled").is_truthy() => {}
            mode @ ("host" | "none") if listed.is_empty() => listed.push((mode, Map::new())),
            _ if lists_networks => {}
            "default" | "bridge" => listed.extend(has_bridge.then(|| ("bridge", Map::new()))),
            mode => listed.push((mode, Map::new())),
        }
        let mut endpoints = Vec::new();
        for (name, settings) in listed {
            let (name, id) = existing_network(&engine, host, name)?;
            endpoints.push((name, id, settings));
        }
        place_mac_address(&engine, &mut body, &mut endpoints);
        let (name, image) = (description.name.clone(), description.image.clone());
        let platform = description.platform.as_deref().unwrap_or_default().to_owned();
        Ok(Self { engine, name, image, platform, body, endpoints, inherited: Map::new(), lists_networks, has_bridge })
    }

    /// Takes over the connections of `old` that no state of this container asked for, with their aliases and fixed
    /// addresses. A state that lists its networks wants no others.
    pub(super) fn keep_connections_of(&mut self, host: &Host, old: &Container) -> Result<()> {
        let request = Value::from(self.body.clone());
        let mode = text_at(&request, "HostConfig.NetworkMode");
        let cannot_connect = matches!(mode, "host" | "none")
            || mode.starts_with("container:")
            || at(&request, "NetworkDisabled").is_truthy();
        if self.lists_networks || cannot_connect {
            return Ok(());
        }
        let old_mode = match text_at(&old.report, "HostConfig.NetworkMode") {
            "default" => "bridge",
            mode => mode,
        };
        let record = Record::load(host, "container", &self.name, old.id());
        // The Engine adds these to the aliases by itself.
        let own_names = [old.short_id(), text_at(&old.report, "Config.Hostname")];
        for (network, found) in entries(old.endpoints()) {
            let was_asked = |field: &str| record.was_asked(&["Networks", &network, field]);
            if self.endpoint(&network).is_none() {
                let was_own = was_asked("Connected") || [&network, text_at(found, "NetworkID")].contains(&old_mode);
                // A stopped container still names a network that has been removed.
                if was_own || self.engine.find(host, &format!("/networks/{}", escaped(&network)))?.is_none() {
                    continue;
                }
            }
            let mut settings = endpoint::asked_for(found);
            let aliases = at(found, "Aliases").one_or_many().iter().filter_map(Value::as_str);
            settings.insert("Aliases", aliases.filter(|alias| !own_names.contains(alias)).collect::<Value>());
            let foreign =
                settings.into_iter().filter(|(field, value)| value.is_truthy() && !was_asked(&field.to_string()));
            let foreign: Map = foreign.collect();
            self.inherited.insert(network, foreign);
        }
        Ok(())
    }

    pub(super) fn find_image(&self, host: &Host) -> Result<Option<Value>> {
        image::find(&self.engine, host, &self.image)
    }

    pub(super) fn with_pull(&self, plan: Plan) -> Plan {
        let (image, platform) = (self.image.clone(), self.platform.clone());
        let step = self.engine.step(format_args!("pull {}", self.image.exact()), move |engine, host, _| {
            image::pull(engine, host, &image, &platform).map(drop)
        });
        plan.with(step, map! {"pulled" => self.image.exact()})
    }

    /// Takes `auto_remove` out of the request, and returns whether it was on.
    pub(super) fn take_auto_remove(&mut self) -> bool {
        let was_on = self.body.get("HostConfig").is_some_and(|settings| at(settings, "AutoRemove").is_truthy());
        self.body.merge(map! {"HostConfig" => map! {"AutoRemove" => false}});
        was_on
    }

    pub(super) fn endpoint(&self, network: &str) -> Option<&Map> {
        self.endpoints.iter().find(|(name, ..)| name == network).map(|(.., settings)| settings)
    }

    /// Creates the container under `name`, connected but not started.
    pub(super) fn create(&self, host: &WriteHandle, name: &str) -> Result<Container> {
        let mut endpoints: Map = self.endpoints.iter().map(|(name, _, settings)| (name, settings.clone())).collect();
        endpoints.merge(self.inherited.clone());
        let target = format!("/containers/create?name={name}&platform={}", escaped(&self.platform));
        let container = Container::create(&self.engine, host, &target, self.body.clone(), &endpoints)?;
        let is_unwanted = |name: &String| self.lists_networks && self.counts(name) && !endpoints.contains_key(name);
        let mut unwanted = entries(container.endpoints()).map(|(name, _)| name).filter(is_unwanted);
        let result = unwanted.try_for_each(|network| endpoint::disconnect(&self.engine, host, &network, name));
        result.inspect_err(|_| drop(container.remove(host)))?;
        drop(unwanted);
        Ok(container)
    }

    fn counts(&self, network: &str) -> bool {
        self.has_bridge || network != "bridge"
    }

    pub(super) fn compare(&self, host: &Host, image: &Value, container: &Container) -> Result<Comparison> {
        let (request, info) = (Value::from(self.body.clone()), self.engine.read(host, "/info")?);
        let mut body = container.body();
        if body.get("Hostname").and_then(Value::as_str) == Some(container.short_id()) {
            body.remove("Hostname");
        }
        let body = Value::from(body);
        let (mut wanted, mut found) = (normal_form::flatten(&request), normal_form::flatten(&body));
        normal_form::add_defaults(&mut wanted, &request, image, &info);
        normal_form::drop_unsupported(&mut wanted, &mut found, &info);
        for side in [&request, &body] {
            normal_form::drop_implied(&mut wanted, side);
            normal_form::drop_implied(&mut found, side);
        }
        wanted.add(&["Image"], at(image, "Id"));
        found.add(&["Image"], at(&container.report, "Image"));

        let own_names = [container.short_id(), &self.name, text_at(&body, "Hostname")];
        for (network, id, settings) in &self.endpoints {
            endpoint::flatten(&mut wanted, network, &settings.clone().into(), &own_names);
            // A stopped container still names a network that has since been removed and created again.
            let connected = container.endpoints().get(network).map_or("", |found| text_at(found, "NetworkID"));
            if !connected.is_empty() && connected != id {
                wanted.put(&["Networks", network, "NetworkID"], id);
                found.put(&["Networks", network, "NetworkID"], connected);
            }
        }
        for (network, settings) in entries(container.endpoints()).filter(|(network, _)| self.counts(network)) {
            endpoint::flatten(&mut found, &network, settings, &own_names);
        }
        let may_be_default = |(key, value): &(&Key, &Value)| match key[0].as_str() {
            "Networks" => key[2] == "MacAddress" || !self.lists_networks,
            _ => normal_form::may_be_default(key, value, &body),
        };
        let defaults = found.0.iter().filter(may_be_default).map(|(key, _)| key.clone()).collect();
        Ok(Comparison { wanted, found, defaults, record: Record::load(host, "container", &self.name, container.id()) })
    }

    /// Salt drops `mac_address`, and turns logging off for `log_opt` without `log_driver`. That alone is no reason to
    /// replace a container that Salt made from the same state.
    pub(super) fn excuse_salt(&self, host: &Host, comparison: &mut Comparison) {
        let logging = self.body.get("HostConfig").map_or(&Value::Null, |settings| at(settings, "LogConfig"));
        let driver = key(&["HostConfig", "LogConfig", "Type"]);
        let is_silenced = logging.is_truthy()
            && logging.get("Type").is_none()
            && comparison.found.0.get(&driver) == Some(&"none".into());
        let is_address = |key: &&Key| key.last().is_some_and(|field| field == "MacAddress");
        let addresses = comparison.wanted.0.keys().filter(is_address).map(|key| (key.clone(), "mac_address"));
        let excused: Vec<_> = addresses.chain(is_silenced.then_some((driver, "log_opt"))).collect();
        for (key, argument) in excused {
            if comparison.accept_at_first(&key) {
                host.warn(&format!("`{argument}` takes effect when the container {} is next replaced", self.name));
            }
        }
    }

    /// Records the settings of a container that was just created from this.
    pub(super) fn remember(&self, host: &Host) -> Result<()> {
        if let (Some(image), Some(new)) = (self.find_image(host)?, Container::find(&self.engine, host, &self.name)?) {
            self.compare(host, &image, &new)?.remember_as_new(host);
        }
        Ok(())
    }
}

//! The part of the configuration that a job needs. A worker gets it from its daemon, so that a half-edited file
//! cannot change or break a job.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use brine_api::{JobSettings, Reach, Unobserved};
use brine_builtin::grains::GrainSources;
use brine_config::{ConfigError, DriftMode, MinionConfig};
use brine_extensions::SaltInventory;
use brine_host::http::Proxy;
use brine_host::{Host, HostSettings};
use brine_proto::target::Nodegroups;
use brine_proto::wire::TreeSettings;
use brine_proto::{Map, MinionId, Value};
use brine_run::RunSettings;
use serde::{Deserialize, Serialize};

use crate::registry::REGISTRY;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) id: MinionId,
    pub(crate) data_dir: PathBuf,
    config_dir: PathBuf,
    #[serde(default)]
    pub(crate) salt_config_dir: Option<PathBuf>,
    opts: Map,
    /// The keys that the minion's own files set.
    written_keys: Vec<String>,
    nodegroups: Nodegroups,
    master: Value,
    grains: Map,
    renderer: String,
    strict: bool,
    failhard: bool,
    max_parallel: usize,
    max_output_bytes: usize,
    #[serde(default)]
    proxy: Proxy,
    #[serde(skip)]
    salt_python: Option<PathBuf>,
    state_timeout: Option<Duration>,
    pub(crate) time_limit: Option<Duration>,
    pub(crate) saltenv: Option<String>,
    pub(crate) pillarenv: Option<String>,
    #[serde(default)]
    pub(crate) drift: DriftMode,
    /// What these settings have been filled in from.
    #[serde(default)]
    pub(crate) tree: TreeSettings,
}

pub(crate) fn proxy_of(config: &MinionConfig) -> Proxy {
    Proxy {
        address: config.proxy_host.clone().zip(config.proxy_port),
        username: config.proxy_username.clone(),
        password: config.proxy_password.clone(),
        bypass: config.no_proxy.0.clone(),
    }
}

impl Settings {
    /// `program` is Salt's name for the caller, which formulas read as `opts.__cli`.
    pub(crate) fn new(config: &MinionConfig, program: &str) -> Result<Self, ConfigError> {
        let id = config.minion_id()?;
        let mut opts = config.opts(&id);
        opts.insert("__cli", program);
        Ok(Self {
            id,
            data_dir: config.data_dir.clone(),
            config_dir: config.folder.clone(),
            salt_config_dir: Some(config.salt_config_dir.clone()),
            opts,
            written_keys: config.written_keys(),
            nodegroups: config.nodegroups.clone(),
            master: config.master.0.first().map(|master| &master.host).into(),
            grains: config.grains.clone(),
            renderer: config.renderer.clone(),
            strict: config.strict.0,
            failhard: config.failhard.0,
            max_parallel: config.max_parallel.get(),
            max_output_bytes: config.max_output_size.0 as usize,
            proxy: proxy_of(config),
            salt_python: config.salt_python.0.clone(),
            state_timeout: config.state_timeout.map(|timeout| timeout.0).filter(|timeout| !timeout.is_zero()),
            time_limit: config.time_limit.map(|limit| limit.0),
            saltenv: config.saltenv.clone(),
            pillarenv: config.pillarenv.clone(),
            drift: config.drift,
            tree: TreeSettings::default(),
        })
    }

    /// These settings, filled in from the `tree` settings that the master sent with a job.
    pub(crate) fn following(mut self, tree: TreeSettings) -> Self {
        self.tree = tree.clone();
        self.nodegroups = tree.nodegroups;
        for (key, value) in tree.options.into_iter().filter(|(key, _)| !self.written_keys.contains(&key.to_string())) {
            match key.as_str() {
                Some("renderer") => self.renderer = value.to_string(),
                Some("failhard") => self.failhard = value.is_truthy(),
                _ => {}
            }
            self.opts.insert(key, value);
        }
        self
    }

    pub(crate) fn grain_sources(&self) -> GrainSources {
        GrainSources {
            minion_id: self.id.to_string(),
            master: self.master.clone(),
            config_dir: self.config_dir.clone(),
            data_dir: self.data_dir.clone(),
            configured: self.grains.clone(),
            reported_settings: [("saltenv", &self.saltenv), ("pillarenv", &self.pillarenv)]
                .into_iter()
                .filter_map(|(name, value)| Some((name, value.as_ref()?)))
                .collect(),
        }
    }

    /// For the few commands that the daemon runs itself.
    pub(crate) fn host(&self) -> Host {
        let (data_dir, proxy) = (self.data_dir.clone(), self.proxy.clone());
        Host::new(HostSettings { data_dir, max_output_bytes: self.max_output_bytes, proxy }, Arc::new(Unobserved))
    }

    pub(crate) fn salt_inventory(&self, grains: &Map) -> Option<SaltInventory> {
        let (python, host) = (self.salt_python.as_deref()?, self.host());
        host.set_os_family(grains.get("os_family").and_then(Value::as_str));
        SaltInventory::take(&host, python, &REGISTRY.traits)
    }

    pub(crate) fn for_job(&self, local: bool) -> JobSettings {
        let mut opts = self.opts.clone();
        opts.insert("file_client", if local { "local" } else { "remote" });
        JobSettings {
            minion_id: self.id.to_string(),
            opts,
            data_dir: self.data_dir.clone(),
            renderer: self.renderer.clone(),
            nodegroups: self.nodegroups.clone(),
            reach: Reach::Acts,
            strict: self.strict,
            max_output_bytes: self.max_output_bytes,
            proxy: self.proxy.clone(),
        }
    }

    pub(crate) fn for_runs(&self) -> RunSettings {
        RunSettings {
            failhard: self.failhard,
            state_timeout: self.state_timeout,
            max_parallel: self.max_parallel,
            saltenv: self.saltenv.clone(),
            pillarenv: self.pillarenv.clone(),
            ..RunSettings::default()
        }
    }
}

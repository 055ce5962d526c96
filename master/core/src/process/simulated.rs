//! The context in which the master renders templates on a minion's behalf.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use brine_api::{Context, Job, JobObserver, JobSettings, Reach, Registry, Services};
use brine_config::MasterConfig;
use brine_proto::target::Nodegroups;
use brine_proto::{Map, MinionId};
use brine_tree::Tree;
use serde::{Deserialize, Serialize};

use crate::trees::Roots;

const MAX_COMMAND_OUTPUT_BYTES: usize = 4 << 20;

/// What rendering needs of the master's configuration. It has no credentials, so a worker process may get it.
#[derive(Clone, Serialize, Deserialize)]
pub struct RenderSettings {
    pub opts: Map,
    pub data_dir: PathBuf,
    renderer: String,
    nodegroups: Nodegroups,
    pub roots: Roots,
    pub(crate) pillar_commands: bool,
    pub(crate) pillarenv_follows_saltenv: bool,
    /// False for trees that nobody has reviewed, which get neither Python nor secrets.
    pub(crate) is_trusted: bool,
    pub(crate) pillar_timeout: Duration,
    pub(crate) ext_pillar: Vec<Map>,
}

impl RenderSettings {
    pub fn of(config: &MasterConfig) -> Self {
        Self {
            opts: config.opts(),
            data_dir: config.data_dir.clone(),
            renderer: config.renderer.clone(),
            nodegroups: config.nodegroups.clone(),
            roots: Roots::of(config),
            pillar_commands: config.pillar_commands.0,
            pillarenv_follows_saltenv: config.pillarenv_follows_saltenv(),
            is_trusted: true,
            pillar_timeout: config.pillar_timeout.0,
            ext_pillar: config.ext_pillar.clone(),
        }
    }
}

pub struct SimulatedMinion<'a> {
    pub settings: &'a RenderSettings,
    pub registry: &'static Registry,
    pub minion: &'a MinionId,
    pub grains: Map,
    pub reach: Reach,
}

impl SimulatedMinion<'_> {
    pub fn into_context(
        mut self,
        tree: Arc<dyn Tree>,
        services: Arc<dyn Services>,
        observer: Arc<dyn JobObserver>,
    ) -> Context {
        let mut opts = self.settings.opts.clone();
        // Pillar is keyed by id, so that grain is the proven id, whatever the minion sent.
        self.grains.insert("id", self.minion.as_str());
        opts.insert("id", self.minion.as_str());
        let settings = JobSettings {
            minion_id: self.minion.to_string(),
            opts,
            data_dir: self.settings.data_dir.clone(),
            renderer: self.settings.renderer.clone(),
            nodegroups: self.settings.nodegroups.clone(),
            reach: self.reach,
            strict: false,
            max_output_bytes: MAX_COMMAND_OUTPUT_BYTES,
            proxy: brine_host::http::Proxy::default(),
        };
        Context::new(Job::new(settings, self.registry, self.grains, tree, services, observer))
    }
}

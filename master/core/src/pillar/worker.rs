//! The process that renders pillar, one minion's after another. It cannot read the master's keys or store, so the
//! daemon decrypts for it and asks Vault.

use std::ffi::CStr;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use brine_api::{Error, PillarRequest, Registry, Result, templating};
use brine_pki::ContentKey;
use brine_proto::wire::{Pillar, PillarQuery};
use brine_proto::{Map, MinionId};
use brine_render::Parses;
use brine_tree::{BlobStore, Snapshot, SnapshotTree, Tree};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::confine::Confinement;
use super::keys::RenderRequest;
use super::render::{self, PillarErrors, Sources};
use crate::process::{Daemon, RenderSettings, Role, StoredSnapshot};
use crate::trees::PillarSeal;

pub struct PillarWorker {
    pub registry: &'static Registry,
}

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub(super) confinement: Confinement,
    /// Whether the process should warn if the kernel cannot confine it.
    pub warns: bool,
    pub settings: RenderSettings,
    /// The folder with the snapshots.
    pub content: PathBuf,
    pub key: ContentKey,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Render {
    pub minion: MinionId,
    pub grains: Map,
    pub pillarenv: Option<String>,
    pub overrides: Map,
    pub saltenv: Option<String>,
    pub explain: Option<Vec<String>>,
    pub snapshot: Snapshot,
}

impl Render {
    pub fn new(minion: MinionId, query: PillarQuery, snapshot: Snapshot) -> Self {
        let PillarQuery { grains, pillarenv, overrides, saltenv, explain, .. } = query;
        Self { minion, grains, pillarenv, overrides, saltenv, explain, snapshot }
    }
}

impl Setup {
    /// Call this while the process has only one thread.
    pub(crate) fn confine(&self, name: &CStr) -> Result<()> {
        let _ = rustix::thread::set_name(name);
        let is_confined = self.confinement.enter().map_err(|error| Error::new(error.to_string()))?;
        if !is_confined && self.warns {
            tracing::warn!("Landlock is not available here, so pillar templates can read the master's keys and store");
        }
        Ok(())
    }

    /// The state tree and the pillar tree of a snapshot.
    pub(crate) fn open<R: Role>(&self, snapshot: Snapshot, daemon: &Arc<Daemon<R>>) -> [Arc<dyn Tree>; 2] {
        let tree = |snapshot| {
            let source = StoredSnapshot { snapshot: Some(snapshot), daemon: daemon.clone() };
            SnapshotTree::new(source, BlobStore::new(self.content.clone())).verifying_once()
        };
        [
            Arc::new(tree(snapshot.states)),
            Arc::new(tree(snapshot.pillar).sealed(Arc::new(PillarSeal(self.key.clone())))),
        ]
    }
}

#[derive(Serialize, Deserialize)]
pub struct Rendered {
    /// What the files without errors gave.
    pub pillar: Pillar,
    pub errors: Option<PillarErrors>,
    /// Every secret value in the pillar, except for those that came with the request.
    pub secrets: Vec<ByteBuf>,
}

impl Role for PillarWorker {
    const NAME: &str = "brine-pillar";
    type Setup = Setup;
    type Order = Render;
    type Question = RenderRequest;
    type Report = Rendered;

    fn prepare(setup: &Setup) -> Result<()> {
        setup.confine(c"brine-pillar")
    }

    fn work(self, setup: Setup, daemon: &Arc<Daemon<Self>>, orders: &mpsc::Receiver<Render>) {
        let settings = &setup.settings;
        // Most renders are of one snapshot, whose manifests and templates are then read once.
        let mut last: Option<(Snapshot, _, Arc<Parses>)> = None;
        for Render { minion, grains, pillarenv, overrides, saltenv, explain, snapshot } in orders {
            last.take_if(|(known, ..)| *known != snapshot);
            let (_, [states, pillar], parses) =
                last.get_or_insert_with(|| (snapshot, setup.open(snapshot, daemon), Arc::default()));
            let sources = Sources { pillar: pillar.clone(), states: states.clone(), keys: daemon.clone() };
            let context = render::context(settings, self.registry, &minion, grains, sources);
            templating::share_pillar_parses(&context, parses.clone());
            let supplied = context.job.secrets.held_by(&overrides, &context.opts);
            let request = PillarRequest { pillarenv, overrides, explain };
            let (pillar, errors) = render::render(&context, settings, &request, saltenv.as_deref());
            let secrets = context.job.secrets.held_by(&pillar.data, &context.opts);
            let secrets = secrets.into_iter().filter(|secret| !supplied.contains(secret)).map(Into::into).collect();
            drop(context);
            let errors = (!errors.is_empty()).then(|| errors.into());
            if daemon.report(Rendered { pillar, errors, secrets }).is_err() {
                return;
            }
        }
    }
}

//! The process that renders pillar, one minion's after another. It cannot read the master's keys or store, so the
//! daemon decrypts for it.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use brine_api::{Error, PillarRequest, Registry, Result};
use brine_pki::ContentKey;
use brine_proto::wire::Pillar;
use brine_proto::{Map, MinionId};
use brine_render::Cipher;
use brine_tree::{BlobStore, Snapshot, SnapshotTree, Tree};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::confine::Confinement;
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
    pub snapshot: Snapshot,
}

/// This question is answered by the plain text.
#[derive(Serialize, Deserialize)]
pub struct Decrypt {
    pub is_gpg: bool,
    pub body: String,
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
    type Question = Decrypt;
    type Report = Rendered;

    fn prepare(setup: &Setup) -> Result<()> {
        let _ = rustix::thread::set_name(c"brine-pillar");
        let is_confined = setup.confinement.enter().map_err(|error| Error::new(error.to_string()))?;
        if !is_confined && setup.warns {
            tracing::warn!("Landlock is not available here, so pillar templates can read the master's keys and store");
        }
        Ok(())
    }

    fn work(self, setup: Setup, daemon: &Arc<Daemon<Self>>, orders: &mpsc::Receiver<Render>) {
        let Setup { settings, content, key, .. } = setup;
        let seal = Arc::new(PillarSeal(key));
        let tree = |snapshot| {
            let source = StoredSnapshot { snapshot: Some(snapshot), daemon: daemon.clone() };
            SnapshotTree::new(source, BlobStore::new(content.clone()))
        };
        // Most renders are of one snapshot, whose manifests are then read once.
        let mut last: Option<(Snapshot, [Arc<dyn Tree>; 2])> = None;
        for Render { minion, grains, pillarenv, overrides, snapshot } in orders {
            last.take_if(|(known, ..)| *known != snapshot);
            let (_, [states, pillar]) = last.get_or_insert_with(|| {
                (snapshot, [Arc::new(tree(snapshot.states)), Arc::new(tree(snapshot.pillar).sealed(seal.clone()))])
            });
            let asked = daemon.clone();
            let decrypt = move |_: &_, cipher, body: &str| {
                let question = Decrypt { is_gpg: cipher == Cipher::Gpg, body: body.to_owned() };
                asked.ask(question).map(ByteBuf::into_vec)
            };
            let sources = Sources { pillar: pillar.clone(), states: states.clone(), decrypt: Some(Box::new(decrypt)) };
            let context = render::context(&settings, self.registry, &minion, grains, sources);
            let supplied = context.job.secrets.held_by(&overrides, &context.opts);
            let (pillar, errors) = render::render(&context, &settings, &PillarRequest { pillarenv, overrides });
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

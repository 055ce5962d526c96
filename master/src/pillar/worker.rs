//! The process that renders pillar, one minion's after another. It cannot read the master's keys or store, so the
//! daemon decrypts for it.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use brine_api::{Error, PillarRequest, Result};
use brine_pki::ContentKey;
use brine_proto::wire::Pillar;
use brine_proto::{Map, MinionId};
use brine_render::Cipher;
use brine_tree::{BlobStore, Seal, Snapshot, SnapshotTree, Tree};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::confine::Confinement;
use super::{PillarErrors, Sources};
use crate::stand_in::Settings;
use crate::worker::{Daemon, Role, StoredSnapshot};

pub(crate) struct PillarWorker;

#[derive(Serialize, Deserialize)]
pub(crate) struct Setup {
    pub(crate) confinement: Confinement,
    /// Whether it is to say so if the kernel cannot confine it.
    pub(crate) warns: bool,
    pub(crate) settings: Settings,
    /// The folder with the snapshots.
    pub(crate) content: PathBuf,
    pub(crate) key: ContentKey,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Render {
    pub(crate) minion: MinionId,
    pub(crate) grains: Map,
    pub(crate) pillarenv: Option<String>,
    pub(crate) overrides: Map,
    pub(crate) snapshot: Snapshot,
}

/// Answered by the plain text.
#[derive(Serialize, Deserialize)]
pub(crate) struct Decrypt {
    pub(crate) is_gpg: bool,
    pub(crate) body: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Rendered {
    /// What the files without errors gave.
    pub(crate) pillar: Pillar,
    pub(crate) errors: Option<PillarErrors>,
    /// Every secret value in it, but for those that came with the request.
    pub(crate) secrets: Vec<ByteBuf>,
}

/// The key under which the pillar's sources are stored.
pub(crate) struct PillarSeal(pub(crate) ContentKey);

impl Seal for PillarSeal {
    fn seal(&self, plain: Vec<u8>) -> Vec<u8> {
        self.0.seal(plain)
    }

    fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        self.0.open(sealed)
    }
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

    fn work(setup: Setup, daemon: &Arc<Daemon<Self>>, orders: &mpsc::Receiver<Render>) {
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
            let context = super::context(&settings, &minion, grains, sources);
            let supplied = context.job.secrets.held_by(&overrides, &context.opts);
            let (pillar, errors) = super::render(&context, &settings, &PillarRequest { pillarenv, overrides });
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

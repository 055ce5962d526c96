//! Where the state tree and the pillar tree come from.
//!
//! Nothing else in the master reads `file_roots` or `pillar_roots`, so a new kind of source is added here alone.

use std::path::PathBuf;
use std::sync::Arc;

use brine_config::MasterConfig;
use brine_pki::ContentKey;
use brine_tree::{BlobStore, FolderTree, Seal, SnapshotTimes, Snapshotter, Source, Tree};
use serde::{Deserialize, Serialize};

use super::paths::private_paths;

/// This holds no credentials, so a worker process may be given it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Roots {
    states: brine_tree::Roots,
    pillar: brine_tree::Roots,
}

impl Roots {
    pub fn of(config: &MasterConfig) -> Self {
        Self { states: config.file_roots.clone(), pillar: config.pillar_roots.clone() }
    }

    /// The state tree as it is at each read. Jobs use a snapshot instead.
    pub fn state_tree(&self) -> Arc<dyn Tree> {
        Arc::new(FolderTree::new(self.states.clone()))
    }

    /// The pillar tree as it is at each read.
    pub fn pillar_tree(&self) -> Arc<dyn Tree> {
        Arc::new(FolderTree::new(self.pillar.clone()))
    }

    /// Whether any job might use one of the state tree's extensions. This can block.
    pub(super) fn has_extensions(&self) -> bool {
        brine_extensions::has_extensions(&self.states)
    }

    /// The folders that a template must be allowed to read.
    pub(crate) fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.states.values().chain(self.pillar.values()).flatten().cloned()
    }

    /// Takes snapshots of both trees into `blobs`. The pillar's content is encrypted with `key`.
    pub(super) fn snapshotter(self, config: &MasterConfig, blobs: &BlobStore, key: &ContentKey) -> Arc<Snapshotter> {
        let pillar =
            Source { roots: self.pillar, hidden: private_paths(config), ignored: config.file_ignore_glob.clone() };
        let mut states = Source { roots: self.states, ..pillar.clone() };
        // Minions can fetch any file of the state tree, and these folders may lie inside it.
        states.hidden.extend(pillar.roots.values().flatten().chain([&config.folder]).cloned());
        let times = SnapshotTimes { quiet: config.snapshot_quiet.0, timeout: config.snapshot_timeout.0 };
        Snapshotter::new(states, pillar, Arc::new(PillarSeal(key.clone())), blobs, times)
    }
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

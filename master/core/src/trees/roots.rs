//! The folders of the state tree and of the pillar tree. Nothing else in the master reads `file_roots` or `pillar_roots`.

use std::path::PathBuf;
use std::sync::Arc;

use brine_config::MasterConfig;
use brine_pki::ContentKey;
use brine_tree::{FolderTree, Seal, SnapshotTimes, Snapshotter, Source, Tree};
use serde::{Deserialize, Serialize};

use super::content::Content;
use super::extension_modules::WithExtensionModules;
use super::paths::private_paths;

/// This holds no credentials, so a worker process may be given it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Roots {
    states: brine_tree::Roots,
    pillar: brine_tree::Roots,
    extension_modules: Option<PathBuf>,
}

impl Roots {
    pub fn of(config: &MasterConfig) -> Self {
        Self {
            states: config.file_roots.clone(),
            pillar: config.pillar_roots.clone(),
            extension_modules: config.extension_modules.clone(),
        }
    }

    /// The folders of the state tree as they are at each read. Jobs use a snapshot instead.
    pub fn state_tree(&self) -> Arc<dyn Tree> {
        Arc::new(FolderTree::new(self.states.clone()))
    }

    /// The folders of the pillar tree as they are at each read.
    pub fn pillar_tree(&self) -> Arc<dyn Tree> {
        Arc::new(FolderTree::new(self.pillar.clone()))
    }

    /// The tree in which the master looks for the extensions that it runs itself.
    pub fn with_extension_modules(&self, states: Arc<dyn Tree>) -> Arc<dyn Tree> {
        match &self.extension_modules {
            Some(folder) => Arc::new(WithExtensionModules::new(states, folder)),
            None => states,
        }
    }

    /// Whether any job might use one of the state tree's extensions. This can block.
    pub(super) fn has_extensions(&self) -> bool {
        brine_extensions::has_extensions(&self.states)
    }

    /// The folders that a template must be allowed to read.
    pub(crate) fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.states.values().chain(self.pillar.values()).flatten().chain(&self.extension_modules).cloned()
    }

    /// What is scanned for the states, and then for the pillar.
    pub(super) fn sources(self, config: &MasterConfig) -> [Source; 2] {
        let pillar =
            Source { roots: self.pillar, hidden: private_paths(config), ignored: config.file_ignore_glob.clone() };
        let mut states = Source { roots: self.states, ..pillar.clone() };
        // Minions can fetch any file of the state tree, and these folders may lie inside it.
        states.hidden.extend(pillar.roots.values().flatten().chain([&config.folder]).cloned());
        states.hidden.extend(config.file_tree_folders());
        [states, pillar]
    }

    /// Takes snapshots of both trees into `content`, where the pillar's is encrypted.
    pub(super) fn snapshotter(self, config: &MasterConfig, content: &Content) -> Arc<Snapshotter> {
        let [states, pillar] = self.sources(config);
        let times = SnapshotTimes { quiet: config.snapshot_quiet.0, timeout: config.snapshot_timeout.0 };
        Snapshotter::new(
            states,
            pillar,
            Arc::new(PillarSeal(content.key.clone())),
            &content.blobs,
            &content.large,
            times,
        )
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

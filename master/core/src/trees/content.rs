//! The content of snapshots: in the master's own folder, and in a store that it shares with others. All of this blocks.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use brine_pki::ContentKey;
use brine_proto::Digest;
use brine_store::Store;
use brine_store::tables::remotes::MountState;
use brine_tree::{BlobStore, Environment, LargeFiles, Manifest, TreeError};

use super::version::Stores;
use crate::database::Database;

pub(super) struct Content {
    database: Database,
    pub(super) blobs: BlobStore,
    pub(super) large: Arc<LargeFiles>,
    pub(super) key: ContentKey,
    pub(super) stores: Stores,
}

impl Content {
    pub(super) fn new(database: Database, blobs: BlobStore, large_index: PathBuf, key: ContentKey) -> Self {
        let large = LargeFiles::new(blobs.clone(), large_index, !database.store().is_shared());
        Self { database, stores: Stores::new(&blobs, &key), blobs, large, key }
    }

    pub(super) fn shared_store(&self) -> Option<&Store> {
        Some(self.database.store()).filter(|store| store.is_shared())
    }

    /// Copies content from a shared store, and returns whether the store has it.
    pub(super) fn fetch(&self, digest: Digest) -> brine_store::Result<bool> {
        self.shared_store().map_or(Ok(false), |store| store.fetch_content(&self.blobs, digest))
    }

    pub(super) fn share(&self, digests: BTreeSet<Digest>) -> brine_store::Result<()> {
        self.shared_store().map_or(Ok(()), |store| store.share_content(&self.blobs, digests))
    }

    pub(super) fn is_kept(&self, digest: Digest) -> bool {
        self.blobs.contains(digest) || self.large.holds(digest) || self.fetch(digest).unwrap_or(false)
    }

    /// A manifest or an environment of either tree.
    pub(super) fn read(&self, digest: Digest) -> Result<Vec<u8>, TreeError> {
        let fetched = || self.fetch(digest).ok().and_then(|_| self.blobs.read(digest));
        let stored = self.blobs.read(digest).or_else(fetched);
        let stored = stored.ok_or_else(|| TreeError(format!("{} is missing", self.blobs.path(digest).display())))?;
        Ok(self.key.open(&stored).unwrap_or(stored))
    }

    pub(super) fn manifest(&self, digest: Digest) -> Option<Manifest> {
        Manifest::decode(&self.read(digest).ok()?).ok()
    }

    pub(super) fn environment(&self, digest: Digest) -> Option<Environment> {
        Environment::decode(&self.read(digest).ok()?).ok()
    }

    /// The manifests themselves, and all that they refer to.
    pub(super) fn of_manifests(&self, manifests: impl IntoIterator<Item = Digest>) -> BTreeSet<Digest> {
        let mut content = BTreeSet::from_iter(manifests);
        for manifest in content.clone().into_iter().filter_map(|manifest| self.manifest(manifest)) {
            content.extend(manifest.files().map(|(_, _, file)| file.digest));
            content.extend(self.of_environments(manifest.environments.iter().filter_map(|(_, listed)| listed.whole)));
        }
        content
    }

    pub(super) fn of_mounts(&self, mounts: &[MountState]) -> BTreeSet<Digest> {
        self.of_environments(mounts.iter().flat_map(|mount| &mount.served).map(|served| served.files))
    }

    fn of_environments(&self, environments: impl Iterator<Item = Digest>) -> BTreeSet<Digest> {
        let mut content: BTreeSet<_> = environments.collect();
        for environment in content.clone().into_iter().filter_map(|digest| self.environment(digest)) {
            content.extend(environment.files.values().map(|file| file.digest));
        }
        content
    }
}

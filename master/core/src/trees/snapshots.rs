//! Takes snapshots of the trees, shares them with other masters, and keeps their content.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use brine_config::MasterConfig;
use brine_master_api::{ErrorKind, Refusal, TreeHashes};
use brine_pki::ContentKey;
use brine_proto::Digest;
use brine_proto::job::JobSpec;
use brine_store::Store;
use brine_transport::blocking;
use brine_tree::{BlobStore, Manifest, Snapshot, Snapshotter};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::paths::content_folder;
use super::roots::Roots;
use crate::cluster::Cluster;
use crate::config::LiveConfig;
use crate::database::Database;

/// The content of this many snapshots is kept even if no open job names them, since `minion call` may be using one.
const RECENT_SNAPSHOTS: usize = 16;
/// A minion can ask for content that never existed, and must not keep the master rereading its tree.
const REPAIR_INTERVAL: Duration = Duration::from_secs(5);
/// A snapshot that was shared this recently cannot have been swept from the store.
const SHARED_FOR: Duration = Duration::from_secs(600);
const HASH_INTERVAL: Duration = Duration::from_secs(5);
pub(super) const GONE: &str = "the master no longer has a file of this run's snapshot; start the run again";

pub struct Trees {
    config: LiveConfig,
    database: Database,
    blobs: BlobStore,
    pillar_key: ContentKey,
    snapshotter: Mutex<Arc<Snapshotter>>,
    /// The snapshot that was last put into a shared store, and when.
    shared: Mutex<Option<(Snapshot, Instant)>>,
    recent: Mutex<VecDeque<Snapshot>>,
    next_repair: Mutex<Instant>,
    /// The change time that each file of content had when it was last found intact.
    verified: Mutex<HashMap<Digest, (i64, i64)>>,
}

/// The snapshot that a job is pinned to. It is `None` for a job that reads the trees as they are when it asks.
pub(crate) fn pinned(spec: &JobSpec) -> Option<Snapshot> {
    spec.snapshot.zip(spec.pillar_snapshot).map(|(states, pillar)| Snapshot { states, pillar })
}

impl Trees {
    pub(crate) fn new(config: LiveConfig, database: Database, pillar_key: ContentKey) -> Self {
        let (first, (shared, recent, verified)) = (config.get(), Default::default());
        let blobs = BlobStore::new(content_folder(&first));
        let snapshotter = Roots::of(&first).snapshotter(&first, &blobs, &pillar_key).into();
        Self {
            config,
            database,
            blobs,
            pillar_key,
            snapshotter,
            shared,
            recent,
            next_repair: Instant::now().into(),
            verified,
        }
    }

    /// Takes later snapshots from the roots of a new configuration.
    pub(crate) fn reload(&self, config: &MasterConfig) {
        *self.snapshotter.lock() = Roots::of(config).snapshotter(config, &self.blobs, &self.pillar_key);
    }

    async fn off_runtime<T: Send + 'static>(self: &Arc<Self>, work: impl FnOnce(&Self) -> T + Send + 'static) -> T {
        let trees = self.clone();
        blocking(move || work(&trees)).await
    }

    /// A snapshot with every edit made before this call, which only this master can serve.
    pub(crate) async fn local_snapshot(self: &Arc<Self>) -> Result<Snapshot, Refusal> {
        self.off_runtime(Self::scan).await
    }

    /// A snapshot with every edit made before this call, which every master of the store can serve.
    pub(crate) async fn shared_snapshot(self: &Arc<Self>) -> Result<Snapshot, Refusal> {
        self.off_runtime(|trees| trees.scan().and_then(|snapshot| trees.share(snapshot))).await
    }

    /// A shared snapshot, or a local one while the database is unreachable.
    pub async fn any_snapshot(self: &Arc<Self>) -> Result<Snapshot, Refusal> {
        match self.shared_snapshot().await {
            Err(refusal) if refusal.is_outage() => self.local_snapshot().await,
            taken => taken,
        }
    }

    /// The snapshot of a stored job. A job from store format 1 has no pillar of its own, and gets today's.
    pub async fn snapshot_of(self: &Arc<Self>, spec: &JobSpec) -> Result<Option<Snapshot>, Refusal> {
        let (None, Some(states)) = (spec.pillar_snapshot, spec.snapshot) else { return Ok(pinned(spec)) };
        Ok(Some(Snapshot { states, ..self.shared_snapshot().await? }))
    }

    /// A root that does not answer counts as having extensions, so that taking the snapshot says which root it is.
    pub(crate) async fn has_extensions(&self) -> bool {
        let config = self.config.get();
        let timeout = config.snapshot_timeout.0;
        tokio::time::timeout(timeout, blocking(move || Roots::of(&config).has_extensions())).await.unwrap_or(true)
    }

    /// The pillar's hash is one of encrypted content, so nobody can test a guess at a secret against it.
    pub(crate) async fn hashes(self: &Arc<Self>) -> TreeHashes {
        let snapshot = self.local_snapshot().await.ok();
        TreeHashes { states: snapshot.map(|it| it.states), pillar: snapshot.map(|it| it.pillar) }
    }

    /// Keeps the hashes up to date that the other masters compare with their own.
    pub(crate) async fn publish_hashes(self: Arc<Self>, cluster: Arc<Cluster>) {
        loop {
            let began = Instant::now();
            cluster.set_own_trees(self.hashes().await);
            // However large the trees are, reading them takes at most a fiftieth of the time.
            tokio::time::sleep(HASH_INTERVAL.max(50 * began.elapsed())).await;
        }
    }

    /// Puts content into the master's own folder, for a worker process. Only the first digest is needed at once.
    pub async fn bring_content(self: &Arc<Self>, wanted: Vec<Digest>) -> Result<(), Refusal> {
        self.off_runtime(move |trees| {
            let Some((&needed, others)) = wanted.split_first() else { return Ok(()) };
            trees.open(needed)?.ok_or_else(|| ErrorKind::Missing.refuse(GONE))?;
            Ok(others.iter().try_for_each(|&digest| trees.fetch(digest).map(drop))?)
        })
        .await
    }

    /// Whether all of a snapshot's content is still kept.
    pub(crate) async fn is_whole(self: &Arc<Self>, snapshot: Snapshot) -> bool {
        self.off_runtime(move |trees| {
            let manifests = [snapshot.states, snapshot.pillar];
            let is_kept = |&digest| trees.blobs.contains(digest) || trees.fetch(digest).unwrap_or(false);
            let content = trees.content_of(manifests);
            manifests.into_iter().all(|manifest| trees.manifest(manifest).is_some())
                && content.iter().all(is_kept)
                && trees.shared_store().is_none_or(|store| store.share_content(&trees.blobs, content).is_ok())
        })
        .await
    }

    /// Removes unused content from the master's own folder, once it has been unused for `idle`. `in_use` are the
    /// manifests of the open jobs.
    pub async fn sweep_folder(self: &Arc<Self>, in_use: Vec<Digest>, idle: Duration) -> brine_store::Result<()> {
        self.off_runtime(move |trees| {
            let mut wanted = trees.wanted_content(in_use)?;
            trees.snapshotter().if_idle(|latest| {
                wanted.extend(trees.content_of(latest.into_iter().flat_map(|it| [it.states, it.pillar])));
                trees.blobs.sweep(&wanted.iter().copied().collect::<HashSet<_>>(), idle);
            });
            trees.verified.lock().retain(|digest, _| wanted.contains(digest));
            Ok(())
        })
        .await
    }

    /// Does the same as [`Self::sweep_folder`] for a shared store.
    pub async fn sweep_store(self: &Arc<Self>, in_use: Vec<Digest>, idle: Duration) -> brine_store::Result<()> {
        self.off_runtime(move |trees| {
            trees.shared_store().map_or(Ok(()), |store| store.sweep_content(trees.wanted_content(in_use)?, idle))
        })
        .await
    }

    /// A job that has ended keeps only its manifest, which is enough to compare it with another.
    fn wanted_content(&self, mut in_use: Vec<Digest>) -> brine_store::Result<BTreeSet<Digest>> {
        in_use.extend(self.recent.lock().iter().flat_map(|it| [it.states, it.pillar]));
        let mut wanted = self.content_of(in_use);
        wanted.extend(self.database.store().snapshots()?);
        Ok(wanted)
    }

    fn snapshotter(&self) -> Arc<Snapshotter> {
        self.snapshotter.lock().clone()
    }

    fn shared_store(&self) -> Option<&Store> {
        Some(self.database.store()).filter(|store| store.is_shared())
    }

    fn scan(&self) -> Result<Snapshot, Refusal> {
        let snapshot = self.snapshotter().take().map_err(Refusal::unable)?;
        let mut recent = self.recent.lock();
        recent.retain(|&recent| recent != snapshot);
        recent.push_front(snapshot);
        recent.truncate(RECENT_SNAPSHOTS);
        Ok(snapshot)
    }

    fn share(&self, snapshot: Snapshot) -> Result<Snapshot, Refusal> {
        let mut shared = self.shared.lock();
        let is_there = shared.is_some_and(|(last, at)| last == snapshot && at.elapsed() < SHARED_FOR);
        if let Some(store) = self.shared_store().filter(|_| !is_there) {
            store.share_content(&self.blobs, self.content_of([snapshot.states, snapshot.pillar]))?;
            *shared = Some((snapshot, Instant::now()));
        }
        Ok(snapshot)
    }

    /// The manifests themselves, and all the files that they list.
    fn content_of(&self, manifests: impl IntoIterator<Item = Digest>) -> BTreeSet<Digest> {
        let mut content = BTreeSet::from_iter(manifests);
        for manifest in content.clone().into_iter().filter_map(|manifest| self.manifest(manifest)) {
            content.extend(manifest.files().map(|(_, _, file)| file.digest));
        }
        content
    }

    /// Reads a manifest of either tree. This blocks.
    pub(crate) fn manifest(&self, digest: Digest) -> Option<Manifest> {
        let fetched = || self.fetch(digest).ok().and_then(|_| self.blobs.read(digest));
        let stored = self.blobs.read(digest).or_else(fetched)?;
        Manifest::decode(&self.pillar_key.open(&stored).unwrap_or(stored)).ok()
    }

    /// Copies content from a shared store, and returns whether the store has it.
    fn fetch(&self, digest: Digest) -> brine_store::Result<bool> {
        self.shared_store().map_or(Ok(false), |store| store.fetch_content(&self.blobs, digest))
    }

    /// This fails only during an outage, when it cannot be known whether the content is kept.
    pub(super) fn open(&self, digest: Digest) -> brine_store::Result<Option<File>> {
        if let Some(file) = self.open_intact(digest) {
            return Ok(Some(file));
        }
        let fetched = self.fetch(digest);
        if !matches!(fetched, Ok(true)) {
            self.repair();
        }
        match (self.open_intact(digest), fetched) {
            (None, Err(error)) if error.is_outage() => Err(error),
            (file, fetched) => {
                fetched.err().inspect(|error| tracing::error!("{error}"));
                Ok(file)
            }
        }
    }

    /// Copies the trees into the content folder again, which restores any file that is still in them.
    fn repair(&self) {
        let mut next_repair = self.next_repair.lock();
        let began = Instant::now();
        if began >= *next_repair {
            let _ = self.snapshotter().take_afresh();
            *next_repair = Instant::now() + REPAIR_INTERVAL.max(20 * began.elapsed());
        }
    }

    fn open_intact(&self, digest: Digest) -> Option<File> {
        let file = File::open(self.blobs.path(digest)).ok()?;
        let changed = file.metadata().map(|metadata| (metadata.ctime(), metadata.ctime_nsec())).ok()?;
        if self.verified.lock().get(&digest) != Some(&changed) {
            self.blobs.verify(digest).then_some(())?;
            self.verified.lock().insert(digest, changed);
        }
        Some(file)
    }
}

//! Takes snapshots of the trees, shares them with other masters, and keeps their content.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use brine_config::{Git, MasterConfig};
use brine_git::Repository;
use brine_master_api::{ErrorKind, Refusal, TreeHashes};
use brine_pki::ContentKey;
use brine_proto::job::{JobSpec, Remote};
use brine_proto::{Digest, frame};
use brine_store::tables::remotes::MountState;
use brine_transport::blocking;
use brine_tree::{BlobStore, Manifest, Snapshot, Snapshotter, TreeError};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::content::Content;
use super::mirror::mirror_folder;
use super::paths::content_folder;
use super::remotes::{Fetched, Remotes};
use super::roots::Roots;
use super::sides::{Side, SideName, Sides};
use super::version::Version;
use crate::cluster::Cluster;
use crate::config::LiveConfig;
use crate::database::Database;

/// The content of this many snapshots is kept even if no open job names them, since `minion call` may be using one.
const RECENT_SNAPSHOTS: usize = 16;
/// A minion can ask for content that never existed, and must not keep the master rereading its tree.
const REPAIR_INTERVAL: Duration = Duration::from_secs(5);
/// A snapshot that was shared this recently cannot have been swept from the store.
const SHARED_FOR: Duration = Duration::from_secs(600);
/// The files of a remote that has left the configuration are kept this long, since another master may still have it.
const UNUSED_REMOTE_LIFE: Duration = Duration::from_secs(7 * 86_400);
const HASH_INTERVAL: Duration = Duration::from_secs(5);
/// A job that may need no tree waits only this long for a remote that has never been fetched.
const FIRST_FETCH_WAIT: Duration = Duration::from_secs(3);
pub(super) const GONE: &str = "the master no longer has a file of this run's snapshot; start the run again";

pub struct Trees {
    config: LiveConfig,
    database: Database,
    content: Arc<Content>,
    pub(crate) remotes: Arc<Remotes>,
    /// The last snapshot that had remotes, with the hash of all that it was made from.
    composed: Mutex<Option<(Digest, Snapshot)>>,
    snapshotter: Mutex<Arc<Snapshotter>>,
    /// The snapshot that was last put into a shared store, and when.
    shared: Mutex<Option<(Snapshot, Instant)>>,
    recent: Mutex<VecDeque<Snapshot>>,
    next_repair: Mutex<Instant>,
    /// The change time that each file of content had when it was last found intact.
    verified: Mutex<HashMap<Digest, (i64, i64)>>,
}

/// A snapshot, and the commits that it was made of.
pub struct Taken {
    pub snapshot: Snapshot,
    pub remotes: Vec<Remote>,
}

/// The snapshot that a job is pinned to. It is `None` for a job that reads the trees as they are when it asks.
pub(crate) fn pinned(spec: &JobSpec) -> Option<Snapshot> {
    spec.snapshot.zip(spec.pillar_snapshot).map(|(states, pillar)| Snapshot { states, pillar })
}

impl Trees {
    pub(crate) fn new(name: String, config: LiveConfig, database: Database, pillar_key: ContentKey) -> Self {
        let (first, (composed, shared, recent, verified)) = (config.get(), Default::default());
        let blobs = BlobStore::new(content_folder(&first));
        let content = Arc::new(Content::new(database.clone(), blobs, first.data_dir.join("large-files"), pillar_key));
        let snapshotter = Roots::of(&first).snapshotter(&first, &content).into();
        Self {
            remotes: Arc::new(Remotes::new(name, config.clone(), database.clone(), content.clone())),
            config,
            database,
            content,
            composed,
            snapshotter,
            shared,
            recent,
            next_repair: Instant::now().into(),
            verified,
        }
    }

    /// Takes later snapshots from the roots of a new configuration.
    pub(crate) fn reload(&self, config: &MasterConfig) {
        *self.snapshotter.lock() = Roots::of(config).snapshotter(config, &self.content);
    }

    async fn off_runtime<T: Send + 'static>(self: &Arc<Self>, work: impl FnOnce(&Self) -> T + Send + 'static) -> T {
        let trees = self.clone();
        blocking(move || work(&trees)).await
    }

    /// A tree must not be served without one of its repositories, which may have the files that override the others.
    async fn fetched(&self, config: &Arc<MasterConfig>) -> Result<Fetched, Refusal> {
        let fetched = self.remotes.fetched(config, config.snapshot_timeout.0).await?;
        match fetched.records.iter().find(|remote| remote.fetched_us.is_none()).and_then(|remote| remote.staleness(0)) {
            Some(cause) => Err(Refusal::unable(cause)),
            None => Ok(fetched),
        }
    }

    async fn take(self: &Arc<Self>, is_shared: bool) -> Result<Taken, Refusal> {
        let config = self.config.get();
        let Fetched { mounts, records: mut remotes } = self.fetched(&config).await?;
        self.off_runtime(move |trees| {
            let snapshot = trees.scan(&config, &mounts)?;
            for remote in &mut remotes {
                let roots = if remote.is_pillar { &config.pillar_roots } else { &config.file_roots };
                remote.is_beside_folders =
                    roots.values().flatten().any(|root| root.read_dir().is_ok_and(|mut files| files.next().is_some()));
            }
            Ok(Taken { snapshot: if is_shared { trees.share(snapshot)? } else { snapshot }, remotes })
        })
        .await
    }

    /// A snapshot whose states are the files of this folder, and whose pillar is empty.
    pub(crate) async fn store_folder(self: &Arc<Self>, folder: std::path::PathBuf) -> Result<Snapshot, Refusal> {
        self.off_runtime(move |trees| {
            let scan = |folders, content| {
                let roots = brine_tree::Roots::from([("base".to_owned(), folders)]);
                brine_tree::scan_once(&brine_tree::Source { roots, hidden: Vec::new(), ignored: Vec::new() }, content)
                    .map_err(Refusal::unable)
            };
            let stores = &trees.content.stores;
            trees.share(Snapshot {
                states: scan(vec![folder], &stores.states)?,
                pillar: scan(Vec::new(), &stores.pillar)?,
            })
        })
        .await
    }

    /// A snapshot with every edit made before this call, which only this master can serve.
    pub(crate) async fn local_snapshot(self: &Arc<Self>) -> Result<Snapshot, Refusal> {
        Ok(self.take(false).await?.snapshot)
    }

    /// A snapshot with every edit made before this call, which every master of the store can serve.
    pub async fn shared_snapshot(self: &Arc<Self>) -> Result<Taken, Refusal> {
        self.take(true).await
    }

    pub(crate) async fn environments(self: &Arc<Self>) -> Result<Vec<String>, Refusal> {
        let snapshot = self.local_snapshot().await?;
        let manifest = self.off_runtime(move |trees| trees.content.manifest(snapshot.states)).await;
        Ok(manifest.ok_or_else(|| Refusal::unable(GONE))?.environments.into_iter().map(|(name, _)| name).collect())
    }

    pub(crate) async fn listing(self: &Arc<Self>, environment: String) -> Result<Arc<brine_tree::Listing>, Refusal> {
        let snapshot = self.local_snapshot().await?;
        let list = move |trees: &Self| {
            let tree =
                brine_tree::SnapshotTree::new(super::local::Stored(snapshot.states), trees.content.blobs.clone());
            brine_tree::Tree::listing(&tree, &environment)
        };
        self.off_runtime(list).await.map_err(Refusal::unable)
    }

    /// Fetches the remotes, and stores the two sides of a diff. Also returns a sentence for each remote that is stale.
    pub(crate) async fn sides(self: &Arc<Self>, names: [SideName; 2]) -> Result<([Side; 2], Vec<String>), Refusal> {
        let (config, now) = (self.config.get(), Some(Instant::now()));
        let all = || 0..config.git.remotes.len();
        let failures =
            tokio::time::timeout(config.snapshot_timeout.0, self.remotes.update_all(&config, all().collect(), now))
                .await;
        let warnings =
            failures.unwrap_or_else(|_| vec!["a remote is still being fetched, and may be out of date".to_owned()]);
        let mounts = self.fetched(&config).await?.mounts;
        let repositories: Vec<_> = all().map(|remote| Repository::at(mirror_folder(&config, remote))).collect();
        let sides = self.off_runtime(move |trees| {
            let (stores, read) = (&trees.content.stores, &|digest| trees.content.read(digest));
            let current = trees.snapshotter().take().and_then(|folders| Version::new(folders, mounts, read));
            let current = &current.map_err(Refusal::unable)?;
            Sides { config: &config, stores, repositories: &repositories, current, read, allows_folders: false }
                .resolve(&names)
        });
        Ok((sides.await?, warnings))
    }

    /// A shared snapshot, or a local one while the database is unreachable.
    pub async fn any_snapshot(self: &Arc<Self>) -> Result<Snapshot, Refusal> {
        match self.shared_snapshot().await {
            Err(refusal) if refusal.is_outage() => self.local_snapshot().await,
            taken => Ok(taken?.snapshot),
        }
    }

    /// The snapshot of a stored job. A job from store format 1 has no pillar of its own, and gets today's.
    pub async fn snapshot_of(self: &Arc<Self>, spec: &JobSpec) -> Result<Option<Snapshot>, Refusal> {
        let (None, Some(states)) = (spec.pillar_snapshot, spec.snapshot) else { return Ok(pinned(spec)) };
        Ok(Some(Snapshot { states, ..self.shared_snapshot().await?.snapshot }))
    }

    /// A root that does not answer counts as having extensions, so that taking the snapshot says which root it is.
    pub(crate) async fn has_extensions(&self) -> bool {
        let config = self.config.get();
        let (timeout, fetched) = (config.snapshot_timeout.0, self.remotes.fetched(&config, FIRST_FETCH_WAIT).await);
        let mounts = fetched.unwrap_or_default().mounts;
        let mut of_states = config.git.mounts.iter().zip(&mounts).filter(|(mount, _)| mount.pillar.is_none());
        if of_states.any(|(_, state)| state.served.iter().any(|served| served.has_extensions)) {
            return true;
        }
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
            Ok(others.iter().try_for_each(|&digest| trees.content.fetch(digest).map(drop))?)
        })
        .await
    }

    /// Whether all of a snapshot's content is still kept.
    pub(crate) async fn is_whole(self: &Arc<Self>, snapshot: Snapshot) -> bool {
        self.off_runtime(move |trees| {
            // After a restart, only a scan finds the large files that have not been copied.
            trees.snapshotter().take_unless_taken();
            let manifests = [snapshot.states, snapshot.pillar];
            let is_kept = |&digest| trees.content.is_kept(digest);
            let content = trees.content.of_manifests(manifests);
            manifests.into_iter().all(|manifest| trees.content.manifest(manifest).is_some())
                && content.iter().all(is_kept)
                && trees.content.share(content).is_ok()
        })
        .await
    }

    /// Removes unused content from the master's own folder, once it has been unused for `idle`. `in_use` are the
    /// manifests of the open jobs.
    pub async fn sweep_folder(self: &Arc<Self>, in_use: Vec<Digest>, idle: Duration) -> brine_store::Result<()> {
        self.off_runtime(move |trees| {
            let mut wanted = trees.wanted_content(in_use)?;
            trees.snapshotter().if_idle(|latest| {
                wanted.extend(trees.content.of_manifests(latest.into_iter().flat_map(|it| [it.states, it.pillar])));
                trees.content.blobs.sweep(&wanted.iter().copied().collect::<HashSet<_>>(), idle);
                trees.content.large.retain(&wanted);
            });
            trees.verified.lock().retain(|digest, _| wanted.contains(digest));
            Ok(())
        })
        .await
    }

    /// Does the same as [`Self::sweep_folder`] for a shared store.
    pub async fn sweep_store(self: &Arc<Self>, in_use: Vec<Digest>, idle: Duration) -> brine_store::Result<()> {
        self.off_runtime(move |trees| {
            trees
                .content
                .shared_store()
                .map_or(Ok(()), |store| store.sweep_content(trees.wanted_content(in_use)?, idle))
        })
        .await
    }

    /// A job that has ended keeps only its manifest, which is enough to compare it with another.
    fn wanted_content(&self, mut in_use: Vec<Digest>) -> brine_store::Result<BTreeSet<Digest>> {
        in_use.extend(self.recent.lock().iter().flat_map(|it| [it.states, it.pillar]));
        let mut wanted = self.content.of_manifests(in_use);
        wanted.extend(self.database.store().snapshots()?);
        for (_, remote) in
            self.database.store().remotes_written_since(self.database.clock().ago_us(UNUSED_REMOTE_LIFE))?
        {
            wanted.extend(self.content.of_mounts(&remote.mounts));
        }
        Ok(wanted)
    }

    fn snapshotter(&self) -> Arc<Snapshotter> {
        self.snapshotter.lock().clone()
    }

    fn scan(&self, config: &MasterConfig, mounts: &[MountState]) -> Result<Snapshot, Refusal> {
        let mut snapshot = self.snapshotter().take().map_err(Refusal::unable)?;
        if !mounts.is_empty() {
            let compose = || self.compose(config, snapshot, mounts);
            let composed = compose().inspect_err(|_| self.repair()).or_else(|_| compose());
            snapshot = composed.map_err(Refusal::unable)?;
        }
        let mut recent = self.recent.lock();
        recent.retain(|&recent| recent != snapshot);
        recent.push_front(snapshot);
        recent.truncate(RECENT_SNAPSHOTS);
        Ok(snapshot)
    }

    /// Lays the remotes and the snapshot of the folders over each other.
    fn compose(&self, config: &MasterConfig, folders: Snapshot, mounts: &[MountState]) -> Result<Snapshot, TreeError> {
        let Git { comes_first, pillar_includes, mounts: settings, .. } = &config.git;
        let sources: Vec<_> = settings.iter().map(|mount| mount.pillar.as_ref().map(|pillar| pillar.source)).collect();
        let inputs = Digest::of(&frame::to_bytes(&(folders, mounts, settings, sources, comes_first, pillar_includes)));
        let mut composed = self.composed.lock();
        let is_there =
            |last: &Snapshot| [last.states, last.pillar].iter().all(|digest| self.content.blobs.contains(*digest));
        if let Some((_, last)) = composed.filter(|(known, last)| *known == inputs && is_there(last)) {
            return Ok(last);
        }
        let read = &|digest| self.content.read(digest);
        let snapshot = Version::new(folders, mounts.to_vec(), read)?.store(&config.git, &self.content.stores, read)?;
        Ok(composed.insert((inputs, snapshot)).1)
    }

    fn share(&self, snapshot: Snapshot) -> Result<Snapshot, Refusal> {
        let mut shared = self.shared.lock();
        let is_there = shared.is_some_and(|(last, at)| last == snapshot && at.elapsed() < SHARED_FOR);
        if let Some(store) = self.content.shared_store().filter(|_| !is_there) {
            store.share_content(&self.content.blobs, self.content.of_manifests([snapshot.states, snapshot.pillar]))?;
            *shared = Some((snapshot, Instant::now()));
        }
        Ok(snapshot)
    }

    /// Reads a manifest of either tree, with all the environments that it abridges and that are still kept. This blocks.
    pub(crate) fn manifest(&self, digest: Digest) -> Option<Manifest> {
        let mut manifest = self.content.manifest(digest)?;
        for (_, environment) in &mut manifest.environments {
            if let Some(whole) = environment.whole.and_then(|digest| self.content.environment(digest)) {
                *environment = whole;
            }
        }
        Some(manifest)
    }

    /// This fails only during an outage, when it cannot be known whether the content is kept.
    pub(super) fn open(&self, digest: Digest) -> brine_store::Result<Option<File>> {
        if let Some(file) = self.open_intact(digest) {
            return Ok(Some(file));
        }
        let copy_large = || {
            let copied = self.content.large.copy(digest);
            copied
                .inspect_err(|error| tracing::error!("cannot copy a large file of the tree: {error}"))
                .unwrap_or(false)
        };
        let fetched = if copy_large() { Ok(true) } else { self.content.fetch(digest) };
        if !matches!(fetched, Ok(true)) {
            self.repair();
            copy_large();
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
            self.remotes.repair();
            *self.composed.lock() = None;
            *next_repair = Instant::now() + REPAIR_INTERVAL.max(20 * began.elapsed());
        }
    }

    fn open_intact(&self, digest: Digest) -> Option<File> {
        let file = File::open(self.content.blobs.path(digest)).ok()?;
        let changed = file.metadata().map(|metadata| (metadata.ctime(), metadata.ctime_nsec())).ok()?;
        if self.verified.lock().get(&digest) != Some(&changed) {
            self.content.blobs.verify(digest).then_some(())?;
            self.verified.lock().insert(digest, changed);
        }
        Some(file)
    }
}

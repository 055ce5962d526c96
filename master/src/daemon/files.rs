//! Snapshots of the file roots and the pillar roots, and the content of the former for minions.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Take};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_config::MasterConfig;
use brine_pki::{ContentKey, SEALED_CONTENT};
use brine_proto::job::JobSpec;
use brine_proto::wire::Reply;
use brine_proto::{Digest, frame};
use brine_secrets::key_files::{age_key_file, gpg_keydir};
use brine_tree::{BlobStore, Manifest, Snapshot, SnapshotTimes, Snapshotter, Source, TreeError};
use parking_lot::Mutex;

use super::{Master, blocking, pillar, storage};
use crate::control::{Ground, Refusal};
use crate::pillar::worker::PillarSeal;
use crate::store::{self, Store};

/// Snapshots whose content is kept although no open job names them, since `minion call` may be using one.
const RECENT_SNAPSHOTS: usize = 16;
/// A minion can ask for content that never existed, and must not keep the master rereading its tree.
const REPAIR_INTERVAL: Duration = Duration::from_secs(5);
/// A snapshot that was shared this recently cannot have been swept from the store.
const SHARED_FOR: Duration = Duration::from_secs(600);
const GONE: &str = "the master no longer has a file of this run's snapshot; start the run again";
const CHUNK_BYTES: u64 = 256 << 10;

pub(super) struct Files {
    blobs: BlobStore,
    store: Arc<Store>,
    pillar_key: ContentKey,
    /// The snapshot that was last put into a shared store, and when.
    shared: Mutex<Option<(Snapshot, Instant)>>,
    snapshotter: Mutex<Arc<Snapshotter>>,
    recent: Mutex<VecDeque<Snapshot>>,
    next_repair: Mutex<Instant>,
    /// The change time at which each content was last found intact.
    verified: Mutex<HashMap<Digest, (i64, i64)>>,
}

pub(super) fn content_folder(config: &MasterConfig) -> PathBuf {
    config.data_dir.join("content")
}

/// The master's keys, its store, and the settings that can hold credentials. No template may read them.
pub(super) fn private_paths(config: &MasterConfig) -> Vec<PathBuf> {
    let (opts, data, folder) = (config.opts().into(), &config.data_dir, &config.folder);
    let mut paths = vec![data.clone(), age_key_file(&opts), gpg_keydir(&opts), folder.join("master.yaml")];
    paths.extend(config.http.iter().filter_map(|http| Some(folder.join(http.ssl_key.as_ref()?))));
    paths.extend(storage::address(config).into_iter().flatten().flat_map(|address| address.private_paths()));
    // Any of these may be a link to another place.
    paths.push(data.join(store::SQLITE_FILE));
    for parent in [data.join("pki"), folder.join("master.d")] {
        paths.extend(parent.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        paths.push(parent);
    }
    paths
}

fn snapshotter(config: &MasterConfig, blobs: &BlobStore, key: &ContentKey) -> Arc<Snapshotter> {
    let ignored = config.file_ignore_glob.clone();
    let pillar = Source { roots: config.pillar_roots.clone(), hidden: private_paths(config), ignored };
    let mut states = Source { roots: config.file_roots.clone(), ..pillar.clone() };
    states.hidden.extend(config.pillar_roots.values().flatten().chain([&config.folder]).cloned());
    let times = SnapshotTimes { quiet: config.snapshot_quiet.0, timeout: config.snapshot_timeout.0 };
    Snapshotter::new(states, pillar, Arc::new(PillarSeal(key.clone())), blobs, times)
}

impl Master {
    /// The trees as they are now, for a render that no other master will need.
    pub(super) async fn own_snapshot(self: &Arc<Self>) -> Result<Snapshot, Refusal> {
        let master = self.clone();
        blocking(move || master.files.scan()).await.map_err(Refusal::unable)
    }

    /// What a stored job is pinned to. One of format 1 has no pillar of its own, and gets today's.
    pub(super) async fn snapshot_of(self: &Arc<Self>, spec: &JobSpec) -> Result<Option<Snapshot>, Refusal> {
        let (None, Some(states)) = (spec.pillar_snapshot, spec.snapshot) else { return Ok(pillar::pinned(spec)) };
        let master = self.clone();
        Ok(Some(Snapshot { states, ..blocking(move || master.files.snapshot()).await? }))
    }

    /// Puts content into the master's own folder, for a worker. Only the first is needed.
    pub(super) async fn bring_content(self: &Arc<Self>, wanted: Vec<Digest>) -> Result<(), Refusal> {
        let master = self.clone();
        blocking(move || {
            let Some((&needed, others)) = wanted.split_first() else { return Ok(()) };
            master.files.open(needed)?.ok_or_else(|| Ground::Missing.refuse(GONE))?;
            Ok(others.iter().try_for_each(|&digest| master.files.fetch(digest).map(drop))?)
        })
        .await
    }
}

impl Files {
    pub(super) fn new(config: &MasterConfig, store: Arc<Store>, pillar_key: ContentKey) -> Self {
        let (blobs, (shared, recent, verified)) = (BlobStore::new(content_folder(config)), Default::default());
        let (snapshotter, next_repair) = (snapshotter(config, &blobs, &pillar_key).into(), Instant::now().into());
        Self { blobs, store, pillar_key, shared, snapshotter, recent, next_repair, verified }
    }

    /// Takes later snapshots from the roots of a new configuration.
    pub(super) fn follow(&self, config: &MasterConfig) {
        *self.snapshotter.lock() = snapshotter(config, &self.blobs, &self.pillar_key);
    }

    fn snapshotter(&self) -> Arc<Snapshotter> {
        self.snapshotter.lock().clone()
    }

    /// A snapshot with every edit made before this call, which any master of the store can serve.
    pub(super) fn snapshot(&self) -> Result<Snapshot, Refusal> {
        let snapshot = self.scan().map_err(Refusal::unable)?;
        let mut shared = self.shared.lock();
        if self.store.is_shared() && !shared.is_some_and(|(last, at)| last == snapshot && at.elapsed() < SHARED_FOR) {
            self.store.share_content(&self.blobs, self.content_of([snapshot.states, snapshot.pillar]))?;
            *shared = Some((snapshot, Instant::now()));
        }
        Ok(snapshot)
    }

    /// While the database is away, one that only this master can serve.
    pub(super) fn snapshot_in_any_case(&self) -> Result<Snapshot, Refusal> {
        match self.snapshot() {
            Err(refusal) if refusal.ground == Ground::Outage => self.scan().map_err(Refusal::unable),
            taken => taken,
        }
    }

    /// With the manifests themselves.
    fn content_of(&self, manifests: impl IntoIterator<Item = Digest>) -> BTreeSet<Digest> {
        let mut content = BTreeSet::from_iter(manifests);
        for manifest in content.clone().into_iter().filter_map(|manifest| self.manifest(manifest)) {
            content.extend(manifest.files().map(|(_, _, file)| file.digest));
        }
        content
    }

    pub(super) fn scan(&self) -> Result<Snapshot, TreeError> {
        let snapshot = self.snapshotter().take()?;
        let mut recent = self.recent.lock();
        recent.retain(|&recent| recent != snapshot);
        recent.push_front(snapshot);
        recent.truncate(RECENT_SNAPSHOTS);
        Ok(snapshot)
    }

    /// Of states or of pillar.
    pub(super) fn manifest(&self, digest: Digest) -> Option<Manifest> {
        let fetched = || self.fetch(digest).ok().and_then(|_| self.blobs.read(digest));
        let stored = self.blobs.read(digest).or_else(fetched)?;
        Manifest::decode(&self.pillar_key.open(&stored).unwrap_or(stored)).ok()
    }

    /// Brings content from a shared store, and returns whether that has it.
    fn fetch(&self, digest: Digest) -> store::Result<bool> {
        Ok(self.store.is_shared() && self.store.fetch_content(&self.blobs, digest)?)
    }

    /// Whether all of a snapshot's content is still kept.
    pub(super) fn is_whole(&self, snapshot: Snapshot) -> bool {
        let manifests = [snapshot.states, snapshot.pillar];
        let is_kept = |&digest| self.blobs.contains(digest) || self.fetch(digest).unwrap_or(false);
        let content = self.content_of(manifests);
        manifests.into_iter().all(|manifest| self.manifest(manifest).is_some())
            && content.iter().all(is_kept)
            && (!self.store.is_shared() || self.store.share_content(&self.blobs, content).is_ok())
    }

    /// Keeps the content of the manifests `in_use`, and only the manifests `on_record`. The rest goes once it has
    /// been unused for `idle`.
    pub(super) fn sweep(
        &self,
        in_use: &[Digest],
        on_record: Vec<Digest>,
        for_all: bool,
        idle: Duration,
    ) -> store::Result<()> {
        let recent = || self.recent.lock().iter().flat_map(|it| [it.states, it.pillar]).collect::<Vec<_>>();
        let mut wanted = self.content_of(in_use.iter().copied().chain(recent()));
        wanted.extend(on_record);
        self.snapshotter().if_idle(|latest| {
            wanted.extend(self.content_of(latest.into_iter().flat_map(|it| [it.states, it.pillar])));
            self.blobs.sweep(&wanted.iter().copied().collect::<HashSet<_>>(), idle);
        });
        self.verified.lock().retain(|digest, _| wanted.contains(digest));
        if for_all && self.store.is_shared() { self.store.sweep_content(wanted, idle) } else { Ok(()) }
    }

    /// An error if it cannot be known yet whether the content is kept.
    fn open(&self, digest: Digest) -> store::Result<Option<File>> {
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

fn is_for_minions(file: &File) -> bool {
    let mut beginning = [0; SEALED_CONTENT.len()];
    file.read_exact_at(&mut beginning, 0).is_err() || beginning != SEALED_CONTENT
}

/// The answer to one fetch, produced a chunk at a time.
pub(super) struct Download {
    wanted: std::vec::IntoIter<(Digest, u64)>,
    current: Option<Take<File>>,
}

impl Download {
    pub(super) fn new(wanted: Vec<(Digest, u64)>) -> Self {
        Self { wanted: wanted.into_iter(), current: None }
    }

    /// Empty at the end.
    pub(super) fn next_chunk(&mut self, files: &Files) -> io::Result<Vec<u8>> {
        let mut chunk = Vec::new();
        while (chunk.len() as u64) < CHUNK_BYTES {
            if let Some(content) = self.current.as_mut().filter(|content| content.limit() > 0) {
                if content.take(CHUNK_BYTES).read_to_end(&mut chunk)? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                continue;
            }
            let Some((digest, offset)) = self.wanted.next() else { break };
            let reply = if let Some(mut file) = files.open(digest).map_err(io::Error::other)?.filter(is_for_minions) {
                let length = file.metadata()?.len().saturating_sub(offset);
                file.seek(SeekFrom::Start(offset))?;
                self.current = Some(file.take(length));
                Reply::Content { length }
            } else {
                // The minion reads no further than this.
                self.wanted = Vec::new().into_iter();
                Reply::Failed(GONE.to_owned())
            };
            frame::write(&mut chunk, &reply).map_err(io::Error::other)?;
        }
        Ok(chunk)
    }
}

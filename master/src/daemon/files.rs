//! Snapshots of the file roots, and their content for minions.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Take};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_config::MasterConfig;
use brine_proto::Digest;
use brine_proto::frame;
use brine_proto::wire::Reply;
use brine_tree::{BlobStore, ContentSource, Manifest, Scanner, SnapshotTree, Tree, TreeError};
use parking_lot::Mutex;

use crate::control::{Ground, Refusal};
use crate::store::{self, Store};

/// Snapshots whose content is kept although no open job names them, since `minion call` may be using one.
const RECENT_SNAPSHOTS: usize = 16;
/// A minion can ask for content that never existed, and must not keep the master rereading its tree.
const REPAIR_INTERVAL: Duration = Duration::from_secs(5);
/// A snapshot that was shared this recently cannot have been swept from the store.
const SHARED_FOR: Duration = Duration::from_secs(600);
const GONE: &str = "the master no longer has a file of this run's snapshot; start the run again";
const CHUNK_BYTES: u64 = 256 << 10;

struct Scanning {
    scanner: Scanner,
    recent: VecDeque<Digest>,
    /// When the latest scan began, and what it found.
    latest: Option<(Instant, Digest)>,
    next_repair: Instant,
}

pub(super) struct Files {
    blobs: BlobStore,
    store: Arc<Store>,
    /// The snapshot that was last put into a shared store, and when.
    shared: Mutex<Option<(Digest, Instant)>>,
    scanning: Mutex<Scanning>,
    /// The change time at which each content was last found intact.
    verified: Mutex<HashMap<Digest, (i64, i64)>>,
}

fn scanner(config: &MasterConfig, blobs: &BlobStore) -> Scanner {
    let secret = config.pillar_roots.values().flatten().chain([&config.data_dir, &config.folder]).cloned().collect();
    Scanner::new(config.file_roots.clone(), secret, blobs.clone())
}

impl Files {
    pub(super) fn new(config: &MasterConfig, store: Arc<Store>) -> Self {
        let blobs = BlobStore::new(config.data_dir.join("content"));
        let scanner = scanner(config, &blobs);
        let scanning = Scanning { scanner, recent: VecDeque::new(), latest: None, next_repair: Instant::now() };
        Self { blobs, store, shared: Mutex::default(), scanning: Mutex::new(scanning), verified: Mutex::default() }
    }

    /// Takes later snapshots from the roots of a new configuration.
    pub(super) fn follow(&self, config: &MasterConfig) {
        let mut scanning = self.scanning.lock();
        (scanning.scanner, scanning.latest) = (scanner(config, &self.blobs), None);
    }

    /// A snapshot with every edit made before this call, which any master of the store can serve.
    pub(super) fn snapshot(&self) -> Result<Digest, Refusal> {
        let snapshot = self.scan().map_err(Refusal::unable)?;
        let mut shared = self.shared.lock();
        if self.store.is_shared() && !shared.is_some_and(|(last, at)| last == snapshot && at.elapsed() < SHARED_FOR) {
            self.store.share_content(&self.blobs, self.content_of(&[snapshot]))?;
            *shared = Some((snapshot, Instant::now()));
        }
        Ok(snapshot)
    }

    /// While the database is away, one that only this master can serve.
    pub(super) fn snapshot_in_any_case(&self) -> Result<Digest, Refusal> {
        match self.snapshot() {
            Err(refusal) if refusal.ground == Ground::Outage => self.scan().map_err(Refusal::unable),
            taken => taken,
        }
    }

    /// With their manifests.
    fn content_of(&self, snapshots: &[Digest]) -> BTreeSet<Digest> {
        let mut content = snapshots.iter().copied().collect::<BTreeSet<_>>();
        for manifest in snapshots.iter().filter_map(|&snapshot| self.manifest(snapshot)) {
            content.extend(manifest.files().map(|(_, _, file)| file.digest));
        }
        content
    }

    /// Callers that wait together share one scan.
    pub(super) fn scan(&self) -> Result<Digest, TreeError> {
        let asked = Instant::now();
        let mut scanning = self.scanning.lock();
        if let Some((_, snapshot)) = scanning.latest.filter(|(began, _)| *began >= asked) {
            return Ok(snapshot);
        }
        let began = Instant::now();
        let snapshot = scanning.scanner.snapshot()?;
        scanning.latest = Some((began, snapshot));
        scanning.recent.retain(|&recent| recent != snapshot);
        scanning.recent.push_front(snapshot);
        scanning.recent.truncate(RECENT_SNAPSHOTS);
        Ok(snapshot)
    }

    pub(super) fn manifest(&self, snapshot: Digest) -> Option<Manifest> {
        let fetched = || self.fetch(snapshot).ok().and_then(|_| self.blobs.read(snapshot));
        Manifest::decode(&self.blobs.read(snapshot).or_else(fetched)?).ok()
    }

    /// Brings content from a shared store, and returns whether that has it.
    fn fetch(&self, digest: Digest) -> store::Result<bool> {
        Ok(self.store.is_shared() && self.store.fetch_content(&self.blobs, digest)?)
    }

    /// Whether all of a snapshot's content is still kept.
    pub(super) fn is_whole(&self, snapshot: Digest) -> bool {
        let manifest = self.manifest(snapshot);
        let is_kept = |digest| self.blobs.contains(digest) || self.fetch(digest).unwrap_or(false);
        manifest.is_some_and(|manifest| manifest.files().all(|(_, _, file)| is_kept(file.digest)))
            && (!self.store.is_shared() || self.store.share_content(&self.blobs, self.content_of(&[snapshot])).is_ok())
    }

    /// A snapshot, for the master's own use.
    pub(super) fn tree(&self, snapshot: Option<Digest>) -> Arc<dyn Tree> {
        Arc::new(SnapshotTree::new(OwnContent { snapshot, store: self.store.clone() }, self.blobs.clone()))
    }

    /// Keeps the content of the snapshots `in_use`, and only the manifests of those `on_record`. The rest
    /// goes once it has been unused for `idle`.
    pub(super) fn sweep(
        &self,
        in_use: &[Digest],
        on_record: Vec<Digest>,
        for_all: bool,
        idle: Duration,
    ) -> store::Result<()> {
        let mut wanted = self.content_of(in_use);
        wanted.extend(on_record);
        {
            let scanning = self.scanning.lock();
            wanted.extend(self.content_of(&scanning.recent.iter().copied().collect::<Vec<_>>()));
            self.blobs.sweep(&wanted.iter().copied().collect::<HashSet<_>>(), idle);
        }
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
        let mut scanning = self.scanning.lock();
        let began = Instant::now();
        if began >= scanning.next_repair {
            scanning.scanner.forget();
            let _ = scanning.scanner.snapshot();
            scanning.next_repair = Instant::now() + REPAIR_INTERVAL.max(20 * began.elapsed());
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

/// What the master lacks, only a shared store may have.
struct OwnContent {
    snapshot: Option<Digest>,
    store: Arc<Store>,
}

impl ContentSource for OwnContent {
    fn snapshot(&self) -> Result<Digest, TreeError> {
        self.snapshot.ok_or_else(|| TreeError("this job has no snapshot".to_owned()))
    }

    fn fetch(&self, wanted: &[Digest], blobs: &BlobStore) -> Result<(), TreeError> {
        for &digest in wanted {
            let fetched = self.store.is_shared()
                && self.store.fetch_content(blobs, digest).map_err(|error| TreeError(error.to_string()))?;
            if !fetched {
                return Err(TreeError(GONE.to_owned()));
            }
        }
        Ok(())
    }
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
            let reply = if let Some(mut file) = files.open(digest).map_err(io::Error::other)? {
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

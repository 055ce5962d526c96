//! Snapshots of the file roots, and their content for minions.

use std::collections::{HashMap, HashSet, VecDeque};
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

/// Snapshots whose content is kept although no open job names them, since `minion call` may be using one.
const RECENT_SNAPSHOTS: usize = 16;
const UNUSED_CONTENT_LIFE: Duration = Duration::from_secs(86_400);
/// A minion can ask for content that never existed, and must not keep the master rereading its tree.
const REPAIR_INTERVAL: Duration = Duration::from_secs(5);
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
    scanning: Mutex<Scanning>,
    /// The change time at which each content was last found intact.
    verified: Mutex<HashMap<Digest, (i64, i64)>>,
}

fn scanner(config: &MasterConfig, blobs: &BlobStore) -> Scanner {
    let secret = config.pillar_roots.values().flatten().chain([&config.data_dir, &config.folder]).cloned().collect();
    Scanner::new(config.file_roots.clone(), secret, blobs.clone())
}

impl Files {
    pub(super) fn new(config: &MasterConfig) -> Self {
        let blobs = BlobStore::new(config.data_dir.join("content"));
        let scanner = scanner(config, &blobs);
        let scanning = Scanning { scanner, recent: VecDeque::new(), latest: None, next_repair: Instant::now() };
        Self { blobs, scanning: Mutex::new(scanning), verified: Mutex::default() }
    }

    /// Takes later snapshots from the roots of a new configuration.
    pub(super) fn follow(&self, config: &MasterConfig) {
        let mut scanning = self.scanning.lock();
        (scanning.scanner, scanning.latest) = (scanner(config, &self.blobs), None);
    }

    /// A snapshot with every edit made before this call. Callers that wait together share one scan.
    pub(super) fn snapshot(&self) -> Result<Digest, TreeError> {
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
        Manifest::decode(&self.blobs.read(snapshot)?).ok()
    }

    /// Whether all of a snapshot's content is still kept.
    pub(super) fn is_whole(&self, snapshot: Digest) -> bool {
        let manifest = self.manifest(snapshot);
        manifest.is_some_and(|manifest| manifest.files().all(|(_, _, file)| self.blobs.contains(file.digest)))
    }

    /// A snapshot, for the master's own use.
    pub(super) fn tree(&self, snapshot: Option<Digest>) -> Arc<dyn Tree> {
        Arc::new(SnapshotTree::new(OwnContent(snapshot), self.blobs.clone()))
    }

    /// Keeps the content of the snapshots `in_use`, and only the manifests of those `on_record`.
    pub(super) fn sweep(&self, in_use: &[Digest], on_record: Vec<Digest>) {
        let scanning = self.scanning.lock();
        let mut wanted: HashSet<Digest> = on_record.into_iter().collect();
        for &snapshot in in_use.iter().chain(&scanning.recent) {
            wanted.insert(snapshot);
            wanted.extend(self.manifest(snapshot).iter().flat_map(Manifest::files).map(|(_, _, file)| file.digest));
        }
        self.blobs.sweep(&wanted, UNUSED_CONTENT_LIFE);
        self.verified.lock().retain(|digest, _| wanted.contains(digest));
    }

    fn open(&self, digest: Digest) -> Option<File> {
        self.open_intact(digest).or_else(|| {
            let mut scanning = self.scanning.lock();
            let began = Instant::now();
            if began >= scanning.next_repair {
                scanning.scanner.forget();
                let _ = scanning.scanner.snapshot();
                scanning.next_repair = Instant::now() + REPAIR_INTERVAL.max(20 * began.elapsed());
            }
            self.open_intact(digest)
        })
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

/// The master's content is the original, so there is nowhere to fetch what it lacks.
struct OwnContent(Option<Digest>);

impl ContentSource for OwnContent {
    fn snapshot(&self) -> Result<Digest, TreeError> {
        self.0.ok_or_else(|| TreeError("this job has no snapshot".to_owned()))
    }

    fn fetch(&self, _: &[Digest], _: &BlobStore) -> Result<(), TreeError> {
        Err(TreeError("the master no longer has a file of this run's snapshot; start the run again".to_owned()))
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
            let reply = if let Some(mut file) = files.open(digest) {
                let length = file.metadata()?.len().saturating_sub(offset);
                file.seek(SeekFrom::Start(offset))?;
                self.current = Some(file.take(length));
                Reply::Content { length }
            } else {
                // The minion reads no further than this.
                self.wanted = Vec::new().into_iter();
                Reply::Failed("the master no longer has a file of this run's snapshot; start the run again".to_owned())
            };
            frame::write(&mut chunk, &reply).map_err(io::Error::other)?;
        }
        Ok(chunk)
    }
}

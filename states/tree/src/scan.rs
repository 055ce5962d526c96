//! Takes snapshots of the file roots.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use brine_proto::{Digest, frame};

use crate::folders::{Found, walk};
use crate::manifest::{Environment, Manifest, ManifestFile};
use crate::{BlobStore, Roots, TreeError};

/// A file changed this recently could change again within its timestamp's resolution, so its hash is not remembered.
const SETTLE_TIME: Duration = Duration::from_secs(2);
/// Up to this size a file is hashed in memory first, so that known content is not written again.
const SMALL_BYTES: u64 = 1 << 20;

/// The change time is the kernel's, so an edit that restores size and modification time still shows.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Stamp {
    device: u64,
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        let changed = (metadata.ctime(), metadata.ctime_nsec());
        Self { device: metadata.dev(), inode: metadata.ino(), size: metadata.len(), changed }
    }
}

/// Looks at every file on every scan, but reads only those that changed.
pub struct Scanner {
    roots: Roots,
    hidden: Vec<PathBuf>,
    blobs: BlobStore,
    known: HashMap<Stamp, ManifestFile>,
}

enum IngestError {
    Source(io::Error),
    Store(io::Error),
}

impl Scanner {
    /// The `hidden` folders are left out even where they lie inside a root, or are linked from one.
    pub fn new(roots: Roots, hidden: Vec<PathBuf>, blobs: BlobStore) -> Self {
        Self { roots, hidden, blobs, known: HashMap::new() }
    }

    /// Stores the tree's content and its manifest, and returns the manifest's hash.
    pub fn snapshot(&mut self) -> Result<Digest, TreeError> {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let settled_before = now.saturating_sub(SETTLE_TIME).as_secs() as i64;
        let mut known = HashMap::with_capacity(self.known.len());
        let mut store_failure = None;
        let mut environments = Vec::new();
        for (name, roots) in &self.roots {
            let mut environment = Environment::default();
            walk(roots, &self.hidden, &mut |path, found| match found {
                Found::Folder => drop(environment.folders.insert(path.to_owned())),
                Found::Link(target) => drop(environment.links.entry(path.to_owned()).or_insert(target)),
                Found::File(..)
                    if environment.files.contains_key(path) || environment.unreadable.contains_key(path) => {}
                Found::File(local_path, metadata) => {
                    let stamp = Stamp::of(metadata);
                    match self.known.get(&stamp).copied().map_or_else(|| self.ingest(local_path, metadata), Ok) {
                        Ok(file) => {
                            known.extend((metadata.ctime() < settled_before).then_some((stamp, file)));
                            environment.files.insert(path.to_owned(), file);
                        }
                        Err(IngestError::Source(error)) if error.kind() == ErrorKind::NotFound => {}
                        Err(IngestError::Source(error)) => {
                            environment.unreadable.insert(path.to_owned(), error.to_string());
                        }
                        Err(IngestError::Store(error)) => store_failure = Some(error),
                    }
                }
            })?;
            environments.push((name.clone(), environment));
        }
        self.known = known;
        let manifest = frame::to_bytes(&Manifest::new(environments));
        store_failure.map_or_else(|| self.store(&manifest), Err).map_err(|error| {
            TreeError(format!("cannot store a snapshot of the tree in {}: {error}", self.blobs.folder().display()))
        })
    }

    /// Makes the next snapshot read and store every file again.
    pub fn forget(&mut self) {
        self.known.clear();
    }

    fn store(&self, content: &[u8]) -> io::Result<Digest> {
        let digest = Digest::of(content);
        if self.blobs.verify(digest) { Ok(digest) } else { self.blobs.insert(content) }
    }

    fn ingest(&self, path: &Path, metadata: &Metadata) -> Result<ManifestFile, IngestError> {
        let mode = metadata.mode() & 0o7777;
        if metadata.len() <= SMALL_BYTES {
            let content = std::fs::read(path).map_err(IngestError::Source)?;
            let digest = self.store(&content).map_err(IngestError::Store)?;
            return Ok(ManifestFile { digest, size: content.len() as u64, mode });
        }
        let mut source = File::open(path).map_err(IngestError::Source)?;
        let mut blob = self.blobs.begin().map_err(IngestError::Store)?;
        let mut buffer = vec![0; SMALL_BYTES as usize];
        loop {
            match source.read(&mut buffer).map_err(IngestError::Source)? {
                0 => break,
                length => blob.write_all(&buffer[..length]).map_err(IngestError::Store)?,
            }
        }
        let size = blob.length();
        Ok(ManifestFile { digest: self.blobs.finish(blob).map_err(IngestError::Store)?, size, mode })
    }
}

//! Large files in the roots, which are hashed once and copied only when a job needs them.
//!
//! Until then the original is kept open. So a snapshot keeps its version of a file that is deleted or replaced by a
//! rename, though not of one that is overwritten in place. A file that has been needed once is copied at each change.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use brine_proto::{Digest, frame};
use parking_lot::Mutex;

use crate::BlobStore;
use crate::scan::read_in_pieces;
use crate::survey::Stamp;

/// Smaller files are always copied.
pub(crate) const LARGE_BYTES: u64 = 16 << 20;
/// Further files are copied, so that the master does not run out of descriptors.
const MOST_OPEN: usize = 256;

/// Each file's latest hash. It has no stamp if the file was so new that a second write could have kept its stamp.
type Hashes = HashMap<PathBuf, (Option<Stamp>, Digest)>;

pub struct LargeFiles {
    blobs: BlobStore,
    defers: bool,
    /// The file that keeps `hashes` across restarts. If it is lost, the files are hashed again.
    index: PathBuf,
    hashes: Mutex<Hashes>,
    originals: Mutex<HashMap<Digest, Arc<Original>>>,
}

struct Original {
    file: File,
    /// Its change time is of no use here, since deleting the file changes that too.
    modified: SystemTime,
    /// Held while the file is being copied.
    copying: Mutex<()>,
}

impl LargeFiles {
    /// Unless it `defers`, every file is copied at once, as masters that share their content need.
    pub fn new(blobs: BlobStore, index: PathBuf, defers: bool) -> Arc<Self> {
        let hashes = fs::read(&index).ok().and_then(|bytes| frame::from_bytes(&bytes).ok()).unwrap_or_default();
        Arc::new(Self { blobs, defers, index, hashes: Mutex::new(hashes), originals: Mutex::default() })
    }

    /// The file's hash; `None` if the caller must copy the file.
    pub(crate) fn admit(&self, path: &Path, stamp: Stamp, progress: &dyn Fn()) -> io::Result<Option<Digest>> {
        let last = self.hashes.lock().get(path).copied();
        let known = last.filter(|(then, _)| *then == Some(stamp)).map(|(_, digest)| digest);
        if last.is_some_and(|(_, digest)| self.blobs.contains(digest)) {
            return Ok(known);
        }
        if !self.defers || self.originals.lock().len() >= MOST_OPEN {
            return Ok(None);
        }
        let mut file = File::open(path)?;
        let modified = file.metadata()?.modified()?;
        let digest = if let Some(digest) = known {
            digest
        } else {
            let mut hasher = blake3::Hasher::new();
            read_in_pieces(&mut file, progress, |piece| hasher.write_all(piece))??;
            hasher.finalize().into()
        };
        self.originals.lock().insert(digest, Arc::new(Original { file, modified, copying: Mutex::default() }));
        Ok(Some(digest))
    }

    pub(crate) fn remember(&self, path: &Path, stamp: Option<Stamp>, digest: Digest) {
        let mut hashes = self.hashes.lock();
        if hashes.insert(path.to_owned(), (stamp, digest)) != Some((stamp, digest)) {
            hashes.retain(|path, _| path.exists());
            let draft = self.index.with_extension("new");
            if let Err(error) =
                fs::write(&draft, frame::to_bytes(&*hashes)).and_then(|()| fs::rename(&draft, &self.index))
            {
                tracing::warn!("cannot write {}: {error}", self.index.display());
            }
        }
    }

    /// Whether it has an original of the content, which has not been written to since.
    pub fn holds(&self, digest: Digest) -> bool {
        let original = self.originals.lock().get(&digest).cloned();
        original.is_some_and(|it| it.file.metadata().and_then(|now| now.modified()).ok() == Some(it.modified))
    }

    /// Copies content from its original, and returns whether the content is now stored.
    pub fn copy(&self, digest: Digest) -> io::Result<bool> {
        let Some(original) = self.originals.lock().get(&digest).cloned() else { return Ok(false) };
        let (_alone, mut file) = (original.copying.lock(), original.file.try_clone()?);
        if !self.blobs.contains(digest) {
            let mut blob = self.blobs.begin()?;
            file.rewind()?;
            read_in_pieces(&mut file, &|| {}, |piece| blob.write_all(piece))??;
            if blob.digest() == digest {
                self.blobs.finish(blob)?;
            }
        }
        self.originals.lock().remove(&digest);
        Ok(self.blobs.contains(digest))
    }

    /// Closes the originals that no snapshot needs.
    pub fn retain(&self, wanted: &BTreeSet<Digest>) {
        self.originals.lock().retain(|digest, _| wanted.contains(digest));
    }
}

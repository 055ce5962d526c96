//! Content kept under its hash: a master's snapshots and a minion's cache.
//!
//! Nothing is synced, because everything is checked against its name when it is read.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use brine_proto::Digest;
use tempfile::NamedTempFile;

#[derive(Clone, Debug)]
pub struct BlobStore {
    folder: PathBuf,
}

/// Content that is being written. It is removed if it is dropped.
pub struct PartialBlob {
    file: NamedTempFile,
    hasher: blake3::Hasher,
}

impl PartialBlob {
    pub fn length(&self) -> u64 {
        self.hasher.count()
    }

    pub fn digest(&self) -> Digest {
        self.hasher.finalize().into()
    }
}

impl Write for PartialBlob {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.as_file_mut().write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl BlobStore {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub fn folder(&self) -> &std::path::Path {
        &self.folder
    }

    pub fn path(&self, digest: Digest) -> PathBuf {
        self.folder.join(digest.to_string())
    }

    pub fn contains(&self, digest: Digest) -> bool {
        self.path(digest).exists()
    }

    /// `None` if it is missing or damaged.
    pub fn read(&self, digest: Digest) -> Option<Vec<u8>> {
        let content = fs::read(self.path(digest)).ok()?;
        self.keep_if_intact(digest, Digest::of(&content)).then_some(content)
    }

    /// Whether it is there and undamaged, in constant memory.
    pub fn verify(&self, digest: Digest) -> bool {
        let mut hasher = blake3::Hasher::new();
        File::open(self.path(digest)).and_then(|file| hasher.update_reader(file).map(drop)).is_ok()
            && self.keep_if_intact(digest, hasher.finalize().into())
    }

    fn keep_if_intact(&self, digest: Digest, found: Digest) -> bool {
        if found != digest {
            tracing::warn!("{} was damaged and will be replaced", self.path(digest).display());
            let _ = fs::remove_file(self.path(digest));
        }
        found == digest
    }

    pub fn begin(&self) -> io::Result<PartialBlob> {
        let file = NamedTempFile::new_in(&self.folder).or_else(|_| {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            NamedTempFile::new_in(&self.folder)
        })?;
        Ok(PartialBlob { file, hasher: blake3::Hasher::new() })
    }

    pub fn finish(&self, blob: PartialBlob) -> io::Result<Digest> {
        let digest = blob.digest();
        blob.file.persist(self.path(digest))?;
        Ok(digest)
    }

    pub fn insert(&self, content: &[u8]) -> io::Result<Digest> {
        let mut blob = self.begin()?;
        blob.write_all(content)?;
        self.finish(blob)
    }

    /// Removes what is not in `wanted` and has been neither written nor read for `idle`.
    pub fn sweep(&self, wanted: &HashSet<Digest>, idle: Duration) {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let cutoff = now.saturating_sub(idle).as_secs() as i64;
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let digest = entry.file_name().to_str().and_then(|name| name.parse().ok());
            if !digest.is_some_and(|digest| wanted.contains(&digest))
                && entry.metadata().is_ok_and(|metadata| metadata.mtime().max(metadata.atime()) < cutoff)
            {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

//! Stores the content of what a survey found, and its manifest.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use brine_proto::Digest;

use crate::large::{LARGE_BYTES, LargeFiles};
use crate::manifest::{Environment, Manifest, ManifestFile};
use crate::survey::{Entry, Source, Stamp, Survey};
use crate::{ContentStore, MAX_READ_BYTES, TreeError};

/// A file changed this recently could change again within its timestamp's resolution, so its hash is not remembered.
const TIMESTAMP_RESOLUTION: Duration = Duration::from_secs(2);
/// Up to this size a file is hashed in memory first, so that known content is not written again.
const SMALL_BYTES: u64 = 1 << 20;

/// Reads only the files that changed since its last scan.
pub(crate) struct Scanner {
    content: ContentStore,
    large: Option<Arc<LargeFiles>>,
    known: HashMap<Stamp, ManifestFile>,
    /// Whether the last scan met a file that it could not read. The next may, although nothing has changed.
    pub(crate) has_unreadable: bool,
}

enum IngestError {
    Source(io::Error),
    Store(io::Error),
}

/// Stores the folders as they are, without waiting for them to be quiet, and returns the manifest's hash.
pub fn scan_once(source: &Source, content: &ContentStore) -> Result<Digest, TreeError> {
    Scanner::new(content.clone(), None).store_tree(&Survey::take(source, &|_| {})?, &HashSet::new(), &|_| {})
}

impl Scanner {
    pub(crate) fn new(content: ContentStore, large: Option<Arc<LargeFiles>>) -> Self {
        Self { content, large, known: HashMap::new(), has_unreadable: false }
    }

    /// Returns the manifest's hash. The files that are `half_written` are listed, but cannot be read.
    pub(crate) fn store_tree(
        &mut self,
        survey: &Survey,
        half_written: &HashSet<PathBuf>,
        looking_at: &dyn Fn(&Path),
    ) -> Result<Digest, TreeError> {
        let (mut known, mut environments) = (HashMap::with_capacity(self.known.len()), Vec::new());
        for (name, roots) in &survey.environments {
            let mut environment = Environment::default();
            for (root, ((path, _), entry)) in
                roots.iter().flat_map(|root| root.entries.iter().map(move |it| (root, it)))
            {
                let stamp = match entry {
                    Entry::Folder => {
                        environment.folders.insert(path.clone());
                        continue;
                    }
                    Entry::Link(target) => {
                        environment.links.entry(path.clone()).or_insert_with(|| target.clone());
                        continue;
                    }
                    _ if environment.has_file(path) => continue,
                    Entry::File(stamp) => *stamp,
                };
                let is_settled = stamp.age() > TIMESTAMP_RESOLUTION;
                let stored = match self.known.get(&stamp) {
                    _ if !half_written.is_empty() && half_written.contains(&root.path.join(path)) => {
                        Err(IngestError::Source(io::Error::other("a program is still writing it")))
                    }
                    Some(file) => Ok(*file),
                    None => self.ingest(&root.path.join(path), stamp, is_settled, looking_at),
                };
                match stored {
                    Ok(file) => {
                        known.extend(is_settled.then_some((stamp, file)));
                        environment.files.insert(path.clone(), file);
                    }
                    Err(IngestError::Source(error)) if error.kind() == ErrorKind::NotFound => {}
                    Err(IngestError::Source(error)) => {
                        drop(environment.unreadable.insert(path.clone(), error.to_string()))
                    }
                    Err(IngestError::Store(error)) => return Err(self.content.cannot_store(&error)),
                }
            }
            environments.push((name.clone(), environment));
        }
        self.has_unreadable = environments.iter().any(|(_, environment)| !environment.unreadable.is_empty());
        let manifest = self.content.put_encoded(&Manifest::new(environments));
        self.known = known;
        manifest
    }

    /// Makes the next scan read and store every file again.
    pub(crate) fn forget(&mut self) {
        self.known.clear();
    }

    fn ingest(
        &self,
        path: &Path,
        stamp: Stamp,
        is_settled: bool,
        looking_at: &dyn Fn(&Path),
    ) -> Result<ManifestFile, IngestError> {
        looking_at(path);
        if self.content.seal.is_some() && stamp.size > MAX_READ_BYTES {
            return Err(IngestError::Source(io::Error::other(format!("it is over {} MiB", MAX_READ_BYTES >> 20))));
        }
        if self.content.seal.is_some() || stamp.size <= SMALL_BYTES {
            let content = std::fs::read(path).map_err(IngestError::Source)?;
            let size = content.len() as u64;
            return Ok(ManifestFile {
                digest: self.content.put(content).map_err(IngestError::Store)?,
                size,
                mode: stamp.mode,
            });
        }
        let large = self.large.as_ref().filter(|_| stamp.size > LARGE_BYTES);
        let admitted = large.map(|large| large.admit(path, stamp, &|| looking_at(path)));
        let digest = match admitted.transpose().map_err(IngestError::Source)?.flatten() {
            Some(digest) => digest,
            None => self.copy(path, looking_at)?,
        };
        large.inspect(|large| large.remember(path, is_settled.then_some(stamp), digest));
        Ok(ManifestFile { digest, size: stamp.size, mode: stamp.mode })
    }

    fn copy(&self, path: &Path, looking_at: &dyn Fn(&Path)) -> Result<Digest, IngestError> {
        let mut source = File::open(path).map_err(IngestError::Source)?;
        let mut blob = self.content.blobs.begin().map_err(IngestError::Store)?;
        let copied = read_in_pieces(&mut source, &|| looking_at(path), |piece| blob.write_all(piece));
        copied.map_err(IngestError::Source)?.map_err(IngestError::Store)?;
        self.content.blobs.finish(blob).map_err(IngestError::Store)
    }
}

/// Calls `progress` before each read. The outer error is the file's, and the inner one is that of `take`.
pub(crate) fn read_in_pieces(
    file: &mut File,
    progress: &dyn Fn(),
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<io::Result<()>> {
    let mut buffer = vec![0; SMALL_BYTES as usize];
    loop {
        progress();
        let length = file.read(&mut buffer)?;
        let taken = take(&buffer[..length]);
        if length == 0 || taken.is_err() {
            return Ok(taken);
        }
    }
}

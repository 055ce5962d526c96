//! A tree that is pinned to one snapshot and fetches what its cache lacks.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;

use brine_proto::Digest;
use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::file_index::FileIndex;
use crate::manifest::ManifestFile;
use crate::{
    BlobStore, Listing, Part, Seal, Tree, TreeError, TreeFile, check_readable_size, listed_environments, normalize,
    paths_below,
};

type Manifest = crate::Manifest<FileIndex>;
type Environment = crate::Environment<FileIndex>;

/// A larger file is fetched only when it is needed.
const PREFETCH_FILE_BYTES: u64 = 256 << 10;
/// How many bytes are prefetched with a missing file from its own top-level folder.
const FOLDER_BUDGET_BYTES: u64 = 16 << 20;
/// How many bytes are prefetched from the rest of the tree, which makes a small tree one round trip.
const ELSEWHERE_BUDGET_BYTES: u64 = 1 << 20;
/// Charged to the budgets for each file, so that tiny files are bounded in number too.
const FILE_OVERHEAD_BYTES: u64 = 256;

const MOST_OPENED_BYTES: usize = 16 << 20;

pub trait ContentSource: Send + Sync {
    /// The snapshot that the run is pinned to. It is asked for once, at first use.
    fn snapshot(&self) -> Result<Digest, TreeError>;

    /// Puts the contents into `cache`, in one round trip. Only the first is required; the rest are prefetched.
    fn fetch(&self, wanted: &[Digest], cache: &BlobStore) -> Result<(), TreeError>;
}

pub struct SnapshotTree<S> {
    source: S,
    cache: BlobStore,
    seal: Option<Arc<dyn Seal>>,
    /// The plain copies of sealed files that have been located, which are in memory only.
    copies: Mutex<HashMap<Digest, File>>,
    /// Small sealed files that have been read, and their total size. Pillar reads the same ones for each minion.
    opened: Mutex<(HashMap<Digest, Vec<u8>>, usize)>,
    manifest: Mutex<Option<Arc<Manifest>>>,
    /// The environments that the manifest abridges, once they have been read.
    wholes: Mutex<HashMap<Digest, Arc<Environment>>>,
    listings: Mutex<HashMap<String, Arc<Listing>>>,
    /// Content that has been seen in the cache or asked for, so that no miss looks at it again.
    considered: Mutex<HashSet<Digest>>,
    /// The content that has been found intact, if it is checked only once.
    verified: Option<Mutex<HashSet<Digest>>>,
}

impl<S: ContentSource> SnapshotTree<S> {
    pub fn new(source: S, cache: BlobStore) -> Self {
        let (copies, opened, manifest, wholes, listings, considered) = Default::default();
        Self { source, cache, seal: None, copies, opened, manifest, wholes, listings, considered, verified: None }
    }

    /// For a snapshot that was stored under `seal`.
    pub fn sealed(self, seal: Arc<dyn Seal>) -> Self {
        Self { seal: Some(seal), ..self }
    }

    /// For a tree whose files are located very often, and by nothing that could change them.
    pub fn verifying_once(self) -> Self {
        Self { verified: Some(Mutex::default()), ..self }
    }

    fn content(&self, digest: Digest, wanted: impl FnOnce() -> Vec<Digest>) -> Result<Vec<u8>, TreeError> {
        let Some(seal) = &self.seal else { return self.obtain(wanted, || self.cache.read(digest)) };
        if let Some(plain) = self.opened.lock().0.get(&digest) {
            return Ok(plain.clone());
        }
        let plain = seal.open(&self.obtain(wanted, || self.cache.read(digest))?);
        let plain =
            plain.ok_or_else(|| TreeError("the snapshot was encrypted with another master's secret".to_owned()))?;
        let (opened, total) = &mut *self.opened.lock();
        if *total + plain.len() <= MOST_OPENED_BYTES {
            *total += plain.len();
            opened.insert(digest, plain.clone());
        }
        Ok(plain)
    }

    fn plain_copy(&self, digest: Digest, content: &[u8]) -> io::Result<PathBuf> {
        let mut copy = File::from(memfd_create("pillar", MemfdFlags::CLOEXEC)?);
        copy.write_all(content)?;
        Ok(format!("/proc/{}/fd/{}", std::process::id(), self.copies.lock().entry(digest).or_insert(copy).as_raw_fd())
            .into())
    }

    fn manifest(&self) -> Result<Arc<Manifest>, TreeError> {
        let mut manifest = self.manifest.lock();
        if let Some(manifest) = &*manifest {
            return Ok(manifest.clone());
        }
        let snapshot = self.source.snapshot()?;
        let encoded = self.content(snapshot, || vec![snapshot])?;
        Ok(manifest.insert(Arc::new(Manifest::decode(&encoded)?)).clone())
    }

    fn obtain<T>(&self, wanted: impl FnOnce() -> Vec<Digest>, cached: impl Fn() -> Option<T>) -> Result<T, TreeError> {
        if let Some(found) = cached() {
            return Ok(found);
        }
        self.source.fetch(&wanted(), &self.cache)?;
        cached().ok_or_else(|| TreeError(format!("cannot read back from {}", self.cache.folder().display())))
    }

    /// `None` if there is no such environment. Unless `needs_all`, it may list only the files in its root.
    fn with_environment<T>(
        &self,
        name: &str,
        needs_all: bool,
        use_it: impl FnOnce(&Environment) -> Result<T, TreeError>,
    ) -> Result<Option<T>, TreeError> {
        let manifest = self.manifest()?;
        let Some(environment) = manifest.environment(name) else { return Ok(None) };
        if let Some(fault) = &environment.fault {
            return Err(TreeError(fault.clone()));
        }
        let Some(digest) = environment.whole.filter(|_| needs_all) else { return use_it(environment).map(Some) };
        let known = self.wholes.lock().get(&digest).cloned();
        let read = || Ok::<_, TreeError>(Arc::new(Environment::decode(&self.content(digest, || vec![digest])?)?));
        let whole = known.map_or_else(read, Ok)?;
        self.wholes.lock().insert(digest, whole.clone());
        use_it(&whole).map(Some)
    }

    /// Calls `use_file` with the file's entry and the list of what to fetch if it is not cached.
    fn with_file<T>(
        &self,
        environment: &str,
        path: &str,
        use_file: impl FnOnce(ManifestFile, &dyn Fn() -> Vec<Digest>) -> Result<T, TreeError>,
    ) -> Result<Option<T>, TreeError> {
        let Some(path) = normalize(path) else { return Ok(None) };
        let found = self.with_environment(environment, path.contains('/'), |environment| {
            if let Some(cause) = environment.unreadable.get(&path) {
                return Err(TreeError(format!("the master cannot read {path}: {cause}")));
            }
            let file = environment.files.get(&path);
            file.map(|&file| use_file(file, &|| self.with_neighbours(environment, &path, file.digest))).transpose()
        });
        Ok(found?.flatten())
    }

    fn with_neighbours(&self, environment: &Environment, path: &str, needed: Digest) -> Vec<Digest> {
        let top_folder = |path: &'_ str| path.find('/').map_or(0, |slash| slash + 1);
        let own_folder = &path[..top_folder(path)];
        let mut considered = self.considered.lock();
        considered.insert(needed);
        let mut wanted = vec![needed];
        let (mut near_budget, mut far_budget) = (FOLDER_BUDGET_BYTES, ELSEWHERE_BUDGET_BYTES);
        // From the file onwards first, since runs tend to go through a folder in order.
        let earlier = environment.files.iter().take_while(|(other, _)| *other < path);
        for (other, file) in environment.files.starting_at(path).chain(earlier) {
            let budget = if &other[..top_folder(other)] == own_folder { &mut near_budget } else { &mut far_budget };
            let cost = file.size.saturating_add(FILE_OVERHEAD_BYTES);
            if file.size <= PREFETCH_FILE_BYTES
                && cost <= *budget
                && considered.insert(file.digest)
                && !self.cache.contains(file.digest)
            {
                *budget -= cost;
                wanted.push(file.digest);
            }
        }
        wanted
    }
}

impl<S: ContentSource> Tree for SnapshotTree<S> {
    fn environments(&self) -> Result<Vec<String>, TreeError> {
        // A branch that was never pushed has no top file to merge, so it fails only the jobs that use its files.
        let is_listed = |(name, it): &&(String, Environment)| name == "base" || it.fault.is_none() || !it.is_from_git;
        Ok(listed_environments(self.manifest()?.environments.iter().filter(is_listed).map(|(name, _)| name)))
    }

    fn has_environment(&self, environment: &str) -> Result<bool, TreeError> {
        Ok(self.manifest()?.environment(environment).is_some())
    }

    fn is_from_git(&self, environment: &str) -> Result<bool, TreeError> {
        Ok(self.manifest()?.environment(environment).is_some_and(|found| found.is_from_git))
    }

    fn parts(&self) -> Result<Vec<Part>, TreeError> {
        Ok(self.manifest()?.parts.clone())
    }

    fn contains(&self, environment: &str, path: &str) -> Result<bool, TreeError> {
        Ok(self.with_file(environment, path, |_, _| Ok(()))?.is_some())
    }

    fn read(&self, environment: &str, path: &str) -> Result<Option<Vec<u8>>, TreeError> {
        self.with_file(environment, path, |file, wanted| {
            check_readable_size(path, file.size)?;
            self.content(file.digest, wanted)
        })
    }

    fn locate(&self, environment: &str, path: &str) -> Result<Option<TreeFile>, TreeError> {
        self.with_file(environment, path, |file, wanted| {
            let local_path = if self.seal.is_some() {
                let copy = self.plain_copy(file.digest, &self.content(file.digest, wanted)?);
                copy.map_err(|error| TreeError(format!("cannot make a copy of {path}: {error}")))?
            } else {
                if !self.verified.as_ref().is_some_and(|verified| verified.lock().contains(&file.digest)) {
                    self.obtain(wanted, || self.cache.verify(file.digest).then_some(()))?;
                    self.verified.iter().for_each(|verified| _ = verified.lock().insert(file.digest));
                }
                self.cache.path(file.digest)
            };
            Ok(TreeFile { local_path, size: file.size, mode: file.mode })
        })
    }

    fn listing(&self, name: &str) -> Result<Arc<Listing>, TreeError> {
        let listing = self.with_environment(name, true, |environment| {
            let list = || Listing {
                files: environment
                    .files
                    .iter()
                    .map(|(path, _)| path.to_owned())
                    .chain(environment.unreadable.keys().cloned())
                    .collect(),
                folders: environment.folders.clone(),
                links: environment.links.clone(),
            };
            Ok(self.listings.lock().entry(name.to_owned()).or_insert_with(|| Arc::new(list())).clone())
        });
        Ok(listing?.unwrap_or_default())
    }

    fn files_below(&self, name: &str, folder: &str) -> Result<Vec<String>, TreeError> {
        let paths = self.with_environment(name, true, |environment| {
            let below = paths_below(folder);
            let files = environment.files.starting_at(&below.start).map(|(path, _)| path.to_owned());
            let unreadable = environment.unreadable.range(below.clone()).map(|(path, _)| path.clone());
            Ok(files.take_while(|path| *path < below.end).chain(unreadable).collect())
        });
        Ok(paths?.unwrap_or_default())
    }
}

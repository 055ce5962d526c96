//! Stores the files of a commit as an environment.

use std::collections::{BTreeMap, HashMap};

use brine_config::Place;
use brine_host::{Error, Result, fail};
use brine_proto::{Digest, glob};
use brine_tree::{ContentStore, Environment, MAX_READ_BYTES, ManifestFile, is_never_served};

use crate::links;
use crate::repository::Repository;

/// Git hands a file over whole, so a larger one is not served.
const MAX_FILE_BYTES: u64 = 256 << 20;
/// Files are read in batches of about this size.
const BATCH_BYTES: u64 = 16 << 20;
const BATCH_FILES: usize = 10_000;
const MAX_LINK_BYTES: u64 = 4096;

pub(crate) enum Entry {
    Folder,
    File(Blob),
    Link(String),
}

#[derive(Clone)]
pub(crate) struct Blob {
    id: String,
    size: u64,
    is_executable: bool,
}

/// Which of a commit's files are served, and where.
pub struct Selection<'a> {
    pub place: &'a Place,
    /// Folders of the repository that are left out, even where a link leads into them.
    pub hidden: Vec<&'a str>,
    /// Globs on paths below the root.
    pub ignored: &'a [String],
}

/// Reads each file once, however many commits have it.
pub struct Importer<'a> {
    repository: &'a Repository,
    content: &'a ContentStore,
    stored: HashMap<String, Digest>,
}

impl<'a> Importer<'a> {
    pub fn new(repository: &'a Repository, content: &'a ContentStore) -> Self {
        Self { repository, content, stored: HashMap::new() }
    }

    pub fn import(&mut self, commit: &str, selection: &Selection<'_>) -> Result<Environment> {
        let entries = self.entries(commit)?;
        let is_served = |path: &str| {
            !selection.ignored.iter().any(|pattern| glob::matches(pattern, path))
                && !path.split('/').any(is_never_served)
        };
        let found = links::walk(&entries, &selection.place.root, &selection.hidden, &is_served)?;
        let limit = if self.content.seal.is_some() { MAX_READ_BYTES } else { MAX_FILE_BYTES };
        let (files, too_large): (Vec<_>, Vec<_>) = found.files.into_iter().partition(|(_, blob)| blob.size <= limit);
        self.store(files.iter().map(|(_, blob)| *blob))?;
        let file = |(path, blob): (String, &Blob)| {
            let mode = if blob.is_executable { 0o755 } else { 0o644 };
            (path, ManifestFile { digest: self.stored[&blob.id], size: blob.size, mode })
        };
        let environment = Environment {
            files: files.into_iter().map(file).collect(),
            folders: found.folders,
            links: found.links,
            unreadable: too_large
                .into_iter()
                .map(|(path, _)| (path, format!("it is over {} MiB", limit >> 20)))
                .collect(),
            is_from_git: true,
            ..Environment::default()
        };
        Ok(environment.mounted_at(&selection.place.mountpoint))
    }

    /// Submodules are left out. So are names that no SLS file could give, and those that would leave their folder.
    fn entries(&self, commit: &str) -> Result<BTreeMap<String, Entry>> {
        let listing =
            self.repository.read(&["ls-tree", "-r", "-t", "-l", "-z", "--full-tree", commit], String::new())?;
        let (mut entries, mut links) = (BTreeMap::new(), Vec::new());
        for line in listing.split(|byte| *byte == 0).filter_map(|line| str::from_utf8(line).ok()) {
            let Some((details, path)) = line.split_once('\t') else { continue };
            let [mode, kind, id, size] = details.split_whitespace().collect::<Vec<_>>()[..] else { continue };
            let blob = Blob { id: id.to_owned(), size: size.parse().unwrap_or(0), is_executable: mode == "100755" };
            match (kind, mode) {
                _ if brine_tree::normalize(path).as_deref() != Some(path) => {}
                ("tree", _) => drop(entries.insert(path.to_owned(), Entry::Folder)),
                ("blob", "120000") => links.extend((blob.size <= MAX_LINK_BYTES).then(|| (path.to_owned(), blob))),
                ("blob", _) => drop(entries.insert(path.to_owned(), Entry::File(blob))),
                _ => {}
            }
        }
        for batch in links.chunks(BATCH_FILES) {
            let targets = self.read(&batch.iter().map(|(_, blob)| blob).collect::<Vec<_>>())?;
            let link = |target: Vec<u8>| Entry::Link(String::from_utf8_lossy(&target).into_owned());
            entries.extend(batch.iter().map(|(path, _)| path.clone()).zip(targets.into_iter().map(link)));
        }
        Ok(entries)
    }

    fn store<'b>(&mut self, blobs: impl Iterator<Item = &'b Blob>) -> Result<()> {
        let new: BTreeMap<_, _> =
            blobs.filter(|blob| !self.stored.contains_key(&blob.id)).map(|blob| (&blob.id, blob)).collect();
        let mut new = new.into_values().peekable();
        while new.peek().is_some() {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while let Some(blob) = new.next_if(|_| bytes < BATCH_BYTES && batch.len() < BATCH_FILES) {
                bytes += blob.size;
                batch.push(blob);
            }
            for (blob, content) in batch.iter().zip(self.read(&batch)?) {
                let digest =
                    self.content.put(content).map_err(|error| Error::from(self.content.cannot_store(&error)))?;
                self.stored.insert(blob.id.clone(), digest);
            }
        }
        Ok(())
    }

    fn read(&self, blobs: &[&Blob]) -> Result<Vec<Vec<u8>>> {
        let ids = blobs.iter().map(|blob| blob.id.clone() + "\n").collect();
        let output = self.repository.read(&["cat-file", "--batch"], ids)?;
        let mut rest = &output[..];
        let next = |blob: &&Blob| {
            let after_header = rest.strip_prefix(format!("{} blob {}\n", blob.id, blob.size).as_bytes());
            let Some((content, [b'\n', after @ ..])) =
                after_header.and_then(|it| it.split_at_checked(blob.size as usize))
            else {
                fail!("git cannot read the object {}", blob.id)
            };
            rest = after;
            Ok(content.to_vec())
        };
        blobs.iter().map(next).collect()
    }
}

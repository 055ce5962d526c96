//! The files that `salt://` names.
//!
//! Renderers, the compiler and states read a [`Tree`]. The caller chooses whether it is a [`FolderTree`] or a
//! [`SnapshotTree`], which a master makes with a [`Snapshotter`]. This crate knows no network and no SLS syntax.

mod blobs;
mod content;
mod file_index;
mod folders;
mod large;
mod manifest;
mod memory;
mod part;
mod scan;
mod sentinel;
mod snapshot;
mod snapshotter;
mod survey;
mod writers;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

pub use blobs::{BlobStore, PartialBlob};
pub use content::ContentStore;
pub use folders::{FolderTree, Roots, is_never_served};
pub use large::LargeFiles;
pub use manifest::{Environment, Manifest, ManifestFile};
pub use memory::MemoryTree;
pub use part::Part;
pub use scan::scan_once;
pub use snapshot::{ContentSource, SnapshotTree};
pub use snapshotter::{Snapshot, SnapshotTimes, Snapshotter};
pub use survey::Source;

/// The largest file that [`Tree::read`] loads into memory. Larger ones are streamed from [`Tree::locate`].
pub const MAX_READ_BYTES: u64 = 64 << 20;

/// An environment of this name stands in for each one that a tree does not have.
pub const ANY_ENVIRONMENT: &str = "__env__";

/// Paths are relative to the root and use `/`. One that would leave the root is absent.
pub trait Tree: Send + Sync {
    /// The names of the environments, in configured order.
    fn environments(&self) -> Result<Vec<String>, TreeError>;

    /// This also holds for an environment that is not listed, if [`ANY_ENVIRONMENT`] stands in for it.
    fn has_environment(&self, environment: &str) -> Result<bool, TreeError> {
        Ok(self.environments()?.iter().any(|name| name == environment))
    }

    /// Whether some of an environment's files come from a branch, a tag or a commit.
    fn is_from_git(&self, _environment: &str) -> Result<bool, TreeError> {
        Ok(false)
    }

    /// The trees that are kept inside this one.
    fn parts(&self) -> Result<Vec<Part>, TreeError> {
        Ok(Vec::new())
    }

    /// Whether `path` is a file. Fetches no content.
    fn contains(&self, environment: &str, path: &str) -> Result<bool, TreeError>;

    /// A whole file; `None` if there is none.
    fn read(&self, environment: &str, path: &str) -> Result<Option<Vec<u8>>, TreeError>;

    /// A file as a local path to stream from; `None` if there is none.
    fn locate(&self, environment: &str, path: &str) -> Result<Option<TreeFile>, TreeError>;

    /// Where a script is to look for the files beside it.
    fn script_path(&self, environment: &str, path: &str) -> Result<Option<PathBuf>, TreeError> {
        Ok(self.locate(environment, path)?.map(|file| file.local_path))
    }

    /// Everything in an environment; empty for an unknown one.
    fn listing(&self, environment: &str) -> Result<Arc<Listing>, TreeError>;

    /// The paths of the files in a top-level folder, at any depth.
    fn files_below(&self, environment: &str, folder: &str) -> Result<Vec<String>, TreeError> {
        Ok(self.listing(environment)?.files.range(paths_below(folder)).cloned().collect())
    }
}

/// Encrypts the content of a snapshot that only the master may read. Equal content must come out equal.
pub trait Seal: Send + Sync {
    fn seal(&self, plain: Vec<u8>) -> Vec<u8>;

    /// `None` if it was not sealed with this key.
    fn open(&self, sealed: &[u8]) -> Option<Vec<u8>>;
}

#[derive(Clone, Debug)]
pub struct TreeFile {
    /// For reading only.
    pub local_path: PathBuf,
    pub size: u64,
    /// The permission bits of the original.
    pub mode: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// Links are followed, so a link to a file is here too.
    pub files: BTreeSet<String>,
    pub folders: BTreeSet<String>,
    /// Each symbolic link and its target as written.
    pub links: BTreeMap<String, String>,
}

/// The tree could not be read. An absent file is not an error.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct TreeError(pub String);

impl TreeError {
    fn io(path: &std::path::Path, cause: &std::io::Error) -> Self {
        Self(format!("cannot read {}: {cause}", path.display()))
    }
}

/// The names to list. `base` is among them if [`ANY_ENVIRONMENT`] stands in for it.
fn listed_environments<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    let names = names.filter(|name| !name.contains(part::SEPARATOR));
    let names: indexmap::IndexSet<&str> =
        names.map(|name| if name == ANY_ENVIRONMENT { "base" } else { name }).collect();
    names.into_iter().map(str::to_owned).collect()
}

fn paths_below(folder: &str) -> std::ops::Range<String> {
    // `0` is the character after `/`.
    format!("{folder}/")..format!("{folder}0")
}

/// `path` without empty, `.` and `..` parts; `None` if it would leave the root.
pub fn normalize(path: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            name if name.contains('\0') => return None,
            name => parts.push(name),
        }
    }
    Some(parts.join("/"))
}

fn check_readable_size(path: &str, size: u64) -> Result<(), TreeError> {
    if size > MAX_READ_BYTES {
        return Err(TreeError(format!("{path} is larger than the {} MiB that can be rendered", MAX_READ_BYTES >> 20)));
    }
    Ok(())
}

//! What a snapshot holds. The hash of its encoding is the snapshot's name.

use std::collections::{BTreeMap, BTreeSet};

use brine_proto::{Digest, frame};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::part::{Part, SEPARATOR};
use crate::{ANY_ENVIRONMENT, TreeError};

const FORMAT: u32 = 1;

type Files = BTreeMap<String, ManifestFile>;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest<F = Files> {
    format: u32,
    pub environments: Vec<(String, Environment<F>)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Environment<F = Files> {
    pub files: F,
    pub folders: BTreeSet<String>,
    pub links: BTreeMap<String, String>,
    /// Files that the master could not read, and why. Only a run that needs one fails.
    pub unreadable: BTreeMap<String, String>,
    /// Why the environment is incomplete. Every use of it fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_from_git: bool,
    /// Where the whole environment is stored, if this one lists only the files in its root. A run then pays little for
    /// the branches and tags of which it reads only the top file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub whole: Option<Digest>,
}

/// Encoded as a tuple, since a tree may have very many.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(Digest, u64, u32)", into = "(Digest, u64, u32)")]
pub struct ManifestFile {
    pub digest: Digest,
    pub size: u64,
    pub mode: u32,
}

impl From<(Digest, u64, u32)> for ManifestFile {
    fn from((digest, size, mode): (Digest, u64, u32)) -> Self {
        Self { digest, size, mode }
    }
}

impl From<ManifestFile> for (Digest, u64, u32) {
    fn from(file: ManifestFile) -> Self {
        (file.digest, file.size, file.mode)
    }
}

fn unknown_format() -> TreeError {
    TreeError("the snapshot is in a format that this release cannot read".to_owned())
}

impl Manifest {
    pub fn new(environments: Vec<(String, Environment)>) -> Self {
        Self { format: FORMAT, environments, parts: Vec::new() }
    }

    /// Each file that is listed here, with its environment and path.
    pub fn files(&self) -> impl Iterator<Item = (&str, &str, &ManifestFile)> {
        self.environments.iter().flat_map(|(name, environment)| {
            environment.files.iter().map(move |(path, file)| (name.as_str(), path.as_str(), file))
        })
    }
}

impl<F: DeserializeOwned> Manifest<F> {
    pub fn decode(bytes: &[u8]) -> Result<Self, TreeError> {
        frame::from_bytes(bytes).ok().filter(|manifest: &Self| manifest.format == FORMAT).ok_or_else(unknown_format)
    }

    /// The environment of that name, or else the one that stands in for all others.
    pub fn environment(&self, name: &str) -> Option<&Environment<F>> {
        let named = |name: &str| self.environments.iter().find(|(known, _)| known == name).map(|(_, found)| found);
        let prefix = name.find(SEPARATOR).map_or("", |end| &name[..=end]);
        named(name).or_else(|| named(&format!("{prefix}{ANY_ENVIRONMENT}")))
    }
}

impl<F: DeserializeOwned> Environment<F> {
    pub fn decode(bytes: &[u8]) -> Result<Self, TreeError> {
        frame::from_bytes(bytes).map_err(|_| unknown_format())
    }
}

impl Environment {
    pub fn has_file(&self, path: &str) -> bool {
        self.files.contains_key(path) || self.unreadable.contains_key(path)
    }

    /// Adds what `lower` has at the paths that are still free.
    pub fn underlay(&mut self, lower: &Self) {
        for (path, target) in &lower.links {
            if !self.has_file(path) && !self.folders.contains(path) {
                self.links.entry(path.clone()).or_insert_with(|| target.clone());
            }
        }
        for (path, file) in &lower.files {
            if !self.has_file(path) {
                self.files.insert(path.clone(), *file);
            }
        }
        for (path, cause) in &lower.unreadable {
            if !self.has_file(path) {
                self.unreadable.insert(path.clone(), cause.clone());
            }
        }
        self.folders.extend(lower.folders.iter().cloned());
        self.fault = self.fault.take().or_else(|| lower.fault.clone());
        self.is_from_git |= lower.is_from_git;
    }

    /// The same files, below the folder `mountpoint`.
    pub fn mounted_at(self, mountpoint: &str) -> Self {
        if mountpoint.is_empty() {
            return self;
        }
        let below = |path: String| format!("{mountpoint}/{path}");
        let above = mountpoint.match_indices('/').map(|(end, _)| &mountpoint[..end]).chain([mountpoint]);
        Self {
            files: self.files.into_iter().map(|(path, file)| (below(path), file)).collect(),
            folders: self.folders.into_iter().map(below).chain(above.map(str::to_owned)).collect(),
            links: self.links.into_iter().map(|(path, target)| (below(path), target)).collect(),
            unreadable: self.unreadable.into_iter().map(|(path, cause)| (below(path), cause)).collect(),
            ..self
        }
    }

    /// Only the files in the root, for an environment that is stored as `whole`.
    pub fn abridged(mut self, whole: Digest) -> Self {
        self.files.retain(|path, _| !path.contains('/'));
        self.unreadable.retain(|path, _| !path.contains('/'));
        Self { folders: BTreeSet::new(), links: BTreeMap::new(), whole: Some(whole), ..self }
    }
}

//! What a snapshot holds. The hash of its encoding is the snapshot's name.

use std::collections::{BTreeMap, BTreeSet};

use brine_proto::{Digest, frame};
use serde::{Deserialize, Serialize};

use crate::TreeError;

const FORMAT: u32 = 1;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    pub(crate) environments: Vec<(String, Environment)>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Environment {
    pub(crate) files: BTreeMap<String, ManifestFile>,
    pub(crate) folders: BTreeSet<String>,
    pub(crate) links: BTreeMap<String, String>,
    /// Files that the master could not read, and why. Only a run that needs one fails.
    pub(crate) unreadable: BTreeMap<String, String>,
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

impl Manifest {
    pub(crate) fn new(environments: Vec<(String, Environment)>) -> Self {
        Self { format: FORMAT, environments }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, TreeError> {
        let manifest = frame::from_bytes(bytes).ok().filter(|manifest: &Self| manifest.format == FORMAT);
        manifest.ok_or_else(|| TreeError("the snapshot is in a format that this release cannot read".to_owned()))
    }

    /// Each file with its environment and path.
    pub fn files(&self) -> impl Iterator<Item = (&str, &str, &ManifestFile)> {
        self.environments.iter().flat_map(|(name, environment)| {
            environment.files.iter().map(move |(path, file)| (name.as_str(), path.as_str(), file))
        })
    }

    pub(crate) fn environment(&self, name: &str) -> Option<&Environment> {
        self.environments.iter().find(|(known, _)| known == name).map(|(_, environment)| environment)
    }
}

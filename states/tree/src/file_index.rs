//! An environment's files as a job reads them. A job looks up few, so all the paths share one allocation.

use std::fmt;
use std::ops::Range;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};

use crate::manifest::ManifestFile;

/// In the order of their paths, which is the order in which a manifest lists them.
#[derive(Default)]
pub(crate) struct FileIndex {
    paths: String,
    files: Vec<(Range<usize>, ManifestFile)>,
}

impl FileIndex {
    /// The files from `path` onwards.
    pub(crate) fn starting_at(&self, path: &str) -> impl Iterator<Item = (&str, &ManifestFile)> {
        let first = self.files.partition_point(|(range, _)| self.paths[range.clone()] < *path);
        self.files[first..].iter().map(|(range, file)| (&self.paths[range.clone()], file))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &ManifestFile)> {
        self.starting_at("")
    }

    pub(crate) fn get(&self, path: &str) -> Option<&ManifestFile> {
        self.starting_at(path).next().filter(|(found, _)| *found == path).map(|(_, file)| file)
    }
}

impl<'de> Deserialize<'de> for FileIndex {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for FileIndex {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a mapping of paths to files")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((path, file)) = entries.next_entry::<&str, ManifestFile>()? {
            let start = self.paths.len();
            self.paths.push_str(path);
            self.files.push((start..self.paths.len(), file));
        }
        Ok(self)
    }
}

//! Where on the host it shows that a state may no longer hold.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Watch {
    pub path: PathBuf,
    pub extent: Extent,
}

/// How much of a path matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Extent {
    /// Whether it is there, its owner and its mode.
    Entry,
    Content,
    /// All that is below it too.
    Tree,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Watched {
    /// What belongs to this state, and to few others.
    pub own: Vec<Watch>,
    /// What it shares with all states of its kind, such as the package database.
    pub shared: Vec<Watch>,
    /// Whether it may come to hold a while after the last sign of a change, as a service that is starting does.
    pub settles_slowly: bool,
}

impl Watch {
    pub fn new(path: impl AsRef<Path>, extent: Extent) -> Self {
        Self { path: path.as_ref().components().collect(), extent }
    }
}

impl Watched {
    pub fn sharing(files: &[&str]) -> Self {
        Self { shared: files.iter().map(|file| Watch::new(file, Extent::Content)).collect(), ..Self::default() }
    }

    pub fn all(&self) -> impl Iterator<Item = &Watch> {
        self.own.iter().chain(&self.shared)
    }
}

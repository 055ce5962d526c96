//! The plain data that passes between the lifecycle and a state.

use brine_host::Result;
use brine_proto::Map;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

/// One state of a run.
#[derive(Clone, Debug, Default)]
pub struct StateCall {
    pub id: String,
    pub sls: String,
    /// `name` and the function's own arguments, with slots resolved. Of the lifecycle's arguments, only those that
    /// [`StateFunction::owns`](crate::state::StateFunction::owns) claims are here.
    pub arguments: Map,
    /// The states that require or watch this one. `file.accumulated` supplies text to them.
    pub dependants: Neighbours,
    /// The states that this one requires or watches.
    pub dependencies: Neighbours,
    /// In a dry run: whether an earlier state would have changed something, so that what is missing now may be
    /// there by the time that this state runs. Always false in a real run.
    pub earlier_changes_pending: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Neighbour {
    pub id: String,
    pub module: String,
    pub function: String,
    pub name: String,
}

/// Neighbours in several lists, so that the states of a large file can share one.
#[derive(Clone, Debug, Default)]
pub struct Neighbours(pub Vec<Arc<[Neighbour]>>);

impl Neighbours {
    pub fn all(&self) -> impl Iterator<Item = &Neighbour> {
        self.0.iter().flat_map(|list| list.iter())
    }
}

/// Something that two states must not use at once.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Resource {
    PackageManager,
    UserDatabase,
    Path(PathBuf),
    /// Anything else, worded for "waiting for ...": "the service nginx".
    Named(String),
}

/// The resource's name in a lock, and in "waiting for ...".
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PackageManager => f.write_str("the package manager"),
            Self::UserDatabase => f.write_str("the user database"),
            Self::Path(path) => path.components().collect::<PathBuf>().display().fmt(f),
            Self::Named(name) => f.write_str(name),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// `None` is "would change".
    pub result: Option<bool>,
    pub changes: Map,
    pub comment: String,
    /// The state must still react to `watch` despite these changes, as when a running service was only enabled.
    pub still_reacts: bool,
    /// Warnings from running the state. Only an extension gives any at this stage.
    pub warnings: Vec<String>,
    /// The Salt that ran the state, if one did.
    pub served_by: Option<String>,
}

impl Outcome {
    pub fn unchanged(comment: impl Into<String>) -> Self {
        Self::changed(comment, Map::new())
    }

    pub fn changed(comment: impl Into<String>, changes: Map) -> Self {
        Self { result: Some(true), changes, comment: comment.into(), ..Self::default() }
    }

    pub fn pending(comment: impl Into<String>, changes: Map) -> Self {
        Self { result: None, ..Self::changed(comment, changes) }
    }

    pub fn failed(comment: impl Into<String>) -> Self {
        Self { result: Some(false), ..Self::unchanged(comment) }
    }

    /// The changes, for an execution function that does a state's work.
    pub(crate) fn into_changes(self) -> Result<Map> {
        if self.result == Some(true) { Ok(self.changes) } else { Err(brine_host::Error::new(self.comment)) }
    }

    /// Whether the state changed something, or would.
    pub fn has_changes(&self) -> bool {
        self.result.is_none() || !self.changes.is_empty()
    }
}

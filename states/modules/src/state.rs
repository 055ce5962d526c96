//! A state function as the lifecycle sees it: prepare, plan, then predict or apply.

use std::path::PathBuf;

use brine_proto::Map;

use crate::{Context, Result};

/// One state of a run.
#[derive(Clone, Debug, Default)]
pub struct StateCall {
    pub id: String,
    pub sls: String,
    /// `name` and the function's own arguments, with slots resolved. Of the lifecycle's arguments, only those that
    /// [`StateFunction::owns`] claims are here.
    pub arguments: Map,
    /// The states that require or watch this one. `file.accumulated` feeds them, and `file.directory` is spared by
    /// the `clean` of one.
    pub dependants: Vec<Neighbour>,
    /// The states that this one requires or watches.
    pub dependencies: Vec<Neighbour>,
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

/// Something that two states must not use at once.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Resource {
    PackageManager,
    UserDatabase,
    Path(PathBuf),
    /// Anything else, worded for "waiting for ...": "the service nginx".
    Named(String),
}

pub trait StateFunction: Send + Sync {
    /// `file.managed`
    fn name(&self) -> &str;

    /// Whether the function gives its own meaning to an argument that is otherwise the lifecycle's, as `file.managed`
    /// does to `check_cmd` and `cmd.run` to `timeout`.
    fn owns(&self, argument: &str) -> bool;

    /// Whether the function is given an argument that the lifecycle acts on too.
    fn shares(&self, _argument: &str) -> bool {
        false
    }

    /// Turns the arguments into types, without looking at the host.
    fn prepare(&self, call: &StateCall, strict: bool) -> Result<Prepared>;
}

pub struct Prepared {
    pub state: Box<dyn PreparedState>,
    pub warnings: Vec<String>,
}

pub trait PreparedState: Send + Sync {
    fn resources(&self) -> Vec<Resource>;

    /// Checks the host and decides what to do. Changes nothing.
    fn plan(&self, context: &Context) -> Result<Box<dyn Plan + '_>>;

    /// What is wrong with the state's files in the tree, its templates and its pillar keys. It looks at no host.
    fn check_inputs(&self, _context: &Context) -> Vec<crate::Error> {
        Vec::new()
    }

    /// Whether the function has a reaction to `watch` and `listen`. Without one, `watch` is `require`.
    fn reacts(&self) -> bool;

    /// Plans that reaction. Under `watch` it is called only when [`PreparedState::plan`] found nothing to change or
    /// its outcome has [`Outcome::still_reacts`]. `triggers` are the watched states that changed.
    fn plan_reaction(&self, context: &Context, triggers: &[Neighbour]) -> Result<Box<dyn Plan + '_>>;
}

pub trait Plan {
    /// Whether it is certain that applying the plan would change nothing.
    fn is_empty(&self) -> bool {
        false
    }

    /// What a dry run reports. Only an opaque state, such as a `stateful` command, does any work here.
    fn predict(self: Box<Self>, context: &Context) -> Outcome;

    /// Makes the changes, and reports those that happened even when a later one fails.
    fn apply(self: Box<Self>, context: &Context) -> Outcome;
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// `None` is "would change".
    pub result: Option<bool>,
    pub changes: Map,
    pub comment: String,
    /// The changes do not stand in for a reaction to `watch`: a running service was only enabled, say.
    pub still_reacts: bool,
    /// Only an extension has them this late.
    pub warnings: Vec<String>,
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
        if self.result == Some(true) { Ok(self.changes) } else { Err(crate::Error::new(self.comment)) }
    }

    /// Whether the state changed something, or would.
    pub fn has_changes(&self) -> bool {
        self.result.is_none() || !self.changes.is_empty()
    }
}

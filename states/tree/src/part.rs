//! A tree that is kept inside another's snapshot, as each repository of the `git` pillar is inside the pillar's.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Listing, Tree, TreeError, TreeFile};

/// Comes between a part's number and the name of its environment. No branch can have it in its name.
pub(crate) const SEPARATOR: char = '\u{1f}';

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// Unique within the snapshot.
    pub number: usize,
    /// The position of its source in `ext_pillar`.
    pub source: usize,
    /// The repository, as it may be shown.
    pub remote: String,
    /// Whether a job uses only the environment that it asks for, rather than all of them.
    pub follows_job: bool,
    pub environments: Vec<String>,
}

impl Part {
    /// The name under which the outer tree has one of this part's environments.
    pub fn outer_name(&self, environment: &str) -> String {
        format!("{}{SEPARATOR}{environment}", self.number)
    }

    pub fn within(self, outer: Arc<dyn Tree>) -> Arc<dyn Tree> {
        Arc::new(PartTree { part: self, outer })
    }
}

struct PartTree {
    part: Part,
    outer: Arc<dyn Tree>,
}

impl Tree for PartTree {
    fn environments(&self) -> Result<Vec<String>, TreeError> {
        Ok(self.part.environments.clone())
    }

    fn has_environment(&self, environment: &str) -> Result<bool, TreeError> {
        self.outer.has_environment(&self.part.outer_name(environment))
    }

    fn is_from_git(&self, environment: &str) -> Result<bool, TreeError> {
        self.outer.is_from_git(&self.part.outer_name(environment))
    }

    fn contains(&self, environment: &str, path: &str) -> Result<bool, TreeError> {
        self.outer.contains(&self.part.outer_name(environment), path)
    }

    fn read(&self, environment: &str, path: &str) -> Result<Option<Vec<u8>>, TreeError> {
        self.outer.read(&self.part.outer_name(environment), path)
    }

    fn locate(&self, environment: &str, path: &str) -> Result<Option<TreeFile>, TreeError> {
        self.outer.locate(&self.part.outer_name(environment), path)
    }

    fn listing(&self, environment: &str) -> Result<Arc<Listing>, TreeError> {
        self.outer.listing(&self.part.outer_name(environment))
    }
}

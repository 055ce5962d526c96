//! The commits that a job's trees were made of.

use serde::{Deserialize, Serialize};

use crate::duration::describe;

/// What one entry of `gitfs_remotes` or of the `git` pillar served.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    /// It holds no credentials.
    pub url: String,
    pub is_pillar: bool,
    /// When a fetch last succeeded, in microseconds since the Unix epoch.
    pub fetched_us: Option<i64>,
    /// Why the commits may not be the repository's latest.
    pub problem: Option<String>,
    pub commits: Vec<Commit>,
    /// The master's folders had files for the same tree, so a state need not have come from the commits.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_beside_folders: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    /// `__env__` stands for every environment that the remote has nothing else for.
    pub environment: String,
    /// The branch or tag, or the commit as it was configured.
    pub reference: String,
    pub id: String,
}

impl Commit {
    pub fn short_id(&self) -> &str {
        self.id.get(..12).unwrap_or(&self.id)
    }
}

impl Remote {
    /// The commit that an environment got from this remote.
    pub fn commit_of(&self, environment: &str) -> Option<&Commit> {
        let named = |name| self.commits.iter().find(|commit| commit.environment == name);
        named(environment).or_else(|| named("__env__"))
    }

    /// How long before `at_us` it was fetched, to the second.
    pub fn age(&self, at_us: i64) -> Option<String> {
        let seconds = at_us.saturating_sub(self.fetched_us?).max(0).unsigned_abs() / 1_000_000;
        Some(describe(std::time::Duration::from_secs(seconds)))
    }

    /// A sentence for each repository that is stale, however often it is among `remotes`.
    pub fn warnings(remotes: &[Self], at_us: i64) -> Vec<String> {
        let sentences = remotes.iter().filter_map(|remote| remote.staleness(at_us));
        sentences.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// A sentence that says how stale the remote is and why, if it is.
    pub fn staleness(&self, at_us: i64) -> Option<String> {
        let (url, problem) = (&self.url, self.problem.as_ref()?);
        Some(match self.age(at_us) {
            Some(age) => format!("{url} may be out of date, and was last fetched {age} ago: {problem}"),
            None => format!("{url} has never been fetched: {problem}"),
        })
    }
}

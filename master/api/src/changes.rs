//! What jobs have changed on hosts.

use brine_proto::job::{JobSpec, StateResult};
use brine_proto::{JobId, MinionId};
use serde::{Deserialize, Serialize};

use crate::jobs::TargetExpression;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeFilter {
    pub target: Option<TargetExpression>,
    pub since_us: Option<i64>,
    /// A glob on paths. A folder stands for all that is in it.
    pub path: Option<String>,
    /// A glob on a state's ID, SLS or function.
    pub state: Option<String>,
    pub user: Option<String>,
    /// Only jobs that are older than this one.
    pub before: Option<JobId>,
    /// No further job is searched once this many changes are found.
    pub limit: u32,
}

/// The changes that one job has made.
#[derive(Debug, Serialize, Deserialize)]
pub struct JobChanges {
    pub spec: JobSpec,
    pub changes: Vec<HostChange>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HostChange {
    pub minion: MinionId,
    pub at_us: i64,
    pub has_failed: bool,
    /// `None` stands for a function such as `cmd.run`, which may have changed anything and does not say what.
    pub state: Option<StateResult>,
}

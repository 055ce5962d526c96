//! What the `salt.*` states need of the master that runs them.

use std::collections::HashSet;
use std::time::Duration;

use brine_host::Result;
use brine_proto::job::{Rollout, Share, Status};
use brine_proto::target::TargetKind;
use brine_proto::{Arguments, JobId, Map, MinionId, Value};
use serde::{Deserialize, Serialize};

use crate::context::Context;

pub trait Orchestrator {
    /// Whether some accepted minion matches.
    fn has_match(&self, kind: TargetKind, target: &str) -> Result<bool>;

    /// Starts the job and waits for its end. If the step is stopped, so is the job.
    fn run_job(&self, context: &Context, job: ChildJob) -> Result<(JobId, Vec<Part>)>;

    fn is_connected(&self, minion: &MinionId) -> bool;

    /// The next events after `position`, which is advanced and starts as `None`. Returns `None` if there are no more
    /// yet.
    fn next_events(&self, position: &mut Option<u64>) -> Result<Option<Vec<FleetEvent>>>;

    /// The positions of the events that have ended a wait of this orchestration.
    fn used_events(&self) -> HashSet<u64>;

    fn use_events(&self, context: &Context, positions: Vec<u64>) -> Result<()>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChildJob {
    pub target: String,
    pub kind: TargetKind,
    pub function: String,
    pub arguments: Arguments,
    pub rollout: Rollout,
    pub subset: Option<Share>,
    pub time_limit: Option<Duration>,
    /// The minions whose failure does not count against its rollout.
    pub excused: Vec<String>,
}

/// One minion's part in a step's job.
#[derive(Debug, Serialize, Deserialize)]
pub struct Part {
    pub minion: MinionId,
    pub status: Status,
    /// Whether a state changed something, or would.
    pub changed: bool,
    /// The minion's return. In a large job, this only says where to find it.
    pub returned: Value,
    pub returned_false: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FleetEvent {
    pub position: u64,
    /// The id of the session that it came over.
    pub origin: MinionId,
    pub tag: String,
    pub data: Map,
}

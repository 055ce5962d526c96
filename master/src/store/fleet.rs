//! What the store keeps about minions, rollouts, schedules and drift. Each can be taken up again from this alone.

use brine_proto::job::Status;
use brine_proto::{JobId, MinionId};
use serde::{Deserialize, Serialize};

/// One minion's place in a rollout.
#[derive(Clone, Debug)]
pub struct Turn {
    pub minion: MinionId,
    pub status: Status,
    /// Whether the rollout has let it have the job.
    pub released: bool,
    /// The job's age when the minion's ending was stored.
    pub ended_us: Option<u64>,
    pub kill_requested: bool,
    pub returned_false: bool,
}

/// How far a schedule has got.
#[derive(Clone, Debug)]
pub struct ScheduleMark {
    pub name: String,
    /// Its next time is the first after this.
    pub after_us: i64,
    /// The latest job that it started.
    pub jid: Option<JobId>,
}

/// What a minion's latest highstate, real or dry, has shown.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Convergence {
    pub verdict: Verdict,
    pub jid: JobId,
    pub checked_us: i64,
    /// When a highstate last succeeded and left nothing to change.
    pub converged_us: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Converged,
    /// A dry run found something to change.
    Drifted,
    Failed,
}

impl Verdict {
    pub const ALL: [Self; 3] = [Self::Converged, Self::Drifted, Self::Failed];

    /// `None` if the minion never ran it.
    pub fn of(status: Status, has_pending_changes: bool) -> Option<Self> {
        match status {
            Status::Succeeded if has_pending_changes => Some(Self::Drifted),
            Status::Succeeded => Some(Self::Converged),
            _ => status.is_failure().then_some(Self::Failed),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Converged => "converged",
            Self::Drifted => "drifted",
            Self::Failed => "failed",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    pub at_us: i64,
    pub address: String,
    pub release: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastRun {
    pub jid: JobId,
    pub function: String,
    pub created_us: i64,
    pub status: Status,
    pub wall_us: u64,
}

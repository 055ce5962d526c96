//! What the store keeps about jobs.

use brine_proto::job::{JobSpec, MinionRecord, Status};
use brine_proto::{Digest, JobId, MinionId};
use serde::{Deserialize, Serialize};

/// The master's own word on a minion that has not ended a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    pub status: Status,
    pub reason: Option<String>,
    /// Whether the minion may still be sent the job, or asked about it.
    pub open: bool,
}

#[derive(Debug)]
pub struct StoredRecord {
    pub record: MinionRecord,
    /// Whether the minion's own ending is in it.
    pub ended: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenJob {
    pub spec: JobSpec,
    #[serde(with = "serde_bytes")]
    pub sealed: Option<Vec<u8>>,
    pub targets: Vec<OpenTarget>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenTarget {
    pub minion: MinionId,
    pub status: Status,
    pub reason: Option<String>,
    pub has_events: bool,
    pub kill_requested: bool,
}

/// `function` and `minion` are globs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobFilter {
    pub function: Option<String>,
    pub minion: Option<String>,
    /// Of some minion; of that minion, if one is named.
    pub status: Option<Status>,
    pub user: Option<String>,
    pub since_us: Option<i64>,
    pub before: Option<JobId>,
    pub after: Option<JobId>,
    pub jid: Option<JobId>,
    /// Only jobs whose function matches one of these globs.
    pub functions: Option<Vec<String>>,
    /// Sees the jobs as if these were the only minions.
    pub within: Option<Vec<MinionId>>,
    pub limit: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobSummary {
    pub spec: JobSpec,
    pub counts: Vec<(Status, usize)>,
    /// From submission to the last result so far.
    pub wall_us: Option<u64>,
}

/// A reaction to `watch` or `listen` that an orchestration owes. The run gives the name and the cause their meaning.
#[derive(Debug)]
pub struct Debt {
    pub name: String,
    pub jid: JobId,
    pub since_us: i64,
    pub cause: Vec<u8>,
}

/// What a master must know to go on with an orchestration that another began. Steps go by their place in the graph.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Checkpoint {
    /// A keyed hash of the compiled steps.
    Plan(Digest),
    /// A master was driving it at this time.
    Driven {
        at_us: i64,
    },
    Begun {
        step: u32,
    },
    Child {
        step: u32,
        dry: bool,
        jid: JobId,
    },
    /// The places in the feed of the events that ended a wait.
    UsedEvents {
        step: u32,
        positions: Vec<u64>,
    },
}

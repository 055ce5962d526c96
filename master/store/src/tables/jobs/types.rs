use brine_proto::MinionId;
use brine_proto::job::{Ending, Event, JobSpec, MinionRecord, Status, Transit};
use serde::{Deserialize, Serialize};

/// The status that the master gives a minion which has not ended the job by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetStatus {
    pub status: Status,
    pub reason: Option<String>,
    /// Whether the minion may still be sent the job, or be asked about it.
    pub open: bool,
}

impl TargetStatus {
    pub fn open(status: Status) -> Self {
        Self { status, reason: None, open: true }
    }

    pub fn closed(status: Status, reason: impl Into<String>) -> Self {
        Self { status, reason: Some(reason.into()), open: false }
    }
}

#[derive(Debug)]
pub struct NewJob {
    pub spec: JobSpec,
    /// The job's real arguments, encrypted, if the spec hides any.
    pub sealed: Option<Vec<u8>>,
    pub targets: Vec<(MinionId, TargetStatus)>,
    /// Whether someone follows the job's output.
    pub follow: bool,
}

impl NewJob {
    /// The minions that the job is open for from its start.
    pub fn open_targets(&self) -> Vec<OpenTarget> {
        let open = |(minion, target): &(MinionId, TargetStatus)| OpenTarget {
            minion: minion.clone(),
            status: target.status,
            reason: target.reason.clone(),
            has_events: false,
            kill_requested: false,
        };
        self.targets.iter().filter(|(_, target)| target.open).map(open).collect()
    }
}

/// Some of the events of a job on one minion.
#[derive(Debug)]
pub struct Report {
    /// How many events come before these.
    pub first: u64,
    pub events: Vec<Event>,
    pub ending: Option<Box<(Ending, Transit)>>,
}

#[derive(Debug)]
pub struct StoredRecord {
    pub record: MinionRecord,
    /// Whether the record holds the minion's own ending.
    pub ended: bool,
}

/// A job that some minion may still run or report on.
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

/// How far one minion has come in a job, without its results.
#[derive(Clone, Debug)]
pub struct TargetProgress {
    pub minion: MinionId,
    pub status: Status,
    /// Whether a rollout has let the minion have the job.
    pub released: bool,
    /// The job's age when the minion's ending was stored.
    pub ended_us: Option<u64>,
    pub kill_requested: bool,
    pub returned_false: bool,
}

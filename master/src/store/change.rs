//! What a commit means for the keys, connections and open jobs that each master holds in memory.
//!
//! Masters of different releases may share a store, so a new variant needs a new format of the store.

use brine_pki::KeyState;
use brine_proto::job::{Activity, Status};
use brine_proto::wire::OutputLines;
use brine_proto::{JobId, MinionId};
use serde::{Deserialize, Serialize};

use super::{MemberId, OpenJob, Revocation, Sighting};

/// One commit.
#[derive(Debug)]
pub struct Entry {
    /// The master that made it.
    pub member: MemberId,
    /// How long ago, by the database's clock.
    pub lag_us: u64,
    pub changes: Vec<Change>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Key {
        minion: MinionId,
        #[serde(with = "serde_bytes")]
        key: [u8; 32],
        state: Option<KeyState>,
        at_us: i64,
    },
    RotationDue(MinionId),
    OwnKey(#[serde(with = "serde_bytes")] Vec<u8>),
    Seat {
        minion: MinionId,
        sighting: Sighting,
        taken: bool,
    },
    Opened {
        job: Box<OpenJob>,
        /// By the clock of the master that took it.
        age_us: u64,
        follow: bool,
    },
    /// The job is still open for the minion.
    Standing {
        jid: JobId,
        minion: MinionId,
        status: Status,
        reason: Option<String>,
    },
    Released(JobId, Vec<MinionId>),
    KillRequested(JobId, Vec<MinionId>),
    Closed(JobId, Vec<MinionId>),
    Deleted(JobId),
    Claimed(Duty),
    Resigned(Duty),
    Joined {
        name: String,
    },
    Left(MemberId),
    Notice(Notice),
    Revoked(Revocation),
    /// The time that the commit's rows are stamped with, by the clock of the master that made it.
    Stamped(i64),
}

/// What one master tells the others, and no table keeps.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    Progress {
        jid: JobId,
        minion: MinionId,
        activity: Option<Activity>,
        output: Vec<OutputLines>,
    },
    /// Someone follows the job's output. It is repeated for as long as that holds.
    Followed(JobId),
    /// Another connection has this minion's key. Its master is to say if it still answers, or to let it go.
    Probe(MinionId),
    Answered(MinionId),
    Cloned {
        minion: MinionId,
        address: String,
    },
}

/// Work that one master does for all. It stays with that master for as long as that is a member.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Duty(pub(super) String);

impl Duty {
    /// A rollout or an orchestration. It ends with the job.
    pub fn job(jid: &JobId) -> Self {
        Self(format!("job {jid}"))
    }

    pub fn schedule(name: &str) -> Self {
        Self(format!("schedule {name}"))
    }

    pub fn returner(name: &str) -> Self {
        Self(format!("returner {name}"))
    }

    pub fn housekeeping() -> Self {
        Self("housekeeping".to_owned())
    }

    pub fn name(&self) -> &str {
        &self.0
    }
}

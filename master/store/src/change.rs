//! What a commit means for the keys, connections and open jobs that each master holds in memory.
//!
//! Masters of different releases may share a store and read each other's changes. So the serialized names never
//! change, and a new variant needs a new format of the store.

use brine_master_api::LastSeen;
use brine_pki::KeyState;
use brine_proto::job::{Activity, Status};
use brine_proto::wire::OutputLines;
use brine_proto::{JobId, MinionId};
use serde::{Deserialize, Serialize};

use crate::member::MemberId;
use crate::tables::cluster::lease::Lease;
use crate::tables::jobs::types::OpenJob;
use crate::tables::trust::types::Revocation;

/// The changes of one commit.
#[derive(Debug)]
pub struct Entry {
    /// The master that made the commit.
    pub member: MemberId,
    /// How long ago the commit was made, by the database's clock.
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
    /// The masters' new key, encrypted.
    #[serde(rename = "own_key")]
    MasterKey(#[serde(with = "serde_bytes")] Vec<u8>),
    /// A minion has connected to the master that made the commit, or has left it.
    #[serde(rename = "seat")]
    Connection {
        minion: MinionId,
        #[serde(rename = "sighting")]
        last_seen: LastSeen,
        #[serde(rename = "taken")]
        is_connected: bool,
    },
    Opened {
        job: Box<OpenJob>,
        /// The job's age, by the clock of the master that accepted it.
        age_us: u64,
        follow: bool,
    },
    /// A minion's status in a job has changed, and the job is still open for it.
    #[serde(rename = "standing")]
    Status {
        jid: JobId,
        minion: MinionId,
        status: Status,
        reason: Option<String>,
    },
    /// A rollout lets these minions have the job.
    Released(JobId, Vec<MinionId>),
    KillRequested(JobId, Vec<MinionId>),
    Closed(JobId, Vec<MinionId>),
    Deleted(JobId),
    Claimed(Lease),
    Resigned(Lease),
    Joined {
        name: String,
    },
    Left(MemberId),
    Notice(Notice),
    Revoked(Revocation),
    /// The time that the commit's rows are stamped with, by the clock of the master that made it.
    Stamped(i64),
}

/// A message from one master to the others, which is deleted once they have read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    Progress {
        jid: JobId,
        minion: MinionId,
        activity: Option<Activity>,
        output: Vec<OutputLines>,
    },
    /// Someone follows the job's output. The notice is repeated for as long as that is so.
    Followed(JobId),
    /// A new connection has this minion's key. The minion's master is to say whether it still answers, or drop it.
    Probe(MinionId),
    Answered(MinionId),
    Cloned {
        minion: MinionId,
        address: String,
    },
}

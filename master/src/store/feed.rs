//! What has happened, in order, for subscribers, returners and metrics.

use brine_pki::KeyState;
use brine_proto::job::{Exit, Status};
use brine_proto::{JobId, Map, MinionId};
use serde::{Deserialize, Serialize};

/// So that one talkative minion cannot crowd anything else out of the store.
pub const SENT_EVENTS_KEPT: u32 = 1000;

/// The feed is written in the same transaction as what it tells of, so a reader that keeps its place misses nothing.
#[derive(Clone, Debug)]
pub struct FeedEntry {
    pub position: u64,
    pub at_us: i64,
    pub jid: Option<JobId>,
    pub minion: Option<MinionId>,
    pub happening: Happening,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Happening {
    JobSubmitted,
    /// A minion's part in a job is over: it has returned, or will never run it.
    MinionEnded {
        status: Status,
    },
    /// A minion went away mid-job. It may still end it.
    MinionLost,
    /// No minion is left to wait for. It is told again if one that was lost ends the job after all.
    JobEnded {
        exit: Exit,
    },
    MinionConnected,
    MinionDisconnected,
    /// An event of the minion's own making. Only the latest [`SENT_EVENTS_KEPT`] of each minion are kept.
    Sent {
        tag: String,
        data: Map,
    },
    /// `state` is `None` for a deletion, and `user` for a key that the minion has just offered.
    KeyChanged {
        fingerprint: String,
        state: Option<KeyState>,
        user: Option<String>,
    },
}

//! What the master says about minions, their keys, and masters.

use brine_pki::{KeyState, PublicKey};
use brine_proto::drift::Drift;
use brine_proto::job::Status;
use brine_proto::{Digest, JobId, Map, MinionId, Value};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct MinionInfo {
    pub id: MinionId,
    pub connected: bool,
    /// The master that the minion is connected to, where masters share a store.
    pub master: Option<String>,
    #[serde(rename = "sighting")]
    pub last_seen: Option<LastSeen>,
    /// The address of a second host that has the minion's key.
    pub clone: Option<String>,
    pub active_jobs: Vec<JobId>,
    pub last_run: Option<LastRun>,
    /// Its verdict takes `drift` into account.
    pub convergence: Option<Convergence>,
    #[serde(default)]
    pub drift: Drift,
    /// Salt still manages the host.
    #[serde(default)]
    pub is_standby: bool,
    /// It has been refused its pillar until its grains are approved.
    #[serde(default)]
    pub needs_approval: bool,
    /// It went away in this state run, which is later than its last highstate.
    #[serde(default)]
    pub lost_in: Option<JobId>,
}

impl MinionInfo {
    /// Whether the host is as it should be. Every view of the fleet shows this.
    pub fn status(&self) -> HostStatus {
        match self.convergence.as_ref().map(|latest| latest.verdict) {
            _ if self.is_standby => HostStatus::Standby,
            Some(Verdict::Failed) => HostStatus::Failed,
            _ if self.lost_in.is_some() => HostStatus::Lost,
            Some(Verdict::Drifted) => HostStatus::Drifted,
            Some(Verdict::Converged) => HostStatus::Converged,
            None => HostStatus::Unchecked,
        }
    }
}

/// The most urgent comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostStatus {
    Failed,
    Lost,
    Drifted,
    Unchecked,
    Standby,
    Converged,
}

impl HostStatus {
    pub fn name(self) -> &'static str {
        ["failed", "lost", "drifted", "unchecked", "standby", "converged"][self as usize]
    }
}

/// When and from where a minion was last connected. The store keeps this type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastSeen {
    pub at_us: i64,
    pub address: String,
    pub release: String,
    #[serde(default)]
    pub transport: brine_proto::wire::Transport,
}

/// The latest state run that a minion has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastRun {
    pub jid: JobId,
    pub function: String,
    pub created_us: i64,
    pub status: Status,
    pub wall_us: u64,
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
    /// A dry run found something to change, or the minion has seen a state cease to hold.
    Drifted,
    Failed,
}

impl Verdict {
    pub const ALL: [Self; 3] = [Self::Converged, Self::Drifted, Self::Failed];

    /// The store keeps these names.
    pub fn name(self) -> &'static str {
        match self {
            Self::Converged => "converged",
            Self::Drifted => "drifted",
            Self::Failed => "failed",
        }
    }
}

/// How a minion's grains differ from those that its pillar is approved under.
#[derive(Debug, Serialize, Deserialize)]
pub struct GrainChanges {
    pub minion: MinionId,
    /// Whether the minion has been refused its pillar since the last approval.
    pub is_refused: bool,
    /// Each grain's name, its approved value and its new one.
    pub changed: Vec<(String, Option<Value>, Option<Value>)>,
    /// The minion's own `pillar=` and `pillarenv=` in the refused request, without their secrets.
    pub arguments: Option<Map>,
    /// An approval names this hash, so that it covers exactly what the operator saw.
    pub hash: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyInfo {
    pub id: MinionId,
    pub key: [u8; 32],
    pub state: KeyState,
}

impl KeyInfo {
    pub fn fingerprint(&self) -> String {
        PublicKey(self.key).fingerprint().to_string()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MasterInfo {
    pub name: String,
    /// Whether this is the master that was asked.
    pub is_this: bool,
    /// Whether it has missed heartbeats.
    pub is_silent: bool,
    pub release: String,
    pub started_us: i64,
    pub minions: usize,
    pub trees: TreeHashes,
    #[serde(rename = "duties")]
    pub leases: Vec<String>,
}

/// The hashes of a master's file roots and pillar roots, once it has read them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TreeHashes {
    pub states: Option<Digest>,
    pub pillar: Option<Digest>,
}

impl TreeHashes {
    /// Names the trees that differ. A tree that either master has not read yet does not count.
    pub fn difference(self, other: Self) -> Option<&'static str> {
        let differs = |one: Option<Digest>, other| one.zip(other).is_some_and(|(one, other)| one != other);
        match (differs(self.states, other.states), differs(self.pillar, other.pillar)) {
            (true, true) => Some("state and pillar files"),
            (true, false) => Some("state files"),
            (false, true) => Some("pillar files"),
            (false, false) => None,
        }
    }
}

/// The gauges of the metrics, as of one moment.
pub struct Statistics {
    pub connected: usize,
    pub masters: usize,
    pub masters_differing: usize,
    pub remotes_stale: usize,
    pub keys: Vec<KeyState>,
    pub open_jobs: usize,
    /// The status of each minion in each open job.
    pub open_targets: Vec<Status>,
    pub store_backlog: usize,
    pub store_bytes: u64,
    pub pillar_renders: usize,
}

//! Minions, their keys and grains, and tokens as JSON.

use brine_pki::KeyState;
use brine_proto::duration::milliseconds;
use brine_proto::text::utc_time;
use brine_proto::{Map, Value, drift};
use indexmap::IndexMap;
use serde::Serialize;
use utoipa::ToSchema;

use crate::fleet::{self, KeyInfo, MinionInfo};
use crate::trust;

#[derive(Serialize, ToSchema)]
pub struct Minion {
    connected: bool,
    /// `converged`, `drifted`, `failed`, `lost` in a state run, `standby`, or `unchecked` before its first highstate.
    status: &'static str,
    /// It has been refused its pillar until its grains are approved.
    needs_approval: bool,
    /// Salt still manages the host, and Brine applies nothing there.
    standby: bool,
    /// The master that the minion is connected to, where several share a store.
    master: Option<String>,
    #[schema(format = DateTime)]
    last_seen: Option<String>,
    address: Option<String>,
    /// `udp` or `tcp`.
    transport: Option<&'static str>,
    release: Option<String>,
    /// The address of a second host that has the minion's key, and is refused.
    clone: Option<String>,
    /// The jobs that the minion is working on.
    jobs: Vec<String>,
    last_run: Option<LastRun>,
    highstate: Option<Highstate>,
    /// How many states of its last highstate no longer hold, as the minion has seen.
    drift_count: u32,
    /// The first hundred of those.
    drift: Vec<DriftedState>,
}

#[derive(Serialize, ToSchema)]
struct DriftedState {
    id: String,
    sls: String,
    function: String,
    name: String,
    #[schema(format = DateTime)]
    since: String,
    /// `off`, `pending`, `paused` or `backing off`.
    repair: &'static str,
}

impl From<drift::DriftedState> for DriftedState {
    fn from(drift::DriftedState { id, sls, function, name, since_us, repair }: drift::DriftedState) -> Self {
        Self { id, sls, function, name, since: utc_time(since_us), repair: repair.name() }
    }
}

/// The latest state run that a minion has ended.
#[derive(Serialize, ToSchema)]
struct LastRun {
    jid: String,
    function: String,
    #[schema(format = DateTime)]
    created: String,
    status: &'static str,
    wall_ms: f64,
}

/// What a minion's latest highstate, real or dry, has shown.
#[derive(Serialize, ToSchema)]
struct Highstate {
    /// `converged`, `drifted` or `failed`.
    status: &'static str,
    jid: String,
    #[schema(format = DateTime)]
    checked: String,
    #[schema(format = DateTime)]
    last_converged: Option<String>,
}

impl From<MinionInfo> for Minion {
    fn from(minion: MinionInfo) -> Self {
        let seen = minion.last_seen.as_ref();
        Self {
            connected: minion.connected,
            status: minion.status().name(),
            needs_approval: minion.needs_approval,
            standby: minion.is_standby,
            master: minion.master,
            last_seen: seen.map(|seen| utc_time(seen.at_us)),
            address: seen.map(|seen| seen.address.clone()),
            transport: seen.map(|seen| seen.transport.name()),
            release: seen.map(|seen| seen.release.clone()),
            clone: minion.clone,
            drift_count: minion.drift.count,
            drift: minion.drift.states.into_iter().map(Into::into).collect(),
            jobs: minion.active_jobs.iter().map(ToString::to_string).collect(),
            last_run: minion.last_run.map(|run| LastRun {
                jid: run.jid.to_string(),
                function: run.function,
                created: utc_time(run.created_us),
                status: run.status.name(),
                wall_ms: milliseconds(run.wall_us),
            }),
            highstate: minion.convergence.map(|latest| Highstate {
                status: latest.verdict.name(),
                jid: latest.jid.to_string(),
                checked: utc_time(latest.checked_us),
                last_converged: latest.converged_us.map(utc_time),
            }),
        }
    }
}

/// Each minion under its id.
pub fn minions(minions: Vec<MinionInfo>) -> IndexMap<String, Minion> {
    minions.into_iter().map(|minion| (minion.id.to_string(), minion.into())).collect()
}

/// The ids that have a key in each state.
#[derive(Serialize, ToSchema)]
pub struct Keys {
    accepted: Vec<String>,
    pending: Vec<String>,
    rejected: Vec<String>,
    denied: Vec<String>,
}

impl From<&[KeyInfo]> for Keys {
    fn from(keys: &[KeyInfo]) -> Self {
        let ids = |state| keys.iter().filter(|key| key.state == state).map(|key| key.id.to_string()).collect();
        Self {
            accepted: ids(KeyState::Accepted),
            pending: ids(KeyState::Pending),
            rejected: ids(KeyState::Rejected),
            denied: ids(KeyState::Denied),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Key {
    id: String,
    state: &'static str,
    fingerprint: String,
}

impl From<&KeyInfo> for Key {
    fn from(key: &KeyInfo) -> Self {
        Self { id: key.id.to_string(), state: key.state.name(), fingerprint: key.fingerprint() }
    }
}

/// How a minion's grains differ from those that its pillar is approved under.
#[derive(Serialize, ToSchema)]
pub struct GrainChanges {
    /// Whether it has been refused its pillar since the last approval.
    refused: bool,
    grains: IndexMap<String, GrainChange>,
    /// The minion's own `pillar` and `pillarenv` in the refused request.
    #[serde(flatten)]
    #[schema(value_type = Object)]
    arguments: Map,
    /// An approval names this, so that it covers exactly these changes.
    hash: String,
}

#[derive(Serialize, ToSchema)]
struct GrainChange {
    #[schema(value_type = serde_json::Value)]
    old: Option<Value>,
    #[schema(value_type = serde_json::Value)]
    new: Option<Value>,
}

/// Each minion's changes under its id.
pub fn grain_changes(all: &[fleet::GrainChanges]) -> IndexMap<String, GrainChanges> {
    let view = |changes: &fleet::GrainChanges| GrainChanges {
        refused: changes.is_refused,
        grains: changes.changed.iter().cloned().map(|(name, old, new)| (name, GrainChange { old, new })).collect(),
        arguments: changes.arguments.clone().unwrap_or_default(),
        hash: changes.hash.to_string(),
    };
    all.iter().map(|changes| (changes.minion.to_string(), view(changes))).collect()
}

#[derive(Serialize, ToSchema)]
pub struct Token {
    name: String,
    read_only: bool,
    /// The token's grants, or null if it is not limited to any.
    allow: Option<Vec<String>>,
    creator: String,
    #[schema(format = DateTime)]
    created: String,
    #[schema(format = DateTime)]
    expires: String,
}

impl From<trust::Token> for Token {
    fn from(token: trust::Token) -> Self {
        Self {
            name: token.name,
            read_only: token.scope.read_only,
            allow: token.scope.grants.map(|grants| grants.iter().map(ToString::to_string).collect()),
            creator: token.creator,
            created: utc_time(token.created_us),
            expires: utc_time(token.expires_us),
        }
    }
}

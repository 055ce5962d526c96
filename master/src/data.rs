//! The shapes that `--out json` and the HTTP API share.

use brine_console::{spec_data, utc_time};
use brine_pki::{KeyState, PublicKey};
use brine_proto::duration::milliseconds;
use brine_proto::{JobId, Map, MinionId, Value, map};

use crate::control::{KeyInfo, MinionInfo};
use crate::store::{Convergence, JobSummary, LastRun, Token};

pub(crate) fn ids_data(minions: &[MinionId]) -> Value {
    minions.iter().map(MinionId::as_str).collect()
}

/// The answer to a submission or a kill.
pub(crate) fn targets_data(jid: &JobId, minions: &[MinionId]) -> Map {
    map! {"jid" => jid.as_str(), "minions" => ids_data(minions)}
}

pub(crate) fn summary_data(job: &JobSummary) -> Map {
    let mut data = spec_data(&job.spec);
    data.insert("statuses", job.counts.iter().map(|(status, count)| (status.name(), *count)).collect::<Map>());
    data.insert("wall_ms", job.wall_us.map(milliseconds));
    data
}

pub(crate) fn minions_data(minions: &[MinionInfo]) -> Map {
    minions.iter().map(|minion| (minion.id.as_str(), minion_data(minion))).collect()
}

pub(crate) fn minion_data(minion: &MinionInfo) -> Map {
    let sighting = minion.sighting.as_ref();
    let run = |run: &LastRun| {
        map! {
            "jid" => run.jid.as_str(),
            "function" => &run.function,
            "created" => utc_time(run.created_us),
            "status" => run.status.name(),
            "wall_ms" => milliseconds(run.wall_us),
        }
    };
    let highstate = |latest: &Convergence| {
        map! {
            "status" => latest.verdict.name(),
            "jid" => latest.jid.as_str(),
            "checked" => utc_time(latest.checked_us),
            "last_converged" => latest.converged_us.map(utc_time),
        }
    };
    map! {
        "connected" => minion.connected,
        "master" => minion.master.as_ref(),
        "last_seen" => sighting.map(|sighting| utc_time(sighting.at_us)),
        "address" => sighting.map(|sighting| &sighting.address),
        "release" => sighting.map(|sighting| &sighting.release),
        "clone" => minion.clone.as_ref(),
        "jobs" => minion.active_jobs.iter().map(JobId::as_str).collect::<Value>(),
        "last_run" => minion.last_run.as_ref().map(run),
        "highstate" => minion.convergence.as_ref().map(highstate),
    }
}

/// The ids under each state.
pub(crate) fn keys_data(keys: &[KeyInfo]) -> Map {
    let ids = |state| keys.iter().filter(|key| key.state == state).map(|key| key.id.as_str()).collect::<Value>();
    KeyState::ALL.into_iter().map(|state| (state.name(), ids(state))).collect()
}

pub(crate) fn key_data(key: &KeyInfo) -> Map {
    let fingerprint = PublicKey(key.key).fingerprint().to_string();
    map! {"id" => key.id.as_str(), "state" => key.state.name(), "fingerprint" => fingerprint}
}

pub(crate) fn token_data(token: &Token) -> Map {
    map! {
        "name" => &token.name,
        "read_only" => token.scope.read_only,
        "allow" => token.scope.grants.as_ref().map(|grants| grants.iter().map(ToString::to_string).collect::<Value>()),
        "creator" => &token.creator,
        "created" => utc_time(token.created_us),
        "expires" => utc_time(token.expires_us),
    }
}

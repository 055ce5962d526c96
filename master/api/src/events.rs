//! The events that subscribers get.

use brine_pki::KeyState;
use brine_proto::job::{Exit, Status};
use brine_proto::text::utc_time;
use brine_proto::{JobId, Map, MinionId, Value, map};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// The event's position in the feed. A subscriber resumes after it.
    pub id: u64,
    /// Only [`EventKind::Missed`] has no time.
    pub at_us: Option<i64>,
    pub jid: Option<JobId>,
    /// The job's function, unless the job is no longer kept.
    pub function: Option<String>,
    pub minion: Option<MinionId>,
    pub kind: EventKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum EventKind {
    JobSubmitted {
        target: Option<String>,
        user: Option<String>,
        minions: Vec<MinionId>,
    },
    JobEnded {
        exit: Exit,
    },
    MinionEnded {
        status: Status,
    },
    MinionLost,
    MinionConnected,
    MinionDisconnected,
    /// A minion's daemon has started.
    MinionStarted,
    ReactionProblem(ReactionProblem),
    /// A minion sent this event itself.
    MinionEvent {
        tag: String,
        data: Map,
    },
    /// `state` is `None` for a key that was deleted.
    KeyChanged {
        state: Option<KeyState>,
        fingerprint: String,
        user: Option<String>,
    },
    /// This many events were removed before the subscriber read them.
    Missed {
        count: u64,
    },
}

/// A reaction that failed, or that a limit stopped. The store keeps this type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReactionProblem {
    /// The id and the tag of the event that it was to.
    pub event: u64,
    pub tag: String,
    pub minion: Option<MinionId>,
    pub file: String,
    pub reason: String,
    pub is_stopped: bool,
    /// The reaction files that led to it, and then its own.
    pub chain: Vec<String>,
}

impl ReactionProblem {
    pub fn data(&self) -> Map {
        let mut data = map! {"outcome" => if self.is_stopped { "stopped" } else { "failed" }, "file" => &self.file};
        data.extend(map! {"cause" => self.event.cast_signed(), "tag" => &self.tag});
        data.extend(self.minion.as_ref().map(|minion| ("minion", minion.as_str())));
        data.insert("reason", &self.reason);
        data
    }
}

impl Event {
    /// Reports the gap between two positions, if there is one.
    pub fn missed(after: u64, up_to: u64) -> Option<Self> {
        let kind = EventKind::Missed { count: up_to.checked_sub(after).filter(|count| *count > 0)? };
        Some(Self { id: up_to, at_us: None, jid: None, function: None, minion: None, kind })
    }

    /// The event as JSON shows it.
    pub fn data(&self) -> Map {
        let mut data = map! {"id" => self.id.cast_signed(), "event" => self.kind.name()};
        data.extend(self.at_us.map(|at_us| ("time", utc_time(at_us))));
        data.extend(self.details());
        data
    }

    /// All of [`Self::data`] but the id, the name and the time.
    pub fn details(&self) -> Map {
        let mut details = Map::new();
        details.extend(self.jid.as_ref().map(|jid| ("jid", jid.as_str())));
        details.extend(self.function.as_ref().map(|function| ("function", function)));
        details.extend(self.minion.as_ref().map(|minion| ("minion", minion.as_str())));
        details.extend(match &self.kind {
            EventKind::JobSubmitted { target, user, minions } => {
                let minions: Value = minions.iter().map(MinionId::as_str).collect();
                map! {"target" => target.as_ref(), "user" => user.as_ref(), "minions" => minions}
            }
            EventKind::JobEnded { exit } => map! {"outcome" => exit.outcome()},
            EventKind::MinionEnded { status } => map! {"status" => status.name()},
            EventKind::MinionLost
            | EventKind::MinionConnected
            | EventKind::MinionDisconnected
            | EventKind::MinionStarted => Map::new(),
            EventKind::ReactionProblem(problem) => problem.data(),
            EventKind::MinionEvent { tag, data } => map! {"tag" => tag, "data" => data.clone()},
            EventKind::KeyChanged { state, fingerprint, user } => {
                let state = state.map_or("deleted", KeyState::name);
                map! {"state" => state, "fingerprint" => fingerprint, "user" => user.as_ref()}
            }
            EventKind::Missed { count } => map! {"count" => count.cast_signed()},
        });
        details
    }
}

impl EventKind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::JobSubmitted { .. } => "job_submitted",
            Self::JobEnded { .. } => "job_ended",
            Self::MinionEnded { .. } => "minion_ended",
            Self::MinionLost => "minion_lost",
            Self::MinionConnected => "minion_connected",
            Self::MinionDisconnected => "minion_disconnected",
            Self::MinionStarted => "minion_started",
            Self::ReactionProblem(_) => "reaction_problem",
            Self::MinionEvent { .. } => "minion_event",
            Self::KeyChanged { .. } => "key_changed",
            Self::Missed { .. } => "missed",
        }
    }
}

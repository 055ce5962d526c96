//! A job: what was asked, the events that a minion reports, and the record that they add up to.
//!
//! Journals and stores keep these types, so a field is never renamed or removed, and a new one has a default.

mod activity;
mod event;
mod record;
mod status;

use serde::{Deserialize, Serialize};

pub use self::activity::{Activity, Place, Running};
pub use self::event::{Blocker, Ending, Event, PhaseTime, Schedule, StateResult, Timing, phase};
pub use self::record::{JobRecord, MinionRecord, Transit, states_value};
pub use self::status::{Exit, Status};
use crate::target::TargetKind;
use crate::{Arguments, Digest, JobId};

/// What an operator asked for, as it is stored and shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub jid: JobId,
    pub function: String,
    /// The value of `pillar=` is replaced by [`HIDDEN`].
    pub arguments: Arguments,
    pub target: String,
    pub target_kind: TargetKind,
    pub user: String,
    /// Microseconds since the Unix epoch.
    pub created_us: i64,
    pub time_limit_us: Option<u64>,
    pub offline_ttl_us: Option<u64>,
    /// The tree that a state run is pinned to.
    pub snapshot: Option<Digest>,
}

/// Stands in for a secret.
pub const HIDDEN: &str = "**********";

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

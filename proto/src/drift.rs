//! What a minion says of the states that no longer hold. The master's store keeps these types.

use serde::{Deserialize, Serialize};

/// A report names this many states, and counts the rest.
pub const MAX_NAMED_STATES: usize = 100;
/// Each text in a report is cut to this many characters.
pub const MAX_NAME_CHARACTERS: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drift {
    pub count: u32,
    pub states: Vec<DriftedState>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DriftedState {
    pub id: String,
    pub sls: String,
    /// Such as `file.managed`.
    pub function: String,
    pub name: String,
    pub since_us: i64,
    pub repair: Repair,
}

/// What the minion does about a state that no longer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Repair {
    /// The minion only reports, or the state has a `prereq` that a repair would leave out.
    Off,
    Pending,
    /// `state.disable` keeps it from running.
    Paused,
    /// Repairs have failed or been undone again and again, so the next one waits.
    BackingOff,
}

impl Repair {
    pub fn name(self) -> &'static str {
        ["off", "pending", "paused", "backing off"][self as usize]
    }
}

//! A minion's own schedule and its beacons: what defines them, and the states and functions that change that.
//!
//! The minion's daemon runs them. It reads the same definitions through [`Definitions`] and [`Entry`].

mod definitions;
mod entry;
mod functions;
mod states;
mod times;

use brine_api::Subject;

pub use self::definitions::{Beacon, Definitions, Kind, is_definition, store_salts};
pub use self::entry::Entry;

/// The minion's program has these.
pub const BUILT_IN_BEACONS: [&str; 6] = ["diskusage", "inotify", "load", "memusage", "ps", "service"];

pub(crate) const SUBJECT: Subject =
    Subject { states: &[states::STATES], functions: &[functions::FUNCTIONS], ..Subject::EMPTY };

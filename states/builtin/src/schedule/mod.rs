//! A minion's own schedule and its beacons: what defines them, and the states and functions that change that.
//!
//! The minion's daemon runs them. It reads the same definitions through [`Definitions`] and [`Entry`].

mod definitions;
mod entry;
mod functions;
mod states;
mod times;

use brine_api::Subject;

pub use self::definitions::{Beacon, Definitions, Kind};
pub use self::entry::Entry;

pub(crate) const SUBJECT: Subject =
    Subject { states: &[states::STATES], functions: &[functions::FUNCTIONS], ..Subject::EMPTY };

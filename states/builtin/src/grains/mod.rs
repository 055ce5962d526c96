//! Grains: detecting them, reading them, and storing an operator's own.

mod collect;
mod disabled;
mod hardware;
pub(crate) mod network;
mod os;
pub mod persisted;
mod platform;
mod programs;
mod read;
mod sources;
mod states;
mod virtualization;
mod write;

use brine_api::Subject;

pub use collect::{Collected, collect, detect, layer};
pub use sources::{GrainSources, SALT_VERSION};

pub(crate) const SUBJECT: Subject = Subject {
    states: &[states::STATES],
    functions: &[read::FUNCTIONS, write::FUNCTIONS, disabled::FUNCTIONS],
    ..Subject::EMPTY
};

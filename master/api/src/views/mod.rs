//! The JSON that HTTP sends and `--out json` prints. The OpenAPI document is derived from these types.
//!
//! The doc comments here become that document's descriptions.

mod fleet;
mod jobs;

pub use fleet::{Key, Keys, Minion, Token, minions};
pub use jobs::{Call, JobResults, JobSummary, MinionDetails, Targets};

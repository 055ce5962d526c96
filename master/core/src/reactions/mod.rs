//! Finds out what an event's reaction files ask for. The reactor, among the workers, then starts that.
//!
//! The files are rendered in a confined worker process, which checks them and turns them into [`Step`]s.

mod guards;
mod planner;
mod steps;
mod worker;

pub use self::planner::{Planner, Reaction, has_rule};
pub use self::steps::{Action, RUN_FILE, Step, read_steps};
pub use self::worker::{ReactionWorker, render_file};

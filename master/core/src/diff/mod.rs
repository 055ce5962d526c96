//! `master diff`: what would compile differently for each minion in another version of the trees. No host is touched.

mod compare;
mod doubts;
mod edits;
mod group;
mod minion;
mod reactions;
mod service;
mod steady;
mod worker;

pub use self::group::Groups;
pub use self::minion::{Differ, MinionDiff};
pub use self::service::Diffs;
pub(crate) use self::service::Queue;
pub use self::worker::DiffWorker;

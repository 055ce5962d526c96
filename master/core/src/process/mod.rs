//! Worker processes, in which the master renders templates and runs orchestrations.
//!
//! A template or a tree's Python can block for ever, so it runs in a process that the daemon can kill. The process is
//! the master's own binary under another `argv[0]`, and it ends as soon as its daemon does.

mod child;
mod parent;
mod simulated;

pub use self::child::{Daemon, FromWorker, Role, StoredSnapshot, work_if};
pub use self::parent::{Sender, WorkerProcess, encoded};
pub use self::simulated::{RenderSettings, SimulatedMinion};

//! Which minions are connected, which jobs are open, and what each minion must be told.
//!
//! Every master holds all open jobs in memory, and gives orders to the minions that are connected to it.

pub(crate) mod absences;
mod connections;
mod endings;
mod live;
mod over_ssh;
mod presence;
mod session;
mod table;

pub(crate) use self::endings::killed_while_waiting;
pub(crate) use self::live::{FOLLOW_REMINDER, LiveTarget};
pub use self::live::{LiveJob, OutputFeed};
pub(crate) use self::over_ssh::Attendance;
pub use self::session::Session;
pub use self::table::Dispatch;

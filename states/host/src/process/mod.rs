//! The one place where processes start.
//!
//! A command is started by a launcher: a small, single-threaded copy of the running program that adopts whatever
//! the command leaves behind. So a timeout or a kill finds every descendant, even one that called `setsid`, a
//! command dies with its job's worker, and the cost of a start does not grow with the worker's memory.

mod capture;
mod cgroup;
mod client;
mod command;
mod conversation;
mod launcher;
mod messages;
mod milestones;
mod spawn;
mod tree;

pub use cgroup::end_abandoned_commands;
pub use client::job_variables;
pub use client::{own_program, set_job_variable};
pub use conversation::Conversation;
pub use launcher::{KILL_GRACE, serve_if_launcher};

pub use command::{Command, Credentials, Ending, Output};

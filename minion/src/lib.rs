//! The minion: a daemon that holds the session with the master, a worker process for each job, and `minion call`.
//!
//! The daemon runs no state and the worker knows no network. They share a job's journal, which the worker writes and
//! the daemon forwards, so either can end without the other losing anything.

mod call;
pub mod cli;
mod clock;
mod daemon;
mod job;
mod journal;
mod queue;
mod relay;
mod salt_call;
mod settings;
pub mod uplink;
pub mod worker;

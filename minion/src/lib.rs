//! The minion: a daemon that holds the session with the master, a worker process for each job, and `minion call`.
//!
//! The daemon runs no state and the worker knows no network. They share a job's journal, which the worker writes and
//! the daemon forwards, so either can end without the other losing anything.
//!
//! [`cli`] is the command line, [`worker`] the worker's entry point, and [`uplink`] the session with a master. This
//! crate fills the registry of states, and leaves running them to `brine-run`.

mod beacons;
mod call;
pub mod cli;
mod clock;
mod control;
mod daemon;
mod doctor;
mod drift;
mod enrol;
mod forward;
mod inotify;
mod job;
mod join;
mod journal;
mod queue;
mod registry;
mod relay;
mod running;
mod salt_call;
mod settings;
pub mod uplink;
pub mod worker;

/// A random id, by which the master recognises a repeated request.
fn request_id() -> brine_proto::Digest {
    use std::hash::{BuildHasher, RandomState};
    // The keys of a `RandomState` come from the kernel's randomness.
    brine_proto::Digest::of(&RandomState::new().hash_one(std::process::id()).to_le_bytes())
}

/// Runs a command's short exchange with the master.
fn run_exchange<T>(exchange: impl Future<Output = T>) -> Result<T, brine_console::Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(brine_console::Failure::usage)?;
    let result = runtime.block_on(exchange);
    // Gives the close packet time to leave, so that the master need not wait for a timeout.
    runtime.block_on(async { tokio::time::sleep(std::time::Duration::from_millis(5)).await });
    runtime.shutdown_background();
    Ok(result)
}

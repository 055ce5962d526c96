//! The masters that share a store, and which of them does what. A master with a store of its own holds every lease.

mod comparison;
pub(crate) mod heartbeat;
mod lease_loop;
mod members;

pub use self::lease_loop::{Next, Worker, run_worker};
pub use self::members::Cluster;

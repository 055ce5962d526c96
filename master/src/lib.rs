//! The master: a daemon that holds the minions' sessions and owns every job, and the operator's command line.
//!
//! The command line knows the daemon only through the messages in `control`, and the daemon knows its database only
//! through [`store::Store`].

mod check;
pub mod cli;
mod control;
mod daemon;
mod data;
mod orchestration;
mod pem;
mod pillar;
mod registry;
mod scope;
mod stand_in;
pub mod store;
mod worker;

/// Call this early in `main`. It does not return in a process that the daemon started as a worker.
pub fn work_if_worker() {
    worker::work_if::<pillar::worker::PillarWorker>();
    worker::work_if::<orchestration::OrchestrationWorker>();
}

/// Microseconds since the Unix epoch.
fn now_us() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

/// The wall-clock time that long before now.
fn ago_us(age: std::time::Duration) -> i64 {
    now_us().saturating_sub_unsigned(brine_proto::duration::micros(age))
}

//! The harness of the end-to-end tests: real binaries, in a scratch folder, on loopback.
//!
//! [`Local`] is one masterless minion. [`Fleet`] is a master with minions. [`cases`] replays recorded cases.

mod binaries;
pub mod cases;
pub mod contract;
pub mod crowd;
mod fleet;
mod local;
mod lossy;
pub mod postgres;
mod processes;
pub mod reactor_faults;
mod reply;
mod scratch;
mod terminal;

use std::time::{Duration, Instant};

pub use binaries::binary;
pub use fleet::{Fleet, MASTER};
pub use local::Local;
pub use lossy::LossyLink;
pub use processes::{Background, Process, signal};
pub use reply::Reply;
pub use scratch::Scratch;
pub use terminal::Terminal;

/// Far longer than anything takes. It turns a hang into a failure, and measures nothing.
/// It must end before a test's gate opens by itself.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Waits for `probe` to find something.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, what, probe)
}

#[track_caller]
fn wait_within<T>(limit: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < limit, "gave up waiting for {what}");
        std::thread::sleep((started.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_millis(200)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

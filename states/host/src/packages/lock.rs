//! Waits, visibly and for a bounded time, while another program holds the package manager's lock.

use std::time::{Duration, Instant};

use rustix::process::{Flock, FlockType, fcntl_getlk};

use super::manager::Manager;
use crate::error::Result;
use crate::handle::Host;
use crate::process::Output;
use crate::{fail, system};

const POLL: Duration = Duration::from_millis(200);

pub enum Lock {
    /// Held with `fcntl`.
    Record(&'static str),
    /// Held by the live process that it names.
    PidFile(&'static str),
}

impl Lock {
    /// The lock's path and its holder.
    fn holder(&self) -> Option<String> {
        let (path, pid) = match self {
            Self::Record(path) => {
                let held = fcntl_getlk(system::open(path).ok()?, &Flock::from(FlockType::WriteLock)).ok()??;
                (path, held.pid.map(rustix::process::Pid::as_raw_pid))
            }
            Self::PidFile(path) => (path, Some(system::read_to_string(path).ok()?.trim().parse().ok()?)),
        };
        let program = pid.and_then(|pid| {
            Some(format!("{} (pid {pid})", system::read_to_string(format!("/proc/{pid}/comm")).ok()?.trim()))
        });
        let program = program.or(matches!(self, Self::Record(_)).then(|| "another program".into()))?;
        Some(format!("the lock {path}, which {program} holds"))
    }
}

/// Runs a command again for as long as another program gets to a lock before it.
pub(super) fn retrying(
    host: &Host,
    manager: &dyn Manager,
    limit: Duration,
    run: impl Fn() -> Result<Output>,
) -> Result<Output> {
    let started = Instant::now();
    loop {
        let output = run()?;
        if !manager.was_locked_out(&output) {
            return Ok(output);
        }
        wait_since(host, manager.locks(), started, limit)?;
        if started.elapsed() >= limit {
            return run();
        }
        host.sleep(POLL)?;
    }
}

pub(super) fn wait(host: &Host, locks: &[Lock], limit: Duration) -> Result<()> {
    wait_since(host, locks, Instant::now(), limit)
}

fn wait_since(host: &Host, locks: &[Lock], started: Instant, limit: Duration) -> Result<()> {
    let holder = || locks.iter().find_map(Lock::holder);
    let Some(first) = holder() else { return Ok(()) };
    host.waiting_for(&first, || {
        while let Some(current) = holder() {
            if started.elapsed() >= limit {
                fail!("gave up after {} seconds on {current}", limit.as_secs());
            }
            host.sleep(POLL)?;
        }
        Ok(())
    })
}

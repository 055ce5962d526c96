//! When this command stops waiting, as `-t` says. It is one moment for the whole command, however many requests it makes.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

static DEADLINE: OnceLock<Instant> = OnceLock::new();

pub(super) fn start(timeout: Option<Duration>) {
    if let Some(deadline) = timeout.and_then(|timeout| Instant::now().checked_add(timeout)) {
        DEADLINE.get_or_init(|| deadline);
    }
}

/// `None` without `-t`.
pub(super) fn time_left() -> Option<Duration> {
    DEADLINE.get().map(|deadline| deadline.saturating_duration_since(Instant::now()))
}

pub(super) fn has_passed() -> bool {
    time_left() == Some(Duration::ZERO)
}

/// Whether `file` became ready within `limit`. A signal ends the wait early.
pub(super) fn is_ready(file: impl AsFd, flags: PollFlags, limit: Duration) -> bool {
    let ready = poll(&mut [PollFd::new(&file, flags)], Timespec::try_from(limit).ok().as_ref());
    !matches!(ready, Ok(0) | Err(rustix::io::Errno::INTR))
}

/// Reads a line of standard input before the deadline.
pub(super) fn read_line() -> io::Result<String> {
    if time_left().is_some_and(|left| !is_ready(io::stdin(), PollFlags::IN, left)) {
        return Err(ErrorKind::TimedOut.into());
    }
    let mut line = String::new();
    io::stdin().read_line(&mut line).map(|_| line)
}

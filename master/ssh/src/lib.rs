//! Reaches hosts that have no minion, with the system's OpenSSH.
//!
//! A [`Roster`] lists the hosts. For each job, a carrier process runs `ssh` as the operator, starts the minion's program
//! on each host, and copies the bytes of its session to and from the master's local socket. This crate knows nothing of
//! what those bytes mean.

mod ansible;
mod askpass;
mod binaries;
mod carrier;
mod host;
mod ini;
mod login;
mod roster;

pub use self::binaries::{Binaries, architecture};
pub use self::carrier::Plan;
pub use self::host::Host;
pub use self::roster::Roster;

/// Call this early in `main`. It does not return in a process that was started as a carrier, or by `ssh` for a password.
pub fn work_if_helper() {
    if std::env::args_os().next().is_some_and(|name| name == carrier::PROCESS_NAME) {
        std::process::exit(i32::from(carrier::work().is_err()));
    }
    askpass::answer_if_asked();
}

//! Reports what a job does on the host, so that no wait is invisible.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// In each method, `task` is [`Host::task`](crate::Host::task).
pub trait Observer: Send + Sync {
    fn command_started(&self, _task: Option<usize>, _command: &str, _pid: u32) {}
    fn command_output(&self, _task: Option<usize>, _stream: Stream, _bytes: &[u8]) {}
    fn command_ended(&self, _task: Option<usize>) {}
    /// `None` ends the wait.
    fn waiting(&self, _task: Option<usize>, _reason: Option<&str>) {}
    fn warning(&self, _message: &str) {}
}

//! What a job and its launcher tell each other. Both are the same binary, so this is not versioned.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Command, Ending, Stream};

/// The `argv[0]` that makes a Brine binary a launcher.
pub(super) const LAUNCHER_NAME: &str = "brine-launcher";

#[derive(Serialize, Deserialize)]
pub(super) enum ToLauncher {
    Start(Box<Command>),
    /// Ends the running command's whole tree. Closing the socket does the same.
    Terminate,
}

#[derive(Serialize, Deserialize)]
pub(super) enum FromLauncher {
    CannotStart(String),
    Started {
        pid: u32,
    },
    Output(Stream, #[serde(with = "serde_bytes")] Vec<u8>),
    /// A launcher that has adopted a daemon takes no further command, or ending that one would end the daemon.
    Ended {
        ending: Ending,
        cpu: Duration,
        reusable: bool,
    },
}

//! The command line's connection to the daemon.

use std::io::{BufReader, ErrorKind};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use brine_config::MasterConfig;
use brine_console::{Failure, note};
use brine_proto::frame::{self, MAX_LOCAL_FRAME_BYTES};
use brine_proto::job::Exit;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::control::{self, Envelope, Request, Response};

/// A waiting command hears from the daemon several times a second, so this much silence is worth mentioning.
const NOTABLE_SILENCE: Duration = Duration::from_secs(10);
const SILENCES_TOLERATED: u32 = 30;

pub(super) struct Client(BufReader<UnixStream>);

pub(super) enum Trouble {
    /// The daemon went away before it had answered.
    Disconnected,
    Failed(Failure),
}

impl From<Trouble> for Failure {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Disconnected => Self::new(Exit::Unreachable, "the master stopped before it answered"),
            Trouble::Failed(failure) => failure,
        }
    }
}

pub(super) fn unexpected() -> Failure {
    Failure::new(Exit::Unreachable, "the master's answer makes no sense\nhint: restart it if it was upgraded")
}

impl Client {
    pub(super) fn send(config: &MasterConfig, request: &Request) -> Result<Self, Failure> {
        let socket = control::socket(config);
        let mut stream = socket.connect().map_err(|error| {
            let path = socket.path();
            let message = match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => format!(
                    "the master is not running: nothing listens on {}\nhint: start `master serve`, or name its configuration with -c",
                    path.display()
                ),
                ErrorKind::PermissionDenied => {
                    format!("permission denied on {}\nhint: run this as root, or ask for an entry in `publisher_acl`", path.display())
                }
                _ => format!("cannot reach the master at {}: {error}", path.display()),
            };
            Failure::new(Exit::Unreachable, message)
        })?;
        // A daemon that refuses this user may close first. Its refusal is still there to read.
        let _ = frame::write(&mut stream, &Envelope { request, sudo_user: std::env::var("SUDO_USER").ok() });
        Ok(Self(BufReader::new(stream)))
    }

    pub(super) fn ask(config: &MasterConfig, request: &Request) -> Result<Response, Failure> {
        Ok(Self::send(config, request)?.receive()?)
    }

    pub(super) fn stream(&self) -> &UnixStream {
        self.0.get_ref()
    }

    pub(super) fn receive(&mut self) -> Result<Response, Trouble> {
        self.await_bytes()?;
        match frame::read(&mut self.0, MAX_LOCAL_FRAME_BYTES) {
            Ok(Response::Refused(refusal)) => {
                Err(Trouble::Failed(Failure::new(refusal.ground.exit(), refusal.message)))
            }
            Ok(response) => Ok(response),
            Err(frame::FrameError::Malformed(_)) => Err(Trouble::Failed(unexpected())),
            Err(_) => Err(Trouble::Disconnected),
        }
    }

    fn await_bytes(&self) -> Result<(), Trouble> {
        let patience = Timespec::try_from(NOTABLE_SILENCE).unwrap_or_default();
        for silence in 0..SILENCES_TOLERATED {
            if !self.0.buffer().is_empty()
                || poll(&mut [PollFd::new(self.stream(), PollFlags::IN)], Some(&patience)) != Ok(0)
            {
                return Ok(());
            }
            if silence == 0 {
                note("waiting for the master, which has not answered for 10 s");
            }
        }
        Err(Trouble::Failed(Failure::new(Exit::Unreachable, "the master has not answered for 5 minutes")))
    }
}

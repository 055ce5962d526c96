//! The command line's connection to the daemon.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use brine_config::MasterConfig;
use brine_console::{Failure, note};
use brine_master_api::local::{Envelope, Request, Response};
use brine_proto::duration::describe;
use brine_proto::frame::{self, FrameError, MAX_LOCAL_FRAME_BYTES};
use brine_proto::job::Exit;
use rustix::event::PollFlags;

use super::deadline;
use crate::refusals;
use crate::socket_path::local_socket;

/// A waiting command hears from the daemon several times a second, so this much silence is worth mentioning.
const NOTABLE_SILENCE: Duration = Duration::from_secs(10);
/// Without `-t`.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);
/// A daemon that was heard this recently is alive, so even past the deadline its last words are waited for.
const SHORTEST_SILENCE: Duration = Duration::from_secs(2);
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Client(BufReader<Connection>);

/// A stream on which every wait ends, with `TimedOut`.
struct Connection {
    stream: UnixStream,
    /// The daemon is to hear when the deadline passes, and then says how the job stands.
    is_watching: bool,
}

impl Connection {
    fn wait(&mut self, flags: PollFlags) -> io::Result<()> {
        let (began, mut has_said) = (Instant::now(), false);
        loop {
            if deadline::has_passed() && std::mem::take(&mut self.is_watching) {
                let _ = self.stream.shutdown(Shutdown::Write);
            }
            if deadline::is_ready(&self.stream, flags, LOOK_INTERVAL) {
                return Ok(());
            }
            let silence = began.elapsed();
            if deadline::time_left()
                .map_or(silence >= LONGEST_SILENCE, |left| left.is_zero() && silence >= SHORTEST_SILENCE)
            {
                return Err(io::Error::new(ErrorKind::TimedOut, describe(Duration::from_secs(silence.as_secs()))));
            }
            if silence >= NOTABLE_SILENCE && !std::mem::replace(&mut has_said, true) {
                note(&format!("waiting for the master, which has not answered for {}", describe(NOTABLE_SILENCE)));
            }
        }
    }

    fn when_ready<T>(
        &mut self,
        flags: PollFlags,
        mut action: impl FnMut(&mut UnixStream) -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            self.wait(flags)?;
            match action(&mut self.stream) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                done => return done,
            }
        }
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::IN, |stream| stream.read(buffer))
    }
}

impl Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::OUT, |stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) enum ClientError {
    /// The daemon went away before it had answered.
    Disconnected,
    /// The daemon has not answered in time, and may yet. This says for how long it was silent.
    Silent(String),
    Failed(Failure),
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Disconnected => Self::new(Exit::Unreachable, "the master stopped before it answered"),
            ClientError::Silent(silence) => Self::new(
                Exit::Unreachable,
                format!("the master has not answered for {silence}; it may yet carry out the request"),
            ),
            ClientError::Failed(failure) => failure,
        }
    }
}

pub(super) fn unexpected() -> Failure {
    Failure::new(Exit::Unreachable, "the master's answer makes no sense\nhint: restart it if it was upgraded")
}

impl Client {
    pub(super) fn send(config: &MasterConfig, request: &Request) -> Result<Self, Failure> {
        if !matches!(request, Request::Hold(_)) && crate::serve::marker(config).exists() {
            super::on_demand::ensure_master(config)?;
        }
        let socket = local_socket(config);
        let limit = deadline::time_left().map_or(LONGEST_SILENCE, |left| left.max(SHORTEST_SILENCE));
        let stream = socket.connect_within(limit).and_then(|stream| stream.set_nonblocking(true).map(|()| stream));
        let stream = stream.map_err(|error| {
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
        let mut connection = Connection { stream, is_watching: false };
        match frame::write(&mut connection, &Envelope { request, sudo_user: std::env::var("SUDO_USER").ok() }) {
            Err(FrameError::Io(silence)) if silence.kind() == ErrorKind::TimedOut => {
                let message = format!("the master has not read the request for {silence}, and will not carry it out");
                return Err(Failure::new(Exit::Unreachable, message));
            }
            // A daemon that refuses this user may close first. Its refusal is still there to read.
            _ => {}
        }
        connection.is_watching = matches!(request, Request::Start { .. } | Request::Watch { .. });
        Ok(Self(BufReader::new(connection)))
    }

    pub(super) fn ask(config: &MasterConfig, request: &Request) -> Result<Response, Failure> {
        Ok(Self::send(config, request)?.receive()?)
    }

    /// For bytes that follow a request.
    pub(super) fn connection(&mut self) -> &mut impl Write {
        self.0.get_mut()
    }

    pub(super) fn stream(&self) -> &UnixStream {
        &self.0.get_ref().stream
    }

    /// Whether a response begins before the deadline.
    pub(super) fn hears_in_time(&self) -> bool {
        deadline::time_left().is_none_or(|left| {
            !left.is_zero() && (!self.0.buffer().is_empty() || deadline::is_ready(self.stream(), PollFlags::IN, left))
        })
    }

    pub(super) fn receive(&mut self) -> Result<Response, ClientError> {
        match frame::read(&mut self.0, MAX_LOCAL_FRAME_BYTES) {
            Ok(Response::Refused(refusal)) => Err(ClientError::Failed(refusals::failure(&refusal))),
            Ok(response) => Ok(response),
            Err(FrameError::Malformed(_)) => Err(ClientError::Failed(unexpected())),
            Err(FrameError::Io(silence)) if silence.kind() == ErrorKind::TimedOut => {
                Err(ClientError::Silent(silence.to_string()))
            }
            Err(_) => Err(ClientError::Disconnected),
        }
    }
}

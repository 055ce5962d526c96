//! What a job and the daemon say to each other about schedules, beacons and drift, over a socket of its own.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use brine_api::DaemonRequest;
use brine_proto::frame::{self, FrameError, MAX_LOCAL_FRAME_BYTES};
use brine_proto::wire::PILLAR_SETTINGS;
use brine_proto::{Digest, Value};
use brine_run::drift::{Changes, Finding};
use brine_transport::LocalSocket;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::drift::PackedBaseline;

/// A job goes on without the daemon's answer after this long.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Each is answered by `()`, unless it says otherwise.
#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    /// Answered by a `Result<Value, String>`.
    Ask(DaemonRequest),
    /// A real state run begins. It lasts until `RunEnded` follows on this connection, or the connection closes.
    RunBegins,
    RunEnded(Box<RunEnd>),
    /// Answered by the packed baseline, or by `None` if a run has changed the host since this generation.
    WantBaseline(u64),
    Checked(Vec<Finding>),
    Recompiled(Result<Box<PackedBaseline>, String>),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct RunEnd {
    pub(crate) changes: Changes,
    /// Only a highstate has one.
    pub(crate) baseline: Option<PackedBaseline>,
    /// The [`settings_digest`] of the run's pillar.
    pub(crate) pillar_settings: Option<Digest>,
}

/// Tells whether two pillars have the same `schedule` and `beacons`.
pub(crate) fn settings_digest(pillar: &Value) -> Digest {
    Digest::of(&frame::to_bytes(&PILLAR_SETTINGS.map(|key| pillar.get(key))))
}

pub(crate) fn socket(data_dir: &Path) -> LocalSocket {
    LocalSocket { folder: data_dir.to_owned(), name: "control.sock" }
}

pub(crate) struct Connection(UnixStream);

impl Connection {
    pub(crate) fn open(data_dir: &Path) -> Result<Self, FrameError> {
        let stream = socket(data_dir).connect()?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        Ok(Self(stream))
    }

    pub(crate) fn ask<T: DeserializeOwned>(&mut self, message: &Message) -> Result<T, FrameError> {
        frame::write(&mut self.0, message)?;
        frame::read(&mut self.0, MAX_LOCAL_FRAME_BYTES)
    }
}

pub(crate) fn ask<T: DeserializeOwned>(data_dir: &Path, message: &Message) -> Result<T, FrameError> {
    Connection::open(data_dir)?.ask(message)
}

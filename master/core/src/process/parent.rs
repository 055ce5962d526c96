//! A worker process as the daemon sees it.

use std::marker::PhantomData;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use brine_host::process::own_program;
use brine_master_api::Refusal;
use brine_proto::frame::{self, FrameError, MAX_LOCAL_FRAME_BYTES};
use brine_transport::{read_frame, write_frame};
use serde::Serialize;
use tokio::io::BufReader;
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use tracing::level_filters::LevelFilter;

use super::child::{FromWorker, Role, Start, ToWorker};

/// How long a worker that has closed its socket may take to exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// Dropping this kills the process, and the launchers then end its commands.
pub struct WorkerProcess<R> {
    process: Child,
    messages: BufReader<OwnedReadHalf>,
    pub sender: Sender<R>,
}

pub struct Sender<R>(Arc<Mutex<OwnedWriteHalf>>, PhantomData<R>);

impl<R> Clone for Sender<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<R: Role> WorkerProcess<R> {
    pub async fn start(setup: R::Setup) -> Result<Self, String>
    where
        R::Setup: Sync,
    {
        let start = async {
            let (socket, workers_end) = std::os::unix::net::UnixStream::pair()?;
            let mut command = Command::from(own_program(R::NAME));
            command.stdin(OwnedFd::from(workers_end)).stdout(Stdio::null()).process_group(0).kill_on_drop(true);
            command.envs(R::temporary_folder(&setup).map(|folder| ("TMPDIR", folder)));
            let process = command.spawn()?;
            drop(command);
            socket.set_nonblocking(true)?;
            let (messages, mut sender) = UnixStream::from_std(socket)?.into_split();
            let log_level = LevelFilter::current().to_string();
            write_frame(&mut sender, &Start { log_level, setup }, MAX_LOCAL_FRAME_BYTES).await?;
            let sender = Sender(Arc::new(Mutex::new(sender)), PhantomData);
            Ok::<_, FrameError>(Self { process, messages: BufReader::new(messages), sender })
        };
        start.await.map_err(|error| format!("cannot start a worker process: {error}"))
    }

    pub fn pid(&self) -> u32 {
        self.process.id().unwrap_or_default()
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    /// This is not safe to cancel and call again. The error says how the process ended.
    pub async fn receive(&mut self) -> Result<FromWorker<R::Question, R::Report>, String> {
        let error = match read_frame(&mut self.messages, MAX_LOCAL_FRAME_BYTES).await {
            Ok(message) => return Ok(message),
            Err(error) => error,
        };
        Err(match tokio::time::timeout(EXIT_TIMEOUT, self.process.wait()).await {
            Ok(Ok(status)) => format!("its worker process ended ({status})"),
            _ => format!("its worker process cannot be understood: {error}"),
        })
    }
}

impl<R: Role> Sender<R> {
    /// If the worker has gone, [`WorkerProcess::receive`] says so.
    async fn send(&self, message: ToWorker<R::Order>) {
        use tokio::io::AsyncWriteExt;
        if let Ok(encoded) = frame::encode(&message, MAX_LOCAL_FRAME_BYTES) {
            drop(message);
            let _ = self.0.lock().await.write_all(&encoded).await;
        }
    }

    pub async fn order(&self, order: R::Order) {
        self.send(ToWorker::Order(order)).await;
    }

    pub async fn answer(&self, question: u64, answer: Result<Vec<u8>, Refusal>) {
        self.send(ToWorker::Answer(question, answer.map(Into::into).map_err(|refusal| refusal.to_string()))).await;
    }
}

pub fn encoded(answer: impl Serialize) -> Vec<u8> {
    frame::to_bytes(&answer)
}

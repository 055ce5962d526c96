//! A worker process from the inside: how it starts, and how it talks to the daemon over its standard input.

use std::collections::HashMap;
use std::io::{self, BufReader};
use std::marker::PhantomData;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};

use brine_api::{Error, Result};
use brine_proto::Digest;
use brine_proto::frame::{self, FrameError, MAX_LOCAL_FRAME_BYTES};
use brine_tree::{BlobStore, ContentSource, TreeError};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// One kind of worker process, and the messages between it and the daemon.
pub trait Role: Sized + Send + Sync + 'static {
    /// The `argv[0]` that makes the master's binary such a worker.
    const NAME: &str;
    /// What the process is started with.
    type Setup: Serialize + DeserializeOwned + Send;
    type Order: Serialize + DeserializeOwned + Send;
    /// The process waits for the answer to a question, and may have many open at once.
    type Question: Serialize + DeserializeOwned + Send;
    type Report: Serialize + DeserializeOwned + Send;

    /// This is called while the process has only one thread.
    fn prepare(_setup: &Self::Setup) -> Result<()> {
        Ok(())
    }

    /// The process ends when this returns.
    fn work(self, setup: Self::Setup, daemon: &Arc<Daemon<Self>>, orders: &mpsc::Receiver<Self::Order>);

    /// Where it keeps temporary files, if not in the system's folder for them.
    fn temporary_folder(_setup: &Self::Setup) -> Option<&std::path::Path> {
        None
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Start<S> {
    pub(super) log_level: String,
    pub(super) setup: S,
}

/// An encoded value of the type that the question calls for, or why there is none.
pub(super) type Answer = std::result::Result<ByteBuf, String>;

#[derive(Serialize, Deserialize)]
pub(super) enum ToWorker<O> {
    Order(O),
    Answer(u64, Answer),
}

#[derive(Serialize, Deserialize)]
pub enum FromWorker<Q, R> {
    Question(u64, Q),
    /// Asks for this content of a snapshot to be put into the master's folder. It is answered by `()`.
    Fetch(u64, Vec<Digest>),
    Report(R),
}

/// The daemon, as a worker's threads see it.
pub struct Daemon<R> {
    socket: Mutex<UnixStream>,
    last_question: AtomicU64,
    open_questions: Mutex<HashMap<u64, mpsc::Sender<Answer>>>,
    role: PhantomData<R>,
}

/// This does not return in a process that was started in the role. Only then is `role` called.
pub fn work_if<R: Role>(role: impl FnOnce() -> R) {
    if std::env::args_os().next().is_some_and(|name| name == R::NAME) {
        let outcome = serve(role());
        outcome.iter().for_each(|error| tracing::error!("{} cannot start: {error}", R::NAME));
        std::process::exit(i32::from(outcome.is_some()));
    }
}

/// Returns why the process could not start, or `None` once the daemon has hung up.
fn serve<R: Role>(worker: R) -> Option<Error> {
    let start = || {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        // systemd signals the whole unit. A worker that ended before its daemon would be taken to have crashed.
        for signal in [SIGTERM, SIGINT, SIGHUP] {
            signal_hook::flag::register(signal, Arc::default())?;
        }
        let mut reader = BufReader::new(socket.try_clone()?);
        let start: Start<R::Setup> = frame::read(&mut reader, MAX_LOCAL_FRAME_BYTES)?;
        Ok::<_, FrameError>((socket, reader, start))
    };
    let (socket, mut reader, Start { log_level, setup }) = start().ok()?;
    brine_setup::log_at(log_level.parse().ok());
    if let Err(error) = R::prepare(&setup) {
        return Some(error);
    }
    let (last_question, open_questions, role) = Default::default();
    let daemon = Arc::new(Daemon::<R> { socket: Mutex::new(socket), last_question, open_questions, role });
    let ((to_work, orders), own) = (mpsc::channel(), daemon.clone());
    let work = move || {
        let worked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| worker.work(setup, &own, &orders)));
        std::process::exit(i32::from(worked.is_err()));
    };
    if let Err(error) = brine_run::spawn_with_stack(work) {
        return Some(error);
    }
    loop {
        match frame::read(&mut reader, MAX_LOCAL_FRAME_BYTES).ok()? {
            ToWorker::Order(order) => drop(to_work.send(order)),
            ToWorker::Answer(number, answer) => {
                let asker = daemon.open_questions.lock().remove(&number);
                drop(asker.map(|asker| asker.send(answer)));
            }
        }
    }
}

impl<R: Role> Daemon<R> {
    fn send(&self, message: &FromWorker<R::Question, R::Report>) -> Result<()> {
        frame::write(&mut *self.socket.lock(), message).map_err(|error| Error::new(error.to_string()))
    }

    pub fn report(&self, report: R::Report) -> Result<()> {
        self.send(&FromWorker::Report(report))
    }

    pub fn ask<T: DeserializeOwned>(&self, question: R::Question) -> Result<T> {
        self.exchange(|number| FromWorker::Question(number, question))
    }

    fn exchange<T: DeserializeOwned>(
        &self,
        message: impl FnOnce(u64) -> FromWorker<R::Question, R::Report>,
    ) -> Result<T> {
        let (number, (asker, answers)) = (self.last_question.fetch_add(1, Ordering::Relaxed), mpsc::channel());
        self.open_questions.lock().insert(number, asker);
        self.send(&message(number))?;
        let answer = answers.recv().map_err(|error| Error::new(error.to_string()))?.map_err(Error::new)?;
        frame::from_bytes(&answer).map_err(|error| Error::new(error.to_string()))
    }
}

/// A snapshot in the master's own folder. The daemon fetches any content that only a shared store has.
pub struct StoredSnapshot<R> {
    pub snapshot: Option<Digest>,
    pub daemon: Arc<Daemon<R>>,
}

impl<R: Role> ContentSource for StoredSnapshot<R> {
    fn snapshot(&self) -> Result<Digest, TreeError> {
        self.snapshot.ok_or_else(|| TreeError("this job has no snapshot".to_owned()))
    }

    fn fetch(&self, wanted: &[Digest], _: &BlobStore) -> Result<(), TreeError> {
        let fetched = self.daemon.exchange(|number| FromWorker::Fetch(number, wanted.to_vec()));
        fetched.map_err(|error| TreeError(error.to_string()))
    }
}

//! A job's link to the master: one blocking request at a time, repeated until it gets through.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use brine_api::{Context, Error, Job, PillarRequest, Result, fail};
use brine_proto::duration::describe;
use brine_proto::frame::{self, FrameError, MAX_FRAME_BYTES};
use brine_proto::job::phase;
use brine_proto::wire::{Pillar, PillarQuery, Push, Reply, Request, Sharing};
use brine_proto::{Digest, JobId, Map};
use brine_run::in_phase;
use brine_tree::{BlobStore, ContentSource, PartialBlob, TreeError};

use super::Monitor;

const RETRY_PAUSE: Duration = Duration::from_millis(200);
const PUSH_BYTES: u64 = 1 << 20;
const STOP_POLL: Duration = Duration::from_millis(100);

/// Opens a stream to the master.
pub(crate) type Dial = Arc<dyn Fn() -> io::Result<UnixStream> + Send + Sync>;

/// The error of a [`Dial`] that can never succeed again.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DaemonGone {
    #[error("the minion's data_dir {} has been deleted or replaced during the job", .0.display())]
    WithDataDir(std::path::PathBuf),
    #[error("the SSH connection has ended, and nobody has come back for the job")]
    WithSsh,
}

/// How long `minion call -t` waits for a master that is silent or away.
pub(crate) struct WaitLimit {
    pub(crate) timeout: Duration,
    pub(crate) was_reached: AtomicBool,
}

/// A stream whose reads and writes fail once `give_up`, given the time waited so far, returns true.
struct Interruptible<'a> {
    stream: UnixStream,
    give_up: &'a dyn Fn(Duration) -> bool,
}

impl Interruptible<'_> {
    fn retry<T>(&mut self, mut action: impl FnMut(&mut UnixStream) -> io::Result<T>) -> io::Result<T> {
        let began = Instant::now();
        while !(self.give_up)(began.elapsed()) {
            match action(&mut self.stream) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted) => {
                }
                done => return done,
            }
        }
        Err(ErrorKind::TimedOut.into())
    }
}

impl Read for Interruptible<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry(|stream| stream.read(buffer))
    }
}

impl Write for Interruptible<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry(|stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn send<'a>(
    dial: &Dial,
    request: &Request,
    give_up: &'a dyn Fn(Duration) -> bool,
) -> Result<BufReader<Interruptible<'a>>, FrameError> {
    let encoded = frame::encode(request, MAX_FRAME_BYTES)?;
    let stream = dial().map_err(FrameError::Io)?;
    stream.set_read_timeout(Some(STOP_POLL))?;
    stream.set_write_timeout(Some(STOP_POLL))?;
    let mut stream = Interruptible { stream, give_up };
    stream.write_all(&encoded)?;
    Ok(BufReader::with_capacity(64 << 10, stream))
}

/// Makes one attempt, for a request that is not worth retrying.
pub(crate) fn ask_once(dial: &Dial, request: &Request, timeout: Duration) -> Result<Reply, FrameError> {
    let started = Instant::now();
    frame::read(&mut send(dial, request, &|_| started.elapsed() > timeout)?, MAX_FRAME_BYTES)
}

/// Why an exchange did not complete.
enum ExchangeError {
    Connection(FrameError),
    Final(Error),
}

impl From<FrameError> for ExchangeError {
    fn from(error: FrameError) -> Self {
        match error {
            FrameError::Io(error)
                if error.get_ref().is_some_and(<dyn std::error::Error + Send + Sync>::is::<DaemonGone>) =>
            {
                Self::Final(Error::new(error.to_string()))
            }
            FrameError::Closed | FrameError::Io(_) => Self::Connection(error),
            _ => Self::Final(Error::new(format!("cannot talk to the master: {error}"))),
        }
    }
}

fn receive(replies: &mut impl Read) -> Result<Reply, ExchangeError> {
    match frame::read(replies, MAX_FRAME_BYTES)? {
        Reply::Failed(cause) => Err(ExchangeError::Final(Error::new(cause))),
        reply => Ok(reply),
    }
}

pub(super) struct MasterLink {
    pub(super) dial: Dial,
    /// `None` for a `minion call` that the master has no record of.
    pub(super) jid: Option<JobId>,
    pub(super) snapshot: Option<Digest>,
    pub(super) wait_limit: Option<Arc<WaitLimit>>,
    pub(super) monitor: Arc<Monitor>,
    /// Set once the job exists, which needs this link first.
    pub(super) job: OnceLock<Weak<Job>>,
}

impl MasterLink {
    fn stop_reason(&self) -> Option<String> {
        self.job.get()?.upgrade()?.stop_reason()
    }

    /// Once one wait has timed out, every later one fails at once.
    fn has_waited_too_long(&self, waited: Duration) -> bool {
        self.wait_limit.as_ref().is_some_and(|limit| {
            let is_over = waited >= limit.timeout;
            limit.was_reached.fetch_or(is_over, Ordering::Relaxed) || is_over
        })
    }

    /// Repeats `exchange` until it completes, fails for good, or the job is stopped.
    fn persist<T>(&self, mut exchange: impl FnMut(&dyn Fn(Duration) -> bool) -> Result<T, ExchangeError>) -> Result<T> {
        let mut away_since = None;
        let result = loop {
            let cause = match exchange(&|waited| self.stop_reason().is_some() || self.has_waited_too_long(waited)) {
                Ok(done) => break Ok(done),
                Err(ExchangeError::Final(error)) => break Err(error),
                Err(ExchangeError::Connection(FrameError::Closed)) => "the master",
                Err(ExchangeError::Connection(_)) => "the minion's daemon",
            };
            if let Some(reason) = self.stop_reason() {
                break Err(Error::new(reason));
            }
            if let Some(limit) = &self.wait_limit
                && self.has_waited_too_long(away_since.get_or_insert_with(Instant::now).elapsed())
            {
                break Err(Error::new(format!("the master has not answered for {}", describe(limit.timeout))));
            }
            self.monitor.set_detail(Some(format!("waiting for {cause} to return")));
            std::thread::sleep(RETRY_PAUSE);
        };
        self.monitor.set_detail(None);
        result
    }

    fn ask(&self, request: &Request) -> Result<Reply> {
        self.persist(|give_up| receive(&mut send(&self.dial, request, give_up)?))
    }

    pub(super) fn pillar(&self, context: &Context, request: &PillarRequest, saltenv: Option<&str>) -> Result<Pillar> {
        let (grains, saltenv) = (context.grains().as_map().cloned().unwrap_or_default(), saltenv.map(str::to_owned));
        let PillarRequest { pillarenv, overrides, explain } = request.clone();
        match self.ask(&Request::Pillar(PillarQuery {
            jid: self.jid.clone(),
            grains,
            pillarenv,
            overrides,
            saltenv,
            explain,
        }))? {
            Reply::Pillar(pillar) => Ok(pillar),
            _ => fail!("the master did not answer with a pillar"),
        }
    }

    pub(super) fn share(&self, sharing: Sharing) -> Result<Map> {
        match self.ask(&Request::Share { jid: self.jid.clone(), sharing, id: Some(crate::request_id()) })? {
            Reply::Shared(answer) => Ok(answer),
            _ => fail!("the master's answer makes no sense"),
        }
    }

    pub(super) fn push(&self, file: &File, length: u64, path: &str) -> Result<()> {
        // The first piece is empty, so that a refusal comes at once.
        let (id, mut offset, mut size) = (crate::request_id(), 0, 0);
        loop {
            let mut data = vec![0; size as usize];
            file.read_exact_at(&mut data, offset)
                .map_err(|cause| Error::new(format!("cannot read all of it: {cause}")))?;
            let push = Push { id, path: path.to_owned(), length, offset, data: data.into() };
            match self.ask(&Request::Push(Box::new(push)))? {
                Reply::Done => return Ok(()),
                Reply::Resume { offset: next } if next < length => {
                    (offset, size) = (next, PUSH_BYTES.min(length - next))
                }
                _ => fail!("the master's answer makes no sense"),
            }
        }
    }

    /// Resumes where an earlier attempt stopped.
    fn download(&self, download: &mut Download<'_>, give_up: &dyn Fn(Duration) -> bool) -> Result<(), ExchangeError> {
        let Download { wanted, arrived, partial, cache } = download;
        let offset = partial.as_ref().map_or(0, PartialBlob::length);
        let request = wanted[*arrived..].iter().zip([offset].into_iter().chain(std::iter::repeat(0)));
        let mut replies =
            send(&self.dial, &Request::Fetch(request.map(|(&digest, from)| (digest, from)).collect()), give_up)?;
        let unwritable = |error| ExchangeError::Final(Error::cannot("write to", cache.folder(), error));
        let mut buffer = vec![0; 64 << 10];
        while let Some(&digest) = wanted.get(*arrived) {
            let Reply::Content { length: mut left } = receive(&mut replies)? else {
                return Err(FrameError::Closed.into());
            };
            let blob = match partial {
                Some(blob) => blob,
                None => partial.insert(cache.begin().map_err(unwritable)?),
            };
            while left > 0 {
                let piece = &mut buffer[..left.min(64 << 10) as usize];
                replies.read_exact(piece).map_err(FrameError::from)?;
                blob.write_all(piece).map_err(unwritable)?;
                left -= piece.len() as u64;
            }
            let intact = partial.take().filter(|blob| blob.digest() == digest);
            let intact = intact
                .ok_or_else(|| ExchangeError::Final(Error::new("a file from the master does not match its hash")))?;
            cache.finish(intact).map_err(unwritable)?;
            *arrived += 1;
        }
        Ok(())
    }
}

struct Download<'a> {
    wanted: &'a [Digest],
    arrived: usize,
    partial: Option<PartialBlob>,
    cache: &'a BlobStore,
}

/// Lets the tree share the link with the job.
pub(super) struct MasterFiles(pub(super) Arc<MasterLink>);

impl ContentSource for MasterFiles {
    fn snapshot(&self) -> Result<Digest, TreeError> {
        let current = || match self.0.ask(&Request::Snapshot) {
            Ok(Reply::Snapshot { snapshot, .. }) => Ok(snapshot),
            Ok(_) => Err(TreeError("the master did not answer with a snapshot".to_owned())),
            Err(error) => Err(TreeError(error.to_string())),
        };
        self.0.snapshot.map_or_else(current, Ok)
    }

    fn fetch(&self, wanted: &[Digest], cache: &BlobStore) -> Result<(), TreeError> {
        let link = &self.0;
        let mut download = Download { wanted, arrived: 0, partial: None, cache };
        match in_phase(&*link.monitor, phase::FILE_TRANSFER, || {
            link.persist(|give_up| link.download(&mut download, give_up))
        }) {
            Err(error) if download.arrived == 0 => Err(TreeError(error.to_string())),
            _ => Ok(()),
        }
    }
}

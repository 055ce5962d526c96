//! The process that runs one job for the daemon. Its standard input is a socket on which the work arrives, and its
//! standard output is the job's journal. It needs the daemon only to reach the master, and outlives it.

use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_config::LogLevel;
use brine_proto::frame::{self, FrameError, MAX_LOCAL_FRAME_BYTES};
use brine_proto::wire::{Reply, Request};
use brine_proto::{Digest, JobId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::clock::Moment;
use crate::job::{self, Assignment, DaemonGone, Dial, Monitor, Signals, Source, ask_once};
use crate::journal::{JournalWriter, Journals};
use crate::relay;

/// The `argv[0]` that makes the minion's binary a worker.
pub(crate) const WORKER_NAME: &str = "brine-worker";

const SSH_RETURN_TIMEOUT: Duration = Duration::from_secs(2 * 3600);
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// Progress is repeated this often, for a master that has restarted or an operator who has begun to follow.
const HEARTBEAT: Duration = Duration::from_secs(2);
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub(crate) struct Work {
    pub(crate) assignment: Assignment,
    pub(crate) snapshot: Option<Digest>,
    pub(crate) received: Moment,
    pub(crate) follow: bool,
    /// The master has no record of the job under this id.
    pub(crate) is_unknown: bool,
    /// A check for drift has none, and writes to /dev/null.
    pub(crate) has_journal: bool,
    pub(crate) log_level: String,
    /// Where the daemon's socket is, unless that is in the data folder.
    pub(crate) relay_folder: Option<std::path::PathBuf>,
}

/// Call this early in `main`. It does not return in a process that was started as a worker.
pub fn work_if_worker() {
    if std::env::args_os().next().is_some_and(|name| name == WORKER_NAME) {
        std::process::exit(i32::from(work().is_err()));
    }
    if std::env::args_os().next().is_some_and(|name| name == crate::beacons::PROCESS_NAME) {
        std::process::exit(i32::from(crate::beacons::work().is_err()));
    }
}

fn work() -> Result<(), FrameError> {
    let signals = Signals::catch();
    // Out of the daemon's session, a Ctrl-C or a hang-up that is meant for the daemon does not reach the job.
    let _ = rustix::process::setsid();
    let _ = rustix::thread::set_name(c"brine-worker");
    let mut daemon = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let journal = Arc::new(Mutex::new(JournalWriter::new(File::from(io::stdout().as_fd().try_clone_to_owned()?))));
    let Work { assignment, snapshot, received, follow, is_unknown, has_journal, log_level, relay_folder } =
        frame::read(&mut daemon, MAX_LOCAL_FRAME_BYTES)?;
    brine_setup::log_at(log_level.parse::<LogLevel>().ok());

    let (jid, data_dir) = (assignment.jid.clone(), assignment.settings.data_dir.clone());
    let dial = dial_daemon(relay_folder.as_ref().unwrap_or(&data_dir), relay_folder.is_some());
    let monitor = Arc::new(Monitor::new(move || received.elapsed(), follow, {
        let journal = journal.clone();
        move |event| journal.lock().event(event)
    }));
    let progress = Arc::new(ProgressSender {
        jid: jid.clone(),
        dial: dial.clone(),
        monitor: monitor.clone(),
        signals: signals.clone(),
        ordering: Mutex::new(()),
    });
    let journals = Journals::new(&data_dir);
    let keeper = Arc::new(JournalKeeper { journal, has_journal, journals, monitor: monitor.clone() });
    // Progress and syncing each get a thread, so that neither a silent master nor a slow disk delays a kill or a time
    // limit.
    if !is_unknown {
        let progress = progress.clone();
        std::thread::Builder::new().spawn(move || progress.keep_sending())?;
    }
    std::thread::Builder::new().spawn({
        let keeper = keeper.clone();
        move || keeper.keep_syncing()
    })?;

    let source = Source::Master { dial, jid: (!is_unknown).then_some(jid), snapshot, wait_limit: None };
    let ending = job::run(assignment, source, &monitor, &signals, || {});
    progress.send_last_output();
    keeper.journal.lock().end(&ending);
    while !keeper.flush() {
        std::thread::sleep(PROGRESS_INTERVAL);
    }
    // The daemon can report the result while it is being synced.
    let _ = daemon.shutdown(Shutdown::Both);
    keeper.sync();
    Ok(())
}

/// A restarting daemon comes back to the same folder, so dialling is retried. If the journal has been deleted, it is
/// not.
/// Nothing restarts the daemon of a job over SSH, so there the wait has an end.
fn dial_daemon(folder: &Path, is_over_ssh: bool) -> Dial {
    let (socket, away_since) = (relay::socket(folder), Mutex::new(None));
    Arc::new(move || {
        socket.connect().inspect(|_| *away_since.lock() = None).map_err(|error| {
            if rustix::fs::fstat(io::stdout()).is_ok_and(|journal| journal.st_nlink == 0) {
                io::Error::other(DaemonGone::WithDataDir(socket.folder.clone()))
            } else if is_over_ssh && away_since.lock().get_or_insert_with(Instant::now).elapsed() > SSH_RETURN_TIMEOUT {
                io::Error::other(DaemonGone::WithSsh)
            } else {
                error
            }
        })
    })
}

struct JournalKeeper {
    journal: Arc<Mutex<JournalWriter>>,
    has_journal: bool,
    journals: Journals,
    monitor: Arc<Monitor>,
}

impl JournalKeeper {
    /// Returns whether everything is written. If not, the operator is shown why.
    fn flush(&self) -> bool {
        let flushed = self.journal.lock().flush();
        let trouble = flushed
            .err()
            .map(|error| format!("its results wait in memory, since the journal cannot be written: {error}"));
        let written = trouble.is_none();
        if !written {
            self.journals.release_reserve();
        }
        self.monitor.set_trouble(trouble);
        written
    }

    fn sync(&self) {
        let unsynced = self.journal.lock().take_unsynced().filter(|_| self.has_journal);
        if let Some(Err(error)) = unsynced.map(|file| file.sync_data()) {
            tracing::warn!("cannot sync a journal: {error}");
        }
    }

    fn keep_syncing(&self) {
        loop {
            std::thread::sleep(SYNC_INTERVAL);
            self.flush();
            self.sync();
        }
    }
}

struct ProgressSender {
    jid: JobId,
    dial: Dial,
    monitor: Arc<Monitor>,
    signals: Signals,
    /// Keeps output in order.
    ordering: Mutex<()>,
}

impl ProgressSender {
    fn keep_sending(&self) {
        let mut last_sent = Instant::now();
        loop {
            std::thread::sleep(PROGRESS_INTERVAL);
            if self.monitor.has_news() || last_sent.elapsed() >= HEARTBEAT {
                last_sent = Instant::now();
                self.send();
            }
        }
    }

    fn send(&self) {
        let _turn = self.ordering.lock();
        let (activity, output) = self.monitor.progress();
        let request = Request::Live { jid: self.jid.clone(), activity: Some(activity), output };
        if let Ok(Reply::Live { follow, kill }) = ask_once(&self.dial, &request, PROGRESS_TIMEOUT) {
            self.monitor.set_follow(follow);
            // The reply says so too, since the kill order may be stuck behind a large order on a slow link.
            if kill {
                self.signals.kill();
            }
        }
    }

    fn send_last_output(&self) {
        if self.monitor.has_output() {
            self.send();
        }
    }
}

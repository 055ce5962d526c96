//! Journals a job and starts its worker.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::time::Duration;

use brine_host::process::own_program;
use brine_proto::frame;
use brine_proto::wire::{Call, JobOrder};
use brine_run::Queueing;
use tokio::io::AsyncReadExt;

use super::state::{Daemon, Home};
use crate::clock::Moment;
use crate::drift::Task;
use crate::job::Assignment;
use crate::journal::{Header, Journals, write_header};
use crate::queue::Ticket;
use crate::worker::{WORKER_NAME, Work};

const HANDOVER_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Worker {
    pub(super) process: Child,
    /// Closes when the worker has written its ending, or has died.
    pub(super) socket: UnixStream,
}

/// Where a job's results go.
pub(super) enum Journal {
    Job,
    /// The master has no record of the job. With a call, it is to make one later.
    Call(Option<Box<Call>>),
    None,
}

/// Resolves when a worker's socket closes.
pub(super) async fn await_end(socket: UnixStream) {
    if let Ok(mut socket) = socket.set_nonblocking(true).and_then(|()| tokio::net::UnixStream::from_std(socket)) {
        let _ = socket.read_u8().await;
    }
}

impl Worker {
    pub(super) async fn await_exit(self) {
        let Self { mut process, socket } = self;
        await_end(socket).await;
        let _ = brine_transport::blocking(move || process.wait()).await;
    }
}

/// Blocks on the disk. After an error the job has not started, and has left no journal.
pub(super) fn launch(
    daemon: &Daemon,
    order: &JobOrder,
    received: Moment,
    kind: &Journal,
    drift: Option<&Task>,
) -> io::Result<Worker> {
    let discard = || match kind {
        Journal::Job => daemon.journals.discard(&order.jid),
        _ => drop(std::fs::remove_file(daemon.journals.call_path(&order.jid))),
    };
    let attempt = || try_launch(daemon, order, received, kind, drift).inspect_err(|_| discard());
    match attempt() {
        Err(error) if error.kind() == io::ErrorKind::StorageFull && daemon.journals.release_reserve() => {
            tracing::warn!("the disk is full; the journal's reserve has been released");
            attempt()
        }
        launched => launched,
    }
}

fn try_launch(
    daemon: &Daemon,
    order: &JobOrder,
    received: Moment,
    kind: &Journal,
    drift: Option<&Task>,
) -> io::Result<Worker> {
    let JobOrder { jid, function, arguments, snapshot, time_limit_us, tree, follow, secrets, .. } = order.clone();
    let configured = daemon.configured();
    let (settings, journals) = (&configured.settings, &daemon.journals);
    let (journal, path) = match kind {
        Journal::Job => (journals.create(&jid)?, journals.path(&jid)),
        Journal::Call(_) => (Journals::create_at(&journals.call_path(&jid))?, journals.call_path(&jid)),
        Journal::None => (File::options().write(true).open("/dev/null")?, "/dev/null".into()),
    };
    let (relay_folder, environment) = match &daemon.home {
        Home::DataDir(_) => (None, &[][..]),
        Home::SshSession { folder, environment } => (Some(folder.clone()), &environment[..]),
    };
    let (mut socket, workers_end) = UnixStream::pair()?;
    // The worker starts up while the journal is synced, and does nothing until it is handed its work.
    let mut process = own_program(WORKER_NAME)
        .args([jid.as_str(), &function])
        .envs(environment.iter().map(|(name, value)| (name, value)))
        .current_dir("/")
        .stdin(OwnedFd::from(workers_end))
        .stdout(journal.try_clone()?)
        .spawn()?;
    let hand_over = || {
        let header = Header::new(function.clone(), process.id(), received);
        match kind {
            Journal::Job => journals.commit(&journal, &header)?,
            Journal::Call(unrecorded) => write_header(&journal, &Header { unrecorded: unrecorded.clone(), ..header })?,
            Journal::None => {}
        }
        let queued = brine_run::queueing(&function, &arguments) != Queueing::Bypass;
        let ticket = queued.then(|| Ticket::for_locked_file(&settings.data_dir, &jid, &path));
        let is_unknown = !matches!(kind, Journal::Job);
        let assignment = Assignment {
            ticket: ticket.transpose()?,
            jid,
            function,
            arguments,
            secrets,
            settings: settings.clone().following(tree),
            detected: Some(daemon.grains.detected()),
            time_limit: time_limit_us.map(Duration::from_micros),
            parent_job: None,
            reveals: false,
            can_reboot: !is_unknown,
            queue_timeout: None,
            drift: drift.cloned(),
            is_reaction: order.is_reaction,
        };
        let log_level = configured.log_level();
        socket.set_write_timeout(Some(HANDOVER_TIMEOUT))?;
        let has_journal = !matches!(kind, Journal::None);
        let work = Work { assignment, snapshot, received, follow, is_unknown, has_journal, log_level, relay_folder };
        frame::write(&mut socket, &work).map_err(io::Error::other)
    };
    match hand_over() {
        Ok(()) => Ok(Worker { process, socket }),
        Err(error) => {
            let _ = process.kill().and_then(|()| process.wait());
            Err(error)
        }
    }
}

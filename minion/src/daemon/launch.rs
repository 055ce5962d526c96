//! Journals a job and starts its worker.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::time::Duration;

use brine_host::process::own_program;
use brine_proto::frame;
use brine_proto::wire::JobOrder;
use brine_run::Queueing;

use super::configured::Configured;
use super::state::Daemon;
use crate::clock::Moment;
use crate::job::Assignment;
use crate::journal::Header;
use crate::queue::Ticket;
use crate::worker::{WORKER_NAME, Work};

const HANDOVER_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Worker {
    pub(super) process: Child,
    /// Closes when the worker has written its ending, or has died.
    pub(super) socket: UnixStream,
}

/// Blocks on the disk. After an error the job has not started, and has left no journal.
pub(super) fn launch(daemon: &Daemon, order: &JobOrder, received: Moment) -> io::Result<Worker> {
    let attempt = || try_launch(daemon, order, received).inspect_err(|_| daemon.journals.discard(&order.jid));
    match attempt() {
        Err(error) if error.kind() == io::ErrorKind::StorageFull && daemon.journals.release_reserve() => {
            tracing::warn!("the disk is full; the journal's reserve has been released");
            attempt()
        }
        launched => launched,
    }
}

fn try_launch(daemon: &Daemon, order: &JobOrder, received: Moment) -> io::Result<Worker> {
    let JobOrder { jid, function, arguments, snapshot, time_limit_us, tree, follow, secrets } = order.clone();
    let Configured { config, settings } = &*daemon.configured();
    let journal = daemon.journals.create(&jid)?;
    let (mut socket, workers_end) = UnixStream::pair()?;
    // The worker starts up while the journal is synced, and does nothing until it is handed its work.
    let mut process = own_program(WORKER_NAME)
        .args([jid.as_str(), &function])
        .current_dir("/")
        .stdin(OwnedFd::from(workers_end))
        .stdout(journal.try_clone()?)
        .spawn()?;
    let hand_over = || {
        let header = Header::new(function.clone(), process.id(), received);
        daemon.journals.commit(&journal, &header)?;
        let queued = brine_run::queueing(&function, &arguments) != Queueing::Bypass;
        let ticket = queued.then(|| Ticket::for_locked_file(&settings.data_dir, &jid, &daemon.journals.path(&jid)));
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
            can_reboot: true,
            queue_timeout: None,
        };
        let log_level = config.log_level.map_or_else(|| "info".to_owned(), |level| level.0.to_string());
        socket.set_write_timeout(Some(HANDOVER_TIMEOUT))?;
        frame::write(&mut socket, &Work { assignment, snapshot, received, follow, log_level }).map_err(io::Error::other)
    };
    match hand_over() {
        Ok(()) => Ok(Worker { process, socket }),
        Err(error) => {
            let _ = process.kill().and_then(|()| process.wait());
            Err(error)
        }
    }
}

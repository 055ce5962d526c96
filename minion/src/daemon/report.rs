//! Forwards a job's journal to the master as it grows, and ends the worker when told to.

use std::path::Path;
use std::process::Child;
use std::sync::Arc;
use std::time::Duration;

use brine_modules::process::end_abandoned_commands;
use brine_proto::JobId;
use brine_proto::duration::micros;
use brine_proto::job::{Ending, Status};
use brine_proto::wire::{Reply, Report, Request};
use brine_transport::blocking;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::Daemon;
use super::launch::Worker;
use crate::clock::boot_id;
use crate::job::{KILL_SIGNAL, WIND_UP};
use crate::journal::{End, Header, JournalReader};

/// How often a journal is looked at. The end of a worker that this daemon started is noticed at once.
const POLL: Duration = Duration::from_millis(100);

/// Returns an ending only if the journal cannot be read at all.
pub(super) async fn forward(
    daemon: &Arc<Daemon>,
    jid: &JobId,
    journal: &Path,
    worker: Option<Worker>,
    killed: watch::Receiver<bool>,
) -> Option<Ending> {
    let (process, socket) = worker.map(|worker| (worker.process, worker.socket)).unzip();
    let socket = socket
        .filter(|socket| socket.set_nonblocking(true).is_ok())
        .and_then(|socket| UnixStream::from_std(socket).ok());
    let forwarded = async {
        let mut reader = JournalReader::open(journal)?;
        let killer = tokio::spawn(kill_when_told(journal.to_owned(), killed.clone()));
        let forwarded = forward_events(daemon, jid, &mut reader, socket, &killed).await;
        killer.abort();
        forwarded
    };
    let forwarded = forwarded.await;
    if let Some(process) = process {
        tokio::spawn(reap(process));
    }
    if let Err(error) = forwarded {
        return Some(Ending::aborted(
            Status::Interrupted,
            format!("cannot read the journal {}: {error}", journal.display()),
        ));
    }
    daemon.journals.retire(jid);
    daemon.untidy.notify_one();
    None
}

async fn forward_events(
    daemon: &Daemon,
    jid: &JobId,
    reader: &mut JournalReader,
    mut socket: Option<UnixStream>,
    killed: &watch::Receiver<bool>,
) -> std::io::Result<()> {
    let header = reader.header.clone();
    let age_us =
        || header.as_ref().filter(|header| header.boot_id == boot_id()).map(|header| micros(header.received.elapsed()));
    let mut is_behind = socket.is_none();
    loop {
        if !is_behind {
            await_news(&mut socket).await;
        }
        let batch = reader.next_batch()?;
        let ending = match batch.end {
            Some(End::Written(ending)) => Some(ending),
            Some(End::Abandoned { torn }) => {
                blocking(end_abandoned_commands).await;
                Some(Ending { elapsed_us: age_us().unwrap_or(0), ..abandoned(header.as_ref(), torn, *killed.borrow()) })
            }
            None => None,
        };
        is_behind = batch.events.iter().map(|event| event.len()).sum::<usize>() > 64 << 10;
        if batch.events.is_empty() && ending.is_none() {
            continue;
        }
        if ending.is_some() {
            // Before the result, so that whoever waited for the job can target by a grain that it set.
            let refreshes = |header: &Header| header.function.starts_with("saltutil.");
            daemon.grains.update(header.as_ref().is_some_and(refreshes), &daemon.uplink).await;
        }
        let report = Report { jid: jid.clone(), first: batch.first, events: batch.events, ending, age_us: None };
        match daemon.uplink.insist(|| Request::Report(Report { age_us: age_us(), ..report.clone() })).await {
            Reply::Stored { ended: true, .. } if report.ending.is_some() => return Ok(()),
            // The master has less than it once confirmed, as after a restore from a backup.
            Reply::Stored { events, ended: false } if events < report.first => reader.rewind(),
            _ => {}
        }
    }
}

async fn await_news(socket: &mut Option<UnixStream>) {
    match socket {
        Some(open) => {
            if timeout(POLL, open.read_u8()).await.is_ok() {
                *socket = None;
            }
        }
        None => sleep(POLL).await,
    }
}

fn abandoned(header: Option<&Header>, torn: bool, killed: bool) -> Ending {
    if killed {
        return Ending::aborted(Status::Killed, "an operator killed the job");
    }
    let cause = match header {
        Some(header) if header.boot_id != boot_id() => "the host restarted during the job",
        _ => "the job's process ended before the job did",
    };
    let damage = if torn || header.is_none() { ", and its journal is damaged after the results shown" } else { "" };
    Ending::aborted(Status::Interrupted, format!("{cause}{damage}; it will not run again by itself"))
}

/// The lock on the journal proves that the recorded process id is still the worker's.
async fn kill_when_told(journal: std::path::PathBuf, mut killed: watch::Receiver<bool>) {
    if killed.wait_for(|killed| *killed).await.is_err() {
        return;
    }
    let Ok(reader) = JournalReader::open(&journal) else { return };
    let Some(worker) = reader.header.as_ref().and_then(|header| Pid::from_raw(header.worker.try_into().ok()?)) else {
        return;
    };
    let last_resort = Instant::now() + WIND_UP + Duration::from_secs(2);
    while reader.worker_is_alive() {
        let signals =
            if Instant::now() < last_resort { [KILL_SIGNAL, Signal::CONT].as_slice() } else { &[Signal::KILL] };
        for &signal in signals {
            let _ = kill_process(worker, signal);
        }
        sleep(Duration::from_millis(500)).await;
    }
}

async fn reap(mut process: Child) {
    while matches!(process.try_wait(), Ok(None)) {
        sleep(POLL).await;
    }
}

//! Forwards a job's journal to the master as it grows, and ends the worker when told to.

use std::path::Path;
use std::process::Child;
use std::sync::Arc;
use std::time::Duration;

use brine_proto::JobId;
use brine_proto::job::{Ending, Status};
use rustix::process::{Pid, Signal, kill_process};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::launch::Worker;
use super::reboot::Reboot;
use super::state::Daemon;
use crate::forward::Forwarder;
use crate::job::{KILL_SIGNAL, STOP_TIMEOUT};
use crate::journal::JournalReader;

const REAP_INTERVAL: Duration = Duration::from_millis(100);

/// Returns an ending only if the journal cannot be read at all.
pub(super) async fn forward(
    daemon: &Arc<Daemon>,
    jid: &JobId,
    journal: &Path,
    worker: Option<Worker>,
    killed: watch::Receiver<bool>,
) -> Option<Ending> {
    let (process, socket) = worker.map(|worker| (worker.process, worker.socket)).unzip();
    let forwarded = async {
        // Both are opened now, since the file may be deleted while the job runs.
        let (reader, probe) = (JournalReader::open(journal)?, JournalReader::open(journal)?);
        let killer = tokio::spawn(kill_when_told(probe, killed.clone()));
        let forwarder = Forwarder::new(daemon.uplink.clone(), jid.clone(), reader, socket, killed.clone());
        let forwarded = forward_events(daemon, forwarder, journal, killed).await;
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
    daemon.needs_tidying.notify_one();
    None
}

async fn forward_events(
    daemon: &Daemon,
    mut forwarder: Forwarder,
    journal: &Path,
    killed: watch::Receiver<bool>,
) -> std::io::Result<()> {
    let refreshes = forwarder.header().is_some_and(|header| {
        ["saltutil.refresh_", "saltutil.sync_"].iter().any(|start| header.function.contains(start))
    });
    let mut after_reboot: Option<Ending> = None;
    loop {
        let mut report = forwarder.next_report().await?;
        if let Some(limit_us) = report.ending.as_mut().and_then(|ending| ending.reboot_limit_us.take())
            && let Some(header) = forwarder.header().cloned()
        {
            if after_reboot.is_none() {
                // The master gets the job's results before the host goes down.
                let ending = report.ending.take().unwrap_or_default();
                forwarder.send(report.clone()).await;
                let reboot =
                    Reboot { daemon, jid: &report.jid, journal, header, limit: Duration::from_micros(limit_us) };
                after_reboot = Some(Box::pin(reboot.conclude(ending, killed.clone())).await);
                continue;
            }
            report.ending.clone_from(&after_reboot);
        }
        if report.ending.is_some() {
            // Grains go before the result, so that whoever waited for the job can target by a grain that it set.
            daemon.grains.update(refreshes, &daemon.uplink).await;
        }
        if forwarder.send(report).await {
            return Ok(());
        }
    }
}

/// The lock on the journal proves that the recorded process id is still the worker's.
async fn kill_when_told(reader: JournalReader, mut killed: watch::Receiver<bool>) {
    if killed.wait_for(|killed| *killed).await.is_err() {
        return;
    }
    let Some(worker) = reader.header.as_ref().and_then(|header| Pid::from_raw(header.worker.try_into().ok()?)) else {
        return;
    };
    let last_resort = Instant::now() + STOP_TIMEOUT + Duration::from_secs(2);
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
        sleep(REAP_INTERVAL).await;
    }
}

//! Sends a journal to the master as it grows. The daemon does this for a worker, and `minion call` for itself.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use brine_host::process::end_abandoned_commands;
use brine_proto::JobId;
use brine_proto::duration::micros;
use brine_proto::frame::FrameError;
use brine_proto::job::{Activity, Ending, Status, phase};
use brine_proto::wire::{Reply, Report, Request};
use brine_transport::blocking;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::clock::boot_id;
use crate::journal::{End, Header, JournalReader};
use crate::uplink::{Link, Outgoing, Uplink, ask};

/// How often a journal is looked at. Its end is noticed at once if its writer has a socket to close.
const POLL: Duration = Duration::from_millis(100);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
/// How long a killed job may go on sending results. Only a slow link needs longer.
const KILL_GRACE: Duration = Duration::from_secs(5);

pub(crate) struct Forwarder {
    uplink: Uplink,
    jid: JobId,
    reader: JournalReader,
    /// Closes when the journal has its ending, or its writer has died.
    socket: Option<UnixStream>,
    killed: watch::Receiver<bool>,
    is_behind: bool,
    /// Another process may have sent a part of the journal before.
    is_resumed: bool,
    /// When this time has passed after a kill, only a short ending is still sent.
    kill_grace: Duration,
    is_uploading: Arc<AtomicBool>,
}

impl Forwarder {
    pub(crate) fn new(
        uplink: Uplink,
        jid: JobId,
        reader: JournalReader,
        socket: Option<std::os::unix::net::UnixStream>,
        killed: watch::Receiver<bool>,
    ) -> Self {
        let socket = socket.filter(|socket| socket.set_nonblocking(true).is_ok());
        let socket = socket.and_then(|socket| UnixStream::from_std(socket).ok());
        let (is_resumed, is_uploading) = (socket.is_none(), Arc::default());
        Self {
            uplink,
            jid,
            reader,
            socket,
            killed,
            is_behind: is_resumed,
            is_resumed,
            kill_grace: KILL_GRACE,
            is_uploading,
        }
    }

    pub(crate) fn header(&self) -> Option<&Header> {
        self.reader.header.as_ref()
    }

    /// Whether a large report is being sent. Whoever waits for this task can then wait longer.
    pub(crate) fn upload_flag(&self) -> Arc<AtomicBool> {
        self.is_uploading.clone()
    }

    fn age_us(&self) -> Option<u64> {
        self.header().filter(|header| header.boot_id == boot_id()).map(|header| micros(header.received.elapsed()))
    }

    /// Waits until there is something to send.
    pub(crate) async fn next_report(&mut self) -> io::Result<Report> {
        loop {
            if !self.is_behind {
                self.await_news().await;
            }
            let batch = self.reader.next_batch()?;
            self.is_behind = batch.has_more;
            let ending = match batch.end {
                Some(End::Written(ending)) => Some(ending),
                Some(End::Abandoned { torn }) => {
                    blocking(end_abandoned_commands).await;
                    let ending = abandoned(self.header(), torn, *self.killed.borrow());
                    Some(Ending { elapsed_us: self.age_us().unwrap_or(0), ..ending })
                }
                None => None,
            };
            if self.kill_grace.is_zero() {
                if let Some(ending) = ending {
                    return Ok(Report { ending: Some(cut_short(&ending)), ..self.empty_report() });
                }
            } else if !batch.events.is_empty() || ending.is_some() {
                return Ok(Report { first: batch.first, events: batch.events, ending, ..self.empty_report() });
            }
        }
    }

    fn empty_report(&self) -> Report {
        Report { jid: self.jid.clone(), first: 0, events: Vec::new(), ending: None, age_us: None }
    }

    async fn await_news(&mut self) {
        match &mut self.socket {
            Some(open) => {
                if timeout(POLL, open.read_u8()).await.is_ok() {
                    self.socket = None;
                }
            }
            None => sleep(POLL).await,
        }
    }

    /// Returns whether the master now has the job's ending.
    pub(crate) async fn send(&mut self, report: Report) -> bool {
        let outgoing = Outgoing::new(&Request::Report(report.clone()));
        let reply = if outgoing.is_large() {
            Box::pin(self.upload(&report, &outgoing)).await
        } else {
            Some(
                self.uplink
                    .ask_until_answered(|| Request::Report(Report { age_us: self.age_us(), ..report.clone() }))
                    .await,
            )
        };
        match reply {
            Some(Reply::Stored { ended: true, .. }) => return report.ending.is_some(),
            // The master has less than it once confirmed, as after a restore from a backup.
            Some(Reply::Stored { events, ended: false }) if events < report.first => self.reader.rewind(),
            _ => {}
        }
        false
    }

    /// `None` if a kill has stopped it.
    async fn upload(&mut self, report: &Report, outgoing: &Outgoing) -> Option<Reply> {
        let (this, mut grace, mut may_be_stored) = (&*self, self.kill_grace, self.is_resumed);
        let is_first = AtomicBool::new(false);
        let sent = async {
            let _turn = this.uplink.uploads.acquire().await;
            is_first.store(true, Ordering::Relaxed);
            let attempt = |link| this.try_upload(link, report, outgoing, std::mem::replace(&mut may_be_stored, true));
            this.uplink.repeat(attempt).await
        };
        let waits_for_link =
            || outgoing.is_in_transit() || (!is_first.load(Ordering::Relaxed) && this.uplink.current().is_some());
        let out_of_grace = async {
            while !grace.is_zero() {
                sleep(POLL).await;
                this.is_uploading.store(waits_for_link(), Ordering::Relaxed);
                if waits_for_link() && *this.killed.borrow() {
                    grace = grace.saturating_sub(POLL);
                }
            }
        };
        let shown = async {
            let began = Instant::now();
            loop {
                sleep(PROGRESS_INTERVAL).await;
                // Until the job has ended, it reports its own progress.
                if waits_for_link() && (report.ending.is_some() || !this.reader.worker_is_alive()) {
                    this.show_upload(outgoing.length(), began.elapsed()).await;
                }
            }
        };
        let reply = tokio::select! {
            reply = sent => Some(reply),
            () = out_of_grace => None,
            never = shown => never,
        };
        self.is_uploading.store(false, Ordering::Relaxed);
        self.kill_grace = grace;
        reply
    }

    async fn try_upload(
        &self,
        link: Link,
        report: &Report,
        outgoing: &Outgoing,
        may_be_stored: bool,
    ) -> Result<Reply, FrameError> {
        // An earlier try may have been stored, with only its reply lost.
        if may_be_stored
            && let reply @ Reply::Stored { events, ended } =
                ask(&link.connection, &Request::Report(self.empty_report())).await?
        {
            let has_it_all = report.ending.is_none() && events >= report.first + report.events.len() as u64;
            if ended || has_it_all || events < report.first {
                return Ok(reply);
            }
        }
        outgoing.send(&link, self.age_us()).await
    }

    async fn show_upload(&self, bytes: usize, elapsed: Duration) {
        let activity = Activity {
            phase: phase::RETURN.to_owned(),
            detail: Some(format!("sending {} KiB of results to the master", bytes >> 10)),
            phase_ms: elapsed.as_millis() as u64,
            elapsed_ms: self.age_us().unwrap_or(0) / 1000,
            ..Activity::default()
        };
        if let Some(link) = self.uplink.current() {
            let progress = Request::Live { jid: self.jid.clone(), activity: Some(activity), output: Vec::new() };
            let _ = ask(&link.connection, &progress).await;
        }
    }
}

fn cut_short(ending: &Ending) -> Ending {
    let error = format!(
        "an operator killed the job while its results were being sent; the minion's journal has them, with the status `{}`",
        ending.status
    );
    Ending { elapsed_us: ending.elapsed_us, ..Ending::aborted(Status::Killed, error) }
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

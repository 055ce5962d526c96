//! Reboots the host for a job that has asked to end only after that.
//!
//! The worker has finished by then, and its ending is in the journal. The daemon holds that ending back, and whichever
//! daemon finds it under another boot id reports it.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use brine_host::Writer;
use brine_host::shutdown::Power;
use brine_proto::JobId;
use brine_proto::duration::{describe, micros};
use brine_proto::job::{Activity, Ending, Status, phase};
use brine_proto::wire::{Reply, Request};
use brine_transport::blocking;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use super::state::Daemon;
use crate::clock::boot_id;
use crate::journal::Header;
use crate::running;

const POLL: Duration = Duration::from_millis(200);
const REMINDER: Duration = Duration::from_secs(1);

pub(super) struct Reboot<'a> {
    pub(super) daemon: &'a Daemon,
    pub(super) jid: &'a JobId,
    pub(super) journal: &'a Path,
    pub(super) header: Header,
    /// How long the reboot may take, from the end of the job's own work.
    pub(super) limit: Duration,
}

impl Reboot<'_> {
    /// Returns the ending to report. If the reboot succeeds, only the next boot's daemon gets that far.
    pub(super) async fn conclude(&self, ending: Ending, mut killed: watch::Receiver<bool>) -> Ending {
        if self.header.boot_id != boot_id() {
            return match self.await_start_up().await {
                Ok(()) => ending,
                Err(cause) => Ending { status: Status::Failed, error: Some(cause), ..ending },
            };
        }
        let waited = self.header.received.elapsed().saturating_sub(Duration::from_micros(ending.elapsed_us));
        let left = self.limit.saturating_sub(waited);
        let (awaited, limit) = (Mutex::new(None), describe(self.limit));
        let too_late = || match awaited.lock().take() {
            Some(job) => format!("the host was not rebooted, because job {job} had not ended within {limit}"),
            None => format!("the host did not reboot within {limit}"),
        };
        let (status, cause) = tokio::select! {
            biased;
            Ok(_) = killed.wait_for(|killed| *killed) => killed_by_operator(),
            () = sleep(left) => (Status::Failed, too_late()),
            cause = self.go_down(&awaited), if !left.is_zero() => cause,
        };
        Ending { status, error: Some(cause), elapsed_us: micros(self.header.received.elapsed()), ..ending }
    }

    /// Returns only with the reason why the host stays up. `awaited` holds the job that it is waiting for.
    async fn go_down(&self, awaited: &Mutex<Option<String>>) -> (Status, String) {
        let settings = self.daemon.configured().settings.clone();
        loop {
            let data_dir = settings.data_dir.clone();
            let jobs = blocking(move || running::jobs(&data_dir)).await;
            *awaited.lock() = jobs.first().map(|job| job.jid.clone());
            let Some(job) = jobs.first() else { break };
            self.announce(format!("waiting for job {} to end", job.jid), None).await;
            sleep(POLL).await;
        }
        let announce = || self.announce("the host is rebooting".to_owned(), Some(self.limit));
        if announce().await {
            return killed_by_operator();
        }
        let journal = self.journal.to_owned();
        let begun = blocking(move || {
            let synced = File::open(&journal).and_then(|file| file.sync_all());
            synced.map_err(|cause| brine_api::Error::cannot("sync", journal, cause))?;
            Writer::new(&settings.host()).shut_down(Power::Reboot, "now")
        });
        if let Err(error) = begun.await {
            // The shutdown itself may have ended the command, and then soon ends this process too.
            sleep(5 * REMINDER).await;
            return (Status::Failed, format!("cannot reboot: {error}"));
        }
        loop {
            sleep(REMINDER).await;
            announce().await;
        }
    }

    /// The next host of a batch must not go down before this one's services are up.
    async fn await_start_up(&self) -> Result<(), String> {
        let mut host = self.daemon.configured().settings.host();
        host.deadline = Some(std::time::Instant::now() + self.limit);
        let started = blocking(move || match host.tool("systemctl") {
            Ok(systemctl) => host.probe(systemctl.with(["is-system-running", "--wait"])).is_ok(),
            Err(_) => true,
        });
        let shown = async {
            self.announce("the host is back, and is starting its services".to_owned(), None).await;
            std::future::pending().await
        };
        let has_started = tokio::select! { has_started = started => has_started, never = shown => never };
        let cause = || format!("the host has rebooted, but had not finished starting after {}", describe(self.limit));
        if has_started { Ok(()) } else { Err(cause()) }
    }

    /// Returns once the master knows, with whether an operator has killed the job.
    async fn announce(&self, detail: String, absence: Option<Duration>) -> bool {
        let activity = Activity {
            phase: phase::REBOOT.to_owned(),
            detail: Some(detail),
            absence_ms: absence.map(|absence| absence.as_millis() as u64),
            ..Activity::default()
        };
        let request = || Request::Live { jid: self.jid.clone(), activity: Some(activity.clone()), output: Vec::new() };
        matches!(self.daemon.uplink.ask_until_answered(request).await, Reply::Live { kill: true, .. })
    }
}

fn killed_by_operator() -> (Status, String) {
    (Status::Killed, "an operator killed the job".to_owned())
}

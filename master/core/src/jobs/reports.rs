//! Stores what a minion reports of a job, and passes its progress on to watchers.

use std::sync::Arc;
use std::time::Duration;

use brine_proto::duration::micros;
use brine_proto::job::{Activity, Ending, Event, Running, Status, Transit, phase};
use brine_proto::wire::{self, OutputLines, SMALL_REQUEST_BYTES};
use brine_proto::{MinionId, frame};
use brine_store::tables::jobs::{JobWrite, Report};
use brine_store::{Notice, Receipt};
use brine_transport::blocking;

use crate::cluster::Cluster;
use crate::database::Database;
use crate::dispatch::{Dispatch, LiveJob, LiveTarget};

pub struct Reports {
    pub(crate) database: Database,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) dispatch: Arc<Dispatch>,
}

impl Reports {
    /// `rtt` is the round-trip time of the minion's connection.
    pub async fn store(&self, minion: &MinionId, report: wire::Report, rtt: Duration) -> brine_store::Result<Receipt> {
        let wire::Report { jid, first, events, ending, age_us } = report;
        let bytes: usize = events.iter().map(|event| event.len()).sum();
        // An event that cannot be read still takes its position, or the minion would send it for ever.
        let unreadable = |error| Event::Warning(format!("the master could not read one of the job's events: {error}"));
        let decode = move || events.iter().map(|event| frame::from_bytes(event).unwrap_or_else(unreadable)).collect();
        let events: Vec<Event> = if bytes > SMALL_REQUEST_BYTES { blocking(decode).await } else { decode() };
        let started = events.contains(&Event::Started);

        let job = self.dispatch.job(&jid);
        let received =
            job.as_ref().is_some_and(|job| job.state.lock().targets.get(minion).is_some_and(|target| target.received));
        let ending = ending.map(|ending| {
            let transit = job.as_ref().map(|job| transit(job.age(), &ending, age_us, rtt)).unwrap_or_default();
            let cut_off = job.as_ref().map(|job| cut_off(job, minion, &ending)).unwrap_or_default();
            Box::new((Ending { cut_off, ..final_form(ending, received) }, transit))
        });
        let report = Report { first, events, ending };
        let stored = self.database.write(JobWrite::Report { jid, minion: minion.clone(), report }).await;
        match (&job, &stored) {
            (None, _) => {}
            (_, Ok(receipt)) if receipt.ended => {}
            (Some(job), Ok(_)) => self.dispatch.heard(job, minion, started, None, Vec::new()),
            (Some(job), Err(error)) => {
                let detail = Some(format!("the minion is keeping its results, because {error}"));
                let activity = Activity { phase: phase::RETURN.to_owned(), detail, ..Activity::default() };
                self.dispatch.heard(job, minion, true, Some(activity), Vec::new());
            }
        }
        stored
    }

    /// Shows a minion's progress to the watchers at every master.
    pub async fn progress(
        &self,
        job: &LiveJob,
        minion: &MinionId,
        started: bool,
        activity: Option<Activity>,
        output: Vec<OutputLines>,
    ) {
        self.dispatch.heard(job, minion, started, activity.clone(), output.clone());
        self.cluster
            .tell_peers(|| Notice::Progress { jid: job.spec.jid.clone(), minion: minion.clone(), activity, output })
            .await;
    }
}

/// A process that dies reports nothing of the states that it was in, but its last report of progress named them.
fn cut_off(job: &LiveJob, minion: &MinionId, ending: &Ending) -> Vec<Running> {
    if ending.status == Status::Succeeded || ending.error.is_none() {
        return Vec::new();
    }
    let activity = job.state.lock().targets.get(minion).and_then(LiveTarget::current_activity);
    let states = activity.into_iter().flat_map(|activity| activity.running).filter(|running| running.state.is_some());
    states.map(|running| Running { output: String::new(), ..running }).collect()
}

/// A minion may end a job only with a status that is final.
fn final_form(ending: Ending, received: bool) -> Ending {
    match ending.status {
        Status::Expired if received => {
            Ending::aborted(Status::Interrupted, "the minion has lost its journal of this job")
        }
        status if status.is_failure() || matches!(status, Status::Succeeded | Status::Expired) => ending,
        _ => Ending { status: Status::Failed, ..ending },
    }
}

/// Splits the time that the minion cannot account for into delivery and return. It compares durations, never clocks.
fn transit(job_age: Duration, ending: &Ending, minion_age_us: Option<u64>, rtt: Duration) -> Transit {
    let outside_us = micros(job_age).saturating_sub(ending.elapsed_us);
    let held_us = minion_age_us.map(|age| age.saturating_sub(ending.elapsed_us).saturating_add(micros(rtt / 2)));
    let return_us = held_us.unwrap_or(outside_us).min(outside_us);
    Transit { delivery_us: outside_us - return_us, return_us, held_us: 0 }
}

//! Stores what a minion reports of a job, and passes its progress on.

use std::time::Duration;

use brine_proto::duration::micros;
use brine_proto::job::{Activity, Ending, Event, Status, Transit, phase};
use brine_proto::wire::{OutputLines, Reply, Report, SMALL_REQUEST_BYTES};
use brine_proto::{MinionId, frame};

use super::live::LiveJob;
use super::{Master, blocking};
use crate::store::{Notice, Write};

pub(super) async fn store_report(
    master: &Master,
    minion: MinionId,
    report: Report,
    rtt: Duration,
) -> Result<Reply, String> {
    let Report { jid, first, events, ending, age_us } = report;
    let bytes: usize = events.iter().map(|event| event.len()).sum();
    // An event that cannot be read keeps its place, or the minion would send it for ever.
    let unreadable = |error| Event::Warning(format!("the master could not read one of the job's events: {error}"));
    let decode = move || events.iter().map(|event| frame::from_bytes(event).unwrap_or_else(unreadable)).collect();
    let events: Vec<Event> = if bytes > SMALL_REQUEST_BYTES { blocking(decode).await } else { decode() };
    let started = events.contains(&Event::Started);

    let job = master.dispatch.job(&jid);
    let received =
        job.as_ref().is_some_and(|job| job.state.lock().targets.get(&minion).is_some_and(|target| target.received));
    let ending = ending.map(|ending| {
        let transit = job.as_ref().map(|job| transit(job.age(), &ending, age_us, rtt)).unwrap_or_default();
        Box::new((final_form(ending, received), transit))
    });
    let stored = master.writer.write(vec![Write::Report { jid, minion: minion.clone(), first, events, ending }]).await;
    match (&job, &stored) {
        (None, _) => {}
        (_, Ok(receipt)) if receipt.ended => {}
        (Some(job), Ok(_)) => master.dispatch.heard(job, &minion, started, None, Vec::new()),
        (Some(job), Err(error)) => {
            let detail = Some(format!("the minion is keeping its results, because {error}"));
            let activity = Activity { phase: phase::RETURN.to_owned(), detail, ..Activity::default() };
            master.dispatch.heard(job, &minion, true, Some(activity), Vec::new());
        }
    }
    stored
        .map(|receipt| Reply::Stored { events: receipt.events, ended: receipt.ended })
        .map_err(|error| error.to_string())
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

/// Splits the time that the minion cannot account for. Only durations are compared, never two clocks.
fn transit(job_age: Duration, ending: &Ending, minion_age_us: Option<u64>, rtt: Duration) -> Transit {
    let outside_us = micros(job_age).saturating_sub(ending.elapsed_us);
    let held_us = minion_age_us.map(|age| age.saturating_sub(ending.elapsed_us).saturating_add(micros(rtt / 2)));
    let return_us = held_us.unwrap_or(outside_us).min(outside_us);
    Transit { delivery_us: outside_us - return_us, return_us, held_us: 0 }
}

impl Master {
    /// Watchers may be at any master.
    pub(super) async fn hear_progress(
        &self,
        job: &LiveJob,
        minion: &MinionId,
        started: bool,
        activity: Option<Activity>,
        output: Vec<OutputLines>,
    ) {
        self.dispatch.heard(job, minion, started, activity.clone(), output.clone());
        self.tell_peers(|| Notice::Progress { jid: job.spec.jid.clone(), minion: minion.clone(), activity, output })
            .await;
    }
}

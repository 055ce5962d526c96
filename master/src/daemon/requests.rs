//! Answers what an accepted minion asks. `minion` is always the session's id, never one from a message.

use std::sync::Arc;
use std::time::Duration;

use brine_proto::duration::micros;
use brine_proto::frame::{self, FrameError, MAX_FRAME_BYTES};
use brine_proto::job::{Activity, Ending, Event, Status, Transit, phase};
use brine_proto::wire::{MAX_GRAINS_BYTES, MAX_LIVE_BYTES, Pillar, Reply, Report, Request};
use brine_proto::{JobId, Map, MinionId};
use brine_transport::{read_frame, write_frame};
use quinn::{RecvStream, SendStream};

use super::files::Download;
use super::{Master, blocking};
use crate::pillar::{self, PillarErrors};
use crate::store::Write;

/// A larger report is decoded off the runtime's threads.
const INLINE_REPORT_BYTES: usize = 64 << 10;

pub(super) async fn answer(
    master: Arc<Master>,
    minion: MinionId,
    rtt: Duration,
    mut request: RecvStream,
    mut replies: SendStream,
) {
    let reply = match read_frame(&mut request, MAX_FRAME_BYTES).await {
        Ok(Request::Fetch(wanted)) => return send_content(master, Download::new(wanted), replies).await,
        Ok(Request::Grains(encoded)) => store_grains(&master, minion, encoded.into_vec()).await,
        Ok(Request::Report(report)) => store_report(&master, minion, report, rtt).await,
        Ok(Request::Live { activity, output, .. }) if frame::to_bytes(&(&activity, &output)).len() > MAX_LIVE_BYTES => {
            Err(format!("progress is limited to {MAX_LIVE_BYTES} bytes"))
        }
        Ok(Request::Live { jid, activity, output }) => {
            let job = master.dispatch.job(&jid);
            if let Some(job) = &job {
                let has_begun =
                    |activity: &Activity| ![phase::DELIVERY, phase::QUEUE].contains(&activity.phase.as_str());
                master.dispatch.heard(job, &minion, activity.as_ref().is_some_and(has_begun), activity, output);
            }
            Ok(Reply::Live { follow: job.is_some_and(|job| job.is_followed()) })
        }
        Ok(Request::Pillar { jid, grains, pillarenv, overrides }) => {
            match master.render_pillar(&minion, grains, pillarenv, overrides).await {
                Ok(pillar) => Ok(Reply::Pillar(pillar)),
                Err(errors) => Err(keep_detail_from_minion(&master, minion, jid, errors).await),
            }
        }
        Ok(Request::Snapshot) => {
            let tree = master.config.tree_settings();
            let snapshot = blocking(move || master.files.snapshot()).await;
            snapshot.map(|snapshot| Reply::Snapshot { snapshot, tree }).map_err(|error| error.to_string())
        }
        Err(error) => Err(error.to_string()),
    };
    let sent = write_frame(&mut replies, &reply.unwrap_or_else(Reply::Failed), MAX_FRAME_BYTES).await;
    if let Err(error @ FrameError::TooLarge { .. }) = sent {
        let _ = write_frame(&mut replies, &Reply::Failed(error.to_string()), MAX_FRAME_BYTES).await;
    }
}

async fn send_content(master: Arc<Master>, mut download: Download, mut replies: SendStream) {
    loop {
        let master = master.clone();
        let chunk;
        (chunk, download) = blocking(move || (download.next_chunk(&master.files), download)).await;
        match chunk {
            Ok(chunk) if !chunk.is_empty() && replies.write_all(&chunk).await.is_ok() => {}
            Ok(_) => return,
            Err(error) => return tracing::error!("cannot read stored content: {error}"),
        }
    }
}

async fn store_grains(master: &Master, minion: MinionId, encoded: Vec<u8>) -> Result<Reply, String> {
    if encoded.len() > MAX_GRAINS_BYTES {
        return Err(format!("the grains are larger than {MAX_GRAINS_BYTES} bytes"));
    }
    frame::from_bytes::<Map>(&encoded).map_err(|error| error.to_string())?;
    master.writer.write(vec![Write::Grains { minion, encoded }]).await.map_err(|error| error.to_string())?;
    Ok(Reply::Done)
}

async fn store_report(master: &Master, minion: MinionId, report: Report, rtt: Duration) -> Result<Reply, String> {
    let Report { jid, first, events, ending, age_us } = report;
    let bytes: usize = events.iter().map(|event| event.len()).sum();
    // An event that cannot be read keeps its place, or the minion would send it for ever.
    let unreadable = |error| Event::Warning(format!("the master could not read one of the job's events: {error}"));
    let decode = move || events.iter().map(|event| frame::from_bytes(event).unwrap_or_else(unreadable)).collect();
    let events: Vec<Event> = if bytes > INLINE_REPORT_BYTES { blocking(decode).await } else { decode() };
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
        (Some(job), Ok(receipt)) if receipt.ended => master.dispatch.close(job, &minion),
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
    Transit { delivery_us: outside_us - return_us, return_us }
}

/// A render error can quote another minion's secrets, so it goes to the job's record and the log instead.
async fn keep_detail_from_minion(
    master: &Master,
    minion: MinionId,
    jid: Option<JobId>,
    errors: PillarErrors,
) -> String {
    tracing::warn!("the pillar of {minion} does not render: {}", brine_console::printable(&errors.detail));
    let Some(jid) = jid else { return format!("{}; the master's log has the cause", errors.summary) };
    let _ = master.writer.write(vec![Write::Note { jid, minion, note: errors.detail }]).await;
    errors.summary
}

impl Master {
    pub(super) async fn render_pillar(
        self: &Arc<Self>,
        minion: &MinionId,
        grains: Map,
        pillarenv: Option<String>,
        overrides: Map,
    ) -> Result<Pillar, PillarErrors> {
        let slot = self.pillar_slots.clone().acquire_owned().await;
        let (master, minion) = (self.clone(), minion.clone());
        let render = blocking(move || {
            let _slot = slot;
            pillar::render(&master.config, &minion, grains, pillarenv.as_deref(), overrides)
        });
        // The render ends itself at the limit, unless it is blocked in a system call.
        let limit = self.config.pillar_timeout.0 + 2 * brine_modules::process::KILL_GRACE;
        tokio::time::timeout(limit, render)
            .await
            .unwrap_or_else(|_| Err(PillarErrors::plain("it is blocked past `pillar_timeout`")))
    }
}

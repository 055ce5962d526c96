//! Answers what an accepted minion asks. `minion` is always the session's id, never one from a message.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use brine_proto::duration::micros;
use brine_proto::frame::{self, FrameError, MAX_FRAME_BYTES};
use brine_proto::job::{Activity, Ending, Event, Status, Transit, phase};
use brine_proto::wire::{
    MAX_EVENT_ITEMS, MAX_GRAINS_BYTES, MAX_LIVE_BYTES, OutputLines, Pillar, Reply, Report, Request,
};
use brine_proto::{JobId, Map, MinionId};
use brine_transport::{read_body, read_length};
use quinn::{RecvStream, SendStream};
use tokio::time::{Instant, sleep, timeout};

use super::allowance::Allowance;
use super::files::Download;
use super::live::LiveJob;
use super::{Master, blocking};
use crate::control::Ground;
use crate::pillar::{self, PillarErrors};
use crate::store::{Notice, Write};

/// A larger request waits its turn, and is decoded off the runtime's threads.
const SMALL_REQUEST_BYTES: usize = 64 << 10;
/// For all larger requests together.
pub(super) const UPLOAD_BYTES: usize = 256 << 20;
pub(super) const DOWNLOADS: usize = 256;
/// The largest event, and the batch that it ends.
const MAX_REQUEST_ITEMS: usize = 2 * MAX_EVENT_ITEMS;
const SLOWEST_BYTES_PER_SECOND: usize = 16 << 10;
/// Slows the requests that a job repeats for as long as the database is away.
const OUTAGE_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Asker {
    pub(super) minion: MinionId,
    pub(super) allowance: Arc<Allowance>,
    pub(super) rtt: Duration,
}

/// How long a peer may take to send or to take this much. Past it the stream is dropped, and a minion asks again.
fn patience(bytes: usize) -> Duration {
    Duration::from_secs(30 + (bytes / SLOWEST_BYTES_PER_SECOND) as u64)
}

pub(super) async fn answer(master: Arc<Master>, asker: Asker, mut stream: RecvStream, mut replies: SendStream) {
    let allowance = &*asker.allowance;
    let length = match timeout(patience(0), read_length(&mut stream, MAX_FRAME_BYTES)).await {
        Ok(Ok(length)) => length,
        Ok(Err(error @ FrameError::TooLarge { .. })) => return send(&mut replies, Err(error.to_string())).await,
        _ => return,
    };
    let pause = allowance.charge(length, Instant::now());
    if !pause.is_zero() {
        sleep(pause).await;
    }
    let is_large = length > SMALL_REQUEST_BYTES;
    let mut _upload = None;
    if is_large {
        _upload = Some((allowance.upload.acquire().await, master.upload_bytes.acquire_many(length as u32).await));
    }
    let Ok(Ok(body)) = timeout(patience(length), read_body(&mut stream, length)).await else { return };
    let request = if is_large { blocking(move || decode(&body)).await } else { decode(&body) };
    match request {
        Ok(Request::Fetch(wanted)) => {
            let _turn = (allowance.downloads.acquire().await, master.download_slots.acquire().await);
            Box::pin(send_content(&master, Download::new(wanted), replies)).await;
        }
        Ok(Request::Share { jid, sharing }) => {
            let (_turn, is_for_job) = (allowance.render.acquire().await, jid.is_some());
            match Box::pin(master.share(asker.minion.clone(), jid, sharing)).await {
                // Without an answer the job waits and asks again, rather than fail.
                Err(refusal) if refusal.ground == Ground::Outage && is_for_job => sleep(OUTAGE_PAUSE).await,
                shared => send(&mut replies, shared.map(Reply::Shared).map_err(|refusal| refusal.message)).await,
            }
        }
        Ok(request) => {
            let mut _turn = None;
            if matches!(request, Request::Pillar { .. } | Request::Snapshot) {
                _turn = Some(allowance.render.acquire().await);
            }
            send(&mut replies, Box::pin(carry_out(&master, &asker, request)).await).await;
        }
        Err(cause) => send(&mut replies, Err(cause)).await,
    }
}

fn decode(body: &[u8]) -> Result<Request, String> {
    let too_many = || format!("a request may hold {MAX_REQUEST_ITEMS} items");
    let is_large = body.len() > MAX_REQUEST_ITEMS;
    if is_large && frame::items(body) > MAX_REQUEST_ITEMS {
        return Err(too_many());
    }
    match frame::from_bytes(body).map_err(|error| error.to_string())? {
        Request::Report(Report { events, .. })
            if is_large && events.iter().map(|event| frame::items(event)).sum::<usize>() > MAX_REQUEST_ITEMS =>
        {
            Err(too_many())
        }
        request => Ok(request),
    }
}

async fn send(replies: &mut SendStream, reply: Result<Reply, String>) {
    let encode = |reply: &Reply| frame::encode(reply, MAX_FRAME_BYTES);
    let encoded =
        encode(&reply.unwrap_or_else(Reply::Failed)).or_else(|error| encode(&Reply::Failed(error.to_string())));
    if let Ok(encoded) = encoded {
        let _ = timeout(patience(encoded.len()), replies.write_all(&encoded)).await;
    }
}

async fn carry_out(master: &Arc<Master>, asker: &Asker, request: Request) -> Result<Reply, String> {
    let (minion, rtt) = (asker.minion.clone(), asker.rtt);
    match request {
        Request::Fetch(_) | Request::Share { .. } => Err("that is answered elsewhere".to_owned()),
        Request::Grains(encoded) => store_grains(master, minion, encoded.into_vec()).await,
        Request::Report(report) => store_report(master, minion, report, rtt).await,
        Request::Live { activity, output, .. } if frame::to_bytes(&(&activity, &output)).len() > MAX_LIVE_BYTES => {
            Err(format!("progress is limited to {MAX_LIVE_BYTES} bytes"))
        }
        Request::Live { jid, activity, output } => {
            let job = master.dispatch.job_of(&minion, &jid);
            if let Some(job) = &job {
                let has_begun =
                    |activity: &Activity| ![phase::DELIVERY, phase::QUEUE].contains(&activity.phase.as_str());
                master.hear_progress(job, &minion, activity.as_ref().is_some_and(has_begun), activity, output).await;
            }
            Ok(Reply::Live { follow: job.is_some_and(|job| job.is_followed()) })
        }
        Request::Pillar { jid, grains, pillarenv, overrides } => {
            if jid.as_ref().is_none_or(|jid| master.dispatch.job_of(&minion, jid).is_none()) {
                ensure_not_revoked(master).await?;
            }
            match Box::pin(master.render_pillar(&minion, grains, pillarenv, overrides)).await {
                Ok(pillar) => Ok(Reply::Pillar(pillar)),
                Err(errors) => Err(keep_detail_from_minion(master, minion, jid, errors).await),
            }
        }
        Request::Snapshot => {
            let (tree, master) = (master.config().tree_settings(), master.clone());
            let snapshot = blocking(move || master.files.snapshot_in_any_case()).await;
            snapshot.map(|snapshot| Reply::Snapshot { snapshot, tree }).map_err(|refusal| refusal.message)
        }
        Request::Presence => Ok(master.dispatch.presence(&minion)),
    }
}

/// A master that has lost its database would not hear of a revoked key, so it gives secrets only to running jobs.
async fn ensure_not_revoked(master: &Master) -> Result<(), String> {
    if master.store.is_in_touch() {
        return Ok(());
    }
    master
        .catch_up()
        .await
        .map_err(|_| "the master has lost its database, and renders pillar only for running jobs".to_owned())
}

/// Ends once the minion has it all, since until then the master keeps a copy.
async fn send_content(master: &Arc<Master>, mut download: Download, mut replies: SendStream) {
    loop {
        let master = master.clone();
        let chunk;
        (chunk, download) = blocking(move || (download.next_chunk(&master.files), download)).await;
        match chunk {
            Ok(chunk) if chunk.is_empty() => break,
            Ok(chunk) if matches!(timeout(patience(chunk.len()), replies.write_all(&chunk)).await, Ok(Ok(()))) => {}
            Ok(_) => return,
            Err(error) => {
                tracing::error!("cannot read stored content: {error}");
                return sleep(OUTAGE_PAUSE).await;
            }
        }
    }
    let _ = replies.finish();
    let _ = timeout(patience(0), replies.stopped()).await;
}

async fn store_grains(master: &Master, minion: MinionId, encoded: Vec<u8>) -> Result<Reply, String> {
    if encoded.len() > MAX_GRAINS_BYTES {
        return Err(format!("the grains are larger than {MAX_GRAINS_BYTES} bytes"));
    }
    frame::from_bytes::<Map>(&encoded).map_err(|error| error.to_string())?;
    let stored = master.writer.write(vec![Write::Grains { minion: minion.clone(), encoded }]).await;
    if stored.as_ref().is_err_and(crate::store::StoreError::is_outage) {
        master.dispatch.note_stale_grains(&minion);
    }
    stored.map(|_| Reply::Done).map_err(|error| error.to_string())
}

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
            let render = || pillar::render(&master.config(), &minion, grains, pillarenv.as_deref(), overrides);
            // Without an answer, the minion would ask again for ever.
            catch_unwind(AssertUnwindSafe(render))
                .unwrap_or_else(|panic| Err(PillarErrors::plain(&brine_run::panic_error(&*panic).to_string())))
        });
        // The render ends itself at the limit, unless it is blocked in a system call.
        let limit = self.config().pillar_timeout.0 + 2 * brine_modules::process::KILL_GRACE;
        tokio::time::timeout(limit, render)
            .await
            .unwrap_or_else(|_| Err(PillarErrors::plain("it is blocked past `pillar_timeout`")))
    }
}

//! Answers what an accepted minion asks. `minion` is always the session's id, never one from a message.

use std::sync::Arc;
use std::time::Duration;

use brine_api::PillarRequest;
use brine_console::one_line;
use brine_proto::duration::micros;
use brine_proto::frame::{self, FrameError, MAX_FRAME_BYTES};
use brine_proto::job::{Activity, phase};
use brine_proto::wire::{
    MAX_EVENT_ITEMS, MAX_GRAINS_BYTES, MAX_LIVE_BYTES, Reply, Report, Request, SMALL_REQUEST_BYTES, Upload,
};
use brine_proto::{Map, MinionId};
use brine_transport::{Direction, read_body, read_length, unless_stalled};
use quinn::{Connection, RecvStream, SendStream};
use tokio::time::{Instant, sleep};

use super::allowance::Allowance;
use super::files::Download;
use super::reports::store_report;
use super::uploads::{UploadError, UploadFile};
use super::{Master, blocking, pillar};
use crate::control::Ground;
use crate::store::Write;

/// For all larger requests together.
pub(super) const UPLOAD_BYTES: usize = 256 << 20;
pub(super) const DOWNLOADS: usize = 256;
/// The largest event, and the batch that it ends.
const MAX_REQUEST_ITEMS: usize = 2 * MAX_EVENT_ITEMS;
/// Slows the requests that a job repeats for as long as the database is away.
const OUTAGE_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Asker {
    pub(super) minion: MinionId,
    pub(super) allowance: Arc<Allowance>,
    pub(super) connection: Connection,
}

impl Asker {
    /// `None` if the transfer stalls. The stream is then dropped, and a minion asks again.
    async fn receive<F: Future>(&self, transfer: F) -> Option<F::Output> {
        unless_stalled(&self.connection, Direction::Receiving, transfer).await
    }

    /// Returns whether the minion has taken them.
    async fn write(&self, replies: &mut SendStream, bytes: &[u8]) -> bool {
        matches!(unless_stalled(&self.connection, Direction::Sending, replies.write_all(bytes)).await, Some(Ok(())))
    }

    async fn send(&self, replies: &mut SendStream, reply: Result<Reply, String>) {
        let encode = |reply: &Reply| frame::encode(reply, MAX_FRAME_BYTES);
        let reply = reply.unwrap_or_else(Reply::Failed);
        let encoded = encode(&reply).or_else(|error| encode(&Reply::Failed(describe_excess(&reply, &error))));
        drop(reply);
        if let Ok(encoded) = encoded {
            self.write(replies, &encoded).await;
        }
    }

    /// Held while a large request is in memory.
    async fn large_request_turn<'a>(&'a self, master: &'a Master, length: usize) -> impl Sized + 'a {
        (self.allowance.upload.acquire().await, master.upload_bytes.acquire_many(length as u32).await)
    }
}

fn describe_excess(reply: &Reply, error: &FrameError) -> String {
    let (Reply::Pillar(pillar), FrameError::TooLarge { size, limit }) = (reply, error) else {
        return error.to_string();
    };
    let mebibytes = |bytes: usize| format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20));
    let sizes = pillar.data.iter().map(|(key, value)| (frame::to_bytes(value).len(), one_line(&key.to_string(), 80)));
    let (largest, key) = sizes.max().unwrap_or_default();
    format!(
        "this minion's pillar is too large: it has {}, and the limit is {}; its largest key is `{key}`, with {}\n\
         hint: serve large content from the file roots",
        mebibytes(*size),
        mebibytes(*limit),
        mebibytes(largest),
    )
}

async fn pause(duration: Duration) {
    if !duration.is_zero() {
        sleep(duration).await;
    }
}

pub(super) async fn answer(master: Arc<Master>, asker: Asker, mut stream: RecvStream, mut replies: SendStream) {
    let allowance = &*asker.allowance;
    let length = match asker.receive(read_length(&mut stream, MAX_FRAME_BYTES)).await {
        Some(Ok(length)) => length,
        Some(Err(error @ FrameError::TooLarge { .. })) => {
            return asker.send(&mut replies, Err(error.to_string())).await;
        }
        _ => return,
    };
    pause(allowance.charge(length, Instant::now())).await;
    let is_large = length > SMALL_REQUEST_BYTES;
    let large_turn = if is_large { Some(asker.large_request_turn(&master, length).await) } else { None };
    let Some(Ok(body)) = asker.receive(read_body(&mut stream, length)).await else { return };
    let request = if is_large { blocking(move || decode(&body)).await } else { decode(&body) };
    match request {
        Ok(Request::Fetch(wanted)) => {
            let _turn = (allowance.downloads.acquire().await, master.download_slots.acquire().await);
            Box::pin(send_content(&master, &asker, Download::new(wanted), replies)).await;
        }
        Ok(Request::Upload(upload)) => {
            drop(large_turn);
            if let Some(reply) = Box::pin(take_upload(&master, &asker, upload, stream, &mut replies)).await {
                asker.send(&mut replies, reply).await;
            }
        }
        Ok(Request::Share { jid, sharing, id }) => {
            let _turn = allowance.render.acquire().await;
            let is_call = |jid| master.dispatch.job(jid).is_some_and(|job| job.spec.by_minion);
            let can_wait = jid.as_ref().is_some_and(|jid| !is_call(jid));
            match Box::pin(master.share(asker.minion.clone(), jid, sharing, id)).await {
                // Without an answer the job waits and asks again, rather than fail.
                Err(refusal) if refusal.ground == Ground::Outage && can_wait => sleep(OUTAGE_PAUSE).await,
                shared => asker.send(&mut replies, shared.map(Reply::Shared).map_err(|refusal| refusal.message)).await,
            }
        }
        Ok(Request::Pillar { jid, grains, pillarenv, overrides }) => {
            let (_turn, request) = (allowance.render.acquire().await, PillarRequest { pillarenv, overrides });
            match Box::pin(pillar::answer(&master, &asker.minion, jid, grains, request)).await {
                Some(pillar) => asker.send(&mut replies, pillar.map(Reply::Pillar)).await,
                None => sleep(OUTAGE_PAUSE).await,
            }
        }
        Ok(request) => {
            let mut _turn = None;
            if matches!(request, Request::Snapshot | Request::Call(_)) {
                _turn = Some(allowance.render.acquire().await);
            }
            asker.send(&mut replies, Box::pin(carry_out(&master, &asker, request)).await).await;
        }
        Err(cause) => asker.send(&mut replies, Err(cause)).await,
    }
}

/// `None` if the upload was interrupted.
async fn take_upload(
    master: &Arc<Master>,
    asker: &Asker,
    upload: Upload,
    mut stream: RecvStream,
    replies: &mut SendStream,
) -> Option<Result<Reply, String>> {
    let Some(file) = UploadFile::new(&master.config().data_dir, &asker.minion, upload) else {
        return Some(Err(format!("an upload is over the limit of {MAX_FRAME_BYTES} bytes")));
    };
    let (began, length) = (Instant::now(), upload.length as usize);
    let _turn = asker.allowance.resumable_uploads.acquire().await;
    pause(asker.allowance.charge(length, began)).await;
    match asker.receive(file.receive(&mut stream, replies)).await? {
        Ok(()) => {}
        Err(UploadError::Interrupted) => return None,
        Err(UploadError::Disk(error)) => {
            tracing::warn!("cannot keep an upload of {} on disk: {error}", asker.minion);
            blocking(move || file.remove()).await;
            return Some(Ok(Reply::SendWhole));
        }
    }
    let (_large_turn, whole) = (asker.large_request_turn(master, length).await, file.clone());
    let reply = match blocking(move || decode(&whole.read()?)).await {
        Ok(Request::Report(report)) => {
            let age_us = upload.age_us.map(|age_us| age_us.saturating_add(micros(began.elapsed())));
            carry_out(master, asker, Request::Report(Report { age_us, ..report })).await
        }
        Ok(grains @ Request::Grains(_)) => carry_out(master, asker, grains).await,
        Ok(_) => Err("only reports and grains are uploaded".to_owned()),
        Err(cause) => Err(cause),
    };
    // After a failure it stays, so that the next try need not send it again.
    if reply.is_ok() {
        blocking(move || file.remove()).await;
    }
    Some(reply)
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

async fn carry_out(master: &Arc<Master>, asker: &Asker, request: Request) -> Result<Reply, String> {
    let (minion, rtt) = (asker.minion.clone(), asker.connection.rtt());
    match request {
        Request::Fetch(_) | Request::Share { .. } | Request::Pillar { .. } | Request::Upload(_) => {
            Err("that is answered elsewhere".to_owned())
        }
        Request::Call(call) => {
            pause(asker.allowance.charge_for_call(Instant::now())).await;
            Box::pin(master.answer_call(asker, *call)).await.map_err(|refusal| refusal.message)
        }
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
            let kill = job.as_ref().is_some_and(|job| job.is_killed_on(&minion));
            Ok(Reply::Live { follow: job.is_some_and(|job| job.is_followed()), kill })
        }
        Request::Snapshot => {
            let (tree, master) = (master.config().tree_settings(), master.clone());
            let snapshot = blocking(move || master.files.snapshot_in_any_case()).await;
            snapshot
                .map(|snapshot| Reply::Snapshot { snapshot: snapshot.states, tree })
                .map_err(|refusal| refusal.message)
        }
        Request::Presence => Ok(master.dispatch.presence(&minion)),
    }
}

/// Ends once the minion has it all, since until then the master keeps a copy.
async fn send_content(master: &Arc<Master>, asker: &Asker, mut download: Download, mut replies: SendStream) {
    loop {
        let master = master.clone();
        let chunk;
        (chunk, download) = blocking(move || (download.next_chunk(&master.files), download)).await;
        match chunk {
            Ok(chunk) if chunk.is_empty() => break,
            Ok(chunk) if asker.write(&mut replies, &chunk).await => {}
            Ok(_) => return,
            Err(error) => {
                tracing::error!("cannot read stored content: {error}");
                return sleep(OUTAGE_PAUSE).await;
            }
        }
    }
    let _ = replies.finish();
    let _ = unless_stalled(&asker.connection, Direction::Sending, replies.stopped()).await;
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

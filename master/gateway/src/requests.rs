//! Answers what an accepted minion asks. `minion` is always the session's id, never one from a message.

use std::sync::Arc;
use std::time::Duration;

use brine_core::fleet::Origin;
use brine_core::trees::Download;
use brine_proto::MinionId;
use brine_proto::duration::micros;
use brine_proto::frame::{self, FrameError, MAX_FRAME_BYTES};
use brine_proto::job::{Activity, phase};
use brine_proto::text::one_line;
use brine_proto::wire::{
    MAX_EVENT_ITEMS, MAX_LIVE_BYTES, Reply, Report, Request, SMALL_REQUEST_BYTES, Sharing, Upload,
};
use brine_transport::{Direction, blocking, read_body, read_length, unless_stalled};
use quinn::{Connection, RecvStream, SendStream};
use tokio::time::{Instant, sleep};

use crate::limits::MinionLimits;
use crate::pushes;
use crate::shared::Shared;
use crate::uploads::{UploadError, UploadFile};

/// This is room for the largest event, and for the batch that it ends.
const MAX_REQUEST_ITEMS: usize = 2 * MAX_EVENT_ITEMS;
/// This slows the requests that a job repeats for as long as the database is unreachable.
const OUTAGE_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Requester {
    pub(crate) minion: MinionId,
    pub(crate) limits: Arc<MinionLimits>,
    pub(crate) connection: Connection,
    /// Whether the grains that it reports are stored.
    pub(crate) owns_grains: bool,
}

impl Requester {
    /// This is `None` if the transfer stalls. The stream is then dropped, and a minion asks again.
    async fn receive<F: Future>(&self, transfer: F) -> Option<F::Output> {
        unless_stalled(&self.connection, Direction::Receiving, transfer).await
    }

    /// Returns whether the minion has taken the bytes.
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

    /// The result is held while a large request is in memory.
    async fn large_request_slot<'a>(&'a self, shared: &'a Shared, length: usize) -> impl Sized + 'a {
        (self.limits.upload.acquire().await, shared.upload_bytes.acquire_many(length as u32).await)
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

pub(crate) async fn answer(shared: Arc<Shared>, requester: Requester, mut stream: RecvStream, mut replies: SendStream) {
    let limits = &*requester.limits;
    let length = match requester.receive(read_length(&mut stream, MAX_FRAME_BYTES)).await {
        Some(Ok(length)) => length,
        Some(Err(error @ FrameError::TooLarge { .. })) => {
            return requester.send(&mut replies, Err(error.to_string())).await;
        }
        _ => return,
    };
    pause(limits.charge(length, Instant::now())).await;
    let is_large = length > SMALL_REQUEST_BYTES;
    let large_slot = if is_large { Some(requester.large_request_slot(&shared, length).await) } else { None };
    let Some(Ok(body)) = requester.receive(read_body(&mut stream, length)).await else { return };
    let request = if is_large { blocking(move || decode(&body)).await } else { decode(&body) };
    match request {
        Ok(Request::Fetch(wanted)) => {
            let _slot = (limits.downloads.acquire().await, shared.download_slots.acquire().await);
            Box::pin(send_content(&requester, Download::new(shared.core.trees.clone(), wanted), replies)).await;
        }
        Ok(Request::Upload(upload)) => {
            drop(large_slot);
            if let Some(reply) = Box::pin(take_upload(&shared, &requester, upload, stream, &mut replies)).await {
                requester.send(&mut replies, reply).await;
            }
        }
        Ok(Request::Share { jid, sharing, id }) => {
            // A job that a minion asks for may be for itself, and need the slot for its pillar.
            let _slot = if matches!(sharing, Sharing::Peer(_)) { None } else { Some(limits.render.acquire().await) };
            if matches!(sharing, Sharing::Peer(_) | Sharing::Started) {
                pause(limits.charge_for_call(Instant::now())).await;
            }
            let can_wait = jid.as_ref().is_some_and(|jid| !shared.core.dispatch.is_call(jid))
                || matches!(&sharing, Sharing::Event { tag, .. } if tag.starts_with(brine_proto::tags::BEACON));
            let origin = Origin { minion: requester.minion.clone(), jid, request: id };
            match Box::pin(shared.core.exchange.share(&origin, sharing)).await {
                // Without an answer the job waits and asks again, rather than fail.
                Err(refusal) if refusal.is_outage() && can_wait => sleep(OUTAGE_PAUSE).await,
                answer => {
                    requester.send(&mut replies, answer.map(Reply::Shared).map_err(|refusal| refusal.to_string())).await
                }
            }
        }
        Ok(Request::Pillar(query)) => {
            let _slot = limits.render.acquire().await;
            match Box::pin(shared.core.pillar.answer(&requester.minion, query)).await {
                Some(pillar) => requester.send(&mut replies, pillar.map(Reply::Pillar)).await,
                None => sleep(OUTAGE_PAUSE).await,
            }
        }
        Ok(request) => {
            let mut _slot = None;
            if matches!(request, Request::Snapshot | Request::Call(_) | Request::Push(_) | Request::PillarSettings(_)) {
                _slot = Some(limits.render.acquire().await);
            }
            requester.send(&mut replies, Box::pin(carry_out(&shared, &requester, request)).await).await;
        }
        Err(cause) => requester.send(&mut replies, Err(cause)).await,
    }
}

/// This is `None` if the upload was interrupted.
async fn take_upload(
    shared: &Shared,
    requester: &Requester,
    upload: Upload,
    mut stream: RecvStream,
    replies: &mut SendStream,
) -> Option<Result<Reply, String>> {
    let Some(file) = UploadFile::new(&shared.core.config.get().data_dir, &requester.minion, upload) else {
        return Some(Err(format!("an upload is over the limit of {MAX_FRAME_BYTES} bytes")));
    };
    let (began, length) = (Instant::now(), upload.length as usize);
    let _slot = requester.limits.resumable_uploads.acquire().await;
    pause(requester.limits.charge(length, began)).await;
    match requester.receive(file.receive(&mut stream, replies)).await? {
        Ok(()) => {}
        Err(UploadError::Interrupted) => return None,
        Err(UploadError::Disk(error)) => {
            tracing::warn!("cannot keep an upload of {} on disk: {error}", requester.minion);
            blocking(move || file.remove()).await;
            return Some(Ok(Reply::SendWhole));
        }
    }
    let (_large_slot, whole) = (requester.large_request_slot(shared, length).await, file.clone());
    let reply = match blocking(move || decode(&whole.read()?)).await {
        Ok(Request::Report(report)) => {
            let age_us = upload.age_us.map(|age_us| age_us.saturating_add(micros(began.elapsed())));
            carry_out(shared, requester, Request::Report(Report { age_us, ..report })).await
        }
        Ok(grains @ Request::Grains(_)) => carry_out(shared, requester, grains).await,
        Ok(_) => Err("only reports and grains are uploaded".to_owned()),
        Err(cause) => Err(cause),
    };
    // After a failure the file stays, so that the next try need not send it again.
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

async fn carry_out(shared: &Shared, requester: &Requester, request: Request) -> Result<Reply, String> {
    let (core, Requester { minion, connection, .. }) = (&shared.core, requester);
    match request {
        Request::Fetch(_) | Request::Share { .. } | Request::Pillar(_) | Request::Upload(_) => {
            Err("that is answered elsewhere".to_owned())
        }
        Request::Call(call) => {
            pause(requester.limits.charge_for_call(Instant::now())).await;
            Box::pin(core.calls.answer(minion, *call, || connection.close_reason().is_some()))
                .await
                .map_err(|refusal| refusal.to_string())
        }
        Request::Grains(_) if !requester.owns_grains => Ok(Reply::Done),
        Request::Grains(encoded) => core
            .grains
            .store(minion, encoded.into_vec())
            .await
            .map(|()| Reply::Done)
            .map_err(|refusal| refusal.to_string()),
        Request::Report(report) => match core.reports.store(minion, report, connection.rtt()).await {
            Ok(receipt) => Ok(Reply::Stored { events: receipt.events, ended: receipt.ended }),
            Err(error) => Err(error.to_string()),
        },
        Request::Live { activity, output, .. } if frame::to_bytes(&(&activity, &output)).len() > MAX_LIVE_BYTES => {
            Err(format!("progress is limited to {MAX_LIVE_BYTES} bytes"))
        }
        Request::Live { jid, activity, output } => {
            let job = core.dispatch.job_of(minion, &jid);
            if let Some(job) = &job {
                let has_begun =
                    |activity: &Activity| ![phase::DELIVERY, phase::QUEUE].contains(&activity.phase.as_str());
                core.reports.progress(job, minion, activity.as_ref().is_some_and(has_begun), activity, output).await;
            }
            let kill = job.as_ref().is_some_and(|job| job.is_killed_on(minion));
            Ok(Reply::Live { follow: job.is_some_and(|job| job.is_followed()), kill })
        }
        Request::Snapshot => {
            let (tree, snapshot) = (core.config.get().tree_settings(), core.trees.any_snapshot().await);
            snapshot
                .map(|snapshot| Reply::Snapshot { snapshot: snapshot.states, tree })
                .map_err(|refusal| refusal.to_string())
        }
        Request::Push(push) => {
            let (config, minion) = (core.config.get(), minion.clone());
            blocking(move || pushes::receive(&config, &minion, &push)).await
        }
        Request::PillarSettings(query) => Box::pin(core.pillar.settings(minion, query)).await.map(Reply::Pillar),
        Request::Presence => Ok(core.enrolment.presence(minion)),
    }
}

/// Returns only once the minion has all the content, since until then the master holds it in memory.
async fn send_content(requester: &Requester, mut download: Download, mut replies: SendStream) {
    loop {
        let chunk;
        (chunk, download) = blocking(move || (download.next_chunk(), download)).await;
        match chunk {
            Ok(chunk) if chunk.is_empty() => break,
            Ok(chunk) if requester.write(&mut replies, &chunk).await => {}
            Ok(_) => return,
            Err(error) => {
                tracing::error!("cannot read stored content: {error}");
                return sleep(OUTAGE_PAUSE).await;
            }
        }
    }
    let _ = replies.finish();
    let _ = unless_stalled(&requester.connection, Direction::Sending, replies.stopped()).await;
}

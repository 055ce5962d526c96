//! Server-sent events.

use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use brine_config::Parsed;
use brine_core::events::Subscription;
use brine_master_api::{Event, JobRef, Refusal};
use brine_proto::Digest;
use futures_util::stream::{self, StreamExt};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::auth::Authorized;
use crate::errors::{Answer, Problem};
use crate::server::{Api, Server};

/// A comment this often keeps proxies from closing a quiet stream, and tells each side that the other is there.
const HEARTBEAT: Duration = Duration::from_secs(2);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Start {
    /// Start after the event with this id, instead of now. `Last-Event-ID` overrides it.
    after: Option<u64>,
    /// Only the events of this job.
    #[param(value_type = Option<String>)]
    job: Option<Parsed<JobRef>>,
}

/// Follow jobs, returns, connections and key changes. A stream that the master ends has `dropped` as its last event.
#[utoipa::path(
    get, path = "/api/v1/events", tag = "events",
    params(Start, ("Last-Event-ID" = Option<u64>, Header, description = "Resume after the event with this id")),
    responses((status = OK, description = "Each event's data is a JSON object", content_type = "text/event-stream")),
)]
pub(crate) async fn stream(State(api): Api, who: Authorized, headers: HeaderMap, Query(start): Query<Start>) -> Answer {
    let after = match headers.get("last-event-id").filter(|id| !id.is_empty()) {
        Some(id) => {
            let id = id.to_str().ok().and_then(|id| id.parse().ok());
            Some(id.ok_or_else(|| Problem::invalid("`Last-Event-ID` must be the number of an event"))?)
        }
        None => start.after,
    };
    let job = start.job.map(|job| job.0);
    let subscription = api.service.events.subscribe(&who.caller, after, job, api.settings.max_event_backlog).await?;
    // With this id, even a subscriber that is cut off before its first event can resume.
    let opening = format!(": connected\nid: {}\n\n", subscription.position());
    let subscriber = Subscriber { api, token: who.hash, subscription };
    let events = stream::unfold(Some(subscriber), async |subscriber| {
        let mut subscriber = subscriber?;
        Some(match subscriber.next_text().await {
            Ok(text) => (text, Some(subscriber)),
            Err(refusal) => (dropped(refusal), None),
        })
    });
    let body = Body::from_stream(stream::iter([opening]).chain(events).map(Ok::<_, Infallible>));
    Ok(([("content-type", "text/event-stream"), ("x-accel-buffering", "no")], body).into_response())
}

struct Subscriber {
    api: Arc<Server>,
    token: Digest,
    subscription: Subscription,
}

impl Subscriber {
    async fn next_text(&mut self) -> Result<String, Refusal> {
        let quiet_since = Instant::now();
        loop {
            let events = self.subscription.next().await?;
            // The token is checked after the read, so that nothing that happened after a revocation is sent.
            self.api.service.tokens.authenticate(self.token).await?;
            if !events.is_empty() {
                return Ok(events.iter().fold(String::new(), append));
            }
            if quiet_since.elapsed() >= HEARTBEAT {
                return Ok(": still here\n\n".to_owned());
            }
        }
    }
}

fn append(mut text: String, event: &Event) -> String {
    let (id, kind) = (event.id, event.kind.name());
    let _ = write!(text, "id: {id}\nevent: {kind}\ndata: {}\n\n", serde_json::json!(event.data()));
    text
}

fn dropped(refusal: Refusal) -> String {
    let mut data = serde_json::json!(Problem::from(refusal));
    data["event"] = "dropped".into();
    format!("event: dropped\ndata: {data}\n\n")
}

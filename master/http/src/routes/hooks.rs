//! The webhooks. A git server cannot send a token, so these also take a shared secret.

use std::collections::BTreeMap;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use brine_core::{Service, WebhookProof, WebhookSender};
use brine_master_api::Caller;
use brine_proto::{Map, Value, map};
use serde::Serialize;
use utoipa::ToSchema;

use crate::auth::Authorized;
use crate::errors::{Answer, Problem};
use crate::input::read_body;
use crate::server::Api;

/// A header whose name has one of these in it is left out of the event, as are those that `secret_keys` names.
const PRIVATE_WORDS: [&str; 6] = ["auth", "cookie", "token", "signature", "secret", "jwt"];

fn signature(headers: &HeaderMap) -> Option<&str> {
    ["x-hub-signature-256", "x-hub-signature"]
        .iter()
        .find_map(|name| headers.get(*name)?.to_str().ok()?.strip_prefix("sha256="))
}

fn plain_secret(headers: &HeaderMap) -> WebhookProof<'_> {
    WebhookProof::Secret(headers.get("x-gitlab-token").map_or(&[][..], |secret| secret.as_bytes()))
}

/// A git server's webhook, which has the remotes fetched. Instead of a token it needs `git_webhook_secret`: as the key
/// of the signature in `X-Hub-Signature-256` or `X-Hub-Signature`, or itself in `X-Gitlab-Token`.
#[utoipa::path(
    post, path = "/api/v1/hooks/git", tag = "trees", security(()),
    responses((status = ACCEPTED, description = "The fetches are about to begin")),
)]
pub(crate) async fn git(State(api): Api, headers: HeaderMap, body: Body) -> Answer<StatusCode> {
    let runners = &api.service.runners;
    match signature(&headers) {
        Some(signature) => {
            runners.git_webhook(&WebhookProof::Signature { body: &read_body(&api.settings, body).await?, signature })
        }
        None => runners.git_webhook(&plain_secret(&headers)),
    }?;
    Ok(StatusCode::ACCEPTED)
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Sent {
    tag: String,
}

pub(crate) fn form(encoded: &[u8]) -> Map {
    let mut fields = BTreeMap::<String, Vec<Value>>::new();
    form_urlencoded::parse(encoded)
        .for_each(|(name, value)| fields.entry(name.into()).or_default().push((*value).into()));
    let one_or_all = |mut values: Vec<Value>| if values.len() == 1 { values.remove(0) } else { values.into() };
    fields.into_iter().map(|(name, values)| (name, one_or_all(values))).collect()
}

/// `X-Github-Event`, as reaction files that were written for Salt spell it.
fn capitalized(name: &str) -> String {
    let words = name.split('-').map(|word| word.split_at(word.len().min(1)));
    words.map(|(first, rest)| first.to_uppercase() + rest).collect::<Vec<_>>().join("-")
}

fn event_data(headers: &HeaderMap, query: &str, body: &[u8]) -> Result<Map, Problem> {
    let is_form =
        headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/x-www-form-urlencoded"));
    // curl calls JSON a form unless it is told otherwise.
    let post = match serde_json::from_slice::<Value>(body) {
        Ok(post) => post,
        Err(_) if is_form || body.is_empty() => form(body).into(),
        Err(error) => return Err(Problem::invalid(format!("the body is neither JSON nor a form: {error}"))),
    };
    let shown = headers.iter().filter(|(name, _)| !PRIVATE_WORDS.iter().any(|word| name.as_str().contains(word)));
    let shown: Map = shown
        .map(|(name, value)| (capitalized(name.as_str()), String::from_utf8_lossy(value.as_bytes()).into_owned()))
        .collect();
    Ok(map! {"post" => post, "get" => form(query.as_bytes()), "headers" => shown})
}

/// Sends the event `salt/netapi/hook/NAME`, with a JSON or form body under `post`. It needs a token that allows
/// `hook.send`, or `webhook_secret` as the git webhook needs its own. A repeated `Idempotency-Key`, `X-GitHub-Delivery`
/// or `X-Gitlab-Event-UUID` makes no second event.
#[utoipa::path(
    post, path = "/api/v1/hook/{*name}", tag = "events",
    params(("*name" = String, Path, description = "The end of the tag, which may have slashes")),
    responses((status = ACCEPTED, description = "The event is stored", body = Sent)),
)]
pub(crate) async fn event(
    State(api): Api,
    who: Result<Authorized, Problem>,
    Path(name): Path<String>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Answer<(StatusCode, Json<Sent>)> {
    let who = if has_secret(&headers) && !headers.contains_key(AUTHORIZATION) { None } else { Some(who?) };
    let body = read_body(&api.settings, body).await?;
    let tag = send(&api.service, who.as_ref().map(|who| &who.caller), &name, query, &headers, &body).await?;
    Ok((StatusCode::ACCEPTED, Json(Sent { tag })))
}

pub(crate) fn has_secret(headers: &HeaderMap) -> bool {
    signature(headers).is_some() || headers.contains_key("x-gitlab-token")
}

/// Returns the event's tag. Without a caller, the request must prove that it has the secret.
pub(crate) async fn send(
    service: &Service,
    caller: Option<&Caller>,
    name: &str,
    query: Option<String>,
    headers: &HeaderMap,
    body: &[u8],
) -> Answer<String> {
    let sender = match (caller, signature(headers)) {
        (Some(caller), _) => WebhookSender::Token(caller),
        (None, Some(signature)) => WebhookSender::Proven(WebhookProof::Signature { body, signature }),
        (None, None) => WebhookSender::Proven(plain_secret(headers)),
    };
    service.runners.admit_webhook(&sender)?;
    let data = event_data(headers, &query.unwrap_or_default(), body)?;
    let delivery =
        ["idempotency-key", "x-github-delivery", "x-gitlab-event-uuid"].iter().find_map(|name| headers.get(*name));
    Ok(service.runners.webhook(&sender, name, data, delivery.map(axum::http::HeaderValue::as_bytes)).await?)
}

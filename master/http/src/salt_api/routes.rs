//! The handlers.

use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use axum::http::header::SET_COOKIE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use brine_core::events::Subscription;
use brine_master_api::TargetExpression;
use brine_proto::target::TargetKind;
use brine_proto::{Arguments, Map, Value, map};
use futures_util::stream::{self, StreamExt};

use super::SaltApi;
use super::formats::Data;
use super::login::{COOKIE, Identity, LoggedIn, presented_token};
use super::lowstate::{CLIENTS, Lowstate};
use crate::errors::{Answer, Problem};
use crate::listener::Peer;
use crate::routes::hooks;

type Api = State<Arc<SaltApi>>;

const HEARTBEAT: Duration = Duration::from_secs(15);

fn returning(value: impl Into<Value>) -> Data {
    map! {"return" => value.into()}.into()
}

pub(super) async fn index() -> Data {
    map! {"return" => "Welcome", "clients" => CLIENTS.to_vec()}.into()
}

pub(super) async fn login_hint() -> Data {
    map! {"status" => Value::Null, "return" => "Please log in"}.into()
}

impl SaltApi {
    fn cookie(&self, token: &str, seconds: u64) -> String {
        let secure = if self.settings.ssl_crt.is_some() { "; Secure" } else { "" };
        format!("{COOKIE}={token}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}")
    }

    async fn log_in_with_body(&self, peer: Peer, headers: &HeaderMap, body: Body) -> Answer<(String, Map)> {
        let credentials = self.read_entries(headers, body).await?.into_iter().next().unwrap_or_default();
        self.open_session(self.check_credentials(peer, &credentials).await?).await
    }

    /// Every entry is read before any is carried out. A login that has ended meanwhile gets no answer.
    async fn carry_out_all(self: &Arc<Self>, entries: Vec<(Identity, Map)>) -> Answer<Vec<Value>> {
        let config = self.config.get();
        let read = |(identity, entry)| Ok((identity, Lowstate::read(entry, config.netapi_enable_clients.as_deref())?));
        let mut returns = Vec::new();
        for (identity, lowstate) in entries.into_iter().map(read).collect::<Answer<Vec<_>>>()? {
            let caller = self.caller(&identity).await?;
            returns.extend(self.carry_out(&caller, lowstate).await.map_err(Problem::forbidden_as_unauthorized)?);
            self.caller(&identity).await?;
        }
        Ok(returns)
    }
}

pub(super) async fn login(State(api): Api, Extension(peer): Extension<Peer>, headers: HeaderMap, body: Body) -> Answer {
    let (token, session) = api.log_in_with_body(peer, &headers, body).await?;
    let cookie = api.cookie(&token, api.config.get().token_expire.0.as_secs());
    Ok(([("x-auth-token", token), (SET_COOKIE.as_str(), cookie)], returning(vec![session])).into_response())
}

pub(super) async fn token(
    State(api): Api,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    body: Body,
) -> Answer<Data> {
    let (_, mut session) = api.log_in_with_body(peer, &headers, body).await?;
    session.insert("name", session.get("user").cloned());
    Ok(Value::from(vec![session]).into())
}

pub(super) async fn logout(State(api): Api, who: LoggedIn) -> Answer {
    api.logins.end(&who.identity);
    Ok(([(SET_COOKIE, api.cookie("", 0))], returning("Your token has been cleared")).into_response())
}

pub(super) async fn execute(State(api): Api, who: LoggedIn, headers: HeaderMap, body: Body) -> Answer<Data> {
    let entries = api.read_entries(&headers, body).await?.into_iter().map(|entry| (who.identity.clone(), entry));
    Ok(returning(api.carry_out_all(entries.collect()).await?))
}

/// Each entry has its own credentials.
pub(super) async fn run(
    State(api): Api,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    body: Body,
) -> Answer<Data> {
    let mut entries = Vec::new();
    for entry in api.read_entries(&headers, body).await? {
        let identity = match entry.get("token").and_then(Value::as_str) {
            Some(token) => api.identify(token),
            None => api.check_credentials(peer, &entry).await?,
        };
        api.caller(&identity).await?;
        entries.push((identity, entry));
    }
    Ok(returning(api.carry_out_all(entries).await?))
}

pub(super) async fn start(
    State(api): Api,
    who: LoggedIn,
    headers: HeaderMap,
    body: Body,
) -> Answer<(StatusCode, Data)> {
    let mut entries = api.read_entries(&headers, body).await?;
    entries.iter_mut().for_each(|entry| drop(entry.insert("client", "local_async")));
    let jobs = api.carry_out_all(entries.into_iter().map(|entry| (who.identity.clone(), entry)).collect()).await?;
    let links: Value =
        jobs.iter().filter_map(|job| Some(map! {"href" => format!("/jobs/{}", job.get("jid")?)})).collect();
    Ok((StatusCode::ACCEPTED, map! {"return" => jobs, "_links" => map! {"jobs" => links}}.into()))
}

/// The stored grains, or `false` for a minion that is not connected.
pub(super) async fn minions(State(api): Api, who: LoggedIn, id: Option<Path<String>>) -> Answer<Data> {
    let (inventory, mut found) = (&api.service.inventory, Map::new());
    let target = id.map(|Path(text)| TargetExpression { kind: TargetKind::Glob, text });
    for minion in inventory.minions(&who.caller, target).await? {
        let grains = if minion.connected { inventory.grains(&who.caller, &minion.id).await? } else { None };
        found.insert(minion.id.as_str(), grains.map_or(false.into(), Value::from));
    }
    Ok(returning(vec![found]))
}

pub(super) async fn jobs(State(api): Api, who: LoggedIn, jid: Option<Path<String>>) -> Answer<Data> {
    let Some(Path(jid)) = jid else {
        return Ok(returning(vec![api.runner(&who.caller, "jobs.list_jobs", Arguments::default()).await?.value]));
    };
    let _slot = api.whole_jobs.acquire().await;
    let job = api
        .runner(&who.caller, "jobs.list_job", Arguments::positional([jid]))
        .await
        .map_err(Problem::forbidden_as_unauthorized)?
        .value;
    let results = job.get("Result").and_then(Value::as_map).into_iter().flatten();
    let returns: Map = results.map(|(minion, result)| (minion.clone(), result.get("return").cloned())).collect();
    Ok(map! {"info" => vec![job], "return" => vec![returns]}.into())
}

pub(super) async fn keys(State(api): Api, who: LoggedIn, id: Option<Path<String>>) -> Answer<Data> {
    let (function, arguments) =
        id.map_or(("key.list_all", Arguments::default()), |Path(id)| ("key.finger", Arguments::positional([id])));
    Ok(returning(api.runner(&who.caller, function, arguments).await.map_err(Problem::forbidden_as_unauthorized)?.value))
}

pub(super) async fn hook(
    State(api): Api,
    who: Result<LoggedIn, Problem>,
    name: Option<Path<String>>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Answer<Data> {
    let caller =
        if hooks::has_secret(&headers) && presented_token(&headers).is_none() { None } else { Some(who?.caller) };
    let (name, body) =
        (name.map(|Path(name)| name).unwrap_or_default(), crate::input::read_body(&api.settings, body).await?);
    hooks::send(&api.service, caller.as_ref(), name.trim_end_matches('/'), query, &headers, &body)
        .await
        .map_err(Problem::forbidden_as_unauthorized)?;
    Ok(map! {"success" => true}.into())
}

/// The stream ends with its login, or when that may do other things than before.
async fn next_text(api: &SaltApi, who: &LoggedIn, subscription: &mut Subscription) -> Option<String> {
    let quiet_since = Instant::now();
    loop {
        let events = subscription.next_tagged().await.ok()?;
        api.caller(&who.identity).await.ok().filter(|now| now.scope == who.caller.scope)?;
        let mut text = String::new();
        for event in events {
            let tag = brine_proto::text::one_line(&event.tag, 1000);
            let _ = write!(
                text,
                "tag: {tag}\ndata: {}\n\n",
                serde_json::json!(map! {"tag" => event.tag, "data" => event.data})
            );
        }
        if !text.is_empty() {
            return Some(text);
        } else if quiet_since.elapsed() >= HEARTBEAT {
            return Some(": still here\n\n".to_owned());
        }
    }
}

pub(super) async fn events(State(api): Api, who: LoggedIn) -> Answer {
    let subscription = api.service.events.subscribe(&who.caller, None, None, api.settings.max_event_backlog).await?;
    let events = stream::unfold((api, who, subscription), async |(api, who, mut subscription)| {
        Some((next_text(&api, &who, &mut subscription).await?, (api, who, subscription)))
    });
    let body = Body::from_stream(stream::iter(["retry: 400\n\n".to_owned()]).chain(events).map(Ok::<_, Infallible>));
    Ok(([("content-type", "text/event-stream"), ("x-accel-buffering", "no")], body).into_response())
}

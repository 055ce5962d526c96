//! Requests to the Engine, and the helpers for reading its JSON.

use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use brine_api::{Change, Error, Outcome, ReadHandle, Report, Result, WriteHandle, fail};
use brine_host::Host;
use brine_host::socket::{Message, Socket};
use brine_proto::{Map, Value};
use http::Method;

use super::upcoming::Object;
use crate::data::setting;

const USUAL_SOCKET: &str = "/var/run/docker.sock";
pub(super) const USUAL_TIMEOUT: Duration = Duration::from_secs(60);
/// The minor version of the API that this code is written for. An Engine that lacks it is asked for its nearest.
const API_VERSION: u32 = 44;

/// The value at a path of keys with dots between them, or null.
pub(super) fn at<'a>(value: &'a Value, path: &str) -> &'a Value {
    path.split('.').try_fold(value, |value, key| value.get(key)).unwrap_or(&Value::Null)
}

pub(super) fn text_at<'a>(value: &'a Value, path: &str) -> &'a str {
    at(value, path).as_str().unwrap_or_default()
}

/// The entries of a mapping, and none for anything else.
pub(super) fn entries(value: &Value) -> impl Iterator<Item = (String, &Value)> {
    value.as_map().into_iter().flatten().map(|(key, value)| (key.to_string(), value))
}

/// `text` as one value of a query, or one part of a path.
pub(super) fn escaped(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

pub(super) fn to_json(value: &Value) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| Error::new(format!("cannot write JSON for Docker: {cause}")))
}

/// Whether `name` has enough hexadecimal digits to be meant as an id.
pub(super) fn is_id(name: &str) -> bool {
    name.len() >= 12 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn decode(status: u32, body: &[u8]) -> Result<Value> {
    let parsed = if body.trim_ascii().is_empty() { Ok(Value::Null) } else { serde_json::from_slice(body) };
    // 304 says that a container was already started or stopped.
    if (200..300).contains(&status) || status == 304 {
        return parsed.map_err(|cause| Error::new(format!("Docker's answer is not JSON: {cause}")));
    }
    let message = parsed.ok().and_then(|answer| answer.get("message").map(Value::to_string));
    fail!("Docker refused: {}", message.unwrap_or_else(|| format!("{status} {}", String::from_utf8_lossy(body))).trim())
}

#[derive(Clone)]
pub(super) struct Engine {
    socket: Socket,
    /// Such as `/v1.44`.
    prefix: String,
}

impl Engine {
    pub(super) fn connect(host: &ReadHandle, timeout: Duration) -> Result<Self> {
        let configured = Some(setting(host.context, "docker.url")?).filter(Value::is_truthy).map(|url| url.to_string());
        let path = match configured.or(std::env::var("DOCKER_HOST").ok()).filter(|url| !url.is_empty()) {
            None => USUAL_SOCKET.to_owned(),
            Some(url) => match url.split_once("://") {
                Some(("unix" | "http+unix", path)) => format!("/{}", path.trim_start_matches('/')),
                _ => fail!(
                    "Brine reaches Docker only through a unix:// socket, but `docker.url` or DOCKER_HOST is {url}"
                ),
            },
        };
        let timeout = Some(timeout.max(Duration::from_secs(1))).filter(|_| !timeout.is_zero());
        let socket = Socket { path: path.into(), timeout, is_interruptible: true };
        let engine = Self { socket, prefix: String::new() };
        let version = engine.read(host, "/version").map_err(|error| match error.lack() {
            Some(lack) => Error::lacking(lack.clone(), format!("Docker is not available: {error}")),
            None => error,
        })?;
        let minor = |key| text_at(&version, key).strip_prefix("1.").and_then(|minor| minor.parse::<u32>().ok());
        let minor =
            API_VERSION.min(minor("ApiVersion").unwrap_or(API_VERSION)).max(minor("MinAPIVersion").unwrap_or(0));
        Ok(Self { prefix: format!("/v1.{minor}"), ..engine })
    }

    /// Whether a MAC address belongs to a connection. Older Engines ignore one there.
    pub(super) fn has_mac_per_network(&self) -> bool {
        self.prefix.trim_start_matches("/v1.").parse().is_ok_and(|minor: u32| minor >= 44)
    }

    pub(super) fn url(&self) -> String {
        format!("unix://{}", self.socket.path.display())
    }

    /// For steps that must not be left half done when the job is killed.
    pub(super) fn uninterruptible(&self) -> Self {
        Self { socket: Socket { is_interruptible: false, ..self.socket.clone() }, prefix: self.prefix.clone() }
    }

    /// For a request that the Engine answers only after `extra` time. `None` is any time.
    pub(super) fn allowing(&self, extra: Option<Duration>) -> Self {
        let timeout = self.socket.timeout.zip(extra).map(|(usual, extra)| usual + extra);
        Self { socket: Socket { timeout, ..self.socket.clone() }, prefix: self.prefix.clone() }
    }

    /// `None` if there is no such object.
    pub(super) fn find(&self, host: &Host, target: &str) -> Result<Option<Value>> {
        match host.get_from(&self.socket, &format!("{}{target}", self.prefix))? {
            (404, _) => Ok(None),
            (status, body) => decode(status, &body).map(Some),
        }
    }

    pub(super) fn read(&self, host: &Host, target: &str) -> Result<Value> {
        self.find(host, target)?.ok_or_else(|| Error::new(format!("Docker does not know {target}")))
    }

    /// The Engine also takes any start of an id for a name, so that `db` may find a stranger.
    pub(super) fn find_named(&self, host: &Host, target: &str, name: &str) -> Result<Option<Value>> {
        let is_meant = |found: &Value| text_at(found, "Name").trim_start_matches('/') == name || is_id(name);
        Ok(self.find(host, target)?.filter(is_meant))
    }

    /// Streams the answer's body into `answer`, and returns its status.
    pub(super) fn stream(&self, host: &WriteHandle, mut message: Message, answer: &mut dyn Write) -> Result<u32> {
        message.target.insert_str(0, &self.prefix);
        host.writer().send_to(&self.socket, &message, answer)
    }

    fn exchange(&self, host: &WriteHandle, message: Message) -> Result<(u32, Vec<u8>)> {
        let mut body = Vec::new();
        self.stream(host, message, &mut body).map(|status| (status, body))
    }

    pub(super) fn post(&self, host: &WriteHandle, target: &str, body: Option<Map>) -> Result<Value> {
        let mut message = Message::new(Method::POST, target);
        message.headers.push("Content-Type: application/json".into());
        if let Some(body) = body {
            message.body = to_json(&body.into())?.into();
        }
        self.exchange(host, message).and_then(|(status, body)| decode(status, &body))
    }

    /// An object that is gone already counts as deleted.
    pub(super) fn delete(&self, host: &WriteHandle, target: &str) -> Result<Value> {
        match self.exchange(host, Message::new(Method::DELETE, target))? {
            (404, _) => Ok(Value::Null),
            (status, body) => decode(status, &body),
        }
    }

    /// Sends a request that is answered with a series of events, of which any may report a failure.
    pub(super) fn events(&self, host: &WriteHandle, message: Message) -> Result<Vec<Value>> {
        let (status, body) = self.exchange(host, message)?;
        if status != 200 {
            decode(status, &body)?;
        }
        let mut events = Vec::new();
        for event in serde_json::Deserializer::from_slice(&body).into_iter::<Value>() {
            let event = event.map_err(|cause| Error::new(format!("Docker's answer is not JSON: {cause}")))?;
            if let Some(message) = at(&event, "errorDetail").get("message").or(event.get("error")) {
                fail!("Docker failed: {message}");
            }
            events.extend(Some(event).filter(|event| !at(event, "progressDetail").is_truthy()));
        }
        Ok(events)
    }

    /// A change that consists of requests to this Engine.
    pub(super) fn step<F>(&self, description: impl Display, work: F) -> Step<F>
    where
        F: Fn(&Self, &WriteHandle, &mut Report) -> Result<()>,
    {
        Step { engine: self.clone(), description: description.to_string(), changed: None, work }
    }
}

pub(super) struct Step<F> {
    engine: Engine,
    description: String,
    changed: Option<Object>,
    work: F,
}

impl<F> Step<F> {
    /// Lets the later states of a dry run know that this step would replace or remove `object`.
    pub(super) fn changing(self, object: Object) -> Self {
        Self { changed: Some(object), ..self }
    }
}

impl<F: Fn(&Engine, &WriteHandle, &mut Report) -> Result<()>> Change for Step<F> {
    fn apply(&self, host: &WriteHandle, report: &mut Report) -> Result<()> {
        (self.work)(&self.engine, host, report)
    }

    fn describe(&self) -> String {
        self.description.clone()
    }

    fn predict(&self, host: &WriteHandle) -> Option<Outcome> {
        if let Some(object) = &self.changed {
            object.note_change(host);
        }
        None
    }
}

//! HTTP requests.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use brine_api::arguments::Fields;
use brine_api::function::{Function, acts};
use brine_api::{Call, Context, Error, ReadHandle, Result, arguments, fail};
use brine_host::download::shown;
use brine_host::http::Request;
use brine_proto::{Arguments, Map, Value, map};
use brine_render::{json, yaml};
use http::{HeaderMap, HeaderName, Response};

const MAX_BODY_BYTES: u64 = brine_tree::MAX_READ_BYTES;
/// The last try of a wait gets at least this long, so that it can give the real cause.
const SHORTEST_TRY: Duration = Duration::from_secs(1);

pub(super) const FUNCTIONS: &[Function] = &[
    acts(
        "http.query",
        "url, method='GET', params=None, data=None, header_dict=None, header_list=None, username=None, password=None, \
         decode=False, decode_type='auto', status=False, headers=False, text=False, verify_ssl=True, raise_error=True, \
         agent=None, backend=None, timeout=None",
        "Makes a request. Returns the answer's `body` and, if asked, its `status`, its `headers` and its JSON or YAML \
         decoded as `dict`. A request that fails returns an `error`. `backend` has no effect.",
        query,
    ),
    acts(
        "http.wait_for_successful_query",
        "url, wait_for=300, request_interval=1, **kwargs",
        "Repeats `http.query` until it returns no `error`, and fails after `wait_for` seconds.",
        wait_for_success,
    ),
];

arguments! {
    #[derive(Clone)]
    pub(super) struct Exchange {
        /// The request's method.
        method: String = "GET",
        /// Parameters to add to the address.
        params: Map,
        /// The request's body. A mapping is sent as a form.
        data: Value,
        /// The request's headers.
        header_dict: Map,
        /// More headers, each as `Name: value`.
        header_list: Vec<String>,
        /// The user, for basic authentication.
        username: Option<String>,
        /// That user's password.
        password: Option<String>,
        /// The header `User-Agent`.
        agent: Option<String>,
        /// Check the server's TLS certificate.
        verify_ssl: bool = true,
        /// The time limit for one request, in seconds.
        timeout: Option<Duration>,
    }
}

impl Exchange {
    pub(super) fn send(&self, host: &ReadHandle, url: &str) -> Result<Response<Vec<u8>>> {
        let (request, mut body, mut host) = (self.request(url)?, Bounded(Vec::new()), host.context.host.clone());
        let own_deadline = self.timeout.filter(|timeout| !timeout.is_zero()).map(|timeout| Instant::now() + timeout);
        host.deadline = own_deadline.into_iter().chain(host.deadline).min();
        let response = host.waiting_for(&format!("an answer from {}", shown(url)), || host.send(request, &mut body));
        match response {
            Err(_) if host.deadline.is_some_and(|deadline| Instant::now() >= deadline) => {
                fail!("no answer came in time")
            }
            response => Ok(response?.map(|()| body.0)),
        }
    }

    pub(super) fn request(&self, url: &str) -> Result<Request> {
        let mut address = url.split('#').next().unwrap_or(url).to_owned();
        if !self.params.is_empty() {
            address.push(if address.contains('?') { '&' } else { '?' });
            address += &form(&self.params);
        }
        let method = self.method.to_uppercase();
        let mut request = http::Request::builder().method(method.as_str());
        for (name, value) in &self.header_dict {
            request = request.header(name.to_string(), value.to_string());
        }
        for line in &self.header_list {
            let Some((name, value)) = line.split_once(':') else { fail!("an entry of `header_list` has no colon") };
            request = request.header(name.trim(), value.trim());
        }
        if let Some(user) = &self.username {
            let login = format!("{user}:{}", self.password.as_deref().unwrap_or_default());
            request = request.header("Authorization", format!("Basic {}", BASE64_STANDARD.encode(login)));
        }
        if let Some(agent) = &self.agent {
            request = request.header("User-Agent", agent);
        }
        if method == "POST" && request.headers_ref().is_some_and(|headers| !headers.contains_key("Content-Type")) {
            request = request.header("Content-Type", "application/x-www-form-urlencoded");
        }
        let data = match &self.data {
            Value::Null => matches!(method.as_str(), "POST" | "PUT" | "PATCH").then(Vec::new),
            Value::Map(fields) => Some(form(fields).into_bytes()),
            Value::Bytes(bytes) => Some(bytes.clone()),
            Value::List(_) => fail!("`data` must be text or a mapping, not a list"),
            scalar => Some(scalar.to_string().into_bytes()),
        };
        let built =
            request.body(data).map_err(|cause| Error::new(format!("cannot make a request to {}: {cause}", shown(url))));
        let (head, body) = built?.into_parts();
        Ok(Request { headers: head.headers, body, verify_tls: self.verify_ssl, ..Request::new(head.method, &address) })
    }
}

/// Repeats `attempt` until it succeeds. After `limit`, its last error is the result.
pub(super) fn keep_trying<T>(
    context: &Context,
    limit: Duration,
    pause: Duration,
    attempt: impl Fn(&ReadHandle) -> Result<T>,
) -> Result<T> {
    let (end, mut limited) = (Instant::now() + limit, context.clone());
    loop {
        let own_deadline = end.max(Instant::now() + SHORTEST_TRY);
        limited.host.deadline = context.host.deadline.into_iter().chain([own_deadline]).min();
        let result = attempt(&ReadHandle::new(&limited));
        let Err(cause) = &result else { return result };
        let Some(left) = end.checked_duration_since(Instant::now()) else { return result };
        context.waiting_for(&format!("another try, since {cause}"), || context.sleep(pause.min(left)))?;
    }
}

fn query(context: &Context, call: &Call) -> Result<Value> {
    context.check_running()?;
    let (url, exchange) = (call.text("url")?, Exchange::from_named(call.function, &call.named)?);
    // A request that cannot be made is the caller's fault, and so no mere `error`.
    exchange.request(&url)?;
    match exchange.send(&ReadHandle::new(context), &url) {
        Ok(response) => describe(&response, call).map(Value::Map),
        Err(cause) => {
            context.check_running()?;
            let mut failure = map! {"error" => cause.to_string()};
            failure.extend(call.flag("status", false).then_some(("status", 0)));
            Ok(failure.into())
        }
    }
}

fn wait_for_success(context: &Context, call: &Call) -> Result<Value> {
    let seconds =
        |name, usual| call.parsed::<Option<Duration>>(name).map(|given| given.unwrap_or(Duration::from_secs(usual)));
    let mut named = call.named.clone();
    named.entries_mut().retain(|name, _| !matches!(name.as_str(), Some("wait_for" | "request_interval")));
    let single = FUNCTIONS[0].bind(Arguments { positional: Vec::new(), named })?;
    Exchange::from_named(call.function, &single.named)?.request(&call.text("url")?)?;
    keep_trying(context, seconds("wait_for", 300)?, seconds("request_interval", 1)?, |host| {
        let answer = query(host.context, &single)?;
        answer.get("error").map(|error| Error::new(error.to_string())).map_or(Ok(answer), Err)
    })
}

fn form(fields: &Map) -> String {
    let pairs = fields.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

/// A body in memory.
struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if (self.0.len() + bytes.len()) as u64 > MAX_BODY_BYTES {
            return Err(io::Error::other(format!("the answer is over {} MiB", MAX_BODY_BYTES >> 20)));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn describe(response: &Response<Vec<u8>>, call: &Call) -> Result<Map> {
    let (status, body) = (response.status(), Value::from_bytes(response.body().clone()));
    let code = i64::from(status.as_u16());
    if !status.is_success() && call.flag("raise_error", true) {
        let error = format!("HTTP {code}: {}", status.canonical_reason().unwrap_or("Unknown"));
        return Ok(map! {"status" => code, "error" => error, "body" => body});
    }
    let mut answer = map! {"body" => body.clone()};
    answer.extend(call.flag("status", false).then_some(("status", code)));
    answer.extend(call.flag("headers", false).then(|| ("headers", by_usual_names(response.headers()))));
    let decoded = if call.flag("decode", false) { Some(decode(response, call)?) } else { None };
    answer.extend((call.flag("text", false) || decoded == Some(None)).then_some(("text", body)));
    answer.extend(decoded.flatten().map(|data| ("dict", data)));
    Ok(answer)
}

/// `None` for plain text.
fn decode(response: &Response<Vec<u8>>, call: &Call) -> Result<Option<Value>> {
    let stated = response.headers().get("Content-Type").and_then(|kind| kind.to_str().ok()).unwrap_or("json");
    let detected = ["xml", "json", "yaml"].into_iter().find(|format| stated.contains(format)).unwrap_or("plain");
    let asked = call.optional_text("decode_type")?.filter(|format| format != "auto");
    let (format, text) = (asked.as_deref().unwrap_or(detected), String::from_utf8_lossy(response.body()));
    let loaded = match format {
        "json" => json::load(&text),
        "yaml" => yaml::load(&text),
        "plain" => return Ok(None),
        other => fail!("`http.query` decodes `json`, `yaml` and `plain`, not `{other}`"),
    };
    loaded.map(Some).map_err(|error| Error::new(format!("the answer is not {format}: {}", error.message)))
}

/// With names such as `Content-Type`.
fn by_usual_names(headers: &HeaderMap) -> Map {
    let capitalized = |word: &str| word.get(..1).map(|first| first.to_uppercase() + &word[1..]).unwrap_or_default();
    let entry = |name: &HeaderName| {
        let values: Vec<_> = headers.get_all(name).iter().map(|one| String::from_utf8_lossy(one.as_bytes())).collect();
        (name.as_str().split('-').map(capitalized).collect::<Vec<_>>().join("-"), values.join(","))
    };
    headers.keys().map(entry).collect()
}

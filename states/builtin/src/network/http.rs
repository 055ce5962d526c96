//! HTTP requests.

use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use brine_api::function::{Function, acts};
use brine_api::{Call, Context, Error, ReadHandle, Result, fail};
use brine_host::download::shown;
use brine_host::http::Request;
use brine_proto::{Map, Value, map};
use brine_render::{json, yaml};
use http::{HeaderMap, HeaderName, Response};

const MAX_BODY_BYTES: u64 = brine_tree::MAX_READ_BYTES;

pub(super) const FUNCTIONS: &[Function] = &[acts(
    "http.query",
    "url, method='GET', params=None, data=None, header_dict=None, header_list=None, username=None, password=None, \
     decode=False, decode_type='auto', status=False, headers=False, text=False, verify_ssl=True, raise_error=True, \
     agent=None, backend=None",
    "Makes a request. Returns the answer's `body` and, if asked, its `status`, its `headers` and its JSON or YAML \
     decoded as `dict`. A request that fails returns an `error`. `backend` has no effect.",
    query,
)];

fn query(context: &Context, call: &Call) -> Result<Value> {
    context.check_running()?;
    let url = call.text("url")?;
    let request = request(&url, call)?;
    let mut body = Bounded(Vec::new());
    let exchange = || ReadHandle::new(context).send(request, &mut body);
    match context.waiting_for(&format!("an answer from {}", shown(&url)), exchange) {
        Ok(response) => describe(&response.map(|()| body.0), call).map(Value::Map),
        Err(cause) => {
            context.check_running()?;
            let mut failure = map! {"error" => cause.to_string()};
            failure.extend(call.flag("status", false).then_some(("status", 0)));
            Ok(failure.into())
        }
    }
}

fn request(url: &str, call: &Call) -> Result<Request> {
    let mut address = url.split('#').next().unwrap_or(url).to_owned();
    if let Some(params) = call.get("params").filter(|params| params.is_truthy()) {
        address.push(if address.contains('?') { '&' } else { '?' });
        address += &form(params.as_map().ok_or_else(|| call.wrong_type("params", "a mapping"))?);
    }
    let method = call.optional_text("method")?.unwrap_or_else(|| "GET".into()).to_uppercase();
    let mut request = http::Request::builder().method(method.as_str());
    if let Some(headers) = call.get("header_dict") {
        for (name, value) in headers.as_map().ok_or_else(|| call.wrong_type("header_dict", "a mapping"))? {
            request = request.header(name.to_string(), value.to_string());
        }
    }
    for line in call.get("header_list").map_or(&[][..], Value::one_or_many).iter().map(Value::to_string) {
        let Some((name, value)) = line.split_once(':') else { fail!("an entry of `header_list` has no colon") };
        request = request.header(name.trim(), value.trim());
    }
    if let Some(user) = call.optional_text("username")? {
        let login = format!("{user}:{}", call.optional_text("password")?.unwrap_or_default());
        request = request.header("Authorization", format!("Basic {}", BASE64_STANDARD.encode(login)));
    }
    if let Some(agent) = call.optional_text("agent")? {
        request = request.header("User-Agent", agent);
    }
    if method == "POST" && request.headers_ref().is_some_and(|headers| !headers.contains_key("Content-Type")) {
        request = request.header("Content-Type", "application/x-www-form-urlencoded");
    }
    let data = match call.get("data") {
        Some(Value::Map(fields)) => Some(form(fields).into_bytes()),
        Some(Value::Bytes(bytes)) => Some(bytes.clone()),
        _ => call.optional_text("data")?.map(String::into_bytes),
    };
    let data = data.or_else(|| matches!(method.as_str(), "POST" | "PUT" | "PATCH").then(Vec::new));
    let built =
        request.body(data).map_err(|cause| Error::new(format!("cannot make a request to {}: {cause}", shown(url))));
    let (head, body) = built?.into_parts();
    let verify_tls = call.flag("verify_ssl", true);
    Ok(Request { headers: head.headers, body, verify_tls, ..Request::new(head.method, &address) })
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

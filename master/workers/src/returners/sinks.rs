//! Sends one return to a file or over HTTP.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_config::{Returner, Sink};
use brine_console::return_data;
use brine_host::http::{Client, Request};
use brine_master_api::views::Call;
use brine_proto::duration::milliseconds;
use brine_proto::{Digest, Value};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method, Uri};
use parking_lot::Mutex;

use super::entry::Return;
use super::otlp;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) enum Undelivered {
    ForNow(String),
    /// The sink objects to this return itself, which must not hold up those after it.
    ForGood(String),
}

pub(super) struct Delivery {
    /// The name in the log, which leaves out the parts of a URL that can be secret.
    pub(super) label: String,
    pub(super) cursor_name: String,
    route: Route,
}

enum Route {
    /// The file is open only between a write and the next flush, so it can be rotated.
    File(PathBuf, Mutex<Option<File>>),
    Http {
        client: Mutex<Client>,
        url: Uri,
        headers: HeaderMap,
        as_spans: bool,
    },
}

impl Delivery {
    pub(super) fn new(returner: &Returner, config_folder: &Path) -> Result<Self, String> {
        let (label, address, route) = match &returner.sink {
            Sink::File(path) => {
                let path = config_folder.join(path);
                (
                    format!("the file {}", path.display()),
                    path.display().to_string(),
                    Route::File(path, Mutex::default()),
                )
            }
            Sink::Webhook(url) | Sink::Otlp(url) => {
                let as_spans = matches!(returner.sink, Sink::Otlp(_));
                let kind = if as_spans { "otlp" } else { "webhook" };
                let parse = |url: &str| {
                    url.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")))
                };
                let mut parsed = parse(url);
                if as_spans && parsed.as_ref().is_some_and(|url| url.path() == "/") {
                    parsed = parse(&format!("{}/v1/traces", url.trim_end_matches('/')));
                }
                let url =
                    parsed.ok_or_else(|| format!("a returner's `{kind}` must be an http:// or https:// address"))?;
                let header = |(name, value): (&String, &String)| Some((name.parse().ok()?, value.parse().ok()?));
                let headers = returner
                    .headers
                    .iter()
                    .map(header)
                    .collect::<Option<_>>()
                    .ok_or("a returner has an invalid header")?;
                let (label, address) =
                    (format!("the {kind} at {}", url.host().unwrap_or_default()), format!("{kind} {url}"));
                (label, address, Route::Http { client: Mutex::default(), url, headers, as_spans })
            }
        };
        let cursor_name =
            format!("returner {}", returner.name.clone().unwrap_or_else(|| Digest::of(address.as_bytes()).to_string()));
        Ok(Self { label, cursor_name, route })
    }

    pub(super) fn send(&self, returned: &Return) -> Result<(), Undelivered> {
        match &self.route {
            Route::File(path, open) => {
                append(path, &mut open.lock(), &line(returned)).map_err(|error| Undelivered::ForNow(error.to_string()))
            }
            Route::Http { client, url, headers, as_spans } => {
                let mut request = Request {
                    body: Some(if *as_spans { otlp::spans(returned) } else { line(returned) }),
                    follow_redirects: false,
                    needs_whole_body: false,
                    timeout: Some(REQUEST_TIMEOUT),
                    ..Request::new(Method::POST, &url.to_string())
                };
                let key = HeaderValue::try_from(format!("{}/{}", returned.spec.jid, returned.minion));
                request
                    .headers
                    .insert("idempotency-key", key.map_err(|error| Undelivered::ForGood(error.to_string()))?);
                request.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
                request.headers.extend(headers.clone());
                let sent = client.lock().send(&request, &mut io::sink(), &|| Ok(()));
                let response = sent.map_err(|error| Undelivered::ForNow(error.to_string()))?;
                match response.status().as_u16() {
                    200..300 => Ok(()),
                    status @ (400 | 413 | 422) => Err(Undelivered::ForGood(format!("HTTP status {status}"))),
                    status => Err(Undelivered::ForNow(format!("HTTP status {status}"))),
                }
            }
        }
    }

    /// Makes what has been sent durable.
    pub(super) fn flush(&self) -> io::Result<()> {
        match &self.route {
            Route::File(_, open) => open.lock().take().map_or(Ok(()), |file| file.sync_data()),
            Route::Http { .. } => Ok(()),
        }
    }
}

fn line(Return { spec, minion, record }: &Return) -> Vec<u8> {
    let mut data = return_data(&spec.jid, minion.as_str(), record);
    data.extend(Value::of(&Call::from(spec)).as_map().cloned().unwrap_or_default());
    data.insert("wall_ms", milliseconds(record.wall_us()));
    [serde_json::to_vec(&data).expect("values have text keys in JSON"), vec![b'\n']].concat()
}

fn append(path: &Path, open: &mut Option<File>, line: &[u8]) -> io::Result<()> {
    let file = match open {
        Some(file) => file,
        None => open.insert(OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?),
    };
    // A line that a crash cut short must not swallow the next one.
    let (length, mut last) = (file.metadata()?.len(), [b'\n']);
    if length > 0 {
        file.read_exact_at(&mut last, length - 1)?;
    }
    let start: &[u8] = if last == [b'\n'] { b"" } else { b"\n" };
    file.write_all(&[start, line].concat()).inspect_err(|_| drop(file.set_len(length)))
}

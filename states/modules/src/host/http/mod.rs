//! The one HTTP client. It is libcurl, so proxies, `no_proxy` and certificates work as they do for `curl`.

mod handle;

use std::ffi::c_long;
use std::io::Write;
use std::time::Duration;

use curl_sys as sys;
use http::header::{CONTENT_TYPE, EXPECT};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use serde::{Deserialize, Serialize};

use self::handle::{Callbacks, Failure, Handle, Performed, Text};
use crate::{Error, Result, fail};

const CONNECT_SECONDS: c_long = 20;
const SILENCE_SECONDS: c_long = 60;
const MAX_REDIRECTS: c_long = 10;
/// `CURLFOLLOW_OBEYCODE`: a redirect changes any method as HTTP says, and not only POST.
const FOLLOW_AS_HTTP_SAYS: c_long = 2;

/// The minion's proxy settings. For each that is absent, libcurl reads the environment.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Proxy {
    pub address: Option<(String, u16)>,
    pub username: Option<String>,
    pub password: Option<String>,
    /// Hosts, domains and networks that are reached directly.
    pub bypass: Vec<String>,
}

impl std::fmt::Debug for Proxy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Proxy").field("bypass", &self.bypass).finish_non_exhaustive()
    }
}

pub struct Request {
    pub method: Method,
    pub url: String,
    pub headers: HeaderMap,
    pub body: Option<Vec<u8>>,
    pub verify_tls: bool,
    pub follow_redirects: bool,
    /// For the whole exchange. A silent server is given up on even without it.
    pub timeout: Option<Duration>,
    pub proxy: Proxy,
}

impl Request {
    pub fn new(method: Method, url: &str) -> Self {
        Self {
            method,
            url: url.replace(' ', "%20"),
            headers: HeaderMap::new(),
            body: None,
            verify_tls: true,
            follow_redirects: true,
            timeout: None,
            proxy: Proxy::default(),
        }
    }

    fn has_scheme(&self, scheme: &str) -> bool {
        self.url.split_once("://").is_some_and(|(own, _)| own.eq_ignore_ascii_case(scheme))
    }
}

/// It keeps its connections open between requests.
#[derive(Default)]
pub struct Client(Option<Handle>);

impl Client {
    /// Streams the last answer's body into `body`, whatever its status. An error from `go_on`, which is asked at least
    /// once a second, ends the exchange.
    pub fn send(
        &mut self,
        request: &Request,
        body: &mut dyn Write,
        go_on: &dyn Fn() -> Result<()>,
    ) -> Result<Response<()>> {
        if !request.has_scheme("http") && !request.has_scheme("https") {
            fail!("the address does not start with http:// or https://");
        }
        let handle = match &mut self.0 {
            Some(handle) => handle,
            unused => unused.insert(Handle::new()?),
        };
        configure(handle, request)?;
        let (mut headers, mut unwritten) = (HeaderMap::new(), None);
        let callbacks = Callbacks {
            header: &mut |line| {
                note_header(&mut headers, line);
                true
            },
            body: &mut |bytes| body.write_all(bytes).map_err(|cause| unwritten = Some(cause)).is_ok(),
            progress: &|| go_on().is_ok(),
        };
        let Performed { result, status, redirects } =
            handle.perform(&header_lines(&request.headers), request.body.as_deref(), callbacks);
        if let Err(failure) = result {
            go_on()?;
            if failure.code == sys::CURLE_UNSUPPORTED_PROTOCOL && redirects > 0 {
                let allowed = if request.has_scheme("https") { "https://" } else { "http:// or https://" };
                fail!("the server redirects to an address that is not {allowed}");
            }
            return Err(unwritten.map_or_else(|| failure.into(), |cause| Error::new(cause.to_string())));
        }
        let Ok(code) = StatusCode::from_u16(status as u16) else {
            fail!("the server answered with the status {status}")
        };
        let mut response = Response::new(());
        (*response.status_mut(), *response.headers_mut()) = (code, headers);
        Ok(response)
    }
}

fn configure(handle: &mut Handle, request: &Request) -> Result<(), Failure> {
    handle.reset();
    handle.set_text(Text::URL, &request.url)?;
    handle.set_text(Text::USER_AGENT, concat!("brine/", env!("CARGO_PKG_VERSION")))?;
    match (&request.method, &request.body) {
        (&Method::GET, None) | (&Method::POST, Some(_)) => {}
        (&Method::HEAD, None) => handle.set_number(sys::CURLOPT_NOBODY, 1)?,
        (method, _) => handle.set_text(Text::METHOD, method.as_str())?,
    }
    let schemes = sys::CURLPROTO_HTTPS | if request.has_scheme("https") { 0 } else { sys::CURLPROTO_HTTP };
    // libcurl counts whole milliseconds, and takes zero for no limit.
    let limit = request.timeout.map_or(0, |timeout| timeout.as_millis().min(i32::MAX as u128 - 2) as c_long + 2);
    for (option, value) in [
        (sys::CURLOPT_NOSIGNAL, 1),
        (sys::CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS),
        (sys::CURLOPT_LOW_SPEED_LIMIT, 1),
        (sys::CURLOPT_LOW_SPEED_TIME, SILENCE_SECONDS),
        (sys::CURLOPT_TIMEOUT_MS, limit),
        // libcurl itself keeps `Authorization` and `Cookie` from any host but the first.
        (sys::CURLOPT_FOLLOWLOCATION, if request.follow_redirects { FOLLOW_AS_HTTP_SAYS } else { 0 }),
        (sys::CURLOPT_MAXREDIRS, MAX_REDIRECTS),
        (sys::CURLOPT_REDIR_PROTOCOLS, schemes.into()),
        (sys::CURLOPT_SSL_VERIFYPEER, request.verify_tls.into()),
        (sys::CURLOPT_SSL_VERIFYHOST, if request.verify_tls { 2 } else { 0 }),
    ] {
        handle.set_number(option, value)?;
    }
    trust_the_hosts_certificates(handle)?;
    use_proxy(handle, &request.proxy)
}

/// They are looked for at each request, since an earlier state may have installed them.
fn trust_the_hosts_certificates(handle: &mut Handle) -> Result<(), Failure> {
    let found = openssl_probe::probe();
    if let Some(file) = &found.cert_file {
        Text::CERTIFICATE_FILE.into_iter().try_for_each(|option| handle.set_text(option, file))?;
    }
    if let Some(folders) = std::env::join_paths(&found.cert_dir).ok().filter(|folders| !folders.is_empty()) {
        Text::CERTIFICATE_FOLDERS.into_iter().try_for_each(|option| handle.set_text(option, &folders))?;
    }
    Ok(())
}

fn use_proxy(handle: &mut Handle, proxy: &Proxy) -> Result<(), Failure> {
    if let Some((host, port)) = &proxy.address {
        let is_bare_ipv6 = host.parse::<std::net::Ipv6Addr>().is_ok();
        handle.set_text(Text::PROXY, if is_bare_ipv6 { format!("[{host}]") } else { host.clone() })?;
        handle.set_number(sys::CURLOPT_PROXYPORT, *port)?;
    }
    if let Some(username) = &proxy.username {
        handle.set_text(Text::PROXY_USERNAME, username)?;
        handle.set_text(Text::PROXY_PASSWORD, proxy.password.as_deref().unwrap_or_default())?;
    }
    if proxy.bypass.is_empty() { Ok(()) } else { handle.set_text(Text::NO_PROXY, proxy.bypass.join(",")) }
}

/// To libcurl, `Name:` takes away a header of its own, and `Name;` is one with no value.
fn header_lines(headers: &HeaderMap) -> Vec<String> {
    let given = headers.iter().map(|(name, value)| match String::from_utf8_lossy(value.as_bytes()).trim() {
        "" => format!("{name};"),
        value => format!("{name}: {value}"),
    });
    let unwanted = [CONTENT_TYPE, EXPECT].into_iter().filter(|name| !headers.contains_key(name));
    given.chain(unwanted.map(|name| format!("{name}:"))).collect()
}

/// A proxy's answer and each redirect come before the answer that counts.
fn note_header(headers: &mut HeaderMap, line: &[u8]) {
    if line.starts_with(b"HTTP/") {
        headers.clear();
    } else if let Some(colon) = memchr::memchr(b':', line)
        && let Ok(name) = HeaderName::from_bytes(&line[..colon])
        && let Ok(value) = HeaderValue::from_bytes(line[colon + 1..].trim_ascii())
    {
        let _ = headers.try_append(name, value);
    }
}

impl From<Failure> for Error {
    /// libcurl quotes a proxy's address that it cannot use, with its password.
    fn from(failure: Failure) -> Self {
        let text = failure.message.trim_end();
        Self::new(match (text.find('\''), text.rfind('@')) {
            (Some(quote), Some(at)) if quote < at => format!("{}<redacted>{}", &text[..=quote], &text[at..]),
            _ => text.to_owned(),
        })
    }
}

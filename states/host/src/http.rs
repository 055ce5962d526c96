//! The one HTTP client. It is libcurl, so proxies, `no_proxy` and certificates work as they do for `curl`.

use std::io::Write;
use std::time::Duration;

use curl::easy::{Easy, List, PostRedirections};
use http::header::{CONTENT_TYPE, EXPECT, LOCATION};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::fail;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: u32 = 10;

/// The minion's proxy settings. For each that is absent, libcurl reads the environment.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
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
    /// Certificates to trust instead of the host's.
    pub ca_file: Option<std::path::PathBuf>,
    pub follow_redirects: bool,
    /// If false, the exchange counts as complete once the response's head has arrived.
    pub needs_whole_body: bool,
    /// The limit for the whole exchange. A silent server times out even without it.
    pub timeout: Option<Duration>,
    pub proxy: Proxy,
}

impl Request {
    pub fn new(method: Method, url: &str) -> Self {
        Self {
            method,
            url: escaped(url),
            headers: HeaderMap::new(),
            body: None,
            verify_tls: true,
            ca_file: None,
            follow_redirects: true,
            needs_whole_body: true,
            timeout: None,
            proxy: Proxy::default(),
        }
    }

    fn has_scheme(&self, scheme: &str) -> bool {
        self.url.split_once("://").is_some_and(|(own, _)| own.eq_ignore_ascii_case(scheme))
    }

    /// libcurl repeats such a method after every redirect, where it turns a POST into a GET.
    fn keeps_its_method(&self) -> bool {
        ![Method::GET, Method::HEAD, Method::POST].contains(&self.method)
    }

    /// After a 303 the request has been carried out, and must not be aimed at the page that reports on it.
    fn ends_with(&self, head: &Head) -> bool {
        head.is_whole && head.status == "303" && self.keeps_its_method()
    }
}

/// libcurl refuses a space, and takes the first `@` for the end of a password.
fn escaped(url: &str) -> String {
    let authority = url.split(['/', '?', '#']).nth(2).unwrap_or_default();
    url.replacen('@', "%40", authority.matches('@').count().saturating_sub(1)).replace(' ', "%20")
}

/// An HTTP client that keeps its connections open between requests.
#[derive(Default)]
pub struct Client(Option<Easy>);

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
        let easy = self.0.get_or_insert_with(Easy::new);
        configure(easy, request)?;
        let (mut head, mut unwritten) = (Head { is_secure: request.has_scheme("https"), ..Head::default() }, None);
        let mut transfer = easy.transfer();
        transfer.header_function(|line| {
            head.note(line);
            !request.follow_redirects || !(head.leads_astray || request.ends_with(&head))
        })?;
        transfer.write_function(|bytes| {
            unwritten = body.write_all(bytes).err();
            Ok(if unwritten.is_some() { 0 } else { bytes.len() })
        })?;
        transfer.progress_function(|_, _, _, _| go_on().is_ok())?;
        let result = transfer.perform();
        drop(transfer);
        // The status stays at zero while only a proxy has answered.
        let status = easy.response_code()?;
        let is_answered = request.ends_with(&head) || (!request.needs_whole_body && head.is_whole && status >= 200);
        if let (Err(failure), false) = (result, is_answered) {
            go_on()?;
            if request.follow_redirects && head.leads_astray {
                fail!("the server redirects to an address that is not {}://", head.schemes().join(":// or "));
            }
            return Err(unwritten.map_or_else(|| failure.into(), |cause| Error::new(cause.to_string())));
        }
        // libcurl would treat a truncated head as a complete response with no body.
        if !head.is_whole {
            fail!("the connection ended in the middle of the server's answer");
        }
        let Ok(code) = StatusCode::from_u16(status as u16) else {
            fail!("the server answered with the status {status}")
        };
        let mut response = Response::new(());
        (*response.status_mut(), *response.headers_mut()) = (code, head.headers);
        Ok(response)
    }
}

fn configure(easy: &mut Easy, request: &Request) -> Result<(), curl::Error> {
    easy.reset();
    easy.url(&request.url)?;
    easy.useragent(concat!("brine/", env!("CARGO_PKG_VERSION")))?;
    let mut headers = List::new();
    header_lines(&request.headers).iter().try_for_each(|line| headers.append(line))?;
    easy.http_headers(headers)?;
    if let Some(body) = request.body.as_ref().filter(|_| request.method != Method::HEAD) {
        easy.post_fields_copy(body)?;
    }
    match (&request.method, &request.body) {
        (&Method::GET, None) | (&Method::POST, Some(_)) => {}
        (&Method::HEAD, _) => easy.nobody(true)?,
        (method, _) => easy.custom_request(method.as_str())?,
    }
    let keeps_body = request.keeps_its_method();
    easy.post_redirections(PostRedirections::new().redirect_301(keeps_body).redirect_302(keeps_body))?;
    easy.progress(true)?;
    easy.connect_timeout(CONNECT_TIMEOUT)?;
    easy.low_speed_limit(1)?;
    easy.low_speed_time(SILENCE_TIMEOUT)?;
    if let Some(timeout) = request.timeout {
        // libcurl counts whole milliseconds in 32 bits, and takes zero for no limit.
        easy.timeout(Duration::from_millis(timeout.as_millis().min(i32::MAX as u128 - 2) as u64 + 2))?;
    }
    // libcurl itself keeps `Authorization` and `Cookie` from any host but the first.
    easy.follow_location(request.follow_redirects)?;
    easy.max_redirections(MAX_REDIRECTS)?;
    easy.ssl_verify_peer(request.verify_tls)?;
    easy.ssl_verify_host(request.verify_tls)?;
    match &request.ca_file {
        Some(file) => easy.cainfo(file)?,
        None => trust_the_hosts_certificates(easy)?,
    }
    use_proxy(easy, &request.proxy)
}

/// Certificates are looked for at each request, since an earlier state may have installed them.
fn trust_the_hosts_certificates(easy: &mut Easy) -> Result<(), curl::Error> {
    let found = openssl_probe::probe();
    if let Some(file) = &found.cert_file {
        easy.cainfo(file)?;
        easy.proxy_cainfo(&file.to_string_lossy())?;
    }
    // The probe mistakes a list of folders for the name of one.
    let listed = std::env::var_os(openssl_probe::ENV_CERT_DIR).unwrap_or_default();
    let folders = std::env::split_paths(&listed).filter(|folder| folder.is_dir()).chain(found.cert_dir);
    if let Some(folders) = std::env::join_paths(folders).ok().filter(|folders| !folders.is_empty()) {
        easy.capath(&folders)?;
        easy.proxy_capath(&folders)?;
    }
    Ok(())
}

fn use_proxy(easy: &mut Easy, proxy: &Proxy) -> Result<(), curl::Error> {
    if let Some((host, port)) = &proxy.address {
        let is_bare_ipv6 = host.parse::<std::net::Ipv6Addr>().is_ok();
        easy.proxy(&if is_bare_ipv6 { format!("[{host}]") } else { host.clone() })?;
        easy.proxy_port(*port)?;
    }
    if let Some(username) = &proxy.username {
        easy.proxy_username(username)?;
        easy.proxy_password(proxy.password.as_deref().unwrap_or_default())?;
    }
    if proxy.bypass.is_empty() { Ok(()) } else { easy.noproxy(&proxy.bypass.join(",")) }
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

/// The head of the latest answer. A proxy's and each redirect's come before the one that counts.
#[derive(Default)]
struct Head {
    status: String,
    is_whole: bool,
    headers: HeaderMap,
    /// Whether any address so far was an `https://` one.
    is_secure: bool,
    /// Whether it redirects to a scheme that is not allowed.
    leads_astray: bool,
}

impl Head {
    fn note(&mut self, line: &[u8]) {
        if line.starts_with(b"HTTP/") {
            let status = String::from_utf8_lossy(line).split_whitespace().nth(1).unwrap_or_default().to_owned();
            *self = Self { status, is_secure: self.is_secure, ..Self::default() };
        } else if line.trim_ascii().is_empty() {
            self.is_whole = line.ends_with(b"\n");
        } else if let Some(colon) = memchr::memchr(b':', line)
            && let Ok(name) = HeaderName::from_bytes(&line[..colon])
            && let Ok(value) = HeaderValue::from_bytes(line[colon + 1..].trim_ascii())
        {
            if name == LOCATION
                && self.status.starts_with('3')
                && let Some(scheme) = scheme_of(&String::from_utf8_lossy(value.as_bytes()))
            {
                self.leads_astray |= !self.schemes().contains(&scheme.as_str());
                self.is_secure |= scheme == "https";
            }
            let _ = self.headers.try_append(name, value);
        }
    }

    /// The schemes that a redirect may lead to.
    fn schemes(&self) -> &'static [&'static str] {
        if self.is_secure { &["https"] } else { &["http", "https"] }
    }
}

/// An address's scheme, in lower case. A relative address has none.
fn scheme_of(address: &str) -> Option<String> {
    let (scheme, _) = address.split_once(':')?;
    let is_scheme = scheme.starts_with(|first: char| first.is_ascii_alphabetic())
        && scheme.chars().all(|character| character.is_ascii_alphanumeric() || "+-.".contains(character));
    is_scheme.then(|| scheme.to_ascii_lowercase())
}

impl From<curl::Error> for Error {
    /// libcurl quotes a proxy's address that it cannot use, with its password.
    fn from(failure: curl::Error) -> Self {
        let text = failure.extra_description().unwrap_or(failure.description()).trim_end();
        Self::new(match (text.find('\''), text.rfind('@')) {
            (Some(quote), Some(at)) if quote < at => format!("{}<redacted>{}", &text[..=quote], &text[at..]),
            _ => text.to_owned(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Head;

    #[test]
    fn a_redirect_may_not_leave_https() {
        let is_followed = |status: &str, location: &str| {
            let mut head = Head::default();
            head.note(b"HTTP/1.1 301 Moved\r\n");
            head.note(b"Location: https://a\r\n");
            head.note(format!("HTTP/1.1 {status} Moved\r\n").as_bytes());
            head.note(format!("location: {location}\r\n").as_bytes());
            !head.leads_astray
        };
        for location in ["https://a/b", "HTTPS://a", "//a:8443/b", "/b:c", "pkg_1:2.0.deb", "b?next=http://a"] {
            assert!(is_followed("302", location), "{location}");
        }
        for location in ["http://a/b", " \tHttp://a", "http:/a", "ftp://a", "file:///etc/shadow"] {
            assert!(!is_followed("302", location) && is_followed("201", location), "{location}");
        }
    }
}

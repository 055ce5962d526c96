//! Downloads and `http.query`, against servers on loopback. Certificates and a real proxy are in the `hosts` tests.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use brine_tests::{Background, Local, Reply};

/// A web server on loopback. A body's ETag is its length, and `/moved?ADDRESS` and `/see?ADDRESS` redirect.
#[derive(Clone, Default)]
struct Site {
    address: String,
    bodies: Arc<Mutex<HashMap<String, String>>>,
    /// Each request's path and the status of its answer.
    log: Arc<Mutex<Vec<String>>>,
    last_request: Arc<Mutex<String>>,
}

impl Site {
    fn serving(path: &str, body: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self { address: listener.local_addr().unwrap().to_string(), ..Self::default() };
        site.put(path, body);
        let served = site.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut reader = BufReader::new(&stream);
                let head: Vec<_> =
                    (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
                let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
                let mut request = head.join("\n") + "\n";
                reader.take(length.unwrap_or(0)).read_to_string(&mut request).unwrap();
                *served.last_request.lock().unwrap() = request;
                let _ = stream.write_all(served.answer(&head).as_bytes());
            }
        });
        site
    }

    fn put(&self, path: &str, body: &str) {
        self.bodies.lock().unwrap().insert(path.into(), body.into());
    }

    fn answer(&self, head: &[String]) -> String {
        let path = head[0].split(' ').nth(1).unwrap();
        if let Some((kind @ ("/moved" | "/see"), target)) = path.split_once('?') {
            let status = if kind == "/see" { 303 } else { 302 };
            return format!(
                "HTTP/1.1 {status} X\r\nLocation: {target}\r\nContent-Length: 5\r\nConnection: close\r\n\r\nmoved"
            );
        }
        if path == "/cut-in-its-head" {
            return "HTTP/1.1 200 OK\r\nServer: a\r\n".into();
        }
        if path == "/cut-at-its-last-byte" {
            return "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r".into();
        }
        let body = self.bodies.lock().unwrap().get(path).cloned();
        let (status, promised, body) = match body {
            _ if path == "/cut-short" => (200, 100, "half".into()),
            Some(body)
                if head.iter().any(|line| line.to_lowercase() == format!("if-none-match: \"{}\"", body.len())) =>
            {
                (304, 0, String::new())
            }
            Some(body) => (200, body.len(), body),
            None => (404, 0, String::new()),
        };
        self.log.lock().unwrap().push(format!("{path} {status}"));
        format!(
            "HTTP/1.1 {status} X\r\nContent-Length: {promised}\r\nETag: \"{promised}\"\r\n\
             Connection: close\r\n\r\n{body}"
        )
    }

    fn last_request(&self) -> String {
        self.last_request.lock().unwrap().clone()
    }

    fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.log.lock().unwrap())
    }

    fn manage(&self, minion: &Local, arguments: &str) -> Reply {
        minion.apply(&format!("@ROOT@/host/app: {{file.managed: [{}]}}", arguments.replace("SITE", &self.address)))
    }
}

const RELEASE: &str = "release 4\n";
const RELEASE_SHA256: &str = "b0b880789c1401e8284a5e8f1098dfaddd4b62ab9ff1e2e264b858eefb7663b8";

#[test]
fn a_download_is_verified_and_not_repeated() {
    let (site, minion) = (Site::serving("/app", RELEASE), Local::new());
    site.put("/SUMS", &format!("{}  other\n{RELEASE_SHA256}  app\n", "0".repeat(64)));
    site.manage(&minion, "source: 'http://SITE/app'").exits(1).says("needs a `source_hash`");
    site.manage(&minion, &format!("source: 'http://SITE/app', source_hash: '{}'", "a".repeat(64)))
        .exits(1)
        .says(RELEASE_SHA256);
    assert!(!minion.exists("host/app"));
    site.requests();

    site.manage(&minion, "source: 'http://SITE/app', source_hash: 'http://SITE/SUMS', keep_source: False").exits(0);
    assert_eq!(minion.read("host/app"), RELEASE);
    assert_eq!(site.requests(), ["/SUMS 200", "/app 200"]);
    assert_eq!(std::fs::read_dir(minion.path("config/data/downloads")).unwrap().count(), 0);
    site.manage(&minion, &format!("source: 'http://SITE/app', source_hash: 'sha256={RELEASE_SHA256}'"))
        .exits(0)
        .never_says("diff");
    assert_eq!(site.requests(), [""; 0]);
}

#[test]
fn without_a_digest_the_etag_decides() {
    let (site, minion) = (Site::serving("/app", RELEASE), Local::new());
    let arguments = "source: ['http://SITE/gone', 'http://SITE/app'], use_etag: True";
    site.manage(&minion, arguments).exits(0);
    site.manage(&minion, arguments).exits(0).never_says("diff");
    site.put("/app", "release 10\n");
    site.manage(&minion, arguments).exits(0).says("+release 10");
    assert_eq!(site.requests(), ["/gone 404", "/app 200", "/gone 404", "/app 304", "/gone 404", "/app 200"]);
}

#[test]
fn a_broken_download_leaves_the_old_file_and_shows_no_password() {
    let (site, minion) = (Site::serving("/app", RELEASE), Local::new());
    minion.write("host/app", "old\n");
    site.manage(&minion, "source: 'http://ann:hunter2@SITE/cut-short', skip_verify: True")
        .exits(1)
        .says("cannot download")
        .never_says("hunter2");
    assert_eq!(minion.read("host/app"), "old\n");
}

#[test]
fn a_redirect_leads_only_to_the_web_and_credentials_stay_with_their_host() {
    let (first, second, minion) = (Site::serving("/app", RELEASE), Site::serving("/app", RELEASE), Local::new());
    let source = |to: &str| format!("source: 'http://ann:hunter2@SITE/moved?{to}', skip_verify: True");
    first.manage(&minion, &source("/app")).exits(0);
    assert!(first.last_request().contains("Authorization: Basic "));
    first.manage(&minion, &source(&format!("http://{}/app", second.address))).exits(0);
    assert!(!second.last_request().to_lowercase().contains("authorization"));
    let url = format!("http://{}/moved?http://{}/app", first.address, second.address);
    minion.call(&["http.query", &url, "username=ann", "password=hunter2"]).exits(0).says("release 4");
    assert!(first.last_request().contains("Basic ") && !second.last_request().contains("Basic "));

    minion.write("private", "private\n");
    first.manage(&minion, &source("file://@ROOT@/private")).exits(1).says("redirects to an address that is not http");
    assert_eq!(minion.read("host/app"), RELEASE);
    minion.call(&["http.query", "file://@ROOT@/private"]).says("does not start with http://");
}

#[test]
fn a_query_sends_its_method_headers_and_body_and_returns_the_last_answers_headers() {
    let (site, minion) = (Site::serving("/app", RELEASE), Local::new());
    let query = |path: &str, arguments: &[&str]| {
        minion.call(&[&["http.query", &format!("http://{}{path}", site.address)], arguments].concat()).exits(0).json()
    };
    query("/app", &["method=PUT", "data=text", "header_dict={X-Tag: a b}", "params={q: 'a&b'}"]);
    let sent = site.last_request();
    assert!(sent.starts_with("PUT /app?q=a%26b ") && sent.contains("x-tag: a b") && sent.ends_with("\ntext"), "{sent}");
    assert!(!sent.to_lowercase().contains("content-type"), "{sent}");
    query("/moved?/app", &["method=PUT", "data=text"]);
    assert!(site.last_request().starts_with("PUT /app ") && site.last_request().ends_with("\ntext"));
    assert_eq!(query("/see?/app", &["method=DELETE", "status=True"])["local"]["status"], 303);
    assert!(site.last_request().starts_with("DELETE /see?"));
    let answer = query("/moved?/app", &["method=POST", "data={a: 1}", "headers=True"]);
    assert!(site.last_request().starts_with("GET /app "));
    assert_eq!(answer["local"]["body"], RELEASE);
    assert!(answer["local"]["headers"]["Etag"] == "\"10\"" && answer["local"]["headers"]["Location"].is_null());
}

#[test]
fn a_silent_server_is_left_at_the_states_timeout() {
    let (silent, minion) = (TcpListener::bind("127.0.0.1:0").unwrap(), Local::new());
    let source = format!("source: 'http://{}/app', skip_verify: True", silent.local_addr().unwrap());
    minion.configure("state_timeout: 300ms").apply(&format!("@ROOT@/host/app: {{file.managed: [{source}]}}")).exits(1);
    assert_eq!(std::fs::read_dir(minion.path("config/data/downloads")).unwrap().count(), 0);
}

#[test]
fn the_environment_or_the_settings_choose_a_proxy() {
    let (site, minion) = (Site::serving("/app", "direct"), Local::new());
    let port = site.address.rsplit(':').next().unwrap();
    // libcurl takes every name below `localhost` for the loopback address.
    let (by_name, by_address) =
        (format!("http://repo.corp.localhost:{port}/app"), format!("http://{}/app", site.address));
    let proxy = Site::serving(&by_name, "proxied");
    proxy.put(&by_address, "proxied");
    let query = |url: &str, variables: &[(&str, &str)]| {
        let mut command = minion.command("minion", "config", &["call", "--local", "--out", "json", "http.query", url]);
        command.envs(variables.iter().copied());
        Background::start(command).finish()
    };
    for (url, variable, exceptions, expected) in [
        (&by_name, "http_proxy", "", "proxied"),
        (&by_name, "https_proxy", "", "direct"),
        (&by_name, "http_proxy", "other.test, corp.localhost", "direct"),
        (&by_name, "http_proxy", "orp.localhost", "proxied"),
        (&by_address, "http_proxy", "127.0.0.0/8", "direct"),
        (&by_address, "http_proxy", "10.0.0.0/8", "proxied"),
    ] {
        let answer = query(url, &[(variable, &proxy.address), ("no_proxy", exceptions)]).json();
        assert_eq!(answer["local"]["body"], expected, "{variable}, no_proxy={exceptions}");
    }
    query(&by_name, &[("http_proxy", "http://ann:hunter2@localhost:port")]).says("proxy").never_says("hunter2");

    let proxy_port = proxy.address.rsplit(':').next().unwrap();
    let settings =
        format!("proxy_host: 127.0.0.1\nproxy_port: {proxy_port}\nproxy_username: ann\nproxy_password: 'a@b'");
    minion.configure(&format!("{settings}\nno_proxy: [other.test, corp.localhost]"));
    query(&by_name, &[]).says("direct");
    site.manage(&minion, "source: 'http://SITE/app', skip_verify: True").exits(0);
    assert_eq!(minion.read("host/app"), "proxied");
    assert!(proxy.last_request().contains("Proxy-Authorization: Basic YW5uOmFAYg=="));
    minion.configure("proxy_host: 127.0.0.1");
    query(&by_name, &[]).exits(2).says("`proxy_host` and `proxy_port` go together");
}

#[test]
fn an_archive_without_a_digest_is_never_unpacked_from_an_old_download() {
    let (site, minion) = (Site::serving("/app.tar", "an error page"), Local::new());
    let publish = |text: &str| {
        minion.write("app/file", text);
        let mut tar = minion.own(std::process::Command::new("tar"));
        tar.args(["-cf", "-", "app"]);
        // Zeros at the end give each version an ETag of its own.
        site.put("/app.tar", &(Background::start(tar).finish().exits(0).text() + &"\0".repeat(text.len())));
    };
    let unpack = |more: &str| {
        let source = format!("source: 'http://{}/app.tar', skip_verify: True", site.address);
        minion.apply(&format!("@ROOT@/host: {{archive.extracted: [{source}, {more}]}}"))
    };
    unpack("").exits(1).says("cannot read the archive");
    publish("one");
    unpack("").exits(0);
    site.requests();
    publish("second");
    unpack("").exits(0);
    assert_eq!((minion.read("host/app/file"), site.requests()), ("one".into(), vec![]));
    unpack("source_hash_update: True").exits(0);
    assert_eq!(minion.read("host/app/file"), "second");
}

#[test]
fn an_answer_that_breaks_off_in_its_head_empties_no_file() {
    let (minion, site) = (Local::new(), Site::serving("/file", "whole"));
    let source = |login: &str, path: &str| format!("source: 'http://{login}{}{path}', skip_verify: True", site.address);
    let manage =
        |arguments: &str| minion.apply(&format!("it: {{file.managed: [name: '@ROOT@/host/it', {arguments}]}}"));
    manage(&source("ann:p@ss@", "/file")).exits(0);
    assert!(site.last_request.lock().unwrap().contains("Authorization: Basic YW5uOnBAc3M="));
    manage(&source("", "/cut-in-its-head")).exits(1).says("ended in the middle");
    manage(&source("", "/cut-at-its-last-byte")).exits(1);
    assert_eq!(minion.read("host/it"), "whole");
    manage(&source("ann:pass@", "?mail=ann@localhost")).exits(1).says("404");
    manage(&source("ann:hid/den@", "/file")).exits(1).never_says("den@");
}

#[test]
fn a_query_state_judges_the_answer_and_sends_nothing_in_a_dry_run() {
    let (minion, site) = (Local::new(), Site::serving("/health", "all is well"));
    let query = |path: &str, arguments: &str| {
        minion.apply(&format!("x: {{http.query: [name: 'http://{}{path}', {arguments}]}}", site.address))
    };
    let reply = query("/health", "status: [200, 204], match: 'is w.ll', match_type: pcre").exits(0);
    assert_eq!(reply.state("local", "x")["changes"], serde_json::json!({}));
    query("/health", "status: 200, match: 'is w.ll'").exits(1).says("but without").never_says("all is well");
    query("/none", "status: 200").exits(1).says("with the status 404, not 200");
    query("/none", "status: '^4', status_type: pcre").exits(0);
    minion.call(&["state.apply", "app", "test=True"]).exits(0);
    assert_eq!(site.log.lock().unwrap().len(), 4);

    let wait = format!(
        "x: {{http.wait_for_successful_query: [name: 'http://{}/late', match: up, request_interval: 0.05]}}",
        site.address
    );
    minion.write("states/app.sls", &wait);
    let waiting = minion.start(&["state.apply", "app"]);
    brine_tests::wait_until("two tries", || site.log.lock().unwrap().len() >= 6);
    site.put("/late", "up");
    waiting.finish().exits(0);
}

#[test]
fn a_later_states_source_is_downloaded_while_an_earlier_state_runs() {
    let (local, site) = (Local::new(), Site::serving("/wanted", "hello"));
    let paths = ["/guarded", "/handler", "/secret?token=1", "/installed", "/wanted"];
    paths.iter().for_each(|path| site.put(path, "hello"));
    local.write("host/3", "hello");
    let extras = ["onlyif: 'false'", "onfail: [slow]", "", "", ""];
    let managed = |(number, (path, extra))| {
        let source =
            format!("source: 'http://{}{path}', source_hash: md5=5d41402abc4b2a76b9719d911017c592", site.address);
        format!("'@ROOT@/host/{number}': {{file.managed: [{source}, {extra}]}}\n")
    };
    let states: String = paths.iter().zip(extras).enumerate().map(managed).collect();
    let slow = "slow: {cmd.run: [name: 'until test -e @ROOT@/go; do sleep 0.05; done']}\n";
    local.write("states/app.sls", &format!("{slow}{states}"));

    let run = local.start(&["--out", "json", "state.apply", "app"]);
    brine_tests::wait_until("the download", || !site.log.lock().unwrap().is_empty());
    assert_eq!(*site.log.lock().unwrap(), ["/wanted 200"]);
    assert!(!local.path("host/4").exists());
    local.write("go", "");
    run.finish().exits(0);
    assert_eq!(*site.log.lock().unwrap(), ["/wanted 200", "/secret?token=1 200"]);
    assert_eq!(std::fs::read_to_string(local.path("host/4")).unwrap(), "hello");
}

#[test]
fn an_early_download_that_gets_no_answer_does_not_hold_up_its_state() {
    let (local, listener) = (Local::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let source = format!("http://{}/file", listener.local_addr().unwrap());
    let slow = "slow: {cmd.run: [name: 'until test -e @ROOT@/go; do sleep 0.05; done']}";
    let managed = format!("file.managed: [source: '{source}', source_hash: md5=5d41402abc4b2a76b9719d911017c592]");
    local.write("states/app.sls", &format!("{slow}\n'@ROOT@/host/file':\n  {managed}\n"));
    let run = local.start(&["--out", "json", "state.apply", "app"]);
    let _unanswered = listener.accept().unwrap();
    local.write("go", "");
    let (mut second, _) = listener.accept().unwrap();
    BufReader::new(&second).lines().map_while(Result::ok).find(String::is_empty);
    second.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello").unwrap();
    // Otherwise the state would have waited out the first request's 60 seconds of silence.
    assert!(run.finish().exits(0).states("local").iter().all(|state| state["duration"].as_f64().unwrap() < 50_000.0));
}

//! TLS, and the limits on clients.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::Arc;

use brine_tests::{Fleet, PATIENCE, wait_until};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::client::{Api, address, configure, serving};

const HEALTH: &str = "GET /health HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n";

fn connect(fleet: &Fleet) -> TcpStream {
    let stream = TcpStream::connect(address(fleet)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// All that the master says before it closes the connection.
fn exchange(mut stream: impl Read + Write, request: &str) -> String {
    let mut answer = Vec::new();
    let ended = stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_end(&mut answer));
    assert!(!ended.is_err_and(|error| error.kind() == ErrorKind::WouldBlock), "the connection stayed open");
    String::from_utf8_lossy(&answer).into_owned()
}

fn post(api: &Api, rest: &str) -> String {
    format!("POST /api/v1/jobs HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {}\r\n{rest}", api.token.as_ref().unwrap())
}

#[test]
fn http_is_off_until_configured_and_plain_only_on_loopback() {
    let fleet = Fleet::of(&[]);
    assert!(TcpStream::connect(address(&fleet)).is_err());
    fleet.master(&["token", "create", "ci"]).exits(0).says("serves no HTTP");
    fleet.stop("master", "TERM").never_says("web page");
    for (http, cause) in [
        ("{listen: '0.0.0.0:0'}", "unencrypted"),
        ("{ssl_crt: a.pem}", "both `ssl_crt` and `ssl_key`"),
        ("{ssl_crt: a.pem, ssl_key: a.pem}", "a.pem as PEM text"),
        ("{ssl_crt: master.yaml, ssl_key: master.yaml}", "holds no PEM certificate"),
        ("{listen: 4508}", "http.listen"),
        ("{lisen: '127.0.0.1:0'}", "lisen"),
    ] {
        fleet.configure("master", &format!("http: {http}")).master(&["serve"]).exits(2).says(cause);
    }
    let _taken = std::net::TcpListener::bind(address(&fleet)).unwrap();
    configure(&fleet, "", "");
    fleet.master(&["serve"]).exits(2).says("cannot listen on TCP");
}

/// Makes the master a self-signed certificate, and returns a client that trusts only that.
fn certify(fleet: &Fleet) -> Arc<rustls::ClientConfig> {
    let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=master -keyout master/key.pem \
                     -out master/cert.pem -addext subjectAltName=DNS:master -addext basicConstraints=critical,CA:FALSE";
    assert!(fleet.own(Command::new("openssl")).args(arguments.split(' ')).output().unwrap().status.success());
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(fleet.path("master/cert.pem")).unwrap()).unwrap();
    let builder = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    Arc::new(builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth())
}

#[test]
fn tls_takes_up_a_renewed_certificate_and_keeps_the_old_one_over_a_broken_one() {
    let fleet = Fleet::unstarted();
    let first = certify(&fleet);
    fleet.write(
        "master/cert.pem",
        &format!("\u{feff}{}", fleet.read("master/cert.pem").trim_end().replace('\n', "\r\n")),
    );
    configure(&fleet, ", ssl_crt: cert.pem, ssl_key: key.pem", "");
    fleet.start("master");
    let is_served = |client: &Arc<rustls::ClientConfig>| {
        let connection = rustls::ClientConnection::new(client.clone(), "master".try_into().unwrap()).unwrap();
        exchange(rustls::StreamOwned::new(connection, connect(&fleet)), HEALTH).starts_with("HTTP/1.1 200")
    };
    assert!(is_served(&first));
    assert!(!exchange(connect(&fleet), HEALTH).contains("HTTP"));
    let second = certify(&fleet);
    assert!(is_served(&second) && !is_served(&first));
    fleet.write("master/cert.pem", "half written");
    assert!(is_served(&second));
    fleet.await_log("master", "the earlier certificate stays in use");
}

#[test]
fn large_requests_are_refused_without_being_read() {
    let fleet = serving(", max_request_body_size: 1KiB", "", &[]);
    let api = Api::new(&fleet, &["ci"]);
    let chunked = format!("Transfer-Encoding: chunked\r\n\r\n800\r\n{}\r\n", " ".repeat(0x800));
    for rest in ["Content-Length: 9999999999\r\n\r\n", &chunked] {
        let answer = exchange(connect(&fleet), &post(&api, rest));
        assert!(answer.starts_with("HTTP/1.1 413") && answer.contains("larger than 1024 bytes"), "{answer}");
    }
    let answer = exchange(connect(&fleet), &post(&api, &format!("Padding: {}\r\n\r\n", "x".repeat(33 << 10))));
    assert!(answer.starts_with("HTTP/1.1 431"), "{answer}");
}

#[test]
fn clients_that_stall_are_cut_off() {
    let fleet = serving(", client_timeout: 1s", "log_level: debug", &["web1"]);
    let api = Api::new(&fleet, &["ci"]);
    assert!(!exchange(connect(&fleet), "GET /health HT").contains("200"));
    assert!(exchange(connect(&fleet), &HEALTH.replace("close", "keep-alive")).starts_with("HTTP/1.1 200"));
    assert!(exchange(connect(&fleet), &post(&api, "Content-Length: 10\r\n\r\n{")).starts_with("HTTP/1.1 408"));

    // More answers than the sockets' buffers hold, to a client that reads none.
    fleet.run(&["*", "cmd.run", "seq 150000"]).exits(0);
    let request = post(&api, "\r\n").replace("POST /api/v1/jobs", "GET /api/v1/jobs/last/minions/web1/output");
    let cut_off = || {
        fleet.log("master").matches("error writing a body").count()
            + fleet.log("master").matches("connection error").count()
    };
    let before = cut_off();
    let mut deaf = connect(&fleet);
    deaf.write_all(request.repeat(60).as_bytes()).unwrap();
    wait_until("the master to give up on the client", || cut_off() > before);
    assert!(exchange(deaf, "").matches("HTTP/1.1 200").count() < 60);
}

#[test]
fn connections_past_the_limit_are_told_so_until_one_is_free() {
    let fleet = serving(", max_connections: 2", "", &[]);
    let api = Api::new(&fleet, &["ci"]);
    let streams = [api.events("", &[]), api.events("", &[])];
    api.get("/health").refused(503, "limit of 2 HTTP connections");
    drop(streams);
    wait_until("a free connection", || api.get("/health").status == 200);
}

#[test]
fn the_page_needs_no_token_and_allows_only_its_own_files() {
    let fleet = serving("", "", &[]);
    let page = Api::anonymous(&fleet).get("/");
    let policy = page.header("content-security-policy");
    assert!(
        policy.starts_with("default-src 'none'; script-src 'self' 'sha256-") && !policy.contains("unsafe"),
        "{policy}"
    );
    assert_eq!(
        (page.header("content-type"), page.header("x-content-type-options")),
        ("text/html; charset=utf-8", "nosniff")
    );
}

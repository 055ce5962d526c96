//! A fleet that serves HTTP, and a client for it.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;

use brine_tests::{Fleet, PATIENCE};
use serde_json::{Value, json};
use ureq::http::{HeaderMap, Request, Response};

/// On the fleet's own loopback address, so it is free, and the same after a restart.
pub(super) fn address(fleet: &Fleet) -> SocketAddr {
    (fleet.address.ip(), 14508).into()
}

/// `http` is more settings for that section, each after a comma.
pub(super) fn configure(fleet: &Fleet, http: &str, settings: &str) {
    fleet.configure("master", &format!("http: {{listen: '{}'{http}}}\n{settings}", address(fleet)));
}

pub(super) fn serving(http: &str, settings: &str, minions: &[&str]) -> Fleet {
    let fleet = Fleet::unstarted();
    configure(&fleet, http, settings);
    fleet.start("master");
    minions.iter().for_each(|minion| fleet.add_minion(minion, ""));
    minions.iter().for_each(|minion| fleet.await_connected(minion, true));
    fleet
}

pub(super) struct Api {
    pub(super) url: String,
    pub(super) token: Option<String>,
}

#[derive(Debug)]
pub(super) struct Answer {
    pub(super) status: u16,
    pub(super) headers: HeaderMap,
    pub(super) body: Vec<u8>,
}

impl Api {
    pub(super) fn anonymous(fleet: &Fleet) -> Self {
        Self { url: format!("http://{}", address(fleet)), token: None }
    }

    /// With a token from `master token create ARGUMENTS`.
    pub(super) fn new(fleet: &Fleet, arguments: &[&str]) -> Self {
        let token = fleet.master(&[&["token", "create"], arguments].concat()).exits(0).text();
        Self { token: Some(token.trim_end().to_owned()), ..Self::anonymous(fleet) }
    }

    /// A path without a leading slash is under `/api/v1`.
    pub(super) fn open(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Response<ureq::Body> {
        let prefix = if path.starts_with('/') { "" } else { "/api/v1/" };
        let mut request = Request::builder().method(method).uri(format!("{}{prefix}{path}", self.url));
        let bearer = self.token.as_ref().map(|token| format!("Bearer {token}"));
        for (name, value) in headers.iter().copied().chain(bearer.as_deref().map(|bearer| ("authorization", bearer))) {
            request = request.header(name, value);
        }
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(PATIENCE)).build().new_agent();
        let sent = if method == "POST" {
            agent.run(request.body(body).unwrap())
        } else {
            agent.run(request.body(()).unwrap())
        };
        sent.unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    pub(super) fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        let (head, mut body) = self.open(method, path, headers, body).into_parts();
        Answer { status: head.status.as_u16(), headers: head.headers, body: body.read_to_vec().unwrap() }
    }

    pub(super) fn get(&self, path: &str) -> Answer {
        self.send("GET", path, &[], "")
    }

    pub(super) fn post(&self, path: &str, body: &Value) -> Answer {
        self.send("POST", path, &[], &body.to_string())
    }

    pub(super) fn call(&self, target: &str, function: &str, args: &[&str]) -> Answer {
        self.post("jobs", &json!({"target": target, "target_type": "compound", "function": function, "args": args}))
    }

    #[track_caller]
    pub(super) fn submit(&self, target: &str, function: &str, args: &[&str]) -> String {
        self.call(target, function, args).json()["jid"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub(super) fn wait(&self, jid: &str) -> Value {
        let job = self.get(&format!("jobs/{jid}/wait?timeout=100s")).json();
        assert_eq!(job["finished"], true, "{job}");
        job
    }

    /// Runs a job to its end, and returns its id.
    #[track_caller]
    pub(super) fn run(&self, target: &str, function: &str, args: &[&str]) -> String {
        let jid = self.submit(target, function, args);
        self.wait(&jid);
        jid
    }

    /// Every page of a list.
    pub(super) fn pages(&self, path: &str) -> Vec<Value> {
        let answer = self.get(path);
        let next = answer.header("link").strip_prefix('<').and_then(|link| link.strip_suffix(">; rel=\"next\""));
        [answer.json()].into_iter().chain(next.map(|next| self.pages(next)).unwrap_or_default()).collect()
    }

    /// The data of each event. It is subscribed by the time that this returns.
    pub(super) fn events(&self, query: &str, headers: &[(&str, &str)]) -> impl Iterator<Item = Value> + use<> {
        let response = self.open("GET", &format!("events{query}"), headers, "");
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let (mut id, mut kind) = (String::new(), String::new());
        BufReader::new(response.into_body().into_reader()).lines().filter_map(move |line| {
            match line.unwrap().split_once(": ")? {
                ("id", value) => id = value.to_owned(),
                ("event", value) => kind = value.to_owned(),
                ("data", value) => {
                    let data: Value = serde_json::from_str(value).unwrap();
                    assert_eq!(data["event"], kind);
                    assert!(kind == "dropped" || data["id"].as_u64() == id.parse().ok(), "{data} has the id {id}");
                    return Some(data);
                }
                _ => {}
            }
            None
        })
    }
}

impl Answer {
    pub(super) fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub(super) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub(super) fn json(&self) -> Value {
        assert_eq!((self.status, self.header("content-type")), (200, "application/json"), "{}", self.text());
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Requires a JSON error whose message holds `text`.
    #[track_caller]
    pub(super) fn refused(&self, status: u16, text: &str) {
        assert_eq!((self.status, self.header("content-type")), (status, "application/json"), "{}", self.text());
        let error: Value = serde_json::from_slice(&self.body).unwrap();
        assert!(
            error["status"] == status && error["error"].as_str().unwrap().contains(text),
            "expected {text:?} in {error}"
        );
    }
}

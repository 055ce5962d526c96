//! The state modules, as far as they need no root. The rest is in the `hosts` tests.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, Mutex};

use brine_tests::contract::{self, Target};
use brine_tests::{Background, Local, Reply, binary, contracts};

struct Folder(Local);

impl Target for Folder {
    fn bash(&self, script: &str) -> Reply {
        let mut bash = self.0.own(Command::new("bash"));
        bash.args(["-c", script]).env("MINION", binary("minion"));
        bash.envs(
            [("H", "host"), ("S", "states"), ("CONFIG", "config")].map(|(name, folder)| (name, self.0.path(folder))),
        );
        Background::start(bash).finish()
    }

    fn snapshot_script(&self) -> &'static str {
        r#"listing "$H" "$CONFIG/data/grains.yaml""#
    }

    fn install(&self, _: &[&str]) {
        panic!("only a throwaway host gets packages");
    }
}

contracts!("local", cfg(unix), Folder(Local::new()), archive, commands, edits, files, folders, functions, ini);

#[test]
fn every_state_function_is_held_to_the_contract() {
    let files = ["local", "host"].into_iter().flat_map(|kind| std::fs::read_dir(contract::folder(kind)).unwrap());
    let contracts: String = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let listed = Local::new().call(&["sys.list_state_functions"]).exits(0).json();
    let names = listed["local"].as_array().unwrap().iter().map(|name| name.as_str().unwrap());
    let untested: Vec<_> = names.filter(|name| !contracts.contains(&format!(" {name}: ["))).collect();
    assert!(listed["local"].as_array().unwrap().len() > 80 && untested.is_empty(), "{untested:?}");
}

/// A web server on loopback. A body's ETag is its length.
#[derive(Clone, Default)]
struct Site {
    address: String,
    bodies: Arc<Mutex<HashMap<String, String>>>,
    /// Each request's path and the status of its answer.
    log: Arc<Mutex<Vec<String>>>,
}

impl Site {
    fn serving(path: &str, body: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self { address: listener.local_addr().unwrap().to_string(), ..Self::default() };
        site.put(path, body);
        let served = site.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let head: Vec<_> =
                    BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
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
fn an_unknown_argument_warns_unless_it_would_do_harm() {
    let minion = Local::new();
    minion.apply("@ROOT@/host/a: {file.directory: [dirmode: 700]}").exits(0).says("the closest argument is `dir_mode`");
    minion.apply("@ROOT@/host/b: {file.managed: [content: text]}").exits(1).says("the closest argument is `contents`");
    assert!(!minion.exists("host/b"));
    minion
        .apply("vim: {pkg.installed: [pkg_verify: True]}")
        .exits(1)
        .says("does not support the argument `pkg_verify`");
    minion.configure("strict: true").apply("@ROOT@/host/c: {file.directory: [dirmode: 700]}").exits(1);
    assert!(!minion.exists("host/c"));
}

#[test]
fn an_argument_for_the_template_warns_only_if_it_looks_misspelt() {
    let minion = Local::new();
    let apply = |arguments: &str| {
        minion.apply(&format!("#!yaml\n@ROOT@/host/a: {{file.managed: [contents: '{{{{ proto }}}}', {arguments}]}}"))
    };
    apply("proto: v4").exits(0).says("no argument `proto`, so it is ignored");
    apply("proto: v4, template: jinja").exits(0).never_says("no argument");
    assert_eq!(minion.read("host/a"), "v4\n");
    apply("proto: v4, template: jinja, mdoe: 600").exits(0).says("no argument");
    minion.configure("strict: true");
    apply("proto: v6, template: jinja").exits(0);
    apply("proto: v4, template: jinja, makedir: true").exits(1).says("the closest argument is `makedirs`");
    assert_eq!(minion.read("host/a"), "v6\n");
}

#[test]
fn a_dry_run_says_what_depends_on_an_earlier_change() {
    let minion = Local::new();
    minion.write(
        "states/app.sls",
        "made: {file.managed: [name: @ROOT@/host/new, contents: a]}
edited: {file.replace: [name: @ROOT@/host/new, pattern: a, repl: b]}
unrelated: {file.replace: [name: @ROOT@/host/other, pattern: a, repl: b]}
installer: {cmd.run: [name: 'true']}
installed: {file.replace: [name: @ROOT@/host/third, pattern: a, repl: b]}
",
    );
    let reply = minion.call(&["state.apply", "app", "test=True"]);
    for id in ["edited", "installed"] {
        let state = reply.state("local", id);
        assert!(
            state["result"].is_null() && state["comment"].as_str().unwrap().starts_with("Depends on an earlier change"),
            "{state}"
        );
    }
    assert_eq!(reply.state("local", "unrelated")["result"], false);
}

#[test]
fn sys_doc_prints_the_reference() {
    let minion = Local::new();
    for (function, name, page) in
        [("sys.doc", "cmd.run_all", "functions/cmd"), ("sys.state_doc", "file.managed", "states/file")]
    {
        let page =
            std::fs::read_to_string(format!("{}/../docs/reference/{page}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let printed = minion.call(&[function, name]).exits(0).json()["local"][name].take();
        assert!(page.contains(&format!("## {name}\n\n{}", printed.as_str().unwrap())), "{printed}");
    }
}

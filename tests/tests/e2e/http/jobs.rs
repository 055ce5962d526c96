//! Starting, awaiting and ending jobs.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use brine_tests::Background;
use serde_json::{Value, json};

use super::client::{Api, serving};
use crate::support::{command, gate, keys};

#[test]
fn a_job_is_the_same_over_http_and_on_the_command_line() {
    let fleet = serving("", "", &["web1", "web2"]);
    fleet.write("states/greet.sls", &command("greet", "echo {{ pillar.name }}", &[]));
    let api = Api::new(&fleet, &["ci"]);
    let request = json!({"target": ["web1", "web2"], "function": "state.sls", "args": ["greet"], "kwargs": {"pillar": {"name": "Ada"}}});
    let submitted = api.post("jobs", &request).json();
    let jid = submitted["jid"].as_str().unwrap();
    assert_eq!(submitted, json!({"jid": jid, "minions": ["web1", "web2"]}));

    let mut job = api.wait(jid);
    assert_eq!(job, api.get(&format!("jobs/{jid}")).json());
    assert_eq!([&job["outcome"], &job["user"], &job["kwargs"]["pillar"]], ["succeeded", "token:ci", "**********"]);
    job.as_object_mut().unwrap().retain(|key, _| key != "finished" && key != "outcome");
    let printed = |arguments: &[&str]| fleet.master(&[arguments, &["--out", "json"]].concat()).json();
    assert_eq!(job, printed(&["jobs", "show", jid]));
    assert_eq!(api.get("jobs").json(), printed(&["jobs", "list"]));
    assert_eq!(api.get(&format!("jobs/{jid}/profile")).json(), printed(&["jobs", "profile", jid]));
    assert_eq!(api.get(&format!("jobs/{jid}/compare/last")).json(), printed(&["jobs", "compare", jid, jid]));
    assert_eq!(api.get(&format!("jobs/{jid}/minions/web2")).json()["states"][0]["changes"]["stdout"], "Ada");
}

#[test]
fn waiting_ends_at_its_timeout_and_a_kill_can_pick_minions() {
    let fleet = serving("", "", &["web1", "web2"]);
    let api = Api::new(&fleet, &["ci"]);
    let jid = api.submit("*", "cmd.run", &[&fleet.expand(&gate("go"))]);
    let job = api.get(&format!("jobs/{jid}/wait?timeout=50ms")).json();
    assert_eq!(json!([job["finished"], job["outcome"]]), json!([false, null]));
    api.get(&format!("jobs/{jid}/minions/web1/output")).refused(409, "returned nothing");
    api.post(&format!("jobs/{jid}/kill?target=web1"), &json!({})).refused(400, "unknown field `target`");
    assert_eq!(api.post(&format!("jobs/{jid}/kill"), &json!({"target": "*2"})).json()["minions"], json!(["web2"]));
    fleet.await_status(&jid, "web2", "killed");
    fleet.write("go", "");
    let job = api.wait(&jid);
    assert_eq!([&job["outcome"], &job["minions"]["web1"]["status"]], ["failed", "succeeded"]);
    assert_eq!(api.get(&format!("jobs/{jid}?limit=1")).json()["outcome"], "failed");

    fleet.stop("web2", "TERM");
    fleet.await_connected("web2", false);
    api.post("jobs", &json!({"target": "web2", "function": "test.ping", "offline_ttl": 600})).json();
    assert_eq!(api.get("jobs/last").json()["finished"], false);
    fleet.start("web2");
    assert_eq!(api.wait("last")["minions"]["web2"]["return"], true);
}

#[test]
fn a_retry_with_its_key_starts_no_second_job_even_after_a_restart() {
    let fleet = serving("", "", &["web1"]);
    let api = Api::new(&fleet, &["ci"]);
    let body =
        json!({"target": "*", "function": "cmd.run", "args": [fleet.expand("echo ran >> @ROOT@/log")]}).to_string();
    let submit = |api: &Api, body: &str| api.send("POST", "jobs", &[("idempotency-key", "deploy 17")], body);
    let answers = std::thread::scope(|scope| {
        [(); 6].map(|()| scope.spawn(|| submit(&api, &body))).map(|one| one.join().unwrap())
    });
    let first = answers[0].json();
    assert!(answers.iter().all(|answer| answer.json() == first));
    assert_eq!(answers.iter().filter(|answer| answer.header("idempotent-replayed") == "true").count(), 5);
    api.wait("last");

    fleet.stop("master", "KILL");
    fleet.start("master");
    assert_eq!(submit(&api, &body).json(), first);
    submit(&api, &body.replace("ran", "other")).refused(409, "different request");
    assert_eq!((fleet.read("log").as_str(), api.get("jobs").json().as_array().unwrap().len()), ("ran\n", 1));
    assert_ne!(submit(&Api::new(&fleet, &["other"]), &body).json()["jid"], first["jid"]);
}

#[test]
fn lists_come_in_pages_that_keep_their_shapes_and_filters() {
    let fleet = serving("", "", &["a", "b+1", "c"]);
    let api = Api::new(&fleet, &["ci"]);
    let jids = ["test.ping", "test.version", "test.ping", "test.ping"].map(|function| api.run("*", function, &[]));
    let jids_of = |page: &Value| page.as_array().unwrap().iter().map(|job| job["jid"].clone()).collect();
    let pages: Value = api.pages("jobs?limit=2&function=test.p*").iter().map(jids_of).collect::<Vec<Value>>().into();
    assert_eq!(pages, json!([[jids[3], jids[2]], [jids[0]]]));
    assert_eq!(api.pages("minions?limit=2").iter().map(keys).collect::<Vec<_>>(), [&["a", "b+1"][..], &["c"]]);
    assert_eq!(api.pages("minions?limit=3").len(), 1);
    assert_eq!(api.pages("keys?limit=2")[1], json!({"accepted": ["c"], "pending": [], "rejected": [], "denied": []}));
    assert_eq!(keys(&api.pages("jobs/last?limit=1")[1]["minions"]), ["b+1"]);
}

#[test]
fn bad_requests_get_json_errors_that_name_the_cause() {
    let fleet = serving("", "", &["web1"]);
    let api = Api::new(&fleet, &["ci"]);
    let deep = format!(r#"{{"target": "*", "function": "test.arg", "args": {}}}"#, "[".repeat(5000));
    for (body, cause) in [
        ("", "missing field `target`"),
        ("target=*", "not a JSON object"),
        (r#"{"target": "*", "function": "test.ping""#, "EOF"),
        (r#"{"target": "*", "function": "test.ping", "kwarg": {"test": true}}"#, "unknown field `kwarg`"),
        (r#"{"target": "*", "function": "test.ping", "args": "x"}"#, "args: invalid type"),
        (r#"{"target": "*", "function": "test.ping", "time_limit": "soon"}"#, "time_limit: `soon`"),
        (r#"{"target": "*", "function": "ping"}"#, "not a function"),
        (r#"{"target": ["a,web1"], "function": "test.ping"}"#, "not a valid minion id"),
        (r#"{"target": "(", "target_type": "pcre", "function": "test.ping"}"#, "regular expression"),
        (r#"{"target": "db*", "function": "test.ping"}"#, "no minion matches"),
        (&deep, "recursion limit"),
    ] {
        api.send("POST", "jobs", &[], body).refused(400, cause);
    }
    for (path, status, cause) in [
        ("jobs/last", 404, "no jobs yet"),
        ("jobs/20200101000000000000", 404, "there is no job"),
        ("jobs/17", 400, "20 digits"),
        ("jobs?limit=0", 400, "limit"),
        ("jobs?limit=1001", 400, "at most 1000"),
        ("jobs?status=fine", 400, "status"),
        ("jobs/last/wait?timeout=2h", 400, "at most 1h"),
        ("minions/db1", 404, "no accepted minion"),
        ("minions/%FF", 400, "UTF-8"),
        ("events?after=999", 400, "no event 999"),
        ("job", 404, "no route /api/v1/job"),
    ] {
        api.get(path).refused(status, cause);
    }
    let wrong_method = api.send("DELETE", "jobs", &[], "");
    wrong_method.refused(405, "does not take DELETE");
    assert!(wrong_method.header("allow").contains("POST"));
    api.send("POST", "jobs", &[], "\u{feff}{\"target\": \"*\",\r\n\"function\": \"test.ping\"}\r\n").json();
}

#[test]
fn the_python_example_greps_a_log_on_every_host() {
    let fleet = serving("", "", &[]);
    let logs: [(&str, &[u8]); 4] = [
        ("web1", b"ok\nit's $(down): caf\xe9 \r\nit's $(down): disk\n"),
        ("web2", b"it's $(down): disk"),
        ("web3", b"ok\n"),
        ("web4", b""),
    ];
    for (minion, log) in logs {
        fleet.define_minion(minion, "").write_bytes(&format!("{minion}/host/app log"), log);
        // The hosts share a file system, so each has a grep that starts in the host's own folder.
        let wrapper = format!("{minion}/bin/grep");
        fleet.write(&wrapper, &format!("#!/bin/sh\ncd @ROOT@/{minion}/host && PATH=${{PATH#*:}} exec grep \"$@\"\n"));
        std::fs::set_permissions(fleet.path(&wrapper), PermissionsExt::from_mode(0o755)).unwrap();
        let mut daemon = fleet.command("minion", minion, &["serve"]);
        daemon.env("PATH", fleet.expand(&format!("@ROOT@/{minion}/bin:{}", std::env::var("PATH").unwrap())));
        fleet.start_as(minion, daemon);
    }
    logs.iter().for_each(|(minion, _)| fleet.await_connected(minion, true));
    std::fs::remove_file(fleet.path("web4/host/app log")).unwrap();
    let api = Api::new(&fleet, &["logs", "--allow", "cmd.run_all on web*"]);
    let grep = |target: &str| {
        let mut python = fleet.own(Command::new("python3"));
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/grep_logs.py"));
        python.args([target, r"it's \$\(down", "app log"]).env("no_proxy", "*");
        python.env("BRINE_URL", &api.url).env("BRINE_TOKEN", api.token.as_ref().unwrap());
        Background::start(python).finish()
    };
    let found = grep("web[123]").exits(0).says("web1: 2\nweb2: 1\nweb3: 0\n").says("2  it's $(down): disk");
    found.says(r"1  it's $(down): caf\xe9 \r");
    assert_eq!(api.get("jobs/last/minions/web1/output").body, logs[0].1[3..]);
    grep("web*").exits(1).says("web1: 2").says("web4: grep:");
    grep("web9*").exits(1).says("no minion matches").never_says("Traceback");
}

#[test]
fn the_exported_page_holds_minions_text_only_as_data() {
    let fleet = serving("", "", &["web1"]);
    fleet.write("states/odd.sls", &command("</script><!--", "echo '<img src=x>'", &[]));
    fleet.run(&["*", "state.sls", "odd"]).exits(0);
    fleet.master(&["jobs", "profile", "last", "--html", "run.html"]).exits(0);
    let page = fleet.read("run.html");
    assert_eq!((page.matches("</script>").count(), page.contains("<img"), page.matches("<!--").count()), (3, false, 1));
    let data = page.split_once("id=\"job\">").unwrap().1.split_once("</script>").unwrap().0;
    let data: Value = serde_json::from_str(data).unwrap();
    assert_eq!(data["chart"]["states"][0]["id"], "</script><!--");
    assert_eq!(data["details"]["web1"]["states"][0]["changes"]["stdout"], "<img src=x>");
}

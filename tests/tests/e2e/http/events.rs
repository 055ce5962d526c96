//! The event stream.

use serde_json::{Value, json};

use super::client::{Api, configure, serving};
use crate::support::gate;

/// Up to and with the first of a kind.
fn until(events: &mut impl Iterator<Item = Value>, kind: &str) -> Vec<Value> {
    let mut seen = Vec::new();
    while seen.last().is_none_or(|event: &Value| event["event"] != kind) {
        seen.push(events.next().unwrap_or_else(|| panic!("the stream ended after {seen:?}")));
    }
    seen
}

/// `"minion_ended:web1 job_ended"`
fn summary(events: &[Value]) -> String {
    let word = |event: &Value| {
        [&event["event"], &event["minion"]].into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(":")
    };
    events.iter().map(word).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_stream_resumes_across_a_restart_and_the_command_prints_the_same() {
    let fleet = serving("", "", &[]);
    let api = Api::new(&fleet, &["ci"]);
    let mut live = api.events("", &[]);
    fleet.join("web1", "");
    let mut events = until(&mut live, "minion_started");
    let jid = api.run("*", "cmd.run", &["false"]);
    events.extend(until(&mut live, "job_ended"));
    assert_eq!(
        summary(&events),
        "key_changed:web1 minion_connected:web1 minion_started:web1 job_submitted minion_ended:web1 job_ended"
    );
    assert_eq!([&events[3]["jid"], &events[4]["status"], &events[5]["outcome"]], [&jid, "failed", "failed"]);

    let printed = fleet.master(&["events", "--after", "0", "--count", "6", "--out", "jsonl"]).exits(0).text();
    assert_eq!(printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>(), events);
    fleet
        .master(&["events", "--job", "last", "--after", "0", "--count", "2"])
        .says(&format!("{jid}  cmd.run  web1  failed"));

    fleet.stop("master", "KILL");
    fleet.start("master");
    let mut resumed = api.events("?after=0", &[("last-event-id", &events[2]["id"].to_string())]);
    assert_eq!(until(&mut resumed, "job_ended"), events[3..]);
    api.send("GET", "events", &[("last-event-id", "x")], "").refused(400, "Last-Event-ID");
}

#[test]
fn a_scoped_subscriber_hears_only_of_its_own_minions_and_functions() {
    let fleet = serving("", "", &[]);
    let (admin, scoped) = (Api::new(&fleet, &["admin"]), Api::new(&fleet, &["web", "--allow", "test.* on G@role:web"]));
    let mut live = scoped.events("", &[]);
    fleet.join("db1", "");
    fleet.join("web1", "grains: {role: web}");
    assert_eq!(summary(&until(&mut live, "minion_started")), "minion_connected:web1 minion_started:web1");
    admin.run("db1", "test.ping", &[]);
    admin.run("*", "cmd.run", &["true"]);
    admin.run("*", "test.ping", &[]);
    let events = until(&mut live, "job_ended");
    assert_eq!(summary(&events), "job_submitted minion_ended:web1 job_ended");
    assert_eq!(json!([events[0]["minions"], events[2]["outcome"]]), json!([["web1"], "succeeded"]));
}

#[test]
fn a_stream_ends_with_its_token() {
    let fleet = serving("", "", &["web1"]);
    let revoked = Api::new(&fleet, &["revoked"]).events("", &[]);
    fleet.master(&["token", "revoke", "revoked"]).exits(0);
    fleet.run(&["*", "test.ping"]).exits(0);
    let expired = Api::new(&fleet, &["brief", "--expires", "5s"]).events("", &[]);
    for (stream, cause) in [(revoked, "revoked"), (expired, "expired")] {
        let events: Vec<Value> = stream.collect();
        assert_eq!((summary(&events).as_str(), &events[0]["status"]), ("dropped", &json!(401)));
        assert!(events[0]["error"].as_str().unwrap().contains(cause));
    }
}

#[test]
fn a_subscriber_that_falls_behind_is_told_and_can_resume() {
    let fleet = serving(", max_event_backlog: 2", "", &["web1"]);
    fleet.stop("web1", "TERM");
    fleet.await_connected("web1", false);
    let api = Api::new(&fleet, &["ci"]);
    // Once this is stored, so is the disconnection.
    api.run("*", "test.ping", &[]);
    let behind = api.events("", &[]);
    // A job for an offline minion is three events at once.
    api.run("*", "test.ping", &[]);
    let events: Vec<Value> = behind.collect();
    assert_eq!(
        json!([summary(&events), events[0]["error"]]),
        json!(["dropped", "this subscriber fell 3 events behind"])
    );
    let id = events[0]["hint"].as_str().unwrap().rsplit(' ').next().unwrap();
    let resumed = until(&mut api.events("", &[("last-event-id", id)]), "job_ended");
    assert_eq!(summary(&resumed), "job_submitted minion_ended:web1 job_ended");
}

#[test]
fn a_lost_minion_ends_its_job_and_pruned_events_are_owned_up_to() {
    let fleet = serving("", "lost_after: 200ms", &["web1"]);
    let api = Api::new(&fleet, &["ci"]);
    let jid = api.submit("*", "cmd.run", &[&fleet.expand(&gate("go"))]);
    fleet.await_status(&jid, "web1", "running");
    let mut live = api.events(&format!("?job={jid}"), &[]);
    fleet.stop("web1", "TERM");
    let events = until(&mut live, "job_ended");
    assert_eq!(json!([summary(&events), events[1]["outcome"]]), json!(["minion_lost:web1 job_ended", "incomplete"]));

    fleet.stop("master", "TERM");
    configure(&fleet, "", "keep_jobs: 1ms");
    fleet.start("master");
    brine_tests::wait_until("the job to be pruned", || api.get("jobs").json() == json!([]));
    let last = &events[1]["id"];
    assert_eq!(api.events("?after=0", &[]).next(), Some(json!({"id": last, "event": "missed", "count": last})));
}

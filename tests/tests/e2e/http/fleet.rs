//! Minions, keys and metrics.

use brine_tests::wait_for;
use serde_json::json;

use super::client::{Api, serving};
use crate::support::{command, gate, keys};

#[test]
fn a_key_is_accepted_by_its_fingerprint_and_the_minion_is_then_listed() {
    let fleet = serving("", "auto_accept: no", &[]);
    let api = Api::new(&fleet, &["ci"]);
    fleet.add_minion("web1", "grains: {role: web}");
    let key = wait_for("the key", || Some(api.get("keys/web1")).filter(|answer| answer.status == 200)).json()[0].take();
    assert_eq!(key["state"], "pending");
    api.post("keys/web1/accept?fingerprint=other", &json!({})).refused(409, "fingerprint");
    let fingerprint = key["fingerprint"].as_str().unwrap().replace('+', "%2B");
    let accept = || api.post(&format!("keys/web1/accept?fingerprint={fingerprint}"), &json!({})).json();
    assert_eq!([accept(), accept()], [json!({"accepted": ["web1"]}), json!({"accepted": []})]);
    fleet.await_connected("web1", true);

    assert_eq!(api.get("minions/web1/grains").json()["role"], "web");
    assert_eq!(keys(&api.get("minions?target=role:web&target_type=grain").json()), ["web1"]);
    assert_eq!(api.get("minions?target=db*").json(), json!({}));
    let jid = api.run("*", "state.sls", &["missing"]);
    api.run("*", "test.ping", &[]);
    let minion = api.get("minions/web1").json();
    assert_eq!([&minion["last_run"]["jid"], &minion["last_run"]["status"]], [&jid, "failed"]);

    assert_eq!(api.post("keys/web1/reject", &json!({})).json(), json!({"rejected": ["web1"]}));
    assert_eq!(api.get("minions").json(), json!({}));
    api.post("keys/web1/accept", &json!({})).refused(409, "an operator rejected");
    fleet.stop("web1", "TERM");
    assert_eq!(api.send("DELETE", "keys/web1", &[], "").json(), json!({"deleted": ["web1"]}));
    let changes = api.events("?after=0", &[]).filter(|event| event["event"] == "key_changed").take(4);
    let changes: Vec<_> =
        changes.map(|event| format!("{} {}", event["state"], event["user"]).replace('"', "")).collect();
    assert_eq!(changes, ["pending null", "accepted token:ci", "rejected token:ci", "deleted token:ci"]);
}

#[test]
fn metrics_count_each_result_once_under_labels_that_minions_cannot_add_to() {
    let fleet = serving("", "", &["web1", "web2"]);
    let states = command("fine", "true", &[]) + &command("broken", "false", &[]) + "odd:\n  made_up.thing: []\n";
    fleet.write("states/mixed.sls", &states);
    let api = Api::new(&fleet, &["ci"]);
    api.run("*", "state.sls", &["mixed"]);
    api.run("web1", "test.ping", &[]);
    fleet.await_status(&api.submit("web2", "cmd.run", &[&fleet.expand(&gate("go"))]), "web2", "running");
    for _ in 0..2 {
        let text = api.get("/metrics").text();
        for line in [
            "brine_minions_connected 2",
            "brine_keys{state=\"accepted\"} 2",
            "brine_jobs_open 1",
            "brine_job_queue_depth{status=\"running\"} 1",
            "brine_jobs_total{outcome=\"succeeded\"} 1",
            "brine_jobs_total{outcome=\"failed\"} 1",
            "brine_jobs_total{outcome=\"incomplete\"} 0",
            "brine_returns_total{status=\"failed\"} 2",
            "brine_states_total{result=\"failed\"} 4",
            "brine_state_duration_seconds_count{module=\"cmd\"} 4",
            "brine_state_duration_seconds_count{module=\"other\"} 2",
        ] {
            assert!(text.lines().any(|one| one == line), "{line} is not in:\n{text}");
        }
        assert!(!text.contains("web1") && !text.contains("made_up"));
    }
}

#[test]
fn a_dry_run_never_clears_a_real_failure_and_the_cause_is_ranked_for_those_who_may_see_it() {
    let fleet = serving("", "", &["web1", "db1"]);
    let (api, narrow) = (Api::new(&fleet, &["ci"]), Api::new(&fleet, &["ping", "--allow", "test.ping"]));
    let after = "after: {test.nop: [require: [check]]}";
    fleet.write("states/top.sls", "base: {'*': [app]}");
    fleet.write("states/app.sls", &format!("{}\n{after}", command("check", "test {{ grains.id }} = web1", &[])));
    let statuses = || {
        let minions = fleet.master(&["minions", "--out", "json"]).json();
        format!("{} {}", minions["db1"]["status"], minions["web1"]["status"]).replace('"', "")
    };
    assert_eq!(statuses(), "unchecked unchecked");
    api.run("*", "state.apply", &[]);
    api.run("*", "state.test", &[]);
    assert_eq!(statuses(), "failed drifted");
    let found = |status, minion| json!({"status": status, "id": "check", "sls": "app", "function": "cmd.run", "count": 1, "minions": [minion]});
    assert_eq!(api.get("fleet/states").json()[0], found("failed", "db1"));
    assert_eq!(api.get("fleet/states").json()[1], found("drifted", "web1"));
    assert_eq!(api.get("fleet?show=failed").json()["minions"][0][0], "db1");
    assert_eq!(narrow.get("fleet/states").json(), json!([]));

    fleet.write("states/app.sls", "not: [valid");
    api.run("*", "state.test", &[]);
    assert_eq!(statuses(), "failed failed");
    fleet.write("states/app.sls", "fine: test.nop");
    api.run("*", "state.test", &[]);
    assert_eq!(statuses(), "failed converged");
    api.run("*", "state.apply", &[]);
    assert_eq!((statuses().as_str(), api.get("fleet/states").json()), ("converged converged", json!([])));
}

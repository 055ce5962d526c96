//! Rollouts, retries and orchestrations over HTTP.

use serde_json::json;

use super::client::{Api, serving};
use crate::support::command;

#[test]
fn a_job_takes_a_rollout_and_can_be_retried() {
    let fleet = serving("", "", &["web1", "web2"]);
    fleet.write("states/app.sls", &command("app", "test -e @ROOT@/fixed", &[]));
    let api = Api::new(&fleet, &["ci", "--allow", "state.sls on web*"]);
    let job = |batch| json!({"target": "*", "function": "state.sls", "args": ["app"], "batch": batch, "canary": 1});
    api.post("jobs", &job("half")).refused(400, "batch: `half`");
    api.post("jobs", &job("50%")).json();
    let first = api.wait("last");
    assert_eq!(first["rollout"], json!({"batch": "50%", "batch_wait_ms": 0.0, "canary": "1", "max_failures": "0"}));
    assert_eq!([&first["outcome"], &first["minions"]["web2"]["status"]], ["failed", "skipped"]);

    fleet.write("fixed", "");
    assert_eq!(api.post("jobs/last/retry", &json!({})).json()["minions"], json!(["web1", "web2"]));
    let second = api.wait("last");
    assert_eq!([&second["outcome"], &second["retry_of"]], [&json!("succeeded"), &first["jid"]]);
}

#[test]
fn only_a_token_without_limits_starts_sees_or_kills_an_orchestration() {
    let fleet = serving("", "", &["web1"]);
    fleet.write("states/orch.sls", &command("greet", "echo {{ pillar.name }}", &[]));
    let (admin, wide) = (Api::new(&fleet, &["admin"]), Api::new(&fleet, &["wide", "--allow", "* on *"]));
    let request = json!({"sls": "orch", "kwargs": {"pillar": {"name": "Ada"}}});
    wide.post("orchestrations", &request).refused(403, "may not orchestrate");
    let jid = admin.post("orchestrations", &request).json()["jid"].as_str().unwrap().to_owned();
    assert_eq!(admin.wait(&jid)["outcome"], "succeeded");
    assert_eq!(admin.get(&format!("jobs/{jid}/minions/_master")).json()["states"][0]["changes"]["stdout"], "Ada");
    wide.get(&format!("jobs/{jid}")).refused(403, "may not see");
    wide.post(&format!("jobs/{jid}/kill"), &json!({})).refused(403, "may not see");
}

#[test]
fn another_users_dry_run_is_applied_only_by_its_id() {
    let fleet = serving("", "", &["web1"]);
    fleet.write("states/app.sls", &command("app", "touch @ROOT@/ran", &[]));
    let api = Api::new(&fleet, &["root", "--allow", "state.test on web*"]);
    api.post("jobs", &json!({"target": "*", "function": "state.test", "args": ["app"]})).json();
    let plan = api.wait("last");
    fleet.master(&["jobs", "apply", "last"]).exits(2).says("give the id of the dry run");
    assert!(!fleet.exists("ran"));
    fleet.master(&["jobs", "apply", plan["jid"].as_str().unwrap()]).exits(0);
    assert!(fleet.exists("ran"));
}

//! A scoped token learns nothing about the minions outside its scope.

use serde_json::json;

use super::client::{Api, serving};
use crate::support::command;

#[test]
fn no_answer_to_a_submission_depends_on_a_minion_outside_the_scope() {
    let fleet = serving("", "", &["web1"]);
    let api = Api::new(&fleet, &["web", "--allow", "* on web*"]);
    let targets = [
        "G@secret_project:*",
        "not G@secret_project:*",
        "G@kernel:Linux",
        "db*",
        "db1",
        "*",
        "*1",
        "L@web1,db1",
        "web9",
        "E@.*",
        "web1 or db1",
    ];
    let answers = || {
        targets.map(|target| {
            let answer = api.call(target, "test.ping", &[]);
            let mut body: serde_json::Value = serde_json::from_slice(&answer.body).unwrap();
            body.as_object_mut().unwrap().remove("jid");
            (target, answer.status, body)
        })
    };
    let alone = answers();
    fleet.join("db1", "grains: {secret_project: apollo}");
    assert_eq!(answers(), alone);
    let refused: Vec<_> = alone.iter().filter(|(_, status, _)| *status == 403).map(|(target, ..)| *target).collect();
    assert_eq!(refused, ["G@secret_project:*", "db*", "db1", "L@web1,db1", "web1 or db1"]);
    assert_eq!(alone[2].2["minions"], json!(["web1"]));
}

#[test]
fn another_users_job_does_not_name_its_other_minions() {
    let fleet = serving("", "", &["db1", "web1"]);
    let api = Api::new(&fleet, &["web", "--allow", "* on web*"]);
    fleet.write("states/fails.sls", &command("fails", "false", &[]));
    let jid = fleet.submit(&["-L", "db1,web1", "state.apply", "fails", "--batch", "1"]);
    fleet.wait(&jid).exits(1).says("first db1");
    for path in
        ["jobs".to_owned(), format!("jobs/{jid}"), format!("jobs/{jid}/profile"), format!("jobs/{jid}/minions/web1")]
    {
        let answer = api.get(&path);
        let text = String::from_utf8_lossy(&answer.body);
        assert!(answer.status == 200 && !text.contains("db1"), "{path}: {text}");
    }
}

#[test]
fn its_jobs_approve_no_grains() {
    let fleet = serving("", "", &["web1"]);
    fleet
        .write("pillar/top.sls", "base: {'G@role:db': [db]}")
        .write("pillar/db.sls", "db_password: only-for-databases");
    fleet.run(&["web1", "pillar.ls"]).exits(0);
    Api::new(&fleet, &["web", "--allow", "* on web*"]).run("web1", "grains.setval", &["role", "db"]);
    fleet.call("web1", &["pillar.raw"]).exits(1).says("`role`");
}

//! What an earlier release stored opens whole. See `tests/released/`.

use std::path::Path;
use std::process::Command;

use brine_tests::{Fleet, MASTER};
use serde_json::json;

use crate::support::summary;

#[test]
fn a_master_and_a_minion_go_on_from_their_first_formats() {
    let (fleet, released) = (Fleet::unstarted(), Path::new(env!("CARGO_MANIFEST_DIR")).join("released/1/."));
    assert!(Command::new("cp").arg("-r").arg(released).arg(fleet.root()).status().unwrap().success());
    let store = rusqlite::Connection::open(fleet.path("master/data/store.sqlite")).unwrap();
    store.execute_batch(&fleet.read("store.sql")).unwrap();
    drop(store);
    if fleet.read("master/master.yaml").contains("store:") {
        fleet.master(&["store", "copy"]).exits(0);
    }
    let schedule = "schedule: {nightly: {every: 36500d, target: '*', function: test.ping}}";
    fleet
        .configure(MASTER, &format!("auto_accept: no\nkeep_jobs: 36500d\nkeep_audit: 36500d\n{schedule}"))
        .start(MASTER);
    let ask = |arguments: &[&str]| fleet.master(&[arguments, &["--out", "json"]].concat()).exits(0).json();
    assert_eq!(ask(&["minions"])["web1"]["highstate"]["status"], "converged");
    assert_eq!(fleet.run(&["-G", "role:old", "test.ping"]).json()["web1"]["status"], "offline");
    assert_eq!(ask(&["token", "list"])[0]["allow"], json!(["test.* on web*"]));
    assert!(ask(&["schedules"])["nightly"]["next"].as_str().unwrap().starts_with("2126-12-01"));
    fleet.master(&["audit"]).says("master key retired");
    fleet.master(&["events", "--after", "0", "--count", "17"]).exits(0).says("my/tag").never_says("missed");

    fleet.join("web1", "grains: {fixed: true}");
    assert_eq!(summary(&fleet.wait("20261225202713790535").exits(0).json()["web1"]), "slow:true then:true");
    assert_eq!(summary(&fleet.wait("20261225202713578258").exits(0).json()["_master"]), "step:true last:true");
    fleet.master(&["jobs", "profile", "20261225202713045453"]).exits(0).says("word");
    fleet.master(&["jobs", "retry", "20261225202713302129"]).exits(0).says("sealed from the first tree");
    assert_eq!(fleet.run(&["web1", "mine.get", "*", "test.echo"]).json(), json!({"web1": {"web1": "kept"}}));
    let join = ["join", &fleet.address.to_string(), "--token", &fleet.read("join-token")];
    fleet.define_minion("web2", "");
    brine_tests::Background::start(fleet.command("minion", "web2", &join)).finish().exits(0);
}

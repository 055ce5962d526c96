//! What an earlier release stored opens whole. See `tests/released/`.

use std::path::Path;
use std::process::Command;

use brine_tests::{Fleet, MASTER};
use serde_json::json;

use crate::support::summary;

/// A running master with the files of that format, and these further settings.
fn fleet_of_format(format: u32, settings: &str) -> Fleet {
    let fleet = Fleet::unstarted();
    let released = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("released/{format}/."));
    assert!(Command::new("cp").arg("-r").arg(released).arg(fleet.root()).status().unwrap().success());
    let store = rusqlite::Connection::open(fleet.path("master/data/store.sqlite")).unwrap();
    store.execute_batch(&fleet.read("store.sql")).unwrap();
    drop(store);
    if fleet.read("master/master.yaml").contains("store:") {
        fleet.master(&["store", "copy"]).exits(0);
    }
    let schedule = "schedule: {nightly: {every: 36500d, target: '*', function: test.ping}}";
    let kept = "keep_jobs: 36500d\nkeep_audit: 36500d";
    fleet.configure(MASTER, &format!("auto_accept: no\n{kept}\n{schedule}\n{settings}")).start(MASTER);
    fleet
}

fn join_with_stored_token(fleet: &Fleet, id: &str) {
    let token = fleet.read("join-token");
    let join = ["join", &fleet.address.to_string(), "--token", token.trim()];
    fleet.define_minion(id, "");
    brine_tests::Background::start(fleet.command("minion", id, &join)).finish().exits(0);
}

#[test]
fn a_master_and_a_minion_go_on_from_their_first_formats() {
    let fleet = fleet_of_format(1, "");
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
    join_with_stored_token(&fleet, "web2");
}

#[test]
fn a_master_and_a_minion_go_on_from_their_second_formats() {
    let fleet = fleet_of_format(2, "gitfs_remotes: ['file:///srv/b/repo']");
    let ask = |arguments: &[&str]| fleet.master(&[arguments, &["--out", "json"]].concat()).exits(0).json();
    let minions = ask(&["minions"]);
    assert_eq!([&minions["web1"]["status"], &minions["web1"]["drift"][0]["id"]], ["drifted", "/srv/b/app.conf"]);
    assert_eq!(minions["web2"]["needs_approval"], true);
    assert_eq!(ask(&["grains", "list"])["web2"]["grains"]["role"]["new"], "vault");
    assert_eq!(ask(&["token", "list"]).as_array().unwrap().len(), 1);
    fleet.master(&["audit"]).says("token revoked").says("job called");
    fleet.master(&["changes", "web1"]).exits(0).says("/srv/b/app.conf");
    let jobs = ask(&["jobs", "list"]);
    let [open, plan] = [0, 1].map(|newest| jobs[newest]["jid"].as_str().unwrap());

    fleet.join("web1", "drift: 'off'");
    assert_eq!(fleet.wait(open).exits(0).json()["web1"], "finished");
    fleet.master(&["jobs", "apply", plan]).exits(0).says("sealed with the pillar of format 2");
    let returned = |call: &[&str]| fleet.run(&[&["web1"], call].concat()).exits(0);
    returned(&["state.sls", "fromgit"]).says("from git");
    assert_eq!(returned(&["grains.get", "rack"]).json()["web1"], 7);
    assert_eq!(returned(&["mine.get", "*", "word"]).json()["web1"], json!({"web1": "kept"}));
    returned(&["schedule.list"]).says("rare");
    returned(&["beacons.list"]).says("load");
    fleet.write("pillar/top.sls", "base: {'*': [site]}");
    fleet.write("pillar/site.sls", &format!("#!yaml|age\nword: {}", json!(fleet.read("encrypted"))));
    fleet.write("states/word.sls", "{{ pillar.word | length }} letters: test.nop");
    returned(&["state.sls", "word"]).says("17 letters");
    fleet.master(&["runner", "cloud.forget", "made1"]).exits(0).says("made1");
    join_with_stored_token(&fleet, "web3");
}

//! `minion call` with the master's tree, which the master records as a job.

use brine_proto::job::{Ending, Event};
use brine_proto::wire::{Call, Recording, Reply, Report, Request};
use brine_proto::{Arguments, Digest, frame};
use brine_tests::{Background, Fleet, signal, wait_for, wait_until};
use serde_json::{Value, json};

use crate::misbehaving::Peer;
use crate::support::{gated_run, keys, summary};

const CONF: &str = "conf: {file.managed: [name: '@ROOT@/conf', contents: right]}";

fn jobs(fleet: &Fleet) -> Vec<Value> {
    fleet.master(&["jobs", "list", "--limit", "1000", "--out", "json"]).exits(0).json().as_array().unwrap().clone()
}

fn last(fleet: &Fleet) -> Value {
    fleet.master(&["jobs", "show", "last", "--out", "json"]).exits(0).json()
}

fn verdict(fleet: &Fleet) -> Value {
    fleet.master(&["minions", "--out", "json"]).json()["m"]["highstate"].take()
}

#[test]
fn a_call_is_a_job_with_its_user_and_its_changes_also_without_a_daemon() {
    let fleet = Fleet::of(&["m"]);
    fleet.write("states/top.sls", "base: {m: [conf]}").write("states/conf.sls", CONF);
    fleet.stop("m", "TERM");
    let mut call = fleet.command("minion", "m", &["call", "state.apply"]);
    call.env("SUDO_USER", "alice");
    Background::start(call).finish().exits(0).never_says("warning");

    let job = last(&fleet);
    assert_eq!(
        [&job["user"], &job["function"], &job["by_minion"]],
        [&json!("minion:m/sudo_alice"), &json!("state.apply"), &json!(true)]
    );
    assert_eq!(summary(&job["minions"]["m"]["return"]), "conf:true");
    assert!(job["snapshot"].is_string() && job["minions"]["m"]["return"].to_string().contains("New file"), "{job}");
    assert_eq!(verdict(&fleet)["jid"], job["jid"]);
    fleet.master(&["jobs", "show", "last"]).says("its claim");
    fleet.master(&["audit"]).says("job called").says("sudo_alice");

    fleet.call("m", &["--local", "test.ping"]).exits(0);
    fleet.call("m", &["cmd.run", "false"]).exits(1);
    fleet.master(&["jobs", "retry", "last"]).exits(2).says("a call that its minion made");
    assert_eq!(jobs(&fleet).len(), 2);
    assert_eq!(std::fs::read_dir(fleet.path("m/data/journal/calls")).unwrap().count(), 0);
}

#[test]
fn what_a_call_reveals_and_its_secret_arguments_stay_off_the_master() {
    let fleet = Fleet::of(&["m"]);
    fleet
        .write("pillar/top.sls", "base: {m: [db]}")
        .write("pillar/db.sls", "db: {password: correct-horse, motto: plain-looking}");
    fleet.call("m", &["pillar.get", "db", "unmask=True"]).exits(0).says("correct-horse").says("plain-looking");
    fleet.call("m", &["test.arg", "password=battery-staple"]).exits(0);
    assert_eq!(jobs(&fleet).len(), 2);
    let stored = fleet.stored();
    assert!(stored.contains("pillar.get"));
    for secret in ["correct-horse", "plain-looking", "battery-staple"] {
        assert!(!stored.contains(secret), "{secret}");
    }
}

#[test]
fn a_call_can_be_watched_and_killed_and_one_that_dies_is_interrupted() {
    let fleet = Fleet::of(&["m"]);
    fleet.write("states/app.sls", &gated_run());
    let start = || {
        fleet.write("log", "");
        let call = Background::start(fleet.command("minion", "m", &["call", "state.apply", "app"]));
        wait_until("the second state", || fleet.read("log") == "before\nheld\n");
        let jid = last(&fleet)["jid"].as_str().unwrap().to_owned();
        fleet.await_entry(&jid, "m", "the running state", |entry| entry["running"][0]["id"] == "held");
        (call, jid)
    };
    let (call, jid) = start();
    signal(call.pid(), "KILL");
    assert_eq!(summary(&fleet.await_status(&jid, "m", "interrupted")["return"]), "before:true");

    fleet.stop("m", "TERM");
    let (call, jid) = start();
    fleet.master(&["jobs", "kill", &jid]).exits(0);
    call.finish().exits(1).says("an operator killed the job");
    fleet.await_status(&jid, "m", "killed");
}

#[test]
fn a_call_works_while_the_store_cannot_be_written_and_is_recorded_afterwards() {
    let fleet = Fleet::on_sqlite(&["m"]);
    fleet.write("states/conf.sls", CONF);
    let store = rusqlite::Connection::open(fleet.path("master/data/store.sqlite")).unwrap();
    store
        .execute_batch("CREATE TRIGGER broken BEFORE INSERT ON jobs BEGIN SELECT RAISE(FAIL, 'no room'); END")
        .unwrap();
    fleet
        .call("m", &["state.apply", "conf", "pillar={word: battery-staple}"])
        .exits(0)
        .says("recorded later")
        .says("no room");
    assert_eq!(fleet.read("conf"), "right\n");
    let journal = std::fs::read_dir(fleet.path("m/data/journal/calls")).unwrap().next().unwrap().unwrap();
    assert!(!String::from_utf8_lossy(&std::fs::read(journal.path()).unwrap()).contains("battery-staple"));

    store.execute_batch("DROP TRIGGER broken").unwrap();
    let job = wait_for("the record", || jobs(&fleet).pop());
    assert_eq!(job["args"], json!(["conf"]));
    assert_eq!(summary(&fleet.wait(job["jid"].as_str().unwrap()).exits(0).json()["m"]), "conf:true");
}

fn claim(peer: &Peer, number: u32, function: &str, user: &str) -> Recording {
    let (id, arguments) = (Digest::of(&number.to_le_bytes()), Arguments::positional(["echo ran >> log"]));
    let call = Call {
        cause: None,
        parent: None,
        id,
        function: function.to_owned(),
        arguments,
        user: user.to_owned(),
        time_limit_us: None,
        has_ended: true,
    };
    match peer.ask(&Request::Call(Box::new(call))) {
        Reply::Called { recording, .. } => recording,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_hostile_call_starts_nothing_passes_for_nobody_and_is_limited() {
    let fleet = Fleet::configured("lost_after: 1h", &["honest"]);
    let peer = Peer::accepted(&fleet);
    let first = claim(&peer, 0, "state.orchestrate", "root\n\u{1b}[2J/../x");
    assert_eq!(claim(&peer, 0, "cmd.run", "root"), first, "a repeat makes no second job");
    let job = last(&fleet);
    assert_eq!((keys(&job["minions"]), &job["user"]), (vec!["rogue"], &json!("minion:rogue/root___2J_.._x")));
    assert!(job["minions"]["rogue"]["return"].is_null(), "{job}");
    assert!(matches!(claim(&peer, 1, "rm -rf", "root"), Recording::Never(_)));

    let recordings: Vec<_> = (2..70).map(|number| claim(&peer, number, "cmd.run", "root")).collect();
    assert!(matches!(recordings.last(), Some(Recording::Later(cause)) if cause.contains("64 calls")), "{recordings:?}");
    assert_eq!(jobs(&fleet).len(), 64);
    fleet.run(&["honest", "test.ping"]).exits(0);
    assert!(!fleet.exists("log"));
}

#[test]
fn a_minions_calls_cannot_crowd_an_operators_job_out_of_the_store() {
    let fleet = Fleet::configured("max_store_size: 2M", &["honest"]);
    let kept = fleet.submit(&["honest", "test.echo", "kept"]);
    fleet.wait(&kept).exits(0);
    let peer = Peer::accepted(&fleet);
    for number in 0..8 {
        let Recording::Job(jid) = claim(&peer, number, "cmd.run", "root") else { panic!("not recorded") };
        let (events, ending) =
            (vec![frame::to_bytes(&Event::Started).into()], Ending::returned(true, "x".repeat(500_000).into()));
        peer.ask(&Request::Report(Report { jid, first: 0, events, ending: Some(ending), age_us: None }));
    }
    wait_until("calls to be removed", || jobs(&fleet).len() <= 5);
    fleet.wait(&kept).exits(0).says("kept");
}

#[test]
fn only_a_minions_own_highstate_judges_its_drift() {
    let fleet = Fleet::configured("file_roots: {prod: [../states], staging: [../staging]}", &[]);
    fleet.join("m", "saltenv: prod");
    fleet
        .write("states/top.sls", "prod: {m: [conf]}")
        .write("states/conf.sls", CONF)
        .write("states/app.sls", &gated_run());
    fleet.write("staging/top.sls", "staging: {m: [conf]}").write("staging/conf.sls", &CONF.replace("right", "newer"));
    fleet.run(&["m", "state.apply"]).exits(0);
    let converged = verdict(&fleet);
    assert_eq!(converged["status"], "converged");

    fleet.run(&["m", "state.apply", "saltenv=staging", "test=True"]).exits(0).says("newer");
    fleet.call("m", &["state.apply", "saltenv=staging", "test=True"]).exits(0);
    fleet.run(&["m", "state.apply", "pillarenv=staging"]);
    for refused in ["tset=True", "max_parallel=none"] {
        fleet.run(&["m", "state.apply", refused]).exits(1);
    }
    let other = fleet.submit(&["m", "state.apply", "app"]);
    fleet.await_status(&other, "m", "running");
    fleet.run(&["m", "state.apply", "queue=False"]).exits(1).says("in progress");
    fleet.write("go", "");
    assert_eq!(verdict(&fleet), converged);

    fleet.write("conf", "edited by hand");
    fleet.run(&["m", "state.apply", "saltenv=prod", "test=True"]).exits(0);
    assert_eq!(verdict(&fleet)["status"], "drifted");
}

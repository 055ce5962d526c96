//! Batches, canaries, retries and the grouped plan.

use brine_tests::{Fleet, MASTER, wait_until};

use crate::support::{command, gate, keys};

const WEB: [&str; 4] = ["web1", "web2", "web3", "web4"];

/// Each minion logs its id, then runs `then`, in which `ID` is its id.
fn deploy(fleet: &Fleet, then: &str) {
    let script = format!("echo ID >> @ROOT@/log; {then}").replace("ID", "{{ grains.id }}");
    fleet.write("states/app.sls", &command("deploy", &script, &[]));
}

fn started(fleet: &Fleet) -> String {
    let mut ids: Vec<String> = fleet.read("log").lines().map(str::to_owned).collect();
    ids.sort();
    ids.join(" ")
}

fn await_started(fleet: &Fleet, ids: &str) {
    wait_until(&format!("{ids} to start"), || started(fleet).len() >= ids.len());
    assert_eq!(started(fleet), ids);
}

fn statuses(fleet: &Fleet, jid: &str) -> String {
    let job = fleet.master(&["jobs", "show", jid, "--out", "json"]).json();
    let minions = job["minions"].as_object().unwrap().values();
    minions.map(|minion| minion["status"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_bad_change_stops_at_the_canary_and_a_retry_has_the_same_tree_and_pillar() {
    let fleet = Fleet::of(&WEB);
    deploy(&fleet, "test -e @ROOT@/{{ pillar.fix }}");
    let run = ["run", "*", "state.sls", "app", "pillar={fix: fixed}", "--canary", "1", "--max-failures", "100%"];
    fleet.master(&run).exits(1).says("the canary web1 did not succeed").says("master jobs retry");
    assert_eq!([statuses(&fleet, "last"), started(&fleet)], ["failed skipped skipped skipped", "web1"]);

    fleet.write("fixed", "").write("states/app.sls", "not: [valid");
    fleet.master(&["jobs", "retry", "last"]).exits(0);
    assert_eq!(started(&fleet), "web1 web1 web2 web3 web4");
    fleet.master(&["jobs", "retry", "last"]).exits(2).says("nothing to retry");
    fleet.master(&["audit"]).says("job retried");
}

#[test]
fn the_window_slides_and_survives_the_master_with_no_host_run_twice() {
    let fleet = Fleet::of(&WEB);
    deploy(&fleet, &gate("go-ID"));
    let jid = fleet.submit(&["*", "state.sls", "app", "--batch", "50%"]);
    await_started(&fleet, "web1 web2");
    fleet.write("go-web2", "");
    await_started(&fleet, "web1 web2 web3");
    assert_eq!(fleet.show(&jid, "web4")["status"], "waiting");
    fleet.master(&["jobs", "retry", &jid]).exits(2).says("has not ended");

    fleet.stop(MASTER, "KILL");
    fleet.start(MASTER);
    WEB.iter().for_each(|minion| fleet.await_connected(minion, true));
    assert_eq!(fleet.show(&jid, "web4")["status"], "waiting");
    fleet.stop(MASTER, "KILL");
    fleet.write("go-web1", "").write("go-web3", "").write("go-web4", "");
    fleet.start(MASTER);
    fleet.wait(&jid).exits(0);
    assert_eq!(started(&fleet), "web1 web2 web3 web4");
    let profile = fleet.master(&["jobs", "profile", &jid, "--out", "json"]).json();
    let held = |minion: &str| profile["minions"][minion]["phases"]["rollout"].as_f64().unwrap_or_default();
    assert!(held("web1") < held("web3") && held("web3") < held("web4"), "{profile}");
}

#[test]
fn failures_past_the_limit_skip_the_rest_and_offline_hosts_are_counted_apart() {
    let fleet = Fleet::of(&WEB);
    fleet.stop("web1", "TERM");
    fleet.await_connected("web1", false);
    deploy(&fleet, "test ID = web4");
    fleet.run(&["*", "state.sls", "app", "-b", "1"]).exits(1);
    assert_eq!(statuses(&fleet, "last"), "offline failed skipped skipped");
    fleet.master(&["jobs", "retry", "last", "--max-failures", "1"]).exits(1).says("2 minions failed");
    assert_eq!(statuses(&fleet, "last"), "offline failed failed skipped");
    fleet.master(&["jobs", "retry", "last", "--max-failures", "50%", "--batch-wait", "10ms"]).exits(1);
    assert_eq!(statuses(&fleet, "last"), "offline failed failed succeeded");
    assert_eq!(keys(&fleet.master(&["jobs", "retry", "last", "--out", "json"]).json()), WEB[..3]);

    fleet.run(&["*", "cmd.run", "false", "-b", "1"]).exits(1);
    assert_eq!(statuses(&fleet, "last"), "offline failed failed failed");
    assert_eq!(keys(&fleet.run(&["*", "test.ping", "--subset", "3"]).exits(0).json()), WEB[1..]);
}

#[test]
fn a_host_that_is_lost_stops_the_rollout_and_one_that_returns_waits_for_its_turn() {
    let fleet = Fleet::configured("lost_after: 1s", &WEB[..3]);
    deploy(&fleet, &gate("go"));
    fleet.stop("web1", "TERM");
    fleet.await_connected("web1", false);
    let jid = fleet.submit(&["*", "state.sls", "app", "-b", "1", "--offline-ttl", "1h"]);
    await_started(&fleet, "web2");
    fleet.start("web1");
    fleet.await_connected("web1", true);
    fleet.stop("web2", "TERM");
    fleet.wait(&jid).exits(3);
    assert_eq!([statuses(&fleet, &jid), started(&fleet)], ["skipped lost skipped", "web2"]);
}

#[test]
fn a_kill_starts_no_more_hosts() {
    let fleet = Fleet::of(&WEB[..3]);
    deploy(&fleet, &gate("go"));
    let jid = fleet.submit(&["*", "state.sls", "app", "-b", "1", "--max-failures", "9"]);
    await_started(&fleet, "web1");
    fleet.master(&["jobs", "kill", &jid]).exits(0);
    fleet.wait(&jid).exits(1);
    assert_eq!([statuses(&fleet, &jid), started(&fleet)], ["killed skipped skipped", "web1"]);

    for (flag, value, complaint) in [
        ("--batch", "0", "at least one minion"),
        ("--batch", "150%", "a share such as 25%"),
        ("--subset", "0", "at least one minion"),
        ("--max-failures", "1", "without a batch or a canary"),
    ] {
        fleet.run(&["*", "test.ping", flag, value]).exits(2).says(complaint);
    }
}

#[test]
fn a_dry_run_shows_each_different_change_once() {
    let fleet = Fleet::of(&WEB);
    fleet.write("old", "one\n").write("other", "three\n").write("right", "two\n");
    let file = "{{ {'web3': 'other', 'web4': 'right'}.get(grains.id, 'old') }}";
    fleet
        .write("states/conf.sls", &format!("conf:\n  file.managed:\n    - name: @ROOT@/{file}\n    - contents: two\n"));
    let plan = fleet.master(&["run", "*", "state.sls", "conf", "test=True"]).exits(0);
    assert_eq!(["-one", "-three", "+two"].map(|line| plan.text().matches(&format!("{line}\n")).count()), [1, 1, 2]);
    plan.says("2 minions, 1 state would change: web1, web2\n")
        .says("1 minion, nothing to change: web4\n")
        .says("Plan: 3 of 4 minions would change, in 2 ways.");
    fleet.master(&["jobs", "wait", "last", "--ungrouped"]).says("Summary for web2").never_says("Plan:");
    assert_eq!(keys(&fleet.wait("last").json()), WEB);
}

#[test]
fn a_job_is_retried_once_and_a_batched_dry_run_hears_every_host() {
    let fleet = Fleet::of(&WEB);
    deploy(&fleet, "test ID != web1");
    let jid = fleet.submit(&["*", "state.sls", "app", "-b", "1"]);
    fleet.wait(&jid).exits(1);
    fleet.master(&["jobs", "retry", &jid, "--max-failures", "1"]).exits(1);
    fleet.master(&["jobs", "retry", &jid, "--max-failures", "1"]).exits(2).says("has been retried");
    assert_eq!(started(&fleet), "web1 web1 web2 web3 web4");

    fleet.run(&["*", "state.sls", "missing", "test=True", "-b", "1"]).exits(1);
    assert_eq!(statuses(&fleet, "last"), "failed failed failed failed");
}

fn write_config(fleet: &Fleet, text: &str) {
    let state = format!("@ROOT@/{{{{ grains.id }}}}.conf:\n  file.managed:\n    - contents: {text}\n");
    fleet.write("states/app.sls", &state);
}

#[test]
fn a_dry_run_is_applied_once_with_its_own_tree_and_only_where_it_found_changes() {
    let fleet = Fleet::of(&WEB);
    fleet.write("pillar/top.sls", "base: {'*': [site]}").write("pillar/site.sls", "word: reviewed");
    write_config(&fleet, "{{ pillar.word }} {{ pillar.given }}");
    fleet.write("web1.conf", "reviewed too\n");
    fleet.stop("web4", "TERM");
    fleet.await_connected("web4", false);
    let plan = fleet.submit(&["*", "state.test", "app", "pillar={given: too}"]);
    fleet.wait(&plan).exits(3);
    fleet.write("pillar/site.sls", "word: later");
    write_config(&fleet, "later");

    let applied = fleet.master(&["jobs", "apply", &plan, "--canary", "1", "-b", "50%"]).exits(0);
    applied.says("leaves out 1 minion on which the dry run did not succeed: web4");
    assert_eq!([fleet.read("web2.conf"), fleet.read("web3.conf")], ["reviewed too\n", "reviewed too\n"]);
    let job = fleet.master(&["jobs", "show", "last", "--out", "json"]).json();
    assert_eq!((keys(&job["minions"]), job["plan"].as_str()), (vec!["web2", "web3"], Some(plan.as_str())));
    assert_eq!(job["rollout"]["canary"], "1");
    fleet.master(&["jobs", "apply", &plan]).exits(2).says("has been applied");
    fleet.master(&["jobs", "apply", "last"]).exits(2).says("is not a dry run");
    fleet.master(&["audit"]).says("plan applied");
}

#[test]
fn a_plan_is_refused_once_another_run_has_changed_its_hosts_and_skips_those_where_it_failed() {
    let fleet = Fleet::of(&WEB[..2]);
    write_config(&fleet, "old");
    let plan = fleet.submit(&["*", "state.sls", "app", "test=True"]);
    fleet.wait(&plan).exits(0);
    write_config(&fleet, "new");
    fleet.master(&["run", "web2", "state.sls", "app"]).exits(0);
    fleet.master(&["jobs", "apply", &plan]).exits(2).says("is out of date");
    assert_eq!(fleet.read("web2.conf"), "new\n");
    fleet.master(&["run", "web2", "state.sls", "app", "test=True"]).exits(0);
    fleet.master(&["jobs", "apply", "last"]).exits(2).says("found nothing to change");

    fleet.write("states/both.sls", "include: [app]\nbroken: {file.managed: [name: relative]}");
    fleet.master(&["run", "web1", "state.sls", "both", "test=True"]).exits(1);
    fleet.master(&["jobs", "apply", "last"]).exits(2).says("did not succeed: web1");
    fleet.master(&["jobs", "apply", "last", "--include-failed"]).exits(1);
    assert_eq!(fleet.read("web1.conf"), "new\n");
}

#[test]
fn a_stopped_rollout_lets_its_hosts_finish_and_a_retry_does_the_rest() {
    let fleet = Fleet::of(&WEB[..3]);
    deploy(&fleet, &gate("go"));
    let jid = fleet.submit(&["*", "state.sls", "app", "--batch", "1"]);
    await_started(&fleet, "web1");
    fleet.master(&["jobs", "stop", &jid]).exits(0).says("skips 2 minions");
    fleet.write("go", "");
    fleet.wait(&jid).exits(3).says("the rollout was stopped by");
    assert_eq!(statuses(&fleet, &jid), "succeeded skipped skipped");
    fleet.master(&["jobs", "retry", &jid]).exits(0);
    assert_eq!(started(&fleet), "web1 web2 web3");
    fleet.master(&["audit"]).says("rollout stopped");
    fleet.master(&["jobs", "stop", &fleet.submit(&["*", "test.ping"])]).exits(2).says("at once");
}

#[test]
fn a_run_that_a_rollout_held_back_counts_when_it_ends_and_holds_up_a_plan() {
    let fleet = Fleet::of(&WEB[..2]);
    fleet.write("states/top.sls", "base: {'*': [app]}");
    deploy(&fleet, &format!("{}; test ID = web1", gate("go")));
    let rollout = fleet.submit(&["*", "state.apply", "--batch", "1"]);
    await_started(&fleet, "web1");
    let plan = fleet.submit(&["web2", "state.test"]);
    fleet.wait(&plan).exits(0);
    fleet.master(&["jobs", "apply", &plan]).exits(2).says("is out of date");
    fleet.write("go", "");
    fleet.wait(&rollout).exits(1);
    let web2 = fleet.master(&["minions", "--out", "json"]).json()["web2"].take();
    assert_eq!([&web2["status"], &web2["last_run"]["jid"]], ["failed", &rollout]);
    fleet.master(&["jobs", "apply", &plan]).exits(2).says("is out of date");
}

#[test]
fn a_retry_of_an_applied_plan_does_not_undo_newer_files() {
    let fleet = Fleet::of(&WEB[..1]);
    deploy(&fleet, "false");
    fleet.master(&["run", "*", "state.test", "app"]).exits(0);
    fleet.master(&["jobs", "apply", "last"]).exits(1);
    let retry = fleet.master(&["jobs", "retry", "last", "--async", "--out", "json"]).json();
    let retry = retry["jid"].as_str().unwrap();
    fleet.wait(retry).exits(1);
    fleet.master(&["run", "*", "state.sls", "app", "pillar={other: 1}"]).exits(1);
    fleet.master(&["jobs", "retry", retry]).exits(2).says("is out of date");
    let plain = fleet.submit(&["*", "state.sls", "app"]);
    fleet.wait(&plain).exits(1);
    deploy(&fleet, "true");
    fleet.master(&["run", "*", "state.sls", "app"]).exits(0);
    fleet.master(&["jobs", "retry", retry]).exits(2).says("is out of date");
    fleet.master(&["jobs", "retry", &plain]).says("has run other files");
}

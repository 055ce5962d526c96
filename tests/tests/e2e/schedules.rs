//! Jobs that the master starts by itself, and what they show about drift.

use brine_tests::{Fleet, MASTER, signal, wait_for, wait_until};
use serde_json::Value;

use crate::support::{command, gate};

const CONF: &str = "conf:\n  file.managed:\n    - name: {{ grains.host_dir }}/conf\n    - contents: right\n";

fn highstate(fleet: &Fleet, minion: &str, status: &str) -> Value {
    let latest = || fleet.master(&["minions", "--out", "json"]).json()[minion]["highstate"].take();
    wait_for(&format!("{minion} to show {status}"), || Some(latest()).filter(|latest| latest["status"] == status))
}

fn jobs_of(fleet: &Fleet, user: &str) -> usize {
    fleet.master(&["jobs", "list", "--user", user, "--out", "json"]).json().as_array().unwrap().len()
}

fn reload(fleet: &Fleet, settings: &str) {
    fleet.configure(MASTER, settings);
    signal(fleet.pid(MASTER), "HUP");
}

#[test]
fn a_scheduled_dry_run_shows_who_has_drifted_and_who_fails() {
    let fleet = Fleet::of(&[]);
    ["web1", "web2", "web3"].iter().for_each(|minion| fleet.join(minion, "drift: off"));
    fleet.write("states/top.sls", "base: {'*': [conf]}").write("states/conf.sls", CONF);
    fleet.run(&["*", "state.apply"]).exits(0);
    let converged = highstate(&fleet, "web2", "converged")["last_converged"].take();
    fleet.write("web2/host/conf", "edited by hand").write("states/top.sls", "base: {'*': [conf], web3: [missing]}");

    reload(
        &fleet,
        "schedule: {drift: {cron: '* * * * * *', splay: 200ms, target: '*', function: state.apply, test: yes}}",
    );
    assert_eq!(highstate(&fleet, "web2", "drifted")["last_converged"], converged);
    highstate(&fleet, "web3", "failed");
    assert_eq!(fleet.read("web2/host/conf"), "edited by hand");
    fleet.master(&["minions"]).says("converged").says("drifted").says("failed");
    fleet.master(&["schedules"]).exits(0).says("state.apply on *");

    reload(&fleet, "");
    wait_until("the schedule to go", || !fleet.master(&["schedules"]).text().contains("drift"));
    fleet.run(&["web2", "state.sls", "conf"]).exits(0);
    highstate(&fleet, "web2", "drifted");
    fleet.run(&["web2", "state.apply"]).exits(0);
    assert_ne!(highstate(&fleet, "web2", "converged")["last_converged"], converged);
    fleet.write("web2/host/conf", "edited again");
    fleet.run(&["web2", "state.apply", "test=True", "pillar={what: if}"]).exits(0);
    highstate(&fleet, "web2", "converged");
}

#[test]
fn a_schedule_never_overlaps_itself_even_across_a_restart() {
    let fleet = Fleet::of(&["web1"]);
    let schedule = format!("{{every: 1s, target: web1, function: cmd.run, args: [{}]}}", Value::from(gate("go")));
    reload(&fleet, &format!("lost_after: 5s\nschedule: {{slow: {schedule}}}"));
    fleet.await_log(MASTER, "has not ended");
    fleet.stop(MASTER, "TERM");
    fleet.start(MASTER);
    fleet.await_log(MASTER, "has not ended");
    assert_eq!(jobs_of(&fleet, "schedule:slow"), 1);
    fleet.write("go", "");
    wait_until("a second run", || jobs_of(&fleet, "schedule:slow") > 1);
}

#[test]
fn a_scheduled_orchestration_waits_for_the_job_that_an_interrupted_one_left() {
    let fleet = Fleet::of(&["web1"]);
    fleet.write("states/held.sls", &command("held", &format!("touch @ROOT@/held; {}", gate("go")), &[]));
    fleet.write("states/orch.sls", "web:\n  salt.state: [tgt: web1, sls: held]\n");
    reload(&fleet, "lost_after: 5s\nschedule: {deploy: {every: 1s, orchestrate: orch}}");
    wait_until("the step to begin", || fleet.exists("held"));
    fleet.stop(MASTER, "TERM");
    fleet.start(MASTER);
    fleet.await_log(MASTER, "has not ended");
    assert_eq!(jobs_of(&fleet, "schedule:deploy"), 2);
    fleet.write("go", "");
    wait_until("a second run", || jobs_of(&fleet, "schedule:deploy") > 2);
}

#[test]
fn a_wrong_schedule_keeps_the_master_from_starting() {
    let fleet = Fleet::unstarted();
    for (schedule, complaint) in [
        ("target: '*', function: test.ping", "exactly one of `every` and `cron`"),
        ("cron: '61 * * * *', target: '*', function: test.ping", "the schedule `bad` is invalid"),
        ("every: 1h, target: '*', function: ping", "is not a function"),
        ("every: 1h, target: '*', function: test.ping, bacth: 1", "bacth"),
        ("every: 1h, target: '*', function: cmd.run, test: yes", "takes `test`"),
    ] {
        fleet.configure(MASTER, &format!("schedule: {{bad: {{{schedule}}}}}"));
        fleet.master(&["serve"]).exits(2).says(complaint);
    }
}

#[test]
fn a_new_minion_gets_the_highstate_once() {
    let fleet = Fleet::configured("highstate_on_join: true", &[]);
    fleet
        .write("states/top.sls", "base: {'*': [log]}")
        .write("states/log.sls", &command("log", "echo ran >> @ROOT@/log", &[]));
    fleet.join("web1", "");
    highstate(&fleet, "web1", "converged");
    fleet.stop("web1", "TERM");
    fleet.await_connected("web1", false);
    fleet.start("web1");
    fleet.await_connected("web1", true);
    assert_eq!((jobs_of(&fleet, "highstate_on_join"), fleet.read("log").as_str()), (1, "ran\n"));
}

#[test]
fn schedules_that_are_due_together_start_in_the_order_of_their_names() {
    let fleet = Fleet::of(&["m"]);
    let each =
        ["a", "b", "c", "d"].map(|name| format!("{name}: {{cron: '*/2 * * * * *', target: m, function: test.ping}}"));
    reload(&fleet, &format!("schedule: {{{}}}", each.join(", ")));
    wait_until("three rounds", || jobs_of(&fleet, "schedule:d") >= 3);
    let jobs = fleet.master(&["jobs", "list", "--out", "json"]).json();
    let users = jobs.as_array().unwrap().iter().rev().filter_map(|job| job["user"].as_str()?.strip_prefix("schedule:"));
    let order: String = users.collect();
    // A schedule may have been loaded just after the first time, and so have missed it.
    assert!(order.contains("abcdabcd"), "{order}");
}

//! Live drift of files. Services, packages and accounts need a throwaway host.

use std::os::unix::fs::PermissionsExt;

use brine_tests::{Fleet, MASTER, wait_for, wait_until};
use serde_json::{Value, json};

use crate::support::{await_lines, files_with, summary};

const STATES: &str = "
conf: {file.managed: [name: '@ROOT@/etc/app/app.conf', source: salt://app.conf, template: jinja, makedirs: yes, mode: 644]}
other: {file.managed: [name: '@ROOT@/etc/other', contents: other]}
link: {file.symlink: [name: '@ROOT@/etc/link', target: other]}
shared: {file.append: [name: '@ROOT@/etc/hosts', text: ours]}
gone: {file.absent: [name: '@ROOT@/etc/legacy']}
always: {cmd.run: [name: 'echo always >> @ROOT@/log']}
changed: {cmd.run: [name: 'echo onchanges >> @ROOT@/log', onchanges: [conf]]}
watcher: {cmd.wait: [name: 'echo watch >> @ROOT@/log', watch: [conf], require: [always]]}
listener: {cmd.wait: [name: 'echo listen >> @ROOT@/log', listen: [conf]]}
unrelated: {cmd.wait: [name: 'echo unrelated >> @ROOT@/log', watch: [other]]}
";
const CONF: &str = "etc/app/app.conf";
const RIGHT: &str = "version 1\npassword = hunter2-zqx\n";

/// A minion that has had its highstate.
fn converged(settings: &str) -> Fleet {
    let fleet = Fleet::of(&[]);
    fleet.write("states/top.sls", "base: {'*': [app]}").write("states/app.sls", STATES);
    fleet.write("states/app.conf", "version 1\npassword = {{ pillar.password }}\n");
    fleet.write("pillar/top.sls", "base: {'*': [p]}").write("pillar/p.sls", "password: hunter2-zqx");
    fleet.join("web1", settings);
    fleet.run(&["web1", "state.apply"]).exits(0);
    fleet.write("log", "");
    fleet
}

fn listed(fleet: &Fleet) -> Value {
    fleet.master(&["minions", "--out", "json"]).exits(0).json()["web1"].take()
}

/// Waits until the master has exactly these states as drifted.
#[track_caller]
fn await_drift(fleet: &Fleet, ids: &[&str]) -> Value {
    let has_them = |minion: &Value| minion["drift"].as_array().unwrap().iter().map(|state| &state["id"]).eq(ids);
    wait_for(&format!("the drift of {ids:?}"), || Some(listed(fleet)).filter(has_them))
}

fn settled_status(fleet: &Fleet) -> Value {
    wait_for("the checks to end", || {
        Some(fleet.run(&["web1", "drift.status"]).json()["web1"].take()).filter(|it| it["checking"] == false)
    })
}

fn repairs(fleet: &Fleet) -> Vec<Value> {
    serde_json::from_value(fleet.master(&["jobs", "list", "--function", "state.repair", "--out", "json"]).json())
        .unwrap()
}

#[test]
fn by_default_the_master_hears_which_state_no_longer_holds_and_nothing_is_changed() {
    let fleet = converged("");
    // Neither of these makes a state false.
    fleet.write("etc/hosts", "theirs\nours\n").write("etc/other", "other\n");
    fleet.write(CONF, "edited\n");
    let minion = await_drift(&fleet, &["conf"]);
    assert_eq!([&minion["highstate"]["status"], &minion["drift"][0]["repair"]], ["drifted", "off"]);
    fleet.master(&["minions"]).says("drifted").says("file.managed");
    fleet.master(&["runner", "state.event", "brine/drift/web1", "after=0", "count=1"]).says("app.conf");

    fleet.write(CONF, RIGHT).write("etc/legacy", "");
    std::fs::remove_file(fleet.path("etc/link")).unwrap();
    await_drift(&fleet, &["link", "gone"]);
    std::fs::rename(fleet.path("etc/app"), fleet.path("etc/moved")).unwrap();
    await_drift(&fleet, &["conf", "link", "gone"]);
    std::fs::rename(fleet.path("etc/moved"), fleet.path("etc/app")).unwrap();
    await_drift(&fleet, &["link", "gone"]);
    std::fs::set_permissions(fleet.path(CONF), PermissionsExt::from_mode(0o600)).unwrap();
    await_drift(&fleet, &["conf", "link", "gone"]);
    assert_eq!((fleet.read("log").as_str(), repairs(&fleet).len()), ("", 0));

    fleet.run(&["web1", "state.apply"]).exits(0);
    assert_eq!(await_drift(&fleet, &[])["highstate"]["status"], "converged");
}

#[test]
fn a_repair_runs_the_state_and_its_handlers_as_they_were_and_the_pillar_stays_off_the_disk() {
    let fleet = converged("drift: repair");
    fleet.write("states/app.conf", "version 2\n").write("pillar/p.sls", "password: newer");
    fleet.write(CONF, "edited\n");
    await_lines(&fleet, "log", &["onchanges", "watch", "listen"]);
    assert_eq!(fleet.read(CONF), RIGHT);
    let job = repairs(&fleet).pop().unwrap();
    assert!(job["cause"].as_str().unwrap().starts_with("drift from the highstate"));
    let ended = fleet.wait(job["jid"].as_str().unwrap()).exits(0).never_says("hunter2-zqx");
    assert_eq!(
        summary(&ended.json()["web1"]),
        "conf:true changed:true watcher:true listener:true listener_listener:true"
    );
    await_drift(&fleet, &[]);
    assert_eq!((settled_status(&fleet)["watched"].as_u64(), repairs(&fleet).len()), (Some(5), 1));
    assert_eq!(files_with(&fleet.path("web1/data"), "hunter2-zqx"), Vec::<String>::new());

    fleet.stop(MASTER, "TERM");
    std::fs::remove_file(fleet.path("etc/other")).unwrap();
    await_lines(&fleet, "etc/other", &["other"]);
    fleet.start(MASTER);
    wait_until("the record of that repair", || repairs(&fleet).len() == 2);
}

#[test]
fn repairs_back_off_when_something_fights_them_and_pause_for_an_incident() {
    let fleet = converged("drift: repair");
    for _ in 0..3 {
        fleet.write("etc/other", "fought\n");
        await_lines(&fleet, "etc/other", &["other"]);
    }
    fleet.write("etc/other", "fought\n");
    wait_until("the report", || listed(&fleet)["drift"][0]["repair"] == "backing off");
    assert_eq!(fleet.read("etc/other"), "fought\n");

    fleet.run(&["web1", "state.disable", "highstate"]).exits(0);
    fleet.write(CONF, "hotfix\n");
    assert_eq!(await_drift(&fleet, &["conf", "other"])["drift"][0]["repair"], "paused");
    assert_eq!(fleet.read(CONF), "hotfix\n");
    fleet.run(&["web1", "state.enable", "highstate"]).exits(0);
    wait_until("the repair", || fleet.read(CONF) == RIGHT);
}

#[test]
fn what_another_run_deploys_is_no_drift_even_after_a_restart() {
    let fleet = converged("drift: repair");
    fleet.write("states/app.conf", "version 2\n");
    fleet.run(&["web1", "state.sls_id", "conf", "app"]).exits(0);
    assert_eq!(settled_status(&fleet)["superseded"], 1);

    fleet.stop("web1", "TERM");
    fleet.write("etc/other", "edited meanwhile\n");
    fleet.start("web1");
    await_lines(&fleet, "etc/other", &["other"]);
    assert_eq!((fleet.read(CONF).as_str(), repairs(&fleet).len()), ("version 2\n", 1));
}

#[test]
fn a_restart_does_not_roll_out_a_newer_pillar() {
    let fleet = converged("drift: repair");
    fleet.stop("web1", "TERM");
    fleet.write("pillar/p.sls", "password: not-released-yet");
    fleet.start("web1");
    fleet.await_connected("web1", true);
    let status = settled_status(&fleet);
    assert_eq!([&status["watched"], &status["superseded"], &status["drifted"]], [&json!(4), &json!(1), &json!([])]);
    assert_eq!(fleet.read(CONF), RIGHT);
}

#[test]
fn states_that_build_one_file_are_judged_and_repaired_together() {
    let fleet = Fleet::of(&[]);
    fleet.write("states/top.sls", "base: {'*': [a]}").write("states/list", "{{ accumulator['lines'] | join(',') }}\n");
    fleet.write("states/tree/sub/one", "one\n").write(
        "states/a.sls",
        "part: {file.accumulated: [name: lines, filename: '@ROOT@/list', text: part, require_in: [list]]}
list: {file.managed: [name: '@ROOT@/list', source: salt://list, template: jinja]}
made: {file.managed: [name: '@ROOT@/temporary', contents: x]}
removed: {file.absent: [name: '@ROOT@/temporary']}
guarded: {file.managed: [name: '@ROOT@/guarded', contents: x, onlyif: 'false']}
tree: {file.recurse: [name: '@ROOT@/tree', source: salt://tree]}",
    );
    fleet.join("web1", "drift: repair");
    fleet.run(&["web1", "state.apply"]).exits(0);
    assert_eq!(settled_status(&fleet)["superseded"], 1);
    fleet.write("guarded", "theirs\n").write("temporary", "").write("list", "").write("tree/sub/one", "");
    await_lines(&fleet, "list", &["part"]);
    await_lines(&fleet, "tree/sub/one", &["one"]);
    wait_until("the removal", || !fleet.exists("temporary"));
    assert_eq!(fleet.read("guarded"), "theirs\n");
}

#[test]
fn with_drift_off_nothing_is_watched_or_kept() {
    let fleet = converged("drift: off");
    assert_eq!(fleet.run(&["web1", "drift.status"]).exits(0).json()["web1"], json!({"mode": "off", "watched": 0}));
    assert!(!fleet.exists("web1/data/drift-1"));
}

/// A minion that repairs, and has had a highstate of these states.
fn repairing(states: &str) -> Fleet {
    let fleet = Fleet::of(&[]);
    fleet
        .write("states/top.sls", "base: {'*': [a]}")
        .write("states/a.sls", states)
        .write("states/tree/a", "of the tree\n");
    fleet.join("web1", "drift: repair\ngrains: {release: one}");
    fleet.run(&["web1", "state.apply"]).exits(0);
    settled_status(&fleet);
    fleet
}

#[test]
fn a_clean_folder_keeps_the_files_of_the_states_that_it_requires() {
    let fleet = repairing(
        "site: {file.managed: [name: '@ROOT@/d/site', contents: site, makedirs: yes]}
copy: {file.copy: [name: '@ROOT@/d/copy', source: '@ROOT@/states/top.sls']}
folder: {file.directory: [name: '@ROOT@/d', clean: yes, require: [site, copy]]}",
    );
    fleet.write("d/stray", "");
    wait_until("the removal", || !fleet.exists("d/stray"));
    assert_eq!((settled_status(&fleet)["drifted"].take(), repairs(&fleet).len()), (json!([]), 1));
    assert!(fleet.exists("d/site") && fleet.exists("d/copy"));
}

#[test]
fn a_repair_validates_before_it_restarts_and_waits_for_what_it_requires() {
    let fleet = repairing(
        "conf: {file.managed: [name: '@ROOT@/conf', contents: good]}
validate: {cmd.run: [name: 'test ! -e @ROOT@/broken', require: [conf]]}
restart: {cmd.run: [name: 'echo restart >> @ROOT@/log', onchanges: [conf], require: [validate]]}
mounted: {cmd.run: [name: 'false', unless: 'test ! -e @ROOT@/unmounted']}
touched: {file.touch: [name: '@ROOT@/touched', require_in: [conf]]}
data: {file.directory: [name: '@ROOT@/data', require: [mounted]]}",
    );
    let last_repair =
        |count| wait_for("a repair", || Some(repairs(&fleet)).filter(|jobs| jobs.len() >= count))[0]["jid"].clone();
    fleet.write("broken", "").write("conf", "edited\n");
    let ended = fleet.wait(last_repair(1).as_str().unwrap()).exits(1);
    assert_eq!(summary(&ended.json()["web1"]), "conf:true validate:false restart:false");
    assert_eq!(fleet.read("log"), "restart\n");

    fleet.write("unmounted", "");
    std::fs::remove_dir(fleet.path("data")).unwrap();
    fleet.wait(last_repair(2).as_str().unwrap()).exits(1).says("needs `mounted`, which no longer holds");
    assert!(!fleet.exists("data"));
}

#[test]
fn a_file_is_not_repaired_without_its_handler() {
    let fleet = repairing(
        "conf: {file.managed: [name: '@ROOT@/conf', contents: good]}
reload: {cmd.run: [name: 'true', onchanges: [conf]]}",
    );
    fleet.run(&["web1", "state.disable", "cmd.run"]).exits(0);
    fleet.write("conf", "edited\n");
    let repair = wait_for("a repair", || repairs(&fleet).pop());
    fleet.wait(repair["jid"].as_str().unwrap()).exits(1).says("needs `reload`, which is disabled");
    fleet.run(&["web1", "state.single", "file.exists", "@ROOT@/conf"]).exits(0);
    assert_eq!((settled_status(&fleet)["watched"].take(), fleet.read("conf")), (json!(1), "edited\n".to_owned()));
}

#[test]
fn a_repair_undoes_neither_what_another_run_changed_nor_what_it_accepted() {
    let fleet = repairing(
        "conf: {file.managed: [name: '@ROOT@/conf', contents: good]}
version: {file.managed: [name: '@ROOT@/version', contents: v1, watch: [conf]]}
hot: {file.managed: [name: '@ROOT@/hot', contents: v1]}",
    );
    let deploy = |file: &str| drop(fleet.run(&["web1", "state.single", "file.managed", file, "contents=v2"]).exits(0));
    deploy("@ROOT@/version");
    fleet.run(&["web1", "state.disable", "drift"]).exits(0);
    fleet.write("hot", "v2\n");
    await_drift(&fleet, &["hot"]);
    deploy("@ROOT@/hot");
    fleet.run(&["web1", "state.enable", "drift"]).exits(0);
    fleet.write("conf", "edited\n");
    await_lines(&fleet, "conf", &["good"]);
    assert_eq!(settled_status(&fleet)["superseded"], 2);
    assert_eq!([fleet.read("version"), fleet.read("hot")], ["v2\n", "v2\n"]);
}

#[test]
fn a_state_that_its_own_highstate_undoes_is_not_watched() {
    let fleet = repairing(
        "installer: {file.managed: [name: '@ROOT@/installer', contents: x]}
install: {cmd.run: [name: 'rm @ROOT@/installer', onchanges: [installer]]}
tree: {file.recurse: [name: '@ROOT@/tree', source: salt://tree]}
override: {file.managed: [name: '@ROOT@/tree/a', contents: own]}",
    );
    let status = settled_status(&fleet);
    assert_eq!([&status["watched"], &status["superseded"]], [1, 2]);
}

#[test]
fn newer_grains_a_runs_own_pillar_and_a_run_that_stops_early_do_not_replace_the_highstate() {
    let fleet = repairing(
        "stop: {cmd.run: [name: 'test ! -e @ROOT@/stop', failhard: yes]}
release: {file.managed: [name: '@ROOT@/release', contents: {{ grains.release }}]}
other: {file.managed: [name: '@ROOT@/other', contents: other]}",
    );
    let highstate = settled_status(&fleet)["highstate"].take();
    fleet.run(&["web1", "state.apply", "pillar={a: 1}"]).exits(0);
    fleet.write("stop", "");
    fleet.run(&["web1", "state.apply"]).exits(1);
    let status = settled_status(&fleet);
    assert_eq!([&status["highstate"], &status["watched"]], [&highstate, &json!(2)]);

    fleet.run(&["web1", "grains.setval", "release", "two"]).exits(0);
    fleet.stop("web1", "TERM");
    fleet.start("web1");
    fleet.await_connected("web1", true);
    assert_eq!((settled_status(&fleet)["watched"].take(), fleet.read("release")), (json!(1), "one\n".to_owned()));
}

#[test]
fn a_repair_that_fails_after_its_file_is_right_leaves_the_host_drifted() {
    let fleet = converged("drift: repair");
    fleet.write("states/app.sls", &STATES.replace("echo watch", "test ! -e @ROOT@/broken && echo watch"));
    fleet.run(&["web1", "state.apply"]).exits(0);
    fleet.write("broken", "").write(CONF, "edited");
    wait_until("the repair to fail", || repairs(&fleet).iter().any(|job| job["statuses"]["failed"] == 1));
    fleet.run(&["web1", "state.single", "test.nop", "other"]).exits(0);
    assert_eq!((await_drift(&fleet, &[])["status"].as_str(), fleet.read(CONF).as_str()), (Some("drifted"), RIGHT));
}

//! Beacons, built in and the tree's own.

use brine_tests::{Fleet, wait_for, wait_until};
use serde_json::{Value, json};

use crate::reactor::reacting;
use crate::support::{await_lines, command};

/// The data of the first stored event whose tag matches.
fn first_event(fleet: &Fleet, tag: &str) -> Value {
    let line = fleet.master(&["runner", "state.event", &fleet.expand(tag), "after=0", "count=1"]).exits(0).text();
    line.split_once('\t').unwrap().1.parse().unwrap()
}

/// A watch is set up some time after the minion has connected.
fn await_watching(fleet: &Fleet) {
    wait_until("a watch", || {
        let infos = fleet
            .processes_with("brine-beacons")
            .into_iter()
            .filter_map(|it| std::fs::read_dir(format!("/proc/{}/fdinfo", it.pid)).ok());
        infos
            .flatten()
            .flatten()
            .any(|info| std::fs::read_to_string(info.path()).is_ok_and(|text| text.contains("inotify wd")))
    });
}

#[test]
fn an_edited_file_sets_off_a_reaction_whose_own_change_does_not() {
    let fix = "fix: {local.state.sls: [tgt: {{ data['id'] }}, arg: [conf]]}";
    let fleet = reacting(&[("salt/beacon/*/inotify/*/app.conf", fix)], "", &[]);
    fleet.write("app.conf", "right\n");
    fleet.write(
        "states/conf.sls",
        &("'@ROOT@/app.conf': {file.managed: [contents: right]}\n".to_owned()
            + &command("log", "echo run >> @ROOT@/log", &[])),
    );
    fleet.join(
        "web1",
        "beacons: {inotify: [files: {'@ROOT@/app.conf': {mask: [modify]}}, disable_during_state_run: yes]}",
    );
    await_watching(&fleet);
    // Replacing the content would be two changes.
    let mut file = std::fs::File::options().append(true).open(fleet.path("app.conf")).unwrap();
    std::io::Write::write_all(&mut file, b"wrong\n").unwrap();
    await_lines(&fleet, "log", &["run"]);
    assert_eq!(fleet.read("app.conf"), "right\n");
    let event = first_event(&fleet, "salt/beacon/web1/inotify/@ROOT@/app.conf");
    assert_eq!(
        [&event["change"], &event["path"], &event["id"]],
        [&json!("IN_MODIFY"), &json!(fleet.path("app.conf")), &json!("web1")]
    );
    fleet.run(&["web1", "state.single", "test.nop", "after"]).exits(0);
    assert_eq!(fleet.read("log"), "run\n");
}

#[test]
fn new_folders_are_watched_and_what_is_excluded_is_not() {
    let fleet = Fleet::of(&[]);
    fleet.write("in/old/a", "");
    fleet.join(
        "web1",
        "beacons: {inotify: [files: {'@ROOT@/in': {mask: [create], recurse: yes, auto_add: yes, exclude: ['*.tmp']}}]}",
    );
    await_watching(&fleet);
    std::fs::create_dir(fleet.path("in/new")).unwrap();
    assert_eq!(first_event(&fleet, "salt/beacon/web1/inotify/@ROOT@/in")["change"], "IN_CREATE|IN_ISDIR");
    fleet.write("in/new/b.tmp", "").write("in/new/c\n{x}", "");
    assert_eq!(
        first_event(&fleet, "salt/beacon/web1/inotify/@ROOT@/in/new")["path"],
        json!(fleet.path("in/new/c\n{x}"))
    );
}

#[test]
fn thresholds_and_processes_are_reported_and_a_slip_is_too() {
    let fleet = Fleet::of(&[]);
    let beacons = "beacons:
  memusage: [percent: 0%, run_once: yes]
  diskusage: [/: 0%, run_once: yes]
  load: [averages: {1m: [9000, 9001]}, onchangeonly: yes]
  ps: [processes: {brine-beacons: running, no-such-process: stopped}, run_once: yes]
  full: [beacon_module: memusage, percent: 101]
  wrong: [beacon_module: memusage, precent: 5]";
    fleet.join("web1", beacons);
    assert!((0.1..100.0).contains(&first_event(&fleet, "salt/beacon/web1/memusage/")["memusage"].as_f64().unwrap()));
    assert_eq!(first_event(&fleet, "salt/beacon/web1/diskusage/")["mount"], "/");
    assert!(first_event(&fleet, "salt/beacon/web1/load/")["15m"].is_f64());
    assert_eq!(first_event(&fleet, "salt/beacon/web1/ps/")["brine-beacons"], "Running");
    assert!(
        first_event(&fleet, "salt/minion/web1/invalid")["data"]["error"]
            .as_str()
            .unwrap()
            .contains("the closest option is `percent`")
    );
    fleet.master(&["events", "--after", "0", "-t", "1s"]).says("no-such-process").never_says("web1/full");
    fleet.run(&["web1", "beacons.disable"]).exits(0);
    wait_until("the beacons to end", || fleet.processes_with("brine-beacons").is_empty());
}

#[test]
fn a_trees_beacon_keeps_what_it_has_seen_and_a_state_adds_it() {
    let fleet = Fleet::of(&["web1"]);
    let module = |word: &str| {
        format!(
            "def validate(config):\n    return 'step' in config[0], 'it needs a step'\n\n\
             def beacon(config):\n    __context__['n'] = __context__.get('n', 0) + config[0]['step']\n    \
             return [{{'tag': '{word}/%d' % __context__['n'], 'os': __salt__['grains.get']('kernel')}}]\n"
        )
    };
    fleet.write("states/_beacons/count.py", &module("old"));
    fleet.run(&["web1", "state.single", "beacon.present", "count", "step=5"]).exits(0);
    assert_eq!(first_event(&fleet, "salt/beacon/web1/count/old/10")["os"], "Linux");
    fleet.write("states/_beacons/count.py", &module("new"));
    fleet.run(&["web1", "saltutil.sync_beacons"]).exits(0);
    first_event(&fleet, "salt/beacon/web1/count/new/5");
    fleet.run(&["web1", "beacons.modify", "count", "[{stride: 1}]"]).exits(0);
    fleet.await_log("web1", "the beacon `count` cannot run: it needs a step");
    fleet.stop("web1", "KILL");
    wait_for("its processes to end", || {
        fleet.processes().iter().all(|it| it.command_line.contains("master")).then_some(())
    });
}

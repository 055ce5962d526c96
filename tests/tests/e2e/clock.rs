//! Daemons whose wall clock jumps. libfaketime moves it for one process, and leaves its monotonic clock alone.

use std::fs;

use brine_tests::{Fleet, MASTER, wait_until};

use crate::support::{await_key, key_list};

/// Starts a daemon on the clock that [`set_clock`] moves.
fn start_on_fake_clock(fleet: &Fleet, daemon: &str, program: &str) {
    let folders = fs::read_dir("/usr/lib").unwrap().flatten().map(|entry| entry.path()).chain(["/usr/lib64".into()]);
    let library = folders.map(|folder| folder.join("faketime/libfaketimeMT.so.1")).find(|path| path.exists());
    let mut command = fleet.command(program, daemon, &["serve"]);
    command
        .env("LD_PRELOAD", library.expect("libfaketime is installed"))
        .env("FAKETIME_TIMESTAMP_FILE", fleet.path("clock"));
    command.envs(["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"].map(|name| (name, "1")));
    fleet.start_as(daemon, command);
}

fn set_clock(fleet: &Fleet, offset: &str) {
    fs::rename(fleet.write("clock.new", offset).path("clock.new"), fleet.path("clock")).unwrap();
}

fn master_on_fake_clock(settings: &str) -> Fleet {
    let fleet = Fleet::unstarted();
    set_clock(&fleet, "+0");
    start_on_fake_clock(fleet.configure(MASTER, settings), MASTER, "master");
    fleet.await_master(MASTER);
    fleet.join("m", "");
    fleet
}

/// Housekeeping first runs two seconds after a start, and then as often. Nothing shows that it has removed nothing.
fn let_housekeeping_run() {
    std::thread::sleep(std::time::Duration::from_secs(3));
}

#[test]
#[ignore = "needs libfaketime"]
fn history_outlasts_a_clock_that_is_far_ahead_or_far_behind() {
    let fleet = master_on_fake_clock("");
    fleet.stop(MASTER, "TERM");
    start_on_fake_clock(fleet.configure(MASTER, "auto_accept: no"), MASTER, "master");
    fleet.await_master(MASTER);
    fleet.add_minion("stranger", "");
    await_key(&fleet, "pending", "stranger");
    fleet.stop("stranger", "TERM");
    fleet.master(&["key", "token"]).exits(0);
    let mut jids = Vec::new();
    for offset in ["+0", "-400d", "+0"] {
        set_clock(&fleet, offset);
        jids.push(fleet.submit(&["m", "test.ping"]));
        fleet.wait(jids.last().unwrap()).exits(0);
    }
    let kept = || {
        let listed = [&["audit"][..], &["jobs", "list"], &["key", "token", "--list"]];
        (listed.map(|list| fleet.master(&[list, &["--out", "json"]].concat()).exits(0).json()), key_list(&fleet))
    };
    let before = kept();
    assert_eq!(before.0[1].as_array().unwrap().len(), jids.len());

    // A start makes it prune the logs too, and it has seen no jump.
    fleet.stop(MASTER, "KILL");
    set_clock(&fleet, "+400d");
    start_on_fake_clock(&fleet, MASTER, "master");
    fleet.await_master(MASTER);
    let_housekeeping_run();
    set_clock(&fleet, "+0");
    assert_eq!(kept(), before);
    fleet.master(&["events", "--after", "0", "--count", "8"]).exits(0).never_says("missed");
}

#[test]
#[ignore = "needs libfaketime"]
fn schedules_go_on_and_a_retry_stays_single_after_the_clock_steps_back() {
    let task = |name: &str| format!("target: m, function: cmd.run, args: ['echo >> @ROOT@/{name}']");
    let schedules = format!("{{a: {{every: 1s, {}}}, b: {{cron: '* * * * * *', {}}}}}", task("every"), task("cron"));
    let fleet = master_on_fake_clock(&format!("schedule: {schedules}"));
    let failed = fleet.submit(&["m", "cmd.run", "false"]);
    fleet.wait(&failed).exits(1);
    for offset in ["+400d", "+0", "-2h"] {
        set_clock(&fleet, offset);
        // One run may have begun before the step.
        let due = ["every", "cron"].map(|name| (name, fleet.read(name).len() + 2));
        wait_until("both schedules to run", || due.iter().all(|(name, runs)| fleet.read(name).len() >= *runs));
    }
    fleet.master(&["jobs", "retry", &failed]).exits(1);
    fleet.master(&["jobs", "retry", &failed]).exits(2).says("has been retried");
}

#[test]
#[ignore = "needs libfaketime"]
fn a_minion_keeps_its_journals_and_owed_restarts_while_its_clock_is_ahead() {
    let fleet = Fleet::of(&[]);
    set_clock(&fleet, "+0");
    start_on_fake_clock(fleet.define_minion("m", ""), "m", "minion");
    fleet.await_connected("m", true);
    let sls = "conf: test.succeed_with_changes\nstop: {test.fail_without_changes: [failhard: True]}\n";
    let watcher = "restart: {cmd.wait: [name: 'touch @ROOT@/restarted', watch: [conf]]}";
    fleet.write("states/app.sls", &format!("{sls}{watcher}"));
    let jid = fleet.submit(&["m", "state.apply", "app"]);
    fleet.wait(&jid).exits(1);
    assert!(!fleet.exists("restarted"));

    set_clock(&fleet, "+400d");
    fleet.write("states/app.sls", &format!("conf: test.nop\n{watcher}"));
    fleet.run(&["m", "state.apply", "app"]).exits(0);
    let_housekeeping_run();
    assert!(fleet.exists("restarted") && fleet.exists(&format!("m/data/journal/done/{jid}")));
}

/// No date can be made of such a time, so the first task or thread that reads the clock panics.
#[test]
#[ignore = "needs libfaketime"]
fn a_panic_in_a_task_ends_either_daemon() {
    let fleet = master_on_fake_clock("");
    fleet.stop("m", "TERM");
    start_on_fake_clock(&fleet, "m", "minion");
    fleet.await_connected("m", true);
    set_clock(&fleet, "+9000y");
    for daemon in [MASTER, "m"] {
        fleet.await_log(daemon, "the daemon ends");
        wait_until("its process to go", || fleet.processes().iter().all(|process| process.pid != fleet.pid(daemon)));
        fleet.stop(daemon, "TERM").exits(101).says("panicked");
    }
}

//! A master dies or freezes, or the database goes. No result may be lost, and nothing may run twice.

use std::time::{Duration, Instant};

use brine_tests::postgres::Server;
use brine_tests::{MASTER, signal, wait_for, wait_until};

use super::{Cluster, MASTERS, orchestrate};
use crate::support::{command, gate, summary};

const WEB: [&str; 4] = ["web1", "web2", "web3", "web4"];

/// A command on the master, a gated job on web1, and another command.
fn write_orchestration(cluster: &Cluster) {
    cluster.write_gated("step");
    // Its guard would pass over it by the time that another master comes to it.
    let job = "job:\n  salt.state: [tgt: web1, sls: step, unless: grep step-web1 @ROOT@/log]\n";
    let log = |id| command(id, &format!("echo {id}-{{{{ pillar.word }}}} >> @ROOT@/log"), &[]);
    cluster.write("states/orch.sls", &(log("before") + job + &log("then")));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_master_killed_mid_run_loses_no_result() {
    let cluster = Cluster::led_by_first("", &WEB[..3], &WEB[3..]);
    cluster.write_gated("app");
    // Only the first master has ever seen this tree, and the last state is the first to need this file.
    cluster.write("states/late/file", &"pinned ".repeat(400_000)).write(
        "states/app.sls",
        &cluster.read("states/app.sls").replace(
            "last:\n  cmd.run:\n    - name: \"true\"",
            "last:\n  file.managed: [name: '{{ grains.host_dir }}/copy', source: 'salt://late/file']",
        ),
    );
    let jid = cluster.submit(&["*", "state.sls", "app"]);
    cluster.await_logged("app-web1 app-web2 app-web3 app-web4");
    cluster.stop(MASTER, "KILL");
    cluster.write("states/late/file", "changed");
    MASTERS.iter().for_each(|master| drop(std::fs::remove_dir_all(cluster.path(&format!("{master}/data/content")))));
    cluster.write("go", "");

    cluster.expect_whole("master2", &jid, &WEB);
    assert_eq!(cluster.logged(), "app-web1 app-web2 app-web3 app-web4");
    assert!(WEB.iter().all(|minion| cluster.read(&format!("{minion}/host/copy")) == "pinned ".repeat(400_000)));
    cluster.ask("master3", &["run", "*", "test.ping"]).exits(0);
    wait_until("it to be expelled", || cluster.ask("master3", &["masters"]).json().as_array().unwrap().len() == 2);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_rollout_and_an_orchestration_go_on_when_their_owner_is_killed() {
    let cluster = Cluster::led_by_first("", &WEB[..3], &WEB[3..]);
    write_orchestration(&cluster);
    cluster.write_gated("app");
    let orchestration = orchestrate(&cluster, &["orch", "pillar={word: kept}"]);
    cluster.await_logged("before-kept step-web1");
    let rollout = cluster.submit(&["web[234]", "state.sls", "app", "--batch", "1"]);
    cluster.await_logged("app-web2 before-kept step-web1");
    cluster.stop(MASTER, "KILL");

    cluster.write("go-app-web2", "");
    wait_until("the next minion's turn", || cluster.logged().matches("app-").count() > 1);
    let shown = cluster.ask("master3", &["jobs", "show", &rollout]);
    assert_eq!(shown.text().matches("\"waiting\"").count(), 1, "{shown:?}");
    wait_until("the takeover", || {
        cluster.ask("master2", &["jobs", "show", &orchestration]).text().contains("went on with it")
    });
    assert!(!cluster.logged().contains("then"));
    cluster.write("go", "");
    cluster.expect_whole("master2", &rollout, &WEB[1..]);
    let steps = cluster.ask("master3", &["jobs", "wait", &orchestration]).exits(0);
    assert_eq!(summary(&steps.json()["_master"]), "before:true job:true then:true");
    assert!(steps.state("_master", "job")["__jid__"].is_string());
    assert_eq!(cluster.logged(), "app-web2 app-web3 app-web4 before-kept step-web1 then-kept");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_frozen_owner_that_wakes_late_does_nothing_twice() {
    let tick = "schedule: {tick: {every: 2s, target: web4, function: test.ping}}";
    let cluster = Cluster::led_by_first(tick, &WEB, &[]);
    write_orchestration(&cluster);
    cluster.write_gated("app");
    let orchestration = orchestrate(&cluster, &["orch", "pillar={word: kept}"]);
    let rollout = cluster.submit(&["web[234]", "state.sls", "app", "--batch", "1"]);
    cluster.await_logged("app-web2 before-kept step-web1");
    let ticks = || {
        let jobs =
            cluster.ask("master2", &["jobs", "list", "--user", "schedule:tick", "--limit", "1000"]).exits(0).json();
        jobs.as_array().unwrap().len()
    };
    let due_times = || cluster.database.sql("SELECT after_us / 2000000 FROM schedules").parse::<usize>().unwrap();
    let (first_due, pid) = (due_times(), cluster.pid(MASTER));
    let first_ticks = ticks();
    signal(pid, "STOP");
    let frozen_ticks = ticks();

    cluster.write("go-app-web2", "").write("go-step-web1", "");
    cluster.ask("master2", &["jobs", "wait", &orchestration]).exits(0);
    wait_until("the schedule to be taken over", || ticks() > frozen_ticks + 1);
    wait_until("the next minion's turn", || cluster.logged().matches("app-").count() > 1);
    let before_waking = cluster.logged();
    signal(pid, "CONT");
    cluster.await_log(MASTER, "starting afresh");
    wait_until("it to be a member again", || {
        cluster.ask("master3", &["masters"]).json().as_array().unwrap().len() == 3
    });
    cluster.await_master(MASTER);
    assert_eq!(cluster.logged(), before_waking);

    cluster.write("go", "");
    cluster.expect_whole(MASTER, &rollout, &WEB[1..]);
    assert_eq!(cluster.logged(), "app-web2 app-web3 app-web4 before-kept step-web1 then-kept");
    assert!(ticks() - first_ticks <= due_times() - first_due, "a schedule started more jobs than it had times");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_master_that_freezes_inside_a_commit_holds_up_the_others_only_until_it_is_expelled() {
    let cluster = Cluster::spread("", &["a", "b"]);
    let lock = "BEGIN; UPDATE head SET tag = tag; SELECT pg_sleep(100)";
    let waiting_for = |what: &str| cluster.database.sql(&format!("SELECT pid FROM pg_stat_activity WHERE {what}"));
    std::thread::scope(|scope| {
        let holder = scope.spawn(|| cluster.database.sql(lock));
        let sleeper = wait_for("the lock to be held", || {
            Some(waiting_for("wait_event = 'PgSleep'")).filter(|pid| !pid.is_empty())
        });
        let _stuck = cluster.start_master_command(&["run", "a", "cmd.run", "echo ran >> @ROOT@/log"]);
        wait_until("the commit to wait", || !waiting_for("wait_event_type = 'Lock'").is_empty());
        signal(cluster.pid(MASTER), "STOP");
        cluster.database.sql(&format!("SELECT pg_cancel_backend({sleeper})"));
        assert!(holder.join().is_err());
        cluster.ask("master2", &["run", "b", "test.ping"]).exits(0);
        wait_until("it to be expelled", || cluster.ask("master3", &["masters"]).json().as_array().unwrap().len() == 2);
        signal(cluster.pid(MASTER), "CONT");
    });
    cluster.await_log(MASTER, "starting afresh");
    cluster.await_fleet("master2", &["a"]);
    cluster.ask("master2", &["run", "a", "test.ping"]).exits(0);
    cluster.ask("master2", &["jobs", "list"]).exits(0).never_says("cmd.run");
    assert_eq!(cluster.logged(), "");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn while_the_database_is_down_running_jobs_go_on_and_new_ones_are_refused() {
    let cluster = Cluster::spread("lost_after: 1s", &WEB);
    cluster.write_gated("app");
    let finished = |minion: &str| format!("{minion}/host/finished");
    let last = "last:\n  cmd.run:\n    - name: \"true\"";
    let touch = "last:\n  grains.present: [name: done, value: yes]\n";
    cluster.write(
        "states/app.sls",
        &cluster
            .read("states/app.sls")
            .replace(last, touch)
            .replace("; done\"", "; done; touch {{ grains.host_dir }}/finished\""),
    );
    let jid = cluster.submit(&["web[12]", "state.sls", "app"]);
    let rollout = cluster.submit(&["web[34]", "state.sls", "app", "--batch", "1"]);
    let watcher = cluster.start_master_command(&["jobs", "wait", &jid]);
    cluster.await_logged("app-web1 app-web2 app-web3");
    wait_until("the watcher to attach", || cluster.processes_with("jobs wait").len() == 1);
    cluster.run(&["*", "test.ping"]).exits(0);

    cluster.database.crash();
    for master in MASTERS {
        cluster
            .at(master, &["run", "*", "cmd.run", "echo refused >> @ROOT@/log"])
            .exits(4)
            .says("the database is down")
            .says("not started");
        cluster.await_log(master, "running jobs go on, and new ones are refused");
    }
    cluster.write("go", "");
    wait_until("the jobs to end", || WEB[..3].iter().all(|minion| cluster.exists(&finished(minion))));
    cluster.await_log("web2", "could not take a result, which is kept");
    cluster.stop("web2", "TERM");
    cluster.configure("web2", &cluster.knowing(&["master3"])).start("web2");
    cluster.await_log("web2", "connected to the master");
    cluster.call("web2", &["pillar.items"]).says("only for running jobs");

    cluster.database.start();
    watcher.finish().exits(0);
    cluster.expect_whole("master2", &jid, &WEB[..2]);
    cluster.expect_whole("master3", &rollout, &WEB[2..]);
    assert_eq!(cluster.logged(), "app-web1 app-web2 app-web3 app-web4");
    wait_until("its new master to be known", || cluster.holder(MASTER, "web2") == Some("master3"));
    wait_until("the grains that were set meanwhile", || {
        cluster.run(&["-G", "done:True", "test.ping"]).text().matches("true").count() == WEB.len()
    });
    assert!(MASTERS.iter().all(|master| !cluster.log(master).contains("afresh")));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_outage_between_two_heartbeats_also_gives_a_minion_time_to_show_at_another_master() {
    let cluster = Cluster::spread("lost_after: 2s", &WEB[..1]);
    cluster.write_gated("app");
    let jid = cluster.submit(&["web1", "state.sls", "app"]);
    cluster.await_logged("app-web1");
    let dropped = Instant::now();
    cluster.database.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name LIKE 'brine%'");
    cluster.stop("web1", "TERM");
    wait_until("it to be lost", || cluster.ask(MASTER, &["jobs", "show", &jid]).text().contains("went away"));
    assert!(dropped.elapsed() > Duration::from_secs(5), "it was lost without the time for recovery");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_time_limit_that_passes_during_an_outage_still_ends_the_job_of_a_step() {
    let cluster = Cluster::spread("", &["other", "web1"]);
    cluster.write_gated("step");
    cluster.write(
        "states/orch.sls",
        &format!(
            "job:\n  salt.state: [tgt: web1, sls: step, parallel: true]\n{}",
            command("local", &format!("echo local >> @ROOT@/log; {}", gate("never")), &[])
        ),
    );
    let jid = orchestrate(&cluster, &["orch", "--time-limit", "15s"]);
    cluster.await_logged("local step-web1");
    cluster.database.crash();
    wait_until("the time limit", || cluster.processes_with("/never").is_empty());
    cluster.database.start();
    wait_until("the step's job to be killed", || cluster.processes_with("go-step-web1").is_empty());
    wait_until("its ending", || cluster.ask(MASTER, &["jobs", "show", &jid]).text().contains("timed_out"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn minions_leave_a_master_that_alone_has_lost_the_database() {
    let cluster = Cluster::unstarted("");
    let link = cluster.path("socket");
    std::os::unix::fs::symlink(cluster.database.folder(), &link).unwrap();
    cluster.configure(MASTER, &format!("store: {}", Server::socket_url(&link))).start(MASTER);
    cluster.join("web1", &cluster.knowing(&MASTERS));
    cluster.start("master2");
    cluster.write_gated("app");
    let jid = cluster.submit(&["*", "state.sls", "app"]);
    cluster.await_logged("app-web1");

    std::fs::remove_file(&link).unwrap();
    cluster.database.sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE client_addr IS NULL AND application_name LIKE 'brine%'",
    );
    cluster.write("go", "");
    cluster.expect_whole("master2", &jid, &["web1"]);
    assert_eq!(cluster.holder("master2", "web1"), Some("master2"));
    std::os::unix::fs::symlink(cluster.database.folder(), &link).unwrap();
    wait_until("it to serve again", || cluster.run(&["*", "test.ping"]).code == Some(0));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_step_whose_guard_passed_while_its_master_was_frozen_does_not_run() {
    let cluster = Cluster::spread("", &[]);
    let guard = format!("onlyif: 'echo guard >> @ROOT@/log; {}'", gate("go"));
    cluster.write("states/orch.sls", &command("late", "echo late >> @ROOT@/log", &[&guard]));
    let jid = orchestrate(&cluster, &["orch"]);
    cluster.await_logged("guard");
    signal(cluster.pid(MASTER), "STOP");
    cluster.write("go", "");
    cluster.ask("master2", &["jobs", "wait", &jid]).exits(1).says("it is not run again");
    signal(cluster.pid(MASTER), "CONT");
    cluster.await_log(MASTER, "starting afresh");
    wait_until("its return", || cluster.log(MASTER).matches("listening on UDP").count() == 2);
    assert_eq!(cluster.logged(), "guard");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_command_that_had_begun_on_a_dead_master_is_not_run_again() {
    let cluster = Cluster::spread("", &[]);
    let steps = command("begun", &format!("echo begun >> @ROOT@/log; {}", gate("never")), &[])
        + &command("needs", "echo needs >> @ROOT@/log", &["require: [begun]"]);
    cluster.write("states/orch.sls", &steps);
    let jid = orchestrate(&cluster, &["orch"]);
    cluster.await_logged("begun");
    cluster.stop(MASTER, "TERM");
    let ended = cluster.ask("master2", &["jobs", "wait", &jid]).exits(1).says("it is not run again");
    assert_eq!(summary(&ended.json()["_master"]), "begun:false needs:false");
    assert_eq!(cluster.logged(), "begun");
}

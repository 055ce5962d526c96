//! A minion's own schedule, and its `startup_states`.

use brine_tests::{Fleet, MASTER, wait_for, wait_until};
use serde_json::Value;

use crate::support::{await_lines, command, gate};

fn jobs_of(fleet: &Fleet, user: &str) -> Vec<Value> {
    let user = format!("minion:web1/{user}");
    serde_json::from_value(
        fleet.master(&["jobs", "list", "--user", &user, "--limit", "1000", "--out", "json"]).exits(0).json(),
    )
    .unwrap()
}

fn ticks(fleet: &Fleet) -> usize {
    fleet.read("log").lines().count()
}

#[test]
fn a_scheduled_job_runs_while_the_master_is_away_and_each_run_is_recorded_once() {
    let fleet = Fleet::of(&[]);
    fleet.join("web1", "schedule: {tick: {function: cmd.run, args: ['echo x >> @ROOT@/log; echo done'], seconds: 1}}");
    wait_until("a recorded run", || !jobs_of(&fleet, "schedule").is_empty());
    fleet.stop(MASTER, "TERM");
    let before = ticks(&fleet);
    wait_until("runs without a master", || ticks(&fleet) >= before + 2);
    fleet.call("web1", &["--local", "schedule.disable_job", "tick"]).exits(0);
    fleet.start(MASTER);
    let jobs = wait_for("all runs", || {
        Some(jobs_of(&fleet, "schedule"))
            .filter(|jobs| jobs.len() == ticks(&fleet) && jobs.iter().all(|job| job["statuses"]["succeeded"] == 1))
    });
    assert!(jobs.iter().all(|job| job["cause"].as_str().unwrap().starts_with("the schedule `tick`")));
    assert_eq!(fleet.show(jobs[0]["jid"].as_str().unwrap(), "web1")["return"], "done");
}

#[test]
fn the_pillars_schedule_starts_with_a_real_run_and_reaches_neither_a_disk_nor_the_store() {
    let fleet = Fleet::of(&["web1"]);
    fleet.write("states/top.sls", "base: {'*': [a]}").write("states/a.sls", "a: test.nop");
    fleet.run(&["web1", "state.apply"]).exits(0);
    fleet.write("pillar/top.sls", "base: {'*': [p]}").write(
        "pillar/p.sls",
        "password: hunter2-zqx\nschedule: {tick: {function: cmd.run, args: ['echo x >> @ROOT@/log; echo hunter2-zqx'], cron: '* * * * * *'}}",
    );
    fleet.run(&["web1", "state.apply", "test=True"]).exits(0);
    fleet.run(&["web1", "schedule.run_job", "tick"]).exits(1).says("saltutil.refresh_pillar");
    fleet.run(&["web1", "state.apply"]).exits(0);
    let job = wait_for("a run", || jobs_of(&fleet, "schedule").pop());
    assert_eq!(fleet.wait(job["jid"].as_str().unwrap()).exits(0).json()["web1"], "**********");
    assert!(!fleet.stored().contains("hunter2-zqx"));
    assert_eq!(crate::support::files_with(&fleet.path("web1/data"), "hunter2-zqx"), Vec::<String>::new());

    fleet.write("pillar/p.sls", "schedule: {tick: {function: test.ping, minuts: 5}}");
    fleet.run(&["web1", "saltutil.refresh_pillar"]).exits(0);
    fleet.await_log("web1", "the closest option is `minutes`");
    fleet.run(&["web1", "schedule.list"]).exits(1).says("there is no option `minuts`");
    fleet.master(&["runner", "state.event", "salt/minion/web1/invalid", "after=0", "count=1"]).exits(0).says("minuts");
}

#[test]
fn a_state_keeps_a_job_in_the_schedule_which_does_not_overlap_itself() {
    let fleet = Fleet::of(&["web1"]);
    fleet.write("states/slow.sls", &command("slow", &format!("echo slow >> @ROOT@/log; {}", gate("go")), &[]));
    fleet.write("states/s.sls", "slow: {schedule.present: [function: state.sls, job_args: [slow], seconds: 1]}");
    let changes = |more: &[&str]| {
        fleet.run(&[&["web1", "state.apply", "s"], more].concat()).exits(0).state("web1", "slow")["changes"].to_string()
    };
    assert_eq!(changes(&["test=True"]), r#"{"slow":"added"}"#);
    assert!(!fleet.exists("web1/data/schedule.yaml"));
    assert_eq!(changes(&[]), r#"{"slow":"added"}"#);
    await_lines(&fleet, "log", &["slow"]);
    fleet.await_log("web1", "has not ended the last time");
    assert_eq!(jobs_of(&fleet, "schedule").len(), 1);
    assert_eq!(changes(&["concurrent=True"]), "{}");
    fleet.write("go", "");
    fleet.stop("web1", "TERM");
    fleet.start("web1");
    wait_until("a run after the restart", || ticks(&fleet) > 1);
    fleet.run(&["web1", "state.single", "schedule.absent", "slow"]).exits(0).says("removed");
    assert_eq!(fleet.run(&["web1", "schedule.list", "return_yaml=False"]).exits(0).json()["web1"].to_string(), "{}");
}

#[test]
fn startup_states_run_once_for_each_start_of_the_daemon_even_if_the_master_comes_later() {
    let fleet = Fleet::unstarted();
    fleet.write("states/a.sls", &command("a", "echo a >> @ROOT@/log", &[]));
    fleet.add_minion("web1", "startup_states: sls\nsls_list: [a]\nstartup_splay: 100ms");
    fleet.start(MASTER);
    await_lines(&fleet, "log", &["a"]);
    fleet.stop(MASTER, "TERM");
    fleet.start(MASTER);
    fleet.await_connected("web1", true);
    fleet.run(&["web1", "state.single", "test.nop", "after"]).exits(0);
    let jobs = jobs_of(&fleet, "startup_states");
    assert_eq!((jobs.len(), &jobs[0]["cause"]), (1, &"`startup_states`".into()));
}

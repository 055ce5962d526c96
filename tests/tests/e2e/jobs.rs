//! Background jobs, and what an operator can see of one that is running.

use brine_tests::{Background, Fleet, MASTER, signal, wait_until};
use serde_json::{Value, json};

use crate::support::{command, gate, gated_run, summary};

#[test]
fn an_async_job_shows_what_it_is_doing_and_can_be_waited_for() {
    let fleet = Fleet::of(&["m"]);
    fleet.write("states/app.sls", &gated_run());
    let submitted = fleet.run(&["*", "state.apply", "app", "--async"]).exits(0).json();
    assert_eq!(submitted["minions"], json!(["m"]));
    let jid = submitted["jid"].as_str().unwrap();

    let entry = fleet.await_entry(jid, "m", "output", |entry| {
        entry["running"][0]["output"] == "waiting\n" && entry["return"] != json!({}) && !entry["return"].is_null()
    });
    let running = &entry["running"][0];
    assert_eq!(
        (&entry["status"], &entry["phase"], &running["id"]),
        (&json!("running"), &json!("states"), &json!("held"))
    );
    assert_eq!(summary(&entry["return"]), "before:true");
    assert!(running["elapsed_ms"].is_u64() && running["command"].as_str().unwrap().contains("echo waiting"));
    assert!(fleet.processes_with("echo waiting").iter().any(|process| running["pid"] == process.pid));
    fleet
        .master(&["jobs", "show", jid])
        .exits(0)
        .says("Running: held (cmd.run)")
        .says("Command (pid ")
        .says("| waiting");

    let impatient =
        fleet.master(&["jobs", "wait", jid, "-t", "100ms", "--out", "json"]).exits(3).says("The job goes on");
    assert_eq!(impatient.json()["m"]["status"], "running");
    fleet.write("go", "");
    assert_eq!(summary(&fleet.wait(jid).exits(0).json()["m"]), "before:true held:true after:true");
    fleet.wait(&fleet.submit(&["m", "cmd.run", "false"])).exits(1);
}

#[test]
fn a_command_in_a_template_is_shown_with_its_file() {
    let fleet = Fleet::of(&["m"]);
    fleet.write("states/app.sls", &format!("{{% do salt['cmd.shell']('{}') %}}\na: test.nop\n", gate("go")));
    let jid = fleet.submit(&["m", "state.apply", "app"]);
    let entry = fleet.await_entry(&jid, "m", "a command", |entry| entry["running"][0]["pid"].is_u64());
    assert_eq!((&entry["phase"], &entry["phase_detail"]), (&json!("render"), &json!("app.sls")));
}

#[test]
fn jobs_are_listed_newest_first_and_filtered() {
    let fleet = Fleet::of(&["a", "b"]);
    let jids = [["a", "test.echo", "x"], ["b", "cmd.run", "exit 1"], ["*", "cmd.run", "exit 0"]]
        .map(|call| fleet.submit(&call));
    jids.iter().for_each(|jid| drop(fleet.wait(jid)));
    let listed = |filter: &[&str]| -> Vec<usize> {
        let jobs = fleet.master(&[&["jobs", "list", "--out", "json"], filter].concat()).exits(0).json();
        jobs.as_array().unwrap().iter().map(|job| jids.iter().position(|jid| job["jid"] == **jid).unwrap()).collect()
    };
    assert_eq!(listed(&["--since", "1h"]), [2, 1, 0]);
    assert_eq!(listed(&["--function", "cmd.*"]), [2, 1]);
    assert_eq!(listed(&["--minion", "a"]), [2, 0]);
    assert_eq!(listed(&["--status", "failed"]), [1]);
    assert_eq!(listed(&["--before", &jids[2], "--limit", "1"]), [1]);
    assert!(listed(&["--user", "no such user"]).is_empty() && listed(&["--since", "0"]).is_empty());
    fleet.master(&["jobs", "list"]).says("2 succeeded").says("cmd.run exit 1");
}

#[test]
fn ctrl_c_leaves_the_job_running_and_says_how_to_return_to_it() {
    let fleet = Fleet::of(&["m"]);
    fleet.write("states/app.sls", &gated_run());
    let waiting = fleet.start_master_command(&["run", "m", "state.apply", "app", "--follow"]);
    wait_until("the followed output", || waiting.stderr_so_far().contains("m [held] waiting\n"));
    signal(waiting.pid(), "INT");
    let reply = waiting.finish().exits(3);
    let jid = fleet.master(&["jobs", "list", "--out", "json"]).json()[0]["jid"].as_str().unwrap().to_owned();
    reply.says(&format!("master jobs wait {jid}"));
    fleet.write("go", "");
    fleet.wait(&jid).exits(0);
}

#[test]
fn output_can_be_followed_from_the_middle_of_a_job_to_its_last_line() {
    let fleet = Fleet::of(&["m"]);
    let jid = fleet.submit(&["m", "cmd.run", "until test -e @ROOT@/go; do echo tick; sleep 0.1; done; printf end"]);
    fleet.await_status(&jid, "m", "running");
    let following = fleet.start_master_command(&["jobs", "wait", &jid, "--follow"]);
    wait_until("a tick", || following.stderr_so_far().contains("m [cmd.run] tick\n"));
    fleet.write("go", "");
    assert!(following.finish().exits(0).stderr.ends_with("m [cmd.run] end\n"));
}

#[test]
fn a_quiet_state_is_called_out_in_plain_lines_and_on_a_terminal() {
    let fleet = Fleet::of(&["m"]);
    fleet.write("states/app.sls", &gated_run());
    let piped = fleet.start_master_command(&["run", "m", "state.apply", "app", "--quiet-after", "300ms"]);
    wait_until("the call-out", || piped.stderr_so_far().contains("QUIET for"));

    let mut command = fleet.command("master", MASTER, &["jobs", "wait", "last", "--quiet-after", "300ms"]);
    command.env("TERM", "xterm").env_remove("NO_COLOR");
    let terminal = brine_tests::Terminal::start(command);
    for expected in ["0/1 minions done, 1/3 states done", "m: held (cmd.run)", "QUIET for"] {
        wait_until(expected, || terminal.screen().contains(expected));
    }
    fleet.write("go", "");
    wait_until("a coloured result", || terminal.screen().contains("\x1b[32mm:"));
    piped.finish().exits(0).says("m: held (cmd.run)").never_says("\x1b");
}

#[test]
fn state_runs_queue_in_order_while_other_jobs_get_through() {
    let fleet = Fleet::of(&["m"]);
    fleet.write("states/hold.sls", &command("hold", &gate("go"), &[]));
    fleet.write("states/note.sls", &command("note", "echo {{ pillar.n }} >> @ROOT@/log", &[]));
    let holder = fleet.submit(&["m", "state.apply", "hold"]);
    let queued = ["1", "2", "3"].map(|n| fleet.submit(&["m", "state.apply", "note", &format!("pillar={{n: {n}}}")]));
    let entry = fleet.await_entry(&queued[2], "m", "its place", |entry| entry["phase_detail"].is_string());
    assert_eq!(
        (&entry["status"], &entry["phase_detail"]),
        (&json!("queued"), &format!("behind job {holder} and 2 more").into())
    );
    let call = Background::start(fleet.command("minion", "m", &["call", "state.apply", "note", "pillar={n: call}"]));
    wait_until("the call to queue", || call.stderr_so_far().contains("behind job"));

    fleet.run(&["m", "test.ping"]).exits(0);
    fleet.run(&["m", "cmd.run", "exit 0"]).exits(0);
    fleet.run(&["m", "state.apply", "note", "queue=False"]).exits(1).says(&holder);
    fleet.call("m", &["state.apply", "note", "queue=False"]).exits(1).says(&holder);
    fleet.run(&["m", "state.apply", "note", "concurrent=True", "pillar={n: concurrent}"]).exits(0);
    fleet.master(&["jobs", "kill", &queued[1]]).exits(0);
    fleet.await_status(&queued[1], "m", "killed");

    fleet.write("go", "");
    call.finish().exits(0);
    assert_eq!(fleet.read("log"), "concurrent\n1\n3\ncall\n");
}

#[test]
fn concurrent_runs_still_take_turns_with_a_resource() {
    let fleet = Fleet::of(&["m"]);
    let managed = |contents: &str, more: &str| {
        format!("f:\n  file.managed:\n    - name: @ROOT@/shared\n    - contents: {contents}\n{more}")
    };
    fleet.write("check.sh", &gate("go")).write("states/second.sls", &managed("second", ""));
    fleet.write("states/first.sls", &managed("first", "    - check_cmd: sh @ROOT@/check.sh\n"));
    let first = fleet.submit(&["m", "state.apply", "first"]);
    fleet.await_entry(&first, "m", "its check", |entry| entry["running"][0]["pid"].is_u64());
    let second = fleet.submit(&["m", "state.apply", "second", "concurrent=True"]);
    let waits =
        |entry: &Value| entry["running"][0]["waiting_for"].as_str().is_some_and(|reason| reason.contains("/shared"));
    fleet.await_entry(&second, "m", "the lock", waits);
    fleet.write("go", "");
    fleet.wait(&second).exits(0);
    assert_eq!(fleet.read("shared"), "second\n");
}

#[test]
fn a_state_run_that_a_state_starts_is_refused_rather_than_left_to_wait_for_ever() {
    let fleet = Fleet::of(&["m"]);
    let inner = format!("{} -c @ROOT@/m call state.apply inner", brine_tests::binary("minion").display());
    fleet.write("states/inner.sls", "a: test.nop\n").write("states/outer.sls", &command("outer", &inner, &[]));
    fleet.run(&["m", "state.apply", "outer"]).exits(1).says("would wait for it for ever");
}

#[test]
fn the_store_and_the_journal_clean_themselves_by_age_and_by_size() {
    for (master, minion, survivors) in
        [("keep_jobs: 1s", "keep_jobs: 1s", 0), ("max_store_size: 1MiB", "max_journal_size: 1MiB", 1)]
    {
        let fleet = Fleet::configured(master, &[]);
        fleet.join("m", minion);
        let held = fleet.submit(&["m", "cmd.run", &gate("go")]);
        for _ in 0..3 {
            fleet.run(&["m", "cmd.run", "yes | head -c 600000"]).exits(0);
        }
        let stored = || fleet.master(&["jobs", "list", "--out", "json"]).json().as_array().unwrap().len();
        wait_until("the store to shrink", || stored() == survivors + 1);
        wait_until("the journal to shrink", || {
            fleet.path("m/data/journal/done").read_dir().unwrap().count() == survivors
        });
        assert_eq!(fleet.show(&held, "m")["status"], "running");
    }
}

//! `-t` ends every wait of both command lines. Each of these would otherwise outlast the harness's patience.

use brine_tests::{Background, Fleet, MASTER, Reply, signal, wait_until};

use crate::support::{command, gate, gated_run};

fn named_job(reply: &Reply) -> String {
    let is_id = |word: &&str| word.len() == 20 && word.bytes().all(|byte| byte.is_ascii_digit());
    reply.stderr.split_whitespace().find(is_id).unwrap_or_else(|| panic!("no job is named: {reply:?}")).to_owned()
}

#[test]
fn a_stopped_master_is_given_up_on_and_each_job_that_may_yet_run_is_named() {
    let fleet = Fleet::on_sqlite(&["m"]);
    let held = fleet.submit(&["m", "cmd.run", &gate("go")]);
    signal(fleet.pid(MASTER), "STOP");
    let start = |arguments: &[&str]| fleet.start_master_command(&[arguments, &["-t", "1s"]].concat());
    let runs = ["a", "b", "c"].map(|word| (word, start(&["run", "m", "test.echo", word])));
    let large = format!("'{}'", "x".repeat(120_000));
    let unread = start(&["run", "m", "test.arg", &large, &large, &large, &large, &large]);
    let others = [
        &["minions"][..],
        &["key", "list"],
        &["jobs", "wait", &held],
        &["jobs", "show", &held],
        &["events"],
        &["audit"],
    ];
    for other in others.map(start) {
        other.finish().exits(4).says("has not answered");
    }
    unread.finish().exits(4).says("will not carry it out");
    let named = runs.map(|(word, run)| (word, named_job(&run.finish().exits(4).says("may yet run"))));

    let interrupted = fleet.start_master_command(&["run", "m", "test.echo", "d"]);
    // Its second thread is the one that hears signals.
    wait_until("the command to wait", || {
        std::fs::read_to_string(format!("/proc/{}/status", interrupted.pid())).unwrap().contains("Threads:\t2")
    });
    signal(interrupted.pid(), "INT");
    named_job(&interrupted.finish().exits(3).says("may yet run"));

    signal(fleet.pid(MASTER), "CONT");
    for (word, jid) in named {
        wait_until("the job to be stored", || fleet.master(&["jobs", "show", &jid]).code == Some(0));
        assert_eq!(fleet.wait(&jid).exits(0).json()["m"], word);
    }
}

#[test]
fn a_master_that_stops_during_a_wait_is_given_up_on() {
    let fleet = Fleet::on_sqlite(&["m"]);
    fleet.master(&["events", "--count", "1000", "-t", "500ms"]).exits(3);
    let run =
        fleet.start_master_command(&["run", "m", "cmd.run", &format!("touch @ROOT@/held; {}", gate("go")), "-t", "4s"]);
    wait_until("the job", || fleet.exists("held"));
    signal(fleet.pid(MASTER), "STOP");
    let reply = run.finish();
    signal(fleet.pid(MASTER), "CONT");
    assert_eq!(fleet.show(&named_job(&reply), "m")["status"], "running");
}

#[test]
fn a_question_that_nobody_answers_ends() {
    let fleet = Fleet::of(&["m"]);
    let mut delete = fleet.command("master", MASTER, &["key", "delete", "m", "-t", "1s"]);
    delete.stdin(std::process::Stdio::piped());
    Background::start(delete).finish().exits(2).says("nothing was changed");
}

#[test]
fn a_call_stops_waiting_for_its_turn_and_for_a_stopped_master() {
    let fleet = Fleet::on_sqlite(&["m"]);
    fleet
        .write("states/app.sls", &(gated_run() + "deploy/done: event.send"))
        .write("states/other.sls", &command("x", "true", &[]));
    let first = Background::start(fleet.command("minion", "m", &["call", "state.apply", "app", "-t", "8s"]));
    wait_until("the first run", || fleet.read("log") == "before\nheld\n");
    fleet
        .call("m", &["--file-root", "states", "state.apply", "other", "-t", "300ms"])
        .exits(1)
        .says("is still in progress");
    signal(fleet.pid(MASTER), "STOP");
    fleet.write("go", "");
    fleet.call("m", &["test.ping", "-t", "300ms"]).exits(4).says("has not answered for 300");
    Background::start(fleet.command("minion", "m", &["doctor", "-t", "300ms"]))
        .finish()
        .exits(4)
        .says("has not finished within");
    first.finish().exits(4).says("the master has not answered");
    signal(fleet.pid(MASTER), "CONT");
}

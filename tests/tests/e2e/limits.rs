//! Time limits, kills, and commands that misbehave.

use brine_tests::{Fleet, Local, PATIENCE, Scratch, signal, wait_until};
use serde_json::json;

use crate::support::{command, gate, is_root, summary};

/// Children that hide as well as they can: in a session of their own, orphaned, and deaf to TERM.
const STUBBORN_TREE: &str =
    "(setsid sh -c 'trap \"\" TERM; sleep 9001' &); nohup sleep 9002 & touch @ROOT@/started; sleep 9003";

fn stubborn_run() -> String {
    command("daemon", "setsid sleep 777 &", &[])
        + &command("stuck", STUBBORN_TREE, &[])
        + &command("never", "true", &[])
}

#[track_caller]
fn assert_only_the_daemon_lives(scratch: &Scratch) {
    assert_eq!(scratch.processes_with("sleep 900"), []);
    assert_eq!(scratch.processes_with("sleep 777").len(), 1, "a daemon that a finished command started lives on");
}

#[test]
fn a_kill_ends_the_whole_tree_on_the_chosen_minions_and_keeps_the_results() {
    let fleet = Fleet::of(&["a", "b"]);
    let sls = format!(
        "{{% if grains.id == 'a' %}}\n{}{{% else %}}\n{}{{% endif %}}",
        stubborn_run(),
        command("other", &gate("go"), &[])
    );
    fleet.write("states/app.sls", &sls);
    let jid = fleet.submit(&["*", "state.apply", "app"]);
    wait_until("the tree", || fleet.processes_with("sleep 900").len() >= 4);
    assert_eq!(fleet.master(&["jobs", "kill", &jid, "a", "--out", "json"]).exits(0).json()["minions"], json!(["a"]));
    assert_eq!(summary(&fleet.await_status(&jid, "a", "killed")["return"]), "daemon:true stuck:false");
    assert_only_the_daemon_lives(&fleet);

    fleet.await_status(&jid, "b", "running");
    fleet.master(&["jobs", "kill", &jid]).exits(0);
    fleet.wait(&jid).exits(1);
    assert_eq!(fleet.show(&jid, "b")["status"], "killed");
    fleet.master(&["jobs", "kill", &jid]).exits(0).says("already ended");
}

#[test]
fn a_time_limit_ends_the_whole_tree_for_an_ordinary_user() {
    let fleet = Fleet::of(&[]);
    fleet.define_minion("m", "").write("states/app.sls", &stubborn_run());
    fleet.start_as(
        "m",
        if is_root() {
            fleet.command_as_nobody("minion", "m", &["serve"])
        } else {
            fleet.command("minion", "m", &["serve"])
        },
    );
    fleet.await_connected("m", true);
    let line =
        fleet.master(&["run", "m", "state.apply", "app", "--time-limit", "4s", "--out", "jsonl"]).exits(1).json();
    assert_eq!((&line["status"], summary(&line["return"])), (&json!("timed_out"), "daemon:true stuck:false".into()));
    assert_only_the_daemon_lives(&fleet);
}

#[test]
fn a_command_gets_term_before_kill() {
    let minion = Local::new();
    minion
        .call(&["cmd.run", "trap 'echo tidied; exit' TERM; sleep 9001 & wait", "--time-limit", "2s"])
        .exits(1)
        .says("tidied")
        .says("timed_out");
}

#[test]
fn a_states_timeout_fails_that_state_alone() {
    let minion = Local::new();
    let guarded = format!("guarded:\n  test.nop:\n    - timeout: 1\n    - unless: {}\n", json!(STUBBORN_TREE));
    let sls = command("daemon", "setsid sleep 777 &", &[])
        + &command("own", STUBBORN_TREE, &["timeout: 1", "parallel: true"])
        + &guarded;
    let reply = minion.apply(&(sls + "next: test.nop\n")).exits(1).says("timed out after 1");
    assert_eq!(summary(&reply.json()["local"]), "daemon:true own:false guarded:false next:true");
    assert_only_the_daemon_lives(&minion);
}

#[test]
fn limits_can_be_configured_on_either_side() {
    let fleet = Fleet::configured("time_limit: 500ms", &["m"]);
    fleet.run(&["m", "cmd.run", "sleep 9001"]).exits(1).says("time limit of 500 ms");
    fleet.run(&["m", "cmd.run", "sleep 0.7", "--time-limit", "0"]).exits(0);

    let minion = Local::new();
    minion.configure("time_limit: 500ms").call(&["cmd.run", "sleep 9001"]).exits(1).says("timed_out");
    let sls = command("default", "sleep 9001", &[]) + &command("own", "sleep 0.7", &["timeout: 600"]);
    assert_eq!(
        summary(&minion.configure("state_timeout: 500ms").apply(&sls).json()["local"]),
        "default:false own:true"
    );
}

#[test]
fn work_that_is_blocked_in_the_kernel_is_abandoned() {
    let minion = Local::new();
    // Opening a pipe that nobody reads blocks as a dead network mount does.
    minion.write("config/data/.keep", "");
    rustix::fs::mkfifoat(rustix::fs::CWD, minion.path("config/data/resources.lock"), 0o600.into()).unwrap();
    let blocked = "a:\n  file.absent:\n    - name: '@ROOT@/a'\n";
    minion.write("states/limited.sls", blocked);
    let limited = minion.start(&["state.apply", "limited", "concurrent=True", "--time-limit", "3s", "--out", "jsonl"]);
    let reply = minion.apply(&format!("{blocked}    - timeout: 0.2\nb: test.nop\n")).exits(1).says("abandoned");
    assert_eq!(summary(&reply.json()["local"]), "a:false b:true");
    let line = limited.finish().exits(1).says("abandoned").json();
    assert_eq!((&line["status"], summary(&line["return"])), (&json!("timed_out"), "a:false".into()));
}

#[test]
fn a_worker_that_is_frozen_can_still_be_killed() {
    let fleet = Fleet::of(&["m"]);
    let jid = fleet.submit(&["m", "cmd.run", "sleep 9001"]);
    fleet.await_entry(&jid, "m", "its command", |entry| entry["running"][0]["pid"].is_u64());
    signal(fleet.processes_with("brine-worker")[0].pid, "STOP");
    fleet.master(&["jobs", "kill", &jid]).exits(0);
    fleet.await_status(&jid, "m", "killed");
    wait_until("the command to end", || fleet.processes_with("sleep 9001").is_empty());
}

#[test]
fn a_command_ends_with_its_process_and_its_daemon_may_go_on_writing() {
    let fleet = Fleet::of(&["m"]);
    assert_eq!(fleet.run(&["m", "cmd.run", "sleep 9001 & echo hi"]).exits(0).json(), json!({"m": "hi"}));
    assert_eq!(fleet.processes_with("sleep 9001").len(), 1);
    fleet.run(&["m", "cmd.run", &format!("({}; seq 100000 && touch @ROOT@/survived) &", gate("go"))]).exits(0);
    wait_until("the workers to end", || fleet.processes_with("brine-worker").is_empty());
    fleet.write("go", "");
    wait_until("the daemon to outlive its output", || fleet.exists("survived"));
}

#[test]
fn a_command_has_no_input_and_no_terminal() {
    let minion = Local::new();
    let command = minion.command(
        "minion",
        "config",
        &["call", "--local", "cmd.run", "cat; (: < /dev/tty) 2>/dev/null || echo no-$((1+1))"],
    );
    let terminal = brine_tests::Terminal::start(command);
    wait_until("the command to end", || terminal.screen().contains("no-2"));
}

#[test]
fn a_flood_on_both_pipes_is_cut_and_marked_in_bounded_memory() {
    let fleet = Fleet::of(&["m"]);
    let flood = "yes out | head -c 300M & yes err | head -c 300M >&2; wait; echo; grep VmHWM /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/status";
    let returned = fleet.run(&["m", "cmd.run_all", flood]).exits(0).json()["m"].take();
    for stream in ["stdout", "stderr"].map(|name| returned[name].as_str().unwrap()) {
        assert!(stream.len() < (4 << 20) + 200 && stream.contains("[output truncated: "));
    }
    let peak_kib: u64 = returned["stdout"].as_str().unwrap().split_whitespace().nth_back(1).unwrap().parse().unwrap();
    assert!(peak_kib < 150 << 10, "the worker grew to {peak_kib} KiB");
}

#[test]
fn raw_output_is_byte_exact_and_json_stays_valid() {
    let fleet = Fleet::of(&["m"]);
    let content: Vec<u8> = b" \n".iter().copied().chain((0..=255).cycle().take(300_000)).chain(*b"\r\n \n\n").collect();
    fleet.write_bytes("binary", &content);
    assert!(fleet.master(&["run", "m", "cmd.run", "cat @ROOT@/binary", "--out", "raw"]).exits(0).stdout == content);
    assert!(fleet.master(&["jobs", "wait", "last", "--out", "raw"]).exits(0).stdout == content);
    assert!(fleet.wait("last").json()["m"].as_str().unwrap().contains('\u{fffd}'));
    assert_eq!(fleet.master(&["run", "m", "cmd.run", "printf x", "--out", "raw"]).stdout, b"x");
}

#[test]
fn ten_thousand_commands_start_sixty_four_at_a_time() {
    let minion = Local::new();
    minion.write("states/app.sls", "{% for n in range(10000) %}\nc{{ n }}:\n  cmd.run: [name: 'exit 0', shell: /bin/sh, parallel: true]\n{% endfor %}");
    // So many commands can take minutes on a busy machine.
    let run = minion.start(&["--out", "json", "state.apply", "app", "max_parallel=64"]);
    let reply = run.finish_within(2 * PATIENCE).exits(0);
    assert_eq!(reply.states("local").iter().filter(|state| state["changes"]["retcode"] == 0).count(), 10_000);
}

#[test]
fn every_state_of_a_large_file_may_require_another_large_file() {
    let local = Local::new();
    // A link for each pair would be over the limit.
    let each = |state: &str| format!("{{% for n in range(3200) %}}\n{state}\n{{% endfor %}}\n");
    local.write(
        "states/base.sls",
        &(each("base{{ n }}: test.nop") + "last: {test.succeed_with_changes: [order: last]}"),
    );
    local.write("states/broken.sls", "fine: test.nop\nfaulty: test.fail_without_changes");
    let app = each("app{{ n }}: {test.nop: [require: [sls: base]]}");
    local.write(
        "states/app.sls",
        &format!("include: [base, broken]\n{app}held: {{test.nop: [require: [sls: broken]]}}"),
    );
    let reply = local.call(&["state.apply", "app", "parallel=auto"]).exits(1);
    let states = reply.states("local");
    let number = |id: &str| states.iter().find(|state| state["__id__"] == id).unwrap()["__run_num__"].as_u64();
    assert!(number("last") < number("app0"));
    assert_eq!((states.len(), states.iter().filter(|state| state["result"] == false).count()), (6404, 2));
    reply.says("One or more requisite failed: broken.faulty");
}

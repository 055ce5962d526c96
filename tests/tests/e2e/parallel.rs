//! `parallel: true` changes when a state may start, and nothing else.

use std::os::unix::fs::MetadataExt;

use brine_tests::{Fleet, Local, wait_until};
use serde_json::json;

use crate::support::{command, gate, summary};

#[test]
fn ten_parallel_states_on_each_of_three_minions_all_overlap() {
    let fleet = Fleet::of(&["a", "b", "c"]);
    let meet = "touch @ROOT@/met/{{ grains.id }}{{ n }}; for i in $(seq 600); do set -- @ROOT@/met/*; test $# = 30 && exit; sleep 0.1; done; exit 1";
    fleet.write("met/.keep", "");
    fleet.write(
        "states/app.sls",
        &format!("{{% for n in range(10) %}}\n{}{{% endfor %}}", command("meet{{ n }}", meet, &["parallel: true"])),
    );
    let reply = fleet.run(&["*", "state.sls", "app"]).exits(0);
    assert_eq!(["a", "b", "c"].map(|minion| reply.states(minion).len()), [10; 3]);
}

/// Applies the same states one by one and in parallel, and requires the same of both.
fn both_ways(sls: &str, expected: &str, check: impl Fn(&Local, &brine_tests::Reply)) {
    for parallel in ["false", "true"] {
        let minion = Local::new();
        let reply = minion.apply(&sls.replace("PARALLEL", &format!("parallel: {parallel}")));
        let mut seen: Vec<String> = summary(&reply.json()["local"]).split(' ').map(str::to_owned).collect();
        seen.sort();
        assert_eq!(seen.join(" "), expected, "parallel: {parallel}: {reply:?}");
        check(&minion, &reply);
    }
}

#[test]
fn a_failure_blocks_dependants() {
    let sls = command("a", "sleep 0.2; exit 1", &["PARALLEL"])
        + &command("b", "touch @ROOT@/b", &["PARALLEL", "require: [a]"])
        + &command("c", "touch @ROOT@/c", &["require: [b]"])
        + &command("d", "true", &["PARALLEL", "onfail: [a]"]);
    both_ways(&sls, "a:false b:false c:false d:true", |minion, _| assert!(!minion.exists("b") && !minion.exists("c")));
}

#[test]
fn watch_runs_a_command_once() {
    let sls = command("a", "true", &["PARALLEL"])
        + &command("b", "echo b >> @ROOT@/b", &["PARALLEL", "watch: [a]"])
        + &command("c", "echo c >> @ROOT@/c", &["PARALLEL", "watch: [a]"]).replace("cmd.run", "cmd.wait");
    both_ways(&sls, "a:true b:true c:true", |minion, _| assert_eq!(minion.read("b") + &minion.read("c"), "b\nc\n"));
}

#[test]
fn retry_repeats_and_its_pauses_count_in_the_duration() {
    let sls = command(
        "a",
        "echo x >> @ROOT@/a; test $(wc -l < @ROOT@/a) = 3",
        &["PARALLEL", "retry: {attempts: 5, interval: 0.1}", "onlyif: sleep 0.1"],
    );
    both_ways(&(sls + "b: test.nop\n"), "a:true b:true", |minion, reply| {
        assert_eq!(minion.read("a"), "x\nx\nx\n");
        assert!(reply.state("local", "a")["duration"].as_f64().unwrap() >= 500.0, "three guards and two pauses");
    });
}

#[test]
fn check_cmd_decides() {
    let sls = command("a", "true", &["PARALLEL", "check_cmd: ['false']"])
        + &command("b", "false", &["PARALLEL", "check_cmd: ['true']"]);
    both_ways(&sls, "a:false b:true", |_, reply| assert_eq!(reply.code, Some(1)));
}

#[test]
fn each_state_has_its_own_umask() {
    let sls = command("a", "touch @ROOT@/a", &["PARALLEL", "umask: '077'"])
        + "b:\n  file.managed: [name: '@ROOT@/b', contents: x, umask: '027', PARALLEL]\n"
        + &command("c", "touch @ROOT@/c", &["PARALLEL"]);
    both_ways(&sls, "a:true b:true c:true", |minion, _| {
        assert_eq!(
            ["a", "b", "c"].map(|name| minion.path(name).metadata().unwrap().mode() & 0o777),
            [0o600, 0o640, 0o644]
        );
    });
}

#[test]
fn failhard_starts_nothing_more() {
    let sls = command("a", "false", &["PARALLEL", "failhard: true"])
        + &command("b", "true", &["onfail: [a]"])
        + "c: test.nop\n";
    both_ways(&sls, "a:false", |_, reply| assert_eq!(reply.code, Some(1)));
}

#[test]
fn no_log_hides_the_command_and_its_output() {
    let sls = command("a", "echo hunter2", &["PARALLEL", "no_log: true"]) + "b: test.nop\n";
    both_ways(&sls, "a:true b:true", |_, reply| {
        assert!(!reply.text().contains("hunter2"));
        assert_ne!(reply.state("local", "a")["changes"], json!({}));
    });
}

#[test]
fn a_parallel_state_waits_for_earlier_serial_ones_and_holds_up_only_its_dependants() {
    let minion = Local::new();
    let sls = command("first", "sleep 0.2; touch @ROOT@/first", &[])
        + &command("held", &format!("test -e @ROOT@/first && {}", gate("go")), &["parallel: true"])
        + &command("dependant", "touch @ROOT@/dependant", &["parallel: true", "require: [held]"])
        + &command("last", "touch @ROOT@/last", &[]);
    minion.write("states/app.sls", &sls);
    let running = minion.start(&["state.apply", "app"]);
    wait_until("the last state", || minion.exists("last"));
    assert!(!minion.exists("dependant"));
    minion.write("go", "");
    running.finish().exits(0);
}

#[test]
fn parallel_edits_of_one_file_lose_nothing() {
    let minion = Local::new();
    minion.write("shared", "");
    minion.apply("{% for n in range(40) %}\nline{{ n }}:\n  file.append: [name: '@ROOT@/shared', text: 'line {{ n }};', parallel: true]\n{% endfor %}").exits(0);
    assert_eq!(minion.read("shared").lines().count(), 40);
}

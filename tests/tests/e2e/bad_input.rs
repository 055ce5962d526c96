//! Each mistake gets its cause and its place, a non-zero exit, and no change to the host.

use brine_tests::{Background, Fleet, Local, MASTER};

use crate::support::command;

#[test]
fn a_fault_in_the_tree_is_located_and_stops_the_run_before_any_change() {
    let fleet = Fleet::of(&["m"]);
    let marker = command("marker", "touch @ROOT@/marker", &[]);
    for (fault, cause, place) in [
        ("a:\n  test.nop:\n    - name: [unclosed\n", "YAML", "app.sls:"),
        ("a: {{ missing.thing }}\n", "missing", "app.sls:4"),
        ("{% if true %}\n", "end", "app.sls:"),
        ("a:\n  test.nop:\n    - require:\n      - test: nowhere\n", "nowhere", "app.sls:"),
        ("a:\n  test.nop: [require: [b]]\nb:\n  test.nop: [require: [a]]\n", "`b`", "app.sls:"),
        ("include: [absent]\n", "absent", "app.sls:4"),
    ] {
        fleet.write("states/app.sls", &(marker.clone() + fault));
        let errors =
            fleet.run(&["m", "state.apply", "app"]).exits(1).says(cause).says(place).never_says("panic").json();
        assert!(errors["m"].is_array(), "{errors}");
    }
    fleet
        .write("states/app.sls", &marker)
        .write("pillar/top.sls", "base: {m: [bad]}")
        .write("pillar/bad.sls", "a: hunter2\nb: {{ oops }}\n");
    fleet.run(&["m", "state.apply", "app"]).exits(1).says("bad.sls:2").says("oops");
    fleet.call("m", &["state.apply", "app"]).exits(1).says("bad.sls:2").never_says("hunter2");
    assert!(!fleet.exists("marker"));
}

#[test]
fn an_unknown_function_or_a_bad_argument_fails_only_its_own_state() {
    let reply = Local::new().apply("a: file.manged\nb:\n  test.nop: [umask: 99]\nc: test.nop\n").exits(1);
    assert_eq!(crate::support::summary(&reply.json()["local"]), "a:false b:false c:true");
    reply.says("closest function is `file.managed`").says("three octal digits");
}

#[test]
fn a_mistake_in_the_configuration_is_located() {
    let fleet = Fleet::unstarted();
    for (settings, cause) in [
        ("# ports\nprot: 1\n", "test.yaml:2:1)\nhint: the closest setting is `port`"),
        ("port: 99999\n", "test.yaml:1:7"),
        ("\nauto_accept: perhaps\n", "neither true nor false"),
        ("lost_after: soon\n", "not a duration"),
        ("port: [1\n", "test.yaml:"),
        ("port: 1\nport: 2\n", "test.yaml:2"),
        ("- port\n", "expected `key: value`"),
        ("nodegroups: {a: 'N@a'}\n", "includes itself"),
        ("pillar_roots: {base: [../states]}\n", "every minion could read"),
    ] {
        fleet.configure(MASTER, settings).master(&["serve"]).exits(2).says(cause);
    }
    Background::start(fleet.command("master", "absent", &["minions"])).finish().exits(2).says("does not exist");
    fleet.define_minion("m", "id: ../etc").call("m", &["--local", "test.ping"]).exits(2).says("not a valid minion id");
}

#[test]
fn configuration_reads_the_same_however_it_was_saved() {
    let minion = Local::new();
    for settings in [
        "\u{feff}strict: yes\r\ngrains:\r\n  a: yes\r\n  b: 'yes'",
        "---\n# é\nstrict: On\ngrains: {a: True, b: \"yes\"}\nmaster:\n",
    ] {
        minion.configure(settings);
        assert_eq!(
            minion.call(&["grains.item", "a", "b"]).exits(0).json()["local"],
            serde_json::json!({"a": true, "b": "yes"})
        );
    }
    minion.configure("# only a comment").call(&["test.ping"]).exits(0);
    minion.write_bytes("config/minion.d/test.yaml", b"\xff\xfea\0:\0");
    minion.call(&["test.ping"]).exits(2).says("UTF-8");
}

#[test]
fn a_master_that_is_not_running_or_cannot_start_says_why() {
    let fleet = Fleet::unstarted();
    fleet.run(&["*", "test.ping"]).exits(4).says("the master is not running");
    let taken = std::net::UdpSocket::bind(fleet.address).unwrap();
    fleet.master(&["serve"]).exits(2).says("in use").says(&fleet.address.to_string());
    drop(taken);
    fleet.start(MASTER);
    fleet.master(&["serve"]).exits(2).says("already running");
    fleet.master(&["jobs", "show", "20200101000000000000"]).exits(2).says("no job");
    fleet.run(&["a", "b", "test.ping"]).exits(2).says("quote the target");
    fleet.stop(MASTER, "KILL");
    fleet.master(&["minions"]).exits(4).says("the master is not running");
}

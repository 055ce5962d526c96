//! A job's secret arguments and a pillar target's value.

use brine_tests::MASTER;
use serde_json::json;

use super::{HIDDEN, fleet_with_pillar};
use crate::secrets::{TRACE, assert_no_trace, encrypted};

#[test]
fn secret_arguments_are_hidden_in_the_job_and_in_its_output() {
    let fleet = fleet_with_pillar("");
    let calls: [(&[&str], &str); 8] = [
        (&["test.arg", "password=a-zqx-1", "https_pass=7", "user=me"], "{'password':'#','https_pass':'#','user':'me'}"),
        (&["cmd.run", "echo $DB_PASS", "env={DB_PASS: a-zqx-2, B: b}"], "{'DB_PASS':'#','B':'b'}"),
        (&["cmd.run", "true; TOKEN=a-zqx-3; echo $TOKEN"], "true; TOKEN=**********; echo $TOKEN"),
        (&["test.echo", "https://me:a-zqx-4@host/"], "https://me:**********@host/"),
        (&["vault.set_password", "no such user", "a-zqx-5"], "['no such user','#']"),
        (&["hashutil.hmac_compute", "text", "a-zqx-6"], "['text','#']"),
        (&["file.write", "@ROOT@/conf", "requirepass a-zqx-7"], "requirepass **********"),
        (&["state.single", "test.nop", "name=API_TOKEN", "value=a-zqx-8"], "'value':'#'"),
    ];
    for (call, shown) in calls {
        fleet.run(&[&["web1"], call].concat()).never_says(TRACE);
        let job = fleet.master(&["jobs", "show", "last", "--out", "json"]).never_says(TRACE).json().to_string();
        assert!(job.contains(&shown.replace('#', HIDDEN).replace('\'', "\"")), "{job} lacks {shown}");
    }
    assert_eq!(fleet.read("conf"), "requirepass a-zqx-7\n");
    fleet.master(&["jobs", "list"]).exits(0).never_says(TRACE);
    assert_no_trace(&fleet);
}

#[test]
fn a_restart_and_a_retry_get_the_real_arguments() {
    let fleet = fleet_with_pillar("");
    fleet.stop("web1", "TERM");
    fleet.await_connected("web1", false);
    let script = "true; PASSWORD=a-zqx-1; echo $PASSWORD | tee -a @ROOT@/got; test -e @ROOT@/go";
    let jid = fleet.submit(&["web1", "cmd.run", script, "--offline-ttl", "1h"]);
    fleet.stop(MASTER, "TERM");
    fleet.start(MASTER);
    fleet.start("web1");
    fleet.await_status(&jid, "web1", "failed");
    fleet.write("go", "");
    fleet.master(&["jobs", "retry", &jid]).exits(0).says(HIDDEN).never_says(TRACE);
    assert_eq!(fleet.read("got"), "a-zqx-1\na-zqx-1\n");
    assert_no_trace(&fleet);
}

#[test]
fn a_step_passes_its_secrets_on_hidden_and_no_others() {
    let fleet = fleet_with_pillar("");
    let pillar = format!("#!yaml|age\npassword: a-zqx-1\ntoken: not-passed-on\n{}", encrypted(&fleet, "x", b"a-zqx-2"));
    fleet.write("pillar/top.sls", "base: {_master: [app]}").write("pillar/app.sls", &pillar);
    fleet.write("states/child.sls", "echo {{ pillar.renamed }} | tee -a @ROOT@/got: cmd.run");
    fleet.write("other", "not-passed-on").write(
        "states/o.sls",
        "a: {salt.function: [name: cmd.run, tgt: web1, arg: ['echo {{ pillar.x }} | tee -a @ROOT@/got; cat @ROOT@/other']]}\n\
         b: {salt.function: [name: cmd.run, tgt: web1, kwarg: {cmd: 'tee -a @ROOT@/got', stdin: '{{ pillar.password }} '}]}\n\
         c: {salt.state: [tgt: web1, sls: child, pillar: {renamed: '{{ pillar.x }}'}]}",
    );
    let reply = fleet.master(&["orchestrate", "o", "--out", "json"]).exits(0).never_says(TRACE);
    assert_eq!(fleet.read("got"), "a-zqx-2\na-zqx-1 a-zqx-2\n");
    let first = reply.state("_master", "a")["__jid__"].as_str().unwrap().to_owned();
    // Had the minion been told of the other secret, it would have hidden that too.
    assert_eq!(fleet.show(&first, "web1")["return"], json!(format!("{HIDDEN}\nnot-passed-on")));
    assert_no_trace(&fleet);
}

#[test]
fn a_pillar_targets_value_is_neither_shown_nor_stored() {
    let fleet = fleet_with_pillar("db: {word: 'a-zqx-1:b-zqx-2'}");
    for (flag, target, shown) in [
        ("-I", "db:word:a-zqx-1:b-zqx-2", "db:**********"),
        ("-J", "db:word:a-zqx-.*", "db:**********"),
        (
            "-C",
            "web* and ( I@db:word:a-zqx-1* or J|@db|word|a-zqx-9 )",
            "web* and ( I@db:********** or J|@db|********** )",
        ),
    ] {
        fleet.run(&[flag, target, "test.ping"]).exits(0);
        fleet.master(&["jobs", "show", "last", "--out", "json"]).says(shown).never_says(TRACE);
        fleet.master(&["audit"]).exits(0).says(shown).never_says(TRACE);
    }
    for wrong in ["I@db:word:c-zqx-3", "I@db:c-zqx-3 d-zqx-4", "J@db:c-zqx-(", "I@c-zqx-3", "(I@db:c-zqx-3)"] {
        fleet.run(&["-C", wrong, "test.ping"]).exits(2).never_says(TRACE);
    }
    let target = "tgt: 'db:word:{{ \"c-zq\" }}x-3', tgt_type: pillar";
    let steps = format!(
        "a: {{salt.state: [{target}, sls: a, expect_minions: false]}}\nb: {{salt.function: [{target}, name: test.ping]}}"
    );
    fleet.write("states/o.sls", &steps);
    fleet.master(&["orchestrate", "o"]).exits(1).says("db:**********").never_says(TRACE);
    fleet.master(&["orchestrate", "o", "test=True"]).says("db:**********").never_says(TRACE);

    fleet.stop(MASTER, "TERM");
    let schedule = "schedule: {s: {every: 1s, function: test.ping, target: 'db:c-zqx-3', target_type: pillar}}";
    fleet.configure(MASTER, schedule);
    fleet.start(MASTER);
    fleet.await_log(MASTER, "starts nothing");
    fleet.master(&["schedules"]).exits(0).says("db:**********").never_says(TRACE);
    assert_no_trace(&fleet);
}

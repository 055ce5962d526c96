//! Runners: on the command line, in orchestrations, in pillar, and for minions that ask. Also `publish`, and who may read the mine.

use brine_master_api::runners::RUNNERS;
use brine_tests::{Fleet, MASTER, Reply};
use serde_json::{Value, json};

use crate::support::{await_key, key_list, summary};

fn ask(fleet: &Fleet, arguments: &[&str]) -> Reply {
    fleet.master(&[&["runner", "--out", "json"], arguments].concat())
}

#[track_caller]
fn runner(fleet: &Fleet, arguments: &[&str]) -> Value {
    ask(fleet, arguments).exits(0).json()
}

const TREE_RUNNER: &str = "\
def greet(name, loudly=False):
    up = __salt__['manage.up']()
    text = __salt__['salt.cmd']('test.echo', 'hello %s of %d' % (name, len(up)))
    return text.upper() if loudly else text

def fail():
    __context__['retcode'] = 1
    return 'no'
";

#[test]
fn the_reference_lists_every_runner() {
    let mut text = "# Runners\n\n[Runners](../guides/runners.md) says where each can be called.\n\n| Runner | What it does | In templates |\n|---|---|---|\n".to_owned();
    for runner in RUNNERS {
        let aliases: String = runner.names.split(' ').skip(1).flat_map(|name| [", `", name, "`"]).collect();
        let reads = if runner.effect == brine_master_api::runners::Effect::Reads { "Yes" } else { "No" };
        text += &format!("| `{}({})`{aliases} | {} | {reads} |\n", runner.name(), runner.parameters, runner.doc);
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/runners.md");
    if std::env::var_os("UPDATE_REFERENCE").is_some() {
        std::fs::write(path, &text).unwrap();
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), text, "run this test with UPDATE_REFERENCE=1");
}

#[test]
fn runners_describe_minions_jobs_the_mine_and_the_trees() {
    let fleet = Fleet::of(&["db1", "web1"]);
    fleet
        .write("pillar/top.sls", "base: {'*': [p]}")
        .write("pillar/p.sls", "port: 80\npassword: hunter2-zqx\nid: {{ grains.id }}");
    fleet.write("states/web/init.sls", "");
    fleet.run(&["web1", "mine.send", "test.echo", "hi"]).exits(0);
    let jid = fleet.submit(&["*", "test.echo", "x"]);
    fleet.wait(&jid).exits(0);
    fleet.stop("db1", "TERM");
    fleet.await_connected("db1", false);
    for (call, wanted) in [
        (&["manage.status"][..], json!({"up": ["web1"], "down": ["db1"]})),
        (&["manage.up", "tgt=id:db1", "tgt_type=grain"], json!([])),
        (&["manage.not_alived"], json!(["db1"])),
        (&["mine.get", "*", "test.echo"], json!({"web1": "hi"})),
        (&["mine.get", "*", "test.echo,none"], json!({"test.echo": {"web1": "hi"}})),
        (&["cache.mine", "web*"], json!({"web1": {"test.echo": "hi"}})),
        (&["cache.clear_mine_func", "web1", "clear_mine_func_flag=test.echo"], json!(true)),
        (&["mine.get", "*", "test.echo"], json!({})),
        (&["jobs.lookup_jid", &jid], json!({"db1": "x", "web1": "x"})),
        (&["jobs.exit_success", &jid], json!({"db1": true, "web1": true})),
        (&["jobs.active"], json!({})),
        (&["pillar.show_pillar", "db1"], json!({"port": 80, "password": "**********", "id": "db1"})),
        (&["fileserver.file_list"], json!(["web/init.sls"])),
        (&["key.list", "accepted"], json!({"minions": ["db1", "web1"]})),
        (&["salt.execute", "web1", "test.echo", "arg=[y]"], json!({"web1": "y"})),
        (&["manage.down", "removekeys=True"], json!(["db1"])),
        (&["key.name_match", "*1"], json!({"minions": ["web1"]})),
    ] {
        assert_eq!(runner(&fleet, call), wanted, "{call:?}");
    }
    assert_eq!(runner(&fleet, &["cache.grains", "web1"])["web1"]["id"], "web1");
    assert_eq!(
        runner(&fleet, &["jobs.list_job", &jid])["Result"]["web1"],
        json!({"return": "x", "retcode": 0, "success": true})
    );
    assert_eq!(
        runner(&fleet, &["jobs.list_jobs", "search_function=[mine.*, test.echo]"]).as_object().unwrap().len(),
        3
    );
    ask(&fleet, &["manage.up", "tgt_typ=grain"]).exits(2).says("the closest argument is `tgt_type`");
}

#[test]
fn an_orchestration_calls_runners_and_a_dry_run_calls_none() {
    let fleet = Fleet::configured("auto_accept: no", &[]);
    fleet
        .write("states/_runners/own.py", TREE_RUNNER)
        .write("states/inner.sls", "ping: {salt.function: [name: test.ping, tgt: web1]}");
    fleet.write(
        "states/outer.sls",
        "accept: {salt.wheel: [name: key.accept, match: {{ salt.saltutil.wheel('key.list', 'pre').minions_pre[0] }}]}\n\
         wait: {salt.wait_for_minions: [name: web1]}\n\
         inner: {salt.runner: [name: state.orchestrate, mods: inner]}\n\
         own: {salt.runner: [name: own.greet, arg: [you], loudly: True]}\n\
         fails: {salt.runner: [name: own.fail]}",
    );
    fleet.add_minion("web1", "");
    await_key(&fleet, "pending", "web1");
    fleet.master(&["orchestrate", "outer", "test=True"]).exits(0);
    assert_eq!(key_list(&fleet)["pending"], json!(["web1"]));
    let ended = fleet.master(&["orchestrate", "outer", "--out", "json"]).exits(1);
    assert_eq!(summary(&ended.json()["_master"]), "accept:true wait:true inner:true own:true fails:false");
    assert_eq!(ended.state("_master", "own")["changes"]["return"], "HELLO YOU OF 1");

    assert_eq!(runner(&fleet, &["own.greet", "me"]), "hello me of 1");
    ask(&fleet, &["own.fail"]).exits(1);
    ask(&fleet, &["own.greeet"]).exits(1).says("_runners/own.py has no function `greeet`");
    assert_eq!(runner(&fleet, &["state.orch", "inner"])["retcode"], 0);
    fleet.master(&["runner", "state.orchestrate", "inner"]).exits(0).says("ping");
    fleet.write("states/self.sls", "again: {salt.runner: [name: state.orchestrate, mods: self]}");
    fleet.master(&["orchestrate", "self"]).exits(1).says("nested more than 8 deep");
}

#[test]
fn pillar_reads_the_mine_through_a_runner_and_can_change_nothing() {
    let fleet = Fleet::of(&["lb", "web1"]);
    fleet
        .write("states/_runners/own.py", TREE_RUNNER)
        .write("states/top.sls", "base: {'*': [a]}")
        .write("states/a.sls", "a: test.nop");
    fleet.run(&["web1", "mine.send", "test.echo", "10.0.0.1"]).exits(0);
    fleet.write("pillar/top.sls", "base: {lb: [p]}").write(
        "pillar/p.sls",
        "backends: {{ salt.saltutil.runner('mine.get', tgt='web*', fun='test.echo') | json }}\n\
         own: {{ salt['saltutil.runner']('own.greet', arg=['lb']) }}",
    );
    assert_eq!(
        fleet.run(&["lb", "pillar.items", "unmask=True"]).exits(0).json()["lb"],
        json!({"backends": {"web1": "10.0.0.1"}, "own": "hello lb of 2"})
    );
    fleet.master(&["check"]).exits(0);
    for (call, cause) in [
        ("'key.delete', match='web1'", "may not run key.delete"),
        ("'manage.down', removekeys=True", "may not change keys"),
        ("'cache.pillar'", "may not run cache.pillar"),
        ("'manage.up', tgt='a:b', tgt_type='pillar'", "may not target by pillar"),
    ] {
        fleet.write("pillar/p.sls", &format!("a: {{{{ salt.saltutil.runner({call}) }}}}"));
        fleet.run(&["lb", "pillar.items"]).exits(1);
        fleet.await_log(MASTER, cause);
    }
    fleet.run(&["lb", "saltutil.runner", "manage.up"]).exits(1).says("runs only on the master");
}

#[test]
fn a_minion_may_ask_for_only_what_peer_and_peer_run_allow() {
    let settings = "peer: {'web\\d': [test.echo, 'db*': [grains.*]]}\npeer_run: {web1: [manage.up, event.*]}";
    let fleet = Fleet::configured(settings, &["db1", "web1", "web10"]);
    let call = |minion, arguments: &[&str]| fleet.call(minion, arguments);
    let returns = call("web1", &["publish.publish", "*1", "test.echo", "hi", "timeout=60"]).exits(0).json();
    assert_eq!(returns["local"], json!({"db1": "hi", "web1": "hi"}));
    let returns = call("web1", &["publish.full_data", "db1", "grains.get", "key=id", "timeout=60"]);
    returns.exits(1).says("has no argument `key`");
    let returns =
        call("web1", &["publish.full_data", "db1", "grains.get", "arg='key=id'", "timeout=60"]).exits(0).json();
    assert_eq!(returns["local"], json!({"db1": {"ret": "db1"}}));
    assert_eq!(
        call("web1", &["publish.runner", "manage.up"]).exits(0).json()["local"],
        json!(["db1", "web1", "web10"])
    );
    fleet.master(&["jobs", "list"]).says("minion:web1/publish");
    for (minion, arguments, cause) in [
        ("web1", &["publish.publish", "db1", "cmd.run", "id"][..], "`peer` does not let web1 ask for `cmd.run`"),
        ("web10", &["publish.publish", "db1", "test.echo", "x"], "`peer` does not let web10"),
        ("web1", &["publish.publish", "web10", "grains.items"], "may not run grains.items"),
        ("web1", &["publish.publish", "a:b", "test.echo", "x", "tgt_type=pillar"], "may not target by pillar"),
        ("web1", &["publish.runner", "key.delete", "db1"], "`peer_run` does not let web1"),
        ("web1", &["publish.runner", "event.send", "salt/auth"], "`peer_run` does not let web1"),
    ] {
        call(minion, arguments).exits(1).says(cause);
    }
}

#[test]
fn only_the_minions_of_allow_tgt_read_a_value_and_claiming_a_grain_does_not_help() {
    let fleet = Fleet::of(&["db1", "web1"]);
    fleet.join("lb", "grains: {role: lb}");
    fleet.run(&["*", "pillar.items"]).exits(0);
    fleet.run(&["db1", "mine.send", "test.echo", "x", "allow_tgt=role:lb", "allow_tgt_type=grain"]).exits(0);
    let read = |minion| fleet.run(&[minion, "mine.get", "db1", "test.echo"]).exits(0).json()[minion].take();
    assert_eq!([read("lb"), read("web1")], [json!({"db1": "x"}), json!({})]);
    fleet.call("web1", &["grains.setval", "role", "lb"]).exits(0);
    fleet.run(&["web1", "saltutil.refresh_grains"]).exits(0);
    assert_eq!(read("web1"), json!({}));
    fleet.run(&["db1", "mine.send", "test.echo", "y"]).exits(0);
    assert_eq!(read("web1"), json!({"db1": "y"}));
}

//! The mine, and the events that minions send.

use brine_tests::{Fleet, MASTER, wait_until};
use serde_json::{Value, json};

use crate::support::command;

fn mine(fleet: &Fleet, arguments: &[&str]) -> Value {
    fleet.run(&[&["lb", "mine.get"], arguments].concat()).exits(0).json()["lb"].take()
}

/// Those that minions have sent so far.
pub(crate) fn events(fleet: &Fleet) -> Vec<Value> {
    let follower = fleet.start_master_command(&["events", "--after", "0", "--out", "jsonl"]);
    let jid = fleet.submit(&["*", "test.ping"]);
    wait_until("the latest event", || follower.stdout_so_far().contains(&jid));
    let printed = follower.stdout_so_far();
    let all = printed.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    all.filter(|event| event["event"] == "minion_event").collect()
}

#[test]
fn each_minion_fills_its_own_part_of_the_mine() {
    let fleet = Fleet::of(&["lb", "web2"]);
    fleet.write("pillar/top.sls", "base: {web2: [mine]}");
    fleet.write("pillar/mine.sls", "mine_functions: {who: [{mine_function: grains.get}, id]}");
    fleet.join("web1", "mine_functions: {who: {mine_function: test.echo, text: first}}");
    wait_until("web1 to fill the mine by itself", || mine(&fleet, &["*", "who"]) == json!({"web1": "first"}));
    fleet.run(&["web2", "mine.update"]).exits(0);
    assert!(fleet.run(&["web2", "mine.valid"]).json()["web2"].as_object().is_some_and(|all| !all.is_empty()));
    fleet.call("web2", &["mine.send", "test.echo", "hello"]).exits(0);

    fleet.stop(MASTER, "TERM");
    fleet.start(MASTER);
    ["lb", "web1", "web2"].iter().for_each(|minion| fleet.await_connected(minion, true));
    assert_eq!(mine(&fleet, &["web*", "who"]), json!({"web1": "first", "web2": "web2"}));
    let both = json!({"who": {"web2": "web2"}, "test.echo": {"web2": "hello"}});
    assert_eq!(mine(&fleet, &["id:web2", "who,test.echo", "tgt_type=grain"]), both);

    fleet.run(&["lb", "mine.flush"]).exits(0);
    fleet.run(&["web2", "mine.delete", "test.echo"]).exits(0);
    fleet.master(&["key", "delete", "web1", "-y"]).exits(0);
    assert_eq!(mine(&fleet, &["*", "who,test.echo"]), json!({"who": {"web2": "web2"}}));
}

#[test]
fn secrets_stay_out_and_limits_are_stated() {
    let fleet = Fleet::of(&["db", "lb"]);
    fleet.write("pillar/top.sls", "base: {db: [db]}").write("pillar/db.sls", "password: hunter2hunter2");
    fleet.write("conf", "key=hunter2hunter2").write("large", &"x".repeat(300 << 10));
    fleet.run(&["db", "mine.send", "conf", "@ROOT@/conf", "mine_function=file.read"]).exits(1).says("holds a secret");
    assert_eq!(mine(&fleet, &["db", "conf"]), json!({}));
    fleet.call("db", &["event.send", "leak/hunter2hunter2"]).exits(1).says("its tag holds a secret");
    fleet.call("db", &["event.send", "leak", "conf=key=hunter2hunter2"]).exits(1).says("its data holds a secret");
    assert_eq!(events(&fleet), [Value::Null; 0]);

    fleet.run(&["lb", "mine.get", "password:h*", "conf", "tgt_type=pillar"]).exits(1).says("by pillar");
    fleet.run(&["db", "mine.send", "file.read", "@ROOT@/large"]).exits(1).says("256 KiB");
    fleet.run(&["db", "event.send", "large", &format!("text={}", "x".repeat(20_000))]).exits(1).says("16 KiB");
    fleet.run(&["db", "mine.send", "test.ping"]).exits(0);
    let many: Vec<String> = (0..64).map(|number| format!("n{number}: {{mine_function: test.ping}}")).collect();
    let many = format!("mine_functions={{{}}}", many.join(", "));
    fleet.run(&["db", "mine.send", "test.ping"]).exits(0);
    fleet.run(&["db", "mine.update", &many]).exits(1).says("64 names");
    fleet.run(&["db", "mine.update", "clear=True", &many]).exits(0);
}

#[test]
fn an_event_bears_the_id_of_its_session_and_a_dry_run_sends_none() {
    let fleet = Fleet::of(&["web1"]);
    let announce = "myco/done:\n  event.send:\n    - data: {id: db1}\n";
    fleet.write("states/app.sls", &(command("build", "echo built", &["fire_event: built"]) + announce));
    fleet.run(&["web1", "state.sls", "app", "test=True"]).exits(0);
    let jid = fleet.submit(&["web1", "state.sls", "app"]);
    fleet.wait(&jid).exits(0);
    let [fired, sent] = &events(&fleet)[..] else { panic!("there should be two events") };
    assert_eq!(fired["tag"], format!("salt/state_result/{jid}/web1/built"));
    assert_eq!(fired["data"]["ret"]["changes"]["stdout"], "built");
    assert_eq!([&sent["tag"], &sent["minion"], &sent["data"]["id"]], ["myco/done", "web1", "db1"]);
}

#[test]
fn a_runs_own_pillar_neither_chooses_a_mine_function_nor_reaches_the_mine() {
    let fleet = Fleet::of(&["lb"]);
    fleet.write("pillar/top.sls", "base: {lb: [mine]}").write("states/a.sls", "a: test.nop");
    fleet.write("pillar/mine.sls", "port: 80\nmine_functions: {port: [{mine_function: pillar.get}, port]}");
    let laid_over = "pillar={port: 999, mine_functions: {x: [{mine_function: cmd.run}, touch @ROOT@/ran]}}";
    fleet.run(&["lb", "state.sls", "a", laid_over]).exits(0);
    assert_eq!(mine(&fleet, &["lb", "port"]), json!({"lb": 80}));
    assert!(!fleet.exists("ran"));
}

//! What is done at one master holds at all.

use std::collections::BTreeSet;

use brine_tests::{Background, MASTER, wait_until};
use serde_json::json;

use super::{Cluster, MASTERS};
use crate::support::gate;

const ONE_AT_EACH: [&str; 3] = ["a", "b", "c"];

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_from_any_master_is_run_followed_and_killed_at_all() {
    let cluster = Cluster::spread("returners: [{file: '@ROOT@/returns'}]", &ONE_AT_EACH);
    assert_eq!(ONE_AT_EACH.map(|minion| cluster.holder("master3", minion).unwrap()), MASTERS);
    cluster.write("states/show.sls", "show:\n  test.configurable_test_state: [comment: '{{ pillar.word }}']\n");
    for master in MASTERS {
        let shown = cluster.ask(master, &["run", "*", "state.sls", "show", "pillar={word: sealed}"]).exits(0);
        assert!(ONE_AT_EACH.iter().all(|minion| shown.state(minion, "show")["comment"] == "sealed"));
    }
    wait_until("the returns", || cluster.read("returns").lines().count() >= 9);

    let script = format!("{}; echo from afar; {}", gate("speak"), gate("never"));
    let jid = cluster.submit(&["b", "cmd.run", &script]);
    wait_until("its progress", || cluster.at("master3", &["jobs", "show", &jid]).text().contains("pid"));
    let follower = Background::start(cluster.command(MASTER, "master3", &["run", "b", "cmd.run", "--follow", &script]));
    cluster.write("speak", "");
    wait_until("the output", || (follower.stdout_so_far() + &follower.stderr_so_far()).contains("] from afar"));
    assert_eq!(cluster.read("returns").lines().count(), 9);
    for job in [&*jid, "last"] {
        cluster.master(&["jobs", "kill", job]).exits(0);
    }
    follower.finish().exits(1);
    cluster.await_status(&jid, "b", "killed");

    cluster.ask("master3", &["run", "b", "mine.send", "test.echo", "shared"]).exits(0);
    assert_eq!(cluster.run(&["c", "mine.get", "*", "test.echo"]).json(), json!({"c": {"b": "shared"}}));
    assert_eq!(cluster.ask("master2", &["run", "-G", "id:c", "test.ping"]).json(), json!({"c": true}));
    cluster.at("master3", &["token", "create", "ci"]).exits(0);
    cluster.master(&["token", "create", "ci"]).exits(2).says("already a token");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn keys_are_accepted_rotated_and_revoked_everywhere() {
    let cluster = Cluster::unstarted("auto_accept: no");
    MASTERS.iter().for_each(|master| cluster.start(master));
    cluster.add_minion("a", &cluster.knowing(&["master2"]));
    crate::support::await_key(&cluster, "pending", "a");
    cluster.at("master3", &["key", "accept", "a", "-y"]).exits(0);

    let token = cluster.master(&["key", "token", "--uses", "1"]).exits(0).text();
    let addresses = MASTERS.map(|master| cluster.address_of(master).to_string());
    let joins = ["b", "c"].map(|id| {
        let arguments = ["join", &addresses[1], &addresses[2], "--token", token.trim()];
        cluster.define_minion(id, "");
        Background::start(cluster.command("minion", id, &arguments))
    });
    let codes = joins.map(|join| join.finish().code);
    assert_eq!(BTreeSet::from(codes), BTreeSet::from([Some(0), Some(4)]));
    let joined = if codes[0] == Some(0) { "b" } else { "c" };
    cluster.start(joined);
    cluster.await_fleet(MASTER, &["a", joined]);

    cluster.stop("master3", "TERM");
    cluster.master(&["key", "rotate"]).exits(0);
    cluster.master(&["key", "rotate", "a"]).exits(0);
    cluster.await_log("a", "now has the key");
    cluster.start("master3");
    let fingerprints = MASTERS.map(|master| cluster.at(master, &["key", "fingerprint"]).text());
    assert!(fingerprints.iter().all(|fingerprint| *fingerprint == fingerprints[0]));
    cluster.await_fleet(MASTER, &["a", joined]);
    cluster.run(&["*", "test.ping"]).exits(0);

    cluster.master(&["key", "reject", "a", "--include-accepted", "-y"]).exits(0);
    cluster.await_log("a", "rejected");
    for master in MASTERS {
        cluster.configure("a", &cluster.knowing(&[master]));
        cluster.call("a", &["pillar.items"]).exits(4).says("rejected");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_copy_of_a_minion_is_refused_at_another_master_too() {
    let cluster = Cluster::spread("", &["a"]);
    cluster.write("copy/data/pki/minion.key", &cluster.read("a/data/pki/minion.key"));
    cluster.add_minion("copy", &format!("id: a\n{}", cluster.knowing(&["master2"])));
    cluster.await_log("copy", "duplicate id");
    cluster.at("master3", &["run", "a", "test.ping"]).exits(0).says("a second host");

    cluster.stop("a", "KILL");
    wait_until("the copy to take its place", || cluster.holder(MASTER, "a") == Some("master2"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_schedule_keeps_its_time_while_the_only_master_that_has_it_is_away() {
    let cluster = Cluster::unstarted("");
    for (master, name, every) in [(MASTER, "rare", "1d"), ("master2", "often", "1s")] {
        cluster
            .configure(master, &format!("schedule: {{{name}: {{every: {every}, target: x, function: test.ping}}}}"))
            .start(master);
    }
    let mark = || cluster.database.sql("SELECT after_us FROM schedules WHERE name = 'rare'");
    wait_until("its first time", || !mark().is_empty());
    let first = mark();
    cluster.stop(MASTER, "TERM");
    let rounds = || cluster.log("master2").matches("`often` starts nothing").count();
    let before = rounds();
    wait_until("the other to go through its schedules", || rounds() > before + 1);
    assert_eq!(mark(), first);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn minions_spread_over_the_masters() {
    let cluster = Cluster::spread("", &[]);
    let mut swarm = cluster.own(std::process::Command::new(brine_tests::binary("swarm")));
    swarm.args(["--count", "90"]).args(MASTERS.map(|master| format!("--master={}", cluster.address_of(master))));
    let _swarm = Background::start(swarm);
    let counts = || {
        let masters = cluster.ask("master2", &["masters"]).json();
        masters.as_array().unwrap().iter().map(|master| master["minions"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    wait_until("the swarm", || counts().iter().sum::<u64>() == 90);
    assert!(counts().iter().all(|count| *count >= 5), "{:?}", counts());
    assert_eq!(cluster.run(&["*", "test.ping"]).exits(0).json().as_object().unwrap().len(), 90);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn masters_whose_trees_differ_are_reported() {
    let cluster = Cluster::unstarted("");
    for tree in ["states", "other-states", "pillar", "other-pillar"] {
        cluster.write(&format!("{tree}/top.sls"), "base: {}\n");
    }
    cluster.configure("master2", "file_roots: {base: [../other-states]}\npillar_roots: {base: [../other-pillar]}");
    MASTERS.iter().for_each(|master| cluster.start(master));
    cluster.join("a", "");
    wait_until("all to have read their trees", || !cluster.ask(MASTER, &["masters"]).text().contains("null"));
    cluster.master(&["masters"]).exits(0);

    cluster.write("other-pillar/secret.sls", "a: b\n");
    let report = format!("{} has other pillar files than this", cluster.address_of("master2"));
    cluster.await_log("master3", &report);
    cluster.master(&["masters"]).exits(1).says(&report);
    wait_until("a job to warn", || cluster.master(&["run", "a", "test.ping"]).exits(0).stderr.contains(&report));
    cluster.write("pillar/secret.sls", "a: b\n").write("states/new.sls", "");
    wait_until("the other tree to differ", || cluster.master(&["masters"]).stderr.contains("other state files"));
}

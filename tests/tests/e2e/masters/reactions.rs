//! An orchestration's reactions to `watch` and `listen` are made once, at whichever master, and only when owed.

use brine_tests::{MASTER, Reply, wait_until};

use super::{Cluster, orchestrate};
use crate::support::{command, gate, summary};

const CONFIG: &str =
    "config:\n  file.managed: [name: '@ROOT@/{{ pillar.site }}.conf', contents: '{{ pillar.word }}']\n";

/// Logs its id and the site, and then does `more`.
fn reaction(id: &str, requisite: &str, more: &str) -> String {
    let arguments = [requisite, "env: {SITE: '{{ pillar.site }}'}"];
    command(id, &format!("echo {id}-$SITE >> @ROOT@/reactions; {more}"), &arguments).replace("cmd.run", "cmd.wait")
}

/// Ends the run if `pillar=` says so.
fn check() -> String {
    command("check", "{{ 'false' if pillar.get('broken') else 'true' }}", &["failhard: true"])
}

#[track_caller]
fn run_at(cluster: &Cluster, master: &str, pillar: &str) -> Reply {
    cluster.ask(master, &["orchestrate", "orch", &format!("pillar={{{pillar}}}")])
}

#[test]
#[ignore = "needs PostgreSQL"]
fn one_that_is_owed_is_made_once_and_for_its_own_target() {
    let cluster = Cluster::led_by_first("", &["web1"], &[]);
    cluster.write_gated("step");
    let job = "job:\n  salt.state: [tgt: web1, sls: step]\n";
    cluster.write("states/orch.sls", &[CONFIG, job, &check(), &reaction("restart", "watch: [config]", "")].concat());
    let jid = orchestrate(&cluster, &["orch", "pillar={site: live, word: one}"]);
    cluster.await_logged("step-web1");
    cluster.stop(MASTER, "KILL");
    cluster.write("go", "");
    cluster.ask("master2", &["jobs", "wait", &jid]).exits(0);
    cluster.start(MASTER);

    run_at(&cluster, MASTER, "site: test, word: one, broken: true").exits(1);
    run_at(&cluster, MASTER, "site: live, word: one").exits(0).never_says("owed");
    run_at(&cluster, "master3", "site: test, word: one").exits(0).says("This was owed: `config` changed");
    run_at(&cluster, MASTER, "site: test, word: one").exits(0).never_says("owed");
    assert_eq!(cluster.read("reactions"), "restart-live\nrestart-test\n");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_step_that_changes_nothing_sets_off_none_after_a_takeover_or_beside_another_run() {
    let cluster = Cluster::led_by_first("", &["web1"], &[]);
    let held = format!("unless: {}", serde_json::json!(format!("echo held >> @ROOT@/log; {}", gate("go"))));
    cluster.write("states/step.sls", &command("idle", "false", &[&held]));
    let job = "job:\n  salt.state: [tgt: web1, sls: step]\n";
    let steps = [job, &reaction("watcher", "watch: [job]", ""), &reaction("listener", "listen: [job]", "")];
    cluster.write("states/orch.sls", &steps.concat());
    let first = orchestrate(&cluster, &["orch", "pillar={site: live}"]);
    cluster.await_logged("held");
    let second = orchestrate(&cluster, &["orch", "pillar={site: live}"]);
    wait_until("both to have begun", || cluster.database.sql("SELECT count(*) FROM debts") == "4");
    cluster.stop(MASTER, "KILL");
    cluster.write("go", "");
    for jid in [first, second] {
        cluster.ask("master2", &["jobs", "wait", &jid]).exits(0);
    }
    run_at(&cluster, "master3", "site: live").exits(0);
    assert_eq!(cluster.read("reactions"), "");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn one_that_a_dead_master_had_begun_fails_and_is_not_made_again() {
    let cluster = Cluster::led_by_first("", &[], &[]);
    let listeners = reaction("one", "listen: [config]", "") + &reaction("two", "listen: [config]", &gate("go"));
    cluster.write("states/orch.sls", &[CONFIG, &check(), &listeners].concat());
    run_at(&cluster, MASTER, "site: live, word: one, broken: true").exits(1);
    let jid = orchestrate(&cluster, &["orch", "pillar={site: live, word: one}"]);
    wait_until("the second reaction", || cluster.read("reactions").contains("two"));
    cluster.stop(MASTER, "KILL");
    let steps = cluster.ask("master2", &["jobs", "wait", &jid]).exits(1).says("so it is not run again");
    assert!(summary(&steps.json()["_master"]).ends_with("listener_one:true listener_two:false"), "{steps:?}");
    cluster.write("go", "");
    run_at(&cluster, "master3", "site: live, word: one").exits(0);
    assert_eq!(cluster.read("reactions"), "one-live\ntwo-live\n");
}

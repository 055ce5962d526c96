//! `master orchestrate`.

use brine_tests::{Fleet, MASTER, Reply, signal, wait_until};
use serde_json::json;

use crate::support::{command, gate, summary};

const OWN: &str = "_master";

fn orchestrate(fleet: &Fleet, arguments: &[&str]) -> Reply {
    fleet.master(&[&["orchestrate", "--out", "json"], arguments].concat())
}

fn start(fleet: &Fleet, sls: &str) -> String {
    orchestrate(fleet, &[sls, "--async"]).exits(0).json()["jid"].as_str().unwrap().to_owned()
}

/// Unlike `last`, this may be the job of a step.
fn latest_job(fleet: &Fleet) -> String {
    fleet.master(&["jobs", "list", "--out", "json"]).json()[0]["jid"].as_str().unwrap().to_owned()
}

fn step(id: &str, function: &str, arguments: &[&str]) -> String {
    format!("{id}:\n  {function}: [{}]\n", arguments.join(", "))
}

fn log(text: &str) -> String {
    format!("echo {text} >> @ROOT@/log")
}

fn await_log(fleet: &Fleet, text: &str) {
    wait_until(&format!("{text} in the log"), || fleet.read("log").contains(text));
}

/// A database, web hosts one at a time, then a load balancer that lists them. A file `broken-ID` fails a web host.
fn three_tiers() -> Fleet {
    let fleet = Fleet::of(&["db", "lb", "web1", "web2"]);
    let web = log("{{ grains.id }}-{{ pillar.version }}") + "; test ! -e @ROOT@/broken-{{ grains.id }}";
    let backends = "{{ salt['mine.get']('web*', 'backend').values() | join(' ') }}";
    let steps = [
        step("balancer", "salt.state", &["tgt: lb", "sls: lb", "require: [salt: web]"]),
        step(
            "web",
            "salt.state",
            &[
                "tgt: 'web*'",
                "sls: [web]",
                "batch: 1",
                "pillar: {version: {{ pillar.version }} }",
                "require: [database]",
            ],
        ),
        step("database", "salt.state", &["tgt: db", "sls: db"]),
        step("test.echo", "salt.function", &["tgt: [db, lb]", "arg: ['text=up']", "onchanges: [balancer]"]),
    ];
    fleet
        .write("pillar/top.sls", "base: {'web*': [web]}")
        .write("pillar/web.sls", "mine_functions: {backend: [{mine_function: grains.get}, id]}")
        .write("states/db.sls", &command("migrate", &log("db"), &[]))
        .write("states/web.sls", &command("release", &web, &[]))
        .write("states/lb.sls", &command("balance", &log(&format!("lb {backends}")), &[]))
        .write("states/deploy.sls", &steps.concat());
    fleet
}

#[test]
fn a_database_then_web_hosts_in_batches_then_a_balancer_fed_by_the_mine() {
    let fleet = three_tiers();
    let plan = orchestrate(&fleet, &["deploy", "pillar={version: v2}", "test=True"]).exits(0);
    assert_eq!(summary(&plan.json()[OWN]), "database:null web:null balancer:null test.echo:null");
    assert!(!fleet.exists("log"));

    let jid = orchestrate(&fleet, &["deploy", "pillar={version: v2}", "--async"]).json()["jid"].take();
    let jid = jid.as_str().unwrap();
    let run = fleet.wait(jid).exits(0);
    assert_eq!(fleet.read("log"), "db\nweb1-v2\nweb2-v2\nlb web1 web2\n");
    let web = run.state(OWN, "web");
    assert_eq!(web["comment"], "States ran successfully. Updating web1, web2.");
    assert_eq!(summary(&web["changes"]["ret"]["web2"]), "release:true");
    assert_eq!(run.state(OWN, "test.echo")["changes"], json!({"ret": {"db": "up", "lb": "up"}}));
    let child = fleet.master(&["jobs", "show", web["__jid__"].as_str().unwrap(), "--out", "json"]).json();
    assert_eq!([&child["parent"], &child["kwargs"]["pillar"]], [jid, "**********"]);

    let profile = fleet.master(&["jobs", "profile", jid, "--out", "json"]).json();
    let steps = &profile["steps"][1];
    assert_eq!([&steps["id"], &steps["slowest_minion"], &steps["critical_path"][0]], ["web", "web2", "release"]);
    fleet.master(&["jobs", "profile", "last"]).says("Step `database`").says("migrate");
    fleet.master(&["audit"]).says("orchestration started");
}

#[test]
fn a_failed_step_stops_its_batch_and_what_requires_it() {
    let fleet = three_tiers();
    fleet.write("broken-web1", "");
    let run = orchestrate(&fleet, &["deploy", "pillar={version: v3}"]).exits(1);
    assert_eq!(run.state(OWN, "web")["comment"], "Run failed on minions: web1 (failed), web2 (skipped)");
    assert_eq!(fleet.read("log"), "db\nweb1-v3\n");

    let lenient = ["tgt: 'web*'", "sls: web", "batch: 1", "pillar: {version: v4}", "allow_fail: 1"];
    fleet.write("states/lenient.sls", &step("web", "salt.state", &lenient));
    orchestrate(&fleet, &["lenient"]).exits(0).says("Updating web2. Going on without web1.");
    fleet.write("states/slip.sls", &step("web", "salt.state", &["tgt: 'web*'", "sls: web", "bacth: 1"]));
    orchestrate(&fleet, &["slip"]).exits(1).says("no argument `bacth`");
    orchestrate(&fleet, &["absent"]).exits(1).says("absent");
    fleet.run(&["db", "state.sls", "lenient"]).exits(1).says("only on the master");
}

#[test]
fn parallel_steps_are_jobs_at_once_and_a_wait_hears_an_earlier_event_only_once() {
    let fleet = Fleet::of(&["a", "b"]);
    // Each can end only while the other is running.
    let meet = format!("touch @ROOT@/{{{{ grains.id }}}}-up; {}; {}", gate("a-up"), gate("b-up"));
    fleet
        .write("states/meet.sls", &(command("meet", &meet, &[]) + &step("myco/met", "event.send", &["data: {id: c}"])));
    let wait = |id, ids, timeout| step(id, "salt.wait_for_event", &["name: 'myco/*'", ids, timeout, "require: [a, b]"]);
    let steps = [
        step("a", "salt.state", &["tgt: a", "sls: meet", "parallel: true"]),
        step("b", "salt.state", &["tgt: b", "sls: meet", "parallel: true"]),
        wait("forged", "id_list: [c]", "timeout: 0.1"),
        wait("met", "id_list: [a, b]", "timeout: 100"),
        wait("again", "id_list: [a]", "timeout: 0.1"),
    ];
    fleet.write("states/orch.sls", &steps.concat());
    let run = orchestrate(&fleet, &["orch"]).exits(1);
    assert_eq!(summary(&run.json()[OWN]), "a:true b:true forged:false met:true again:false");
    assert_eq!(run.state(OWN, "met")["changes"], json!({"minions_seen": ["a", "b"]}));
}

/// A command on the master, a job that waits for the file `go`, and another command.
fn held_in_a_job() -> Fleet {
    let fleet = Fleet::of(&["web1"]);
    fleet.write("states/held.sls", &command("held", &format!("{}; {}", log("held"), gate("go")), &[]));
    let job = step("job", "salt.state", &["tgt: web1", "sls: held"]);
    fleet.write(
        "states/orch.sls",
        &(command("before", &log("before"), &[]) + &job + &command("after", &log("after"), &[])),
    );
    fleet
}

#[test]
fn after_a_restart_it_goes_on_and_runs_no_step_twice() {
    let fleet = held_in_a_job();
    let jid = start(&fleet, "orch");
    await_log(&fleet, "held");
    fleet.stop(MASTER, "KILL");
    fleet.start(MASTER);
    fleet.write("go", "");
    assert_eq!(summary(&fleet.wait(&jid).exits(0).json()[OWN]), "before:true job:true after:true");
    assert_eq!(fleet.read("log"), "before\nheld\nafter\n");
    let own = fleet.master(&["jobs", "profile", &jid, "--out", "json"]).exits(0).json()["minions"][OWN].take();
    let phases: f64 = own["phases"].as_object().unwrap().values().map(|time| time.as_f64().unwrap()).sum();
    assert!((phases - own["wall_ms"].as_f64().unwrap()).abs() < 1.0, "{own}");
}

#[test]
fn after_a_restart_it_ends_as_interrupted_if_its_steps_are_no_longer_the_same() {
    let fleet = held_in_a_job();
    let from_the_host = "echo {{ salt['file.read']('@ROOT@/word') }}";
    fleet
        .write("word", "after")
        .write("states/orch.sls", &fleet.read("states/orch.sls").replace("echo after", from_the_host));
    let jid = start(&fleet, "orch");
    await_log(&fleet, "held");
    fleet.stop(MASTER, "KILL");
    fleet.write("word", "other");
    fleet.start(MASTER);
    assert_eq!(summary(&fleet.await_status(&jid, OWN, "interrupted")["return"]), "before:true");
    fleet.wait(&jid).exits(1).says(&format!("Its job {} (state.sls held) goes on", latest_job(&fleet)));
    fleet.write("go", "");
    fleet.wait(&latest_job(&fleet)).exits(0);
    assert_eq!(fleet.read("log"), "before\nheld\n");
}

#[test]
fn the_hint_of_a_step_that_is_refused_names_a_command() {
    let fleet = Fleet::of(&["web1"]);
    fleet.write("states/orch.sls", "ping: {salt.function: [name: test.ping, tgt: nobody]}");
    orchestrate(&fleet, &["orch"]).exits(1).says("`master minions` lists them");
}

#[test]
fn it_does_not_go_on_long_after_its_master_stopped() {
    use brine_store::tables::orchestrations::{Checkpoint, OrchestrationWrite};
    use brine_store::{Clock, Store, Write};
    let fleet = Fleet::on_sqlite(&[]);
    fleet.write(
        "states/orch.sls",
        &(step("wait", "salt.wait_for_minions", &[]) + &command("after", &log("after"), &[])),
    );
    let jid = start(&fleet, "orch");
    let store =
        Store::sqlite(&fleet.path("master/data/store.sqlite"), Clock::system(), &brine_core::jobs::Policy).unwrap();
    let is_signed = || {
        store.checkpoints(&jid.parse().unwrap()).unwrap().iter().any(|noted| matches!(noted, Checkpoint::Driven { .. }))
    };
    brine_tests::wait_until("a sign of life", is_signed);
    fleet.stop(MASTER, "KILL");
    store
        .commit(&[&[Write::from(OrchestrationWrite::Checkpoint {
            jid: jid.parse().unwrap(),
            checkpoint: Checkpoint::Driven { at_us: 0 },
        })]])
        .unwrap();
    fleet.start(MASTER);
    fleet.wait(&jid).exits(1).says("interrupted").says("that was more than");
    assert_eq!(fleet.read("log"), "");
}

#[test]
fn it_outlives_the_command_line_and_a_kill_ends_its_jobs() {
    let fleet = held_in_a_job();
    fleet
        .write("states/local.sls", &command("slow", &format!("{}; {}; {}", log("slow"), gate("on"), log("done")), &[]));
    let attached = fleet.start_master_command(&["orchestrate", "local"]);
    await_log(&fleet, "slow");
    signal(attached.pid(), "KILL");
    attached.finish();
    fleet.write("on", "");
    fleet.wait("last").exits(0);

    let jid = start(&fleet, "orch");
    await_log(&fleet, "held");
    fleet.master(&["jobs", "kill", &jid]).exits(0);
    fleet.await_status(&jid, OWN, "killed");
    fleet.await_status(&latest_job(&fleet), "web1", "killed");
    assert_eq!(fleet.read("log"), "slow\ndone\nbefore\nheld\n");

    fleet.write("states/wait.sls", &step("nobody", "salt.wait_for_minions", &[]));
    orchestrate(&fleet, &["wait", "--time-limit", "1s"]).exits(1).says("time limit");
    fleet.add_minion(OWN, "");
    fleet.await_log(OWN, "is the master's own");
}

#[test]
fn a_steps_rollout_stops_at_just_the_failures_that_fail_the_step() {
    let fleet = Fleet::of(&["web1", "web2", "web3"]);
    fleet.write("states/bad.sls", &command("bad", "test {{ grains.id }} != web1", &[]));
    let run = |function: &str, arguments: &[&str], exit: i32| {
        fleet.write("states/o.sls", &step("s", function, &[&["tgt: 'web*'"], arguments].concat()));
        orchestrate(&fleet, &["o"]).exits(exit);
        fleet.show(&latest_job(&fleet), "web2")["status"].take()
    };
    assert_eq!(run("salt.function", &["name: file.file_exists", "arg: [/missing]", "canary: 1"], 1), "skipped");
    assert_eq!(run("salt.state", &["sls: bad", "batch: 1", "fail_minions: [web3]"], 1), "skipped");
    assert_eq!(run("salt.state", &["sls: bad", "canary: 1", "failhard: true", "fail_minions: [web1]"], 0), "succeeded");

    fleet.write("states/o.sls", &step("s", "salt.state", &["tgt: [web2, ghost]", "sls: bad"]));
    orchestrate(&fleet, &["o"]).exits(1).says("not accepted minions: ghost");
    fleet.write("states/o.sls", &step("test.echo", "salt.function", &["tgt: web2", "arg: ['{{ pillar.token }}']"]));
    orchestrate(&fleet, &["o", "pillar={token: abcdefgh}"]).exits(0).never_says("abcdefgh");
}

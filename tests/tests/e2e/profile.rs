//! Explaining a run. The planted sleeps are lower bounds, so a busy machine cannot hide them.

use brine_tests::{Fleet, Local, wait_until};
use serde_json::{Value, json};

use crate::support::{command, gated_run};

fn profile(fleet: &Fleet, arguments: &[&str]) -> Value {
    fleet.master(&[&["jobs", "profile", "--out", "json"], arguments].concat()).exits(0).json()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[track_caller]
fn assert_phases_add_up(profile: &Value) {
    for (minion, data) in profile["minions"].as_object().unwrap() {
        let sum: f64 = data["phases"].as_object().unwrap().values().map(number).sum();
        assert!((sum - number(&data["wall_ms"])).abs() <= sum / 1000.0, "{minion}: {data}");
    }
}

#[test]
fn the_slow_run_example_has_its_four_causes_named() {
    let fleet = Fleet::of(&["cache1", "db1", "db2", "web1", "web2", "web3", "web4", "web5", "web6"]);
    for folder in ["states", "pillar"] {
        let example = format!("{}/../examples/slow-run/{folder}", env!("CARGO_MANIFEST_DIR"));
        std::os::unix::fs::symlink(example, fleet.path(folder)).unwrap();
    }
    for minion in fleet.run(&["*", "grains.get", "host_dir"]).json().as_object().unwrap() {
        fleet.run(&[minion.0, "grains.setval", "root", minion.1.as_str().unwrap()]).exits(0);
    }
    let reply = fleet
        .master(&["run", "*", "state.apply", "--profile", "--state-output", "terse"])
        .exits(0)
        .says("db2 set that time");
    let text = fleet.master(&["jobs", "profile", "last"]).exits(0).text();
    assert!(reply.text().ends_with(&text) && text.lines().count() <= 50, "{text}");
    // On a busy machine, further causes can come before the planted ones.
    let text = fleet.master(&["jobs", "profile", "last", "--top", "20"]).exits(0).text();
    for cause in [
        "`reindex` (search.sls:2) took 3.",
        "`certificate` (base.sls:10) has a slow unless: sleep 1.2",
        "the template base.sls calls cmd.shell(sleep 1; echo 2.4)",
        "states run in series hold up others that do not require them: `certificate`, `fetch-app`, `fetch-assets`",
        "undeclared dependencies are yours to check",
    ] {
        assert!(text.contains(cause), "{cause:?} is not in\n{text}");
    }

    let data = profile(&fleet, &["last"]);
    assert_phases_add_up(&data);
    let slowest = &data["states"][0];
    assert_eq!(
        [&slowest["id"], &slowest["sls"], &slowest["line"], &slowest["slowest_minion"]],
        [&json!("reindex"), &json!("search"), &json!(2), &json!("db2")]
    );
    let path = ["release-file", "certificate", "fetch-app", "fetch-assets", "fetch-models", "unpack", "reindex"];
    assert_eq!(data["minions"]["db2"]["critical_path"], json!(path));
    assert!(number(&data["minions"]["db2"]["phases"]["render"]) >= 1000.0);
}

#[test]
fn a_state_is_split_into_waiting_guards_work_retries_and_cpu() {
    let fleet = Fleet::of(&["m"]);
    let edit = |id: &str, more: &str| {
        format!("{id}:\n  file.managed: [name: '@ROOT@/shared', contents: {id}, parallel: true{more}]\n")
    };
    let sls = command(
        "busy",
        "i=0; while test $i -lt 20000; do i=$((i+1)); done; sleep 0.2",
        &["parallel: true", "onlyif: sleep 0.1"],
    ) + &edit("holder", ", onlyif: sleep 0.1")
        + &edit("locked-out", "")
        + &command(
            "flaky",
            "test -e @ROOT@/tried || { touch @ROOT@/tried; false; }",
            &["require: [busy, locked-out]", "retry: {interval: 0.1}"],
        );
    fleet.write("states/app.sls", &sls);
    fleet.run(&["m", "state.apply", "app"]).exits(0);
    let data = profile(&fleet, &["last", "--minion", "m"]);
    let state =
        |id: &str| data["minions"]["m"]["states"].as_array().unwrap().iter().find(|state| state["id"] == id).unwrap();
    let busy = state("busy");
    assert!(
        number(&busy["guards_ms"]) >= 100.0 && number(&busy["work_ms"]) >= 200.0 && number(&busy["cpu_ms"]) > 5.0,
        "{busy}"
    );
    assert_eq!(busy["slowest_guard"], "onlyif: sleep 0.1");
    assert_eq!(state("locked-out")["waited_for"], fleet.expand("lock on @ROOT@/shared, held by holder"));
    let flaky = state("flaky");
    assert!(number(&flaky["retries_ms"]) >= 100.0 && number(&flaky["waited_ms"]) > 0.0, "{flaky}");
    assert!(flaky["waited_for"].as_str().unwrap().starts_with("requisite "));
    fleet.master(&["jobs", "profile", "last", "--minion", "m"]).exits(0).says("* flaky").says("file_transfer");
    fleet.master(&["jobs", "profile", "last", "--state", "bus?"]).exits(0).says("`busy` (app.sls:1) on 1 host");
    fleet.master(&["jobs", "profile", "last", "--if-parallel", "nothing"]).exits(2).says("no state");
}

#[test]
fn a_running_job_can_be_profiled_and_a_repeated_one_has_an_estimate() {
    let fleet = Fleet::of(&["m"]);
    fleet.write("states/app.sls", &(gated_run() + &command("last", "sleep 0.3", &[])));
    let jid = fleet.submit(&["m", "state.apply", "app"]);
    fleet.await_entry(&jid, "m", "the second state", |entry| {
        entry["running"][0]["id"] == "held" && entry["return"].as_object().is_some_and(|states| states.len() == 1)
    });
    let data = profile(&fleet, &[&jid]);
    assert_phases_add_up(&data);
    assert_eq!(data["minions"]["m"]["critical_path"], json!(["before", "held"]));
    wait_until("the cause", || {
        fleet
            .master(&["jobs", "profile", &jid])
            .says("has so far taken")
            .text()
            .contains("`held` (app.sls:4) is still running")
    });
    fleet.write("go", "");
    fleet.wait(&jid).exits(0);

    std::fs::remove_file(fleet.path("go")).unwrap();
    let mut again = fleet.command("master", "master", &["run", "m", "state.apply", "app"]);
    again.env("TERM", "xterm");
    let terminal = brine_tests::Terminal::start(again);
    wait_until("an estimate", || terminal.screen().contains(" left"));
}

#[test]
fn parallel_auto_goes_by_requisites_and_written_order_alone() {
    let minion = Local::new();
    let meet = |own: &str, other: &str| {
        let name = format!("test -e @ROOT@/first && touch @ROOT@/{own} && {}", crate::support::gate(other));
        command(own, &name, &[])
    };
    let sls = meet("a", "b")
        + &meet("b", "a")
        + &command("first", "sleep 0.2; touch @ROOT@/first", &["order: first"])
        + &command("last", "test -e @ROOT@/a -a -e @ROOT@/b", &["order: last"]);
    minion.write("states/app.sls", &sls);
    minion
        .call(&["state.apply", "app", "parallel=auto", "--profile"])
        .exits(0)
        .says("Its critical path has 3 states")
        .json();

    let alone = "mkdir @ROOT@/turn && sleep 0.1 && rmdir @ROOT@/turn";
    minion.write("states/app.sls", &["a", "b", "c"].map(|id| command(id, alone, &[])).concat());
    minion.call(&["state.apply", "app", "parallel=auto", "max_parallel=1"]).exits(0);
}

#[test]
fn two_runs_are_compared_and_a_state_has_a_history() {
    let fleet = Fleet::of(&["m"]);
    fleet.write("states/old.txt", "").write("states/app.sls", &(command("grows", "true", &[]) + "goes: test.nop\n"));
    let first = fleet.submit(&["m", "state.apply", "app"]);
    fleet.wait(&first).exits(0);
    std::fs::rename(fleet.path("states/old.txt"), fleet.path("states/new.txt")).unwrap();
    fleet.write("states/app.sls", &(command("grows", "sleep 2", &[]) + "comes: test.nop\n"));
    fleet.run(&["m", "state.apply", "app", "test=True"]).exits(0);
    fleet.run(&["m", "state.apply", "app"]).exits(0);

    let data = fleet.master(&["jobs", "compare", &first, "last", "--out", "json"]).exits(0).json();
    assert_eq!(
        ["slower", "appeared", "went"].map(|list| data[list][0]["id"].as_str().unwrap()),
        ["grows", "comes", "goes"]
    );
    let files: Vec<_> = data["files"]
        .as_array()
        .unwrap()
        .iter()
        .map(|file| format!("{} {}", file["path"], file["change"]).replace('"', ""))
        .collect();
    assert_eq!(files, ["app.sls changed", "new.txt added", "old.txt removed"]);
    fleet.master(&["jobs", "compare", &first, "last"]).exits(0).says("Slower (1)").says("Files that differ (3)");

    let history = fleet.master(&["jobs", "history", "grows", "--out", "json"]).exits(0).json();
    assert_eq!((history.as_array().unwrap().len(), &history[1]["jid"]), (2, &json!(first)));
    assert!(number(&history[0]["max_ms"]) >= 2000.0);
}

#[test]
fn exports_are_well_formed_whatever_states_are_called() {
    let fleet = Fleet::of(&["m", "away"]);
    fleet.stop("away", "TERM");
    fleet.await_connected("away", false);
    let sls = command("'=cmd|\"<a>\",&'", "sleep 0.2", &["parallel: true"])
        + &command("bad", "printf '\\033]]>'; exit 1", &["parallel: true"]);
    fleet.write("states/app.sls", &sls);
    fleet.run(&["*", "state.apply", "app"]).exits(1);
    fleet.master(&["jobs", "profile", "last", "--trace", "t.json", "--csv", "t.csv", "--junit", "t.xml"]).exits(0);

    let trace: Value = serde_json::from_str(&fleet.read("t.json")).unwrap();
    let lanes: Vec<_> = trace["traceEvents"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|event| event["args"]["sls"] == "app")
        .map(|event| &event["tid"])
        .collect();
    assert_eq!(lanes, [1, 2], "states that overlap have lanes of their own");

    let rows: Vec<csv::StringRecord> =
        csv::Reader::from_path(fleet.path("t.csv")).unwrap().records().map(Result::unwrap).collect();
    assert_eq!((rows.len(), &rows[0][1]), (2, "'=cmd|\"<a>\",&"));

    let xml = fleet.read("t.xml");
    let document = roxmltree::Document::parse(&xml).unwrap();
    let named = |tag: &str| document.descendants().filter(|node| node.has_tag_name(tag)).count();
    assert_eq!(["testsuite", "testcase", "failure", "error"].map(named), [2, 3, 1, 1]);
}

#[test]
fn a_comparison_pairs_names_by_name_and_each_host_with_itself() {
    let fleet = Fleet::of(&["db1", "web1"]);
    let run = |names: &str, web1: &str, extra: &str| {
        let tools = format!("tools:\n  test.succeed_without_changes:\n    - names: {names}\n");
        let work = format!("work:\n  cmd.run:\n    - name: sleep {{{{ {web1} if grains.id == 'web1' else 1.5 }}}}\n");
        fleet.write("states/app.sls", &format!("{tools}{work}{extra}"));
        let jid = fleet.submit(&["*", "state.sls", "app"]);
        fleet.wait(&jid);
        jid
    };
    let compare = |one: &str, other: &str| fleet.master(&["jobs", "compare", one, other, "--out", "json"]).json();
    let (first, second) = (run("[a, b]", "0", ""), run("[b]", "1", ""));
    let comparison = compare(&first, &second);
    assert_eq!((&comparison["went"][0]["label"], comparison["went"].get(1)), (&"tools (a)".into(), None));
    assert_eq!(comparison["appeared"].get(0), None);
    let slower = &comparison["slower"][0];
    assert_eq!([&slower["id"], &slower["minion"], &slower["file"]], ["work", "web1", "app.sls"]);
    assert!(slower["after_ms"].as_f64() > slower["before_ms"].as_f64());
    fleet.master(&["jobs", "profile", &second]).says("on the median host");

    // A run that never compiled says nothing of which states there are.
    let broken = run("[b]", "0", "not: [valid");
    fleet
        .master(&["jobs", "compare", &broken, &second])
        .says("did not run all its states")
        .never_says("the same states");
    assert_eq!([compare(&broken, &second)["appeared"].get(0), compare(&second, &broken)["went"].get(0)], [None, None]);
}

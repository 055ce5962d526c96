//! What operators do to a minion's runs: disabling them, finding and killing them, and refusing them under `strict`.

use brine_tests::{Fleet, Local, wait_until};
use serde_json::json;

use crate::support::{command, gate, gated_run, summary};

#[test]
fn what_is_disabled_does_not_run_until_it_is_enabled() {
    let minion = Local::new();
    minion.write("states/top.sls", "base: {'*': [app]}");
    minion.write("states/app.sls", &(command("log", "echo ran >> @ROOT@/log", &[]) + "other: test.nop"));
    minion.call(&["state.disable", "highstate,ap*"]).exits(0);
    minion.call(&["state.apply"]).exits(1).says("`state.enable 'highstate'`");
    minion.call(&["state.sls", "app"]).exits(1).says("the SLS `app` is disabled");
    minion.call(&["state.enable", "[highstate, ap*]"]).exits(0);

    minion.call(&["state.disable", "cmd.*"]).exits(0);
    assert_eq!(minion.call(&["state.list_disabled"]).json()["local"], json!(["cmd.*"]));
    assert_eq!(summary(&minion.call(&["state.apply"]).exits(1).json()["local"]), "log:false other:true");
    assert!(!minion.exists("log"));
    minion.call(&["state.enable", "cmd.*"]).exits(0);
    minion.call(&["state.apply"]).exits(0);
    assert_eq!(minion.read("log"), "ran\n");
}

#[test]
fn states_can_be_given_as_data_and_as_they_are_shown() {
    let minion = Local::new();
    let data = "{b: {test: [nop, require: [a]]}, a: test.succeed_with_changes}";
    assert_eq!(summary(&minion.call(&["state.high", data]).exits(0).json()["local"]), "a:true b:true");
    minion.call(&["state.high", "{a: {test.nop: [require: [none]]}}"]).exits(1).says("none");
    minion.call(&["state.high", "text"]).exits(1).says("must be a mapping");

    minion.write("states/base.sls", "a: test.nop\nb: test.nop\nc: test.fail_without_changes");
    minion.write("states/app.sls", "include: [base]\nextend: {a: {test: [require: [b]]}}\nexclude: [id: c]");
    let shown = minion.call(&["state.show_sls", "app"]).exits(0).json()["local"].to_string();
    assert_eq!(summary(&minion.call(&["state.high", &shown]).exits(0).json()["local"]), "b:true a:true");
}

#[test]
fn a_minion_lists_its_jobs_and_kills_one() {
    let fleet = Fleet::of(&["web1"]);
    let ask = |arguments: &[&str]| fleet.run(&[&["web1"], arguments].concat()).exits(0).json()["web1"].take();
    assert_eq!(ask(&["saltutil.running"]), json!([]));
    fleet.write("states/app.sls", &gated_run());
    let (run, other) = (fleet.submit(&["web1", "state.apply", "app"]), fleet.submit(&["web1", "cmd.run", &gate("go")]));
    wait_until("both jobs", || {
        fleet.read("log").contains("held") && ask(&["saltutil.running"]).as_array().unwrap().len() == 2
    });
    assert_eq!(ask(&["saltutil.find_job", &other])["fun"], "cmd.run");
    assert_eq!(ask(&["saltutil.is_running", "state.*"])[0]["jid"], json!(run));
    assert!(matches!(&ask(&["state.running"]).as_array().unwrap()[..], [line] if line.to_string().contains(&run)));

    ask(&["saltutil.kill_job", &run]);
    fleet.await_status(&run, "web1", "killed");
    fleet.write("go", "");
    fleet.wait(&other).exits(0);
    assert_eq!(fleet.read("log"), "before\nheld\n");
    wait_until("the job to go", || ask(&["saltutil.find_job", &run]) == json!({}));
    assert_eq!(ask(&["saltutil.kill_job", &run]), "");
}

#[test]
fn a_run_without_a_master_is_listed_too() {
    let minion = Local::new();
    minion.write("states/app.sls", &gated_run());
    let run = minion.start(&["state.apply", "app"]);
    wait_until("the run", || minion.read("log").contains("held"));
    let listed = minion.call(&["saltutil.running"]).exits(0).json()["local"][0].take();
    assert_eq!((&listed["fun"], &listed["pid"]), (&json!("state.apply"), &json!(run.pid())));
    minion.call(&["saltutil.kill_job", listed["jid"].as_str().unwrap()]).exits(0);
    run.finish().exits(1).says("killed");
}

#[test]
fn under_strict_a_missing_state_stops_the_run_before_its_first_change() {
    let minion = Local::new();
    minion.configure("strict: true");
    let first = command("first", "touch @ROOT@/host/first", &["reload_modules: true"]);
    let missing = format!("{first}a: file.manged\nb: acl.present\n");
    minion.apply(&missing).exits(1).says("state `a`").says("`file.managed`").says("state `b`").says("app.sls:6");
    assert!(!minion.exists("host/first"));
    assert_eq!(
        summary(&minion.call(&["state.apply", "app", "test=True"]).json()["local"]),
        "first:null a:false b:false"
    );

    let late = "import os\ndef __virtual__(): return os.path.exists('@ROOT@/host/first')\n\
                def there(name): return dict(name=name, result=True, changes={}, comment='')\n";
    minion.write("states/_states/late.py", late);
    minion.apply(&format!("c: late.there\n{first}")).exits(1).says("nothing was changed");
    assert_eq!(summary(&minion.apply(&format!("{first}c: late.there")).exits(0).json()["local"]), "first:true c:true");

    minion.configure("strict: false").apply(&missing).exits(1).never_says("nothing was changed");
}

#[test]
fn under_strict_a_missing_function_argument_or_engine_stops_the_run_too() {
    let minion = Local::new();
    minion.configure("strict: true");
    let first = command("first", "touch @ROOT@/host/first", &[]);
    for (state, cause) in [
        ("cmd.run: [name: 'true', binds: [/dev]]", "the argument `binds`"),
        ("module.run: [nosuch.fn: []]", "`nosuch.fn` is not available"),
        ("module.run: [user.getent: [root: /]]", "no argument `root`"),
        ("test.nop: [onlyif: [fun: nosuch.fn]]", "`nosuch.fn` is not available"),
        ("file.managed: [name: @ROOT@/host/a, contents: a, template: mako]", "the template engine `mako`"),
    ] {
        minion.apply(&format!("{first}a: {{{state}}}")).exits(1).says("nothing was changed").says(cause);
        assert!(!minion.exists("host/first"));
    }
}

//! What a finished run leaves owed to the next, and requisites that have no effect.

use brine_tests::Local;

const SETTINGS: &str = "settings: {file.managed: [name: '@ROOT@/host/settings', contents: new]}\nquiet: test.nop\n";
const RESTART: &str = "name: 'echo restart >> @ROOT@/host/log'";

#[test]
fn a_state_that_watches_and_listens_reacts_once() {
    let minion = Local::new();
    let sls = format!("{SETTINGS}restart: {{cmd.wait: [{RESTART}, watch: [settings], listen: [quiet]]}}");
    minion.apply(&sls).exits(0);
    minion.apply(&sls).exits(0).never_says("owed");
    assert_eq!(minion.read("host/log"), "restart\n");
}

#[test]
fn a_listeners_reaction_leaves_its_own_watchers_owing_nothing() {
    let minion = Local::new();
    let sls = format!(
        "{SETTINGS}late: {{test.nop: [listen: [settings]]}}\nrestart: {{cmd.wait: [{RESTART}, watch: [late]]}}"
    );
    minion.apply(&sls).exits(0).says("listener_late");
    minion.apply(&sls).exits(0);
    assert!(!minion.exists("host/log"));
}

#[test]
fn a_watcher_that_its_requisites_held_back_owes_nothing() {
    let minion = Local::new();
    minion.apply(&format!("{SETTINGS}restart: {{cmd.wait: [{RESTART}, watch: [settings], onfail: [quiet]]}}")).exits(0);
    minion.apply(&format!("{SETTINGS}restart: {{cmd.wait: [{RESTART}, watch: [settings]]}}")).exits(0);
    assert!(!minion.exists("host/log"));
}

#[test]
fn a_prereq_prepares_for_an_owed_reaction() {
    let minion = Local::new();
    let sls = |gate: &str| {
        format!(
            "{SETTINGS}gate: {{test.{gate}: [failhard: True]}}\n\
             drain: {{cmd.run: [name: 'echo drain >> @ROOT@/host/log', prereq: [restart], require: [gate]]}}\n\
             restart: {{cmd.wait: [{RESTART}, watch: [settings]]}}"
        )
    };
    minion.apply(&sls("fail_without_changes")).exits(1);
    minion.apply(&sls("nop")).exits(0).says("This was owed");
    assert_eq!(minion.read("host/log"), "drain\nrestart\n");
}

#[test]
fn a_requisite_beside_the_function_has_no_effect_and_says_so() {
    let minion = Local::new();
    let sls = |kind: &str| format!("broken: test.fail_without_changes\nnext: {{test.nop: [], {kind}: [test: broken]}}");
    for kind in ["require", "watch"] {
        let reply = minion.apply(&sls(kind)).exits(1).says("beside its function, where it has no effect");
        assert_eq!(reply.state("local", "next")["result"], true);
    }
    let refused = minion.apply(&sls("onchanges")).exits(1).says("indent it among the function's arguments");
    assert!(refused.json()["local"].is_array());
}

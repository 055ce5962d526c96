use brine_tests::Fleet;

use crate::support::keys;

#[test]
fn each_kind_of_target_picks_the_same_minions_on_the_command_line_and_in_a_top_file() {
    let fleet = Fleet::configured("nodegroups: {front: 'web* and not N@spare', spare: [web2]}", &[]);
    fleet.write("pillar/top.sls", "base: {db1: [gold]}\n").write("pillar/gold.sls", "tier: gold\n");
    for (id, role, address) in [("web1", "web", "10.1.0.1"), ("web2", "web", "10.2.0.1"), ("db1", "db", "10.1.0.2")] {
        fleet.join(id, &format!("grains: {{site: {{role: {role}}}, ipv4: [{address}]}}"));
    }
    let cases: [(&str, &str, &str, &[&str]); 9] = [
        ("--", "glob", "web?", &["web1", "web2"]),
        ("-L", "list", "db1,web2", &["db1", "web2"]),
        ("-E", "pcre", "(db|web)1", &["db1", "web1"]),
        ("-G", "grain", "site:role:w*", &["web1", "web2"]),
        ("-P", "grain_pcre", "site:role:d.$", &["db1"]),
        ("-I", "pillar", "tier:gold", &["db1"]),
        ("-S", "ipcidr", "10.1.0.0/16", &["db1", "web1"]),
        ("-N", "nodegroup", "front", &["web1"]),
        ("-C", "compound", "I@tier:gold or ( G@site:role:web and not S@10.1.0.1 )", &["db1", "web2"]),
    ];
    for (flag, kind, target, expected) in cases {
        assert_eq!(keys(&fleet.run(&[flag, target, "test.ping"]).exits(0).json()), expected, "{kind}");
        fleet.write("states/top.sls", &format!("base:\n  '{target}':\n    - match: {kind}\n    - app\n"));
        let tops = fleet.run(&["*", "state.show_top"]).exits(0).json();
        let matched: Vec<_> = keys(&tops).into_iter().filter(|id| tops[id].get("base").is_some()).collect();
        assert_eq!(matched, expected, "{kind} in a top file");
    }

    fleet.run(&["nobody*", "test.ping"]).exits(2).says("no minion matches");
    fleet.run(&["-L", "web1,wbe2", "test.ping"]).exits(0).says("wbe2 is not among");
    for (flag, target, cause) in [
        ("-E", "(", "regular expression"),
        ("-G", "role", "key:value"),
        ("-N", "back", "no nodegroup"),
        ("-S", "10.1", "subnet"),
        ("-C", "web* and", "ends where a term"),
        ("-C", "not (web1 or web2)", "spaces"),
    ] {
        fleet.run(&[flag, target, "test.ping"]).exits(2).says(cause);
    }
}

#[test]
fn a_grain_that_a_job_sets_can_be_targeted_as_soon_as_the_job_has_ended() {
    let fleet = Fleet::of(&["a", "b"]);
    fleet.run(&["b", "grains.setval", "colour", "blue"]).exits(0);
    assert_eq!(keys(&fleet.run(&["-G", "colour:blue", "test.ping"]).exits(0).json()), ["b"]);
}

#[test]
fn a_pattern_that_runs_away_selects_nobody_even_under_not() {
    let id = "a".repeat(60);
    let fleet = Fleet::of(&[&id]);
    fleet.run(&["-C", r"not E@(.*)*(.*)*(.*)*\1\2(?=X)Y", "test.ping"]).exits(2).says("backtracks too much");
    fleet.run(&["-C", r"not P@id:(.*)*(.*)*(.*)*\1\2(?=X)Y", "test.ping"]).exits(2).says("which was left out");
}

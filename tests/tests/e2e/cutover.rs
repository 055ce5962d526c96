//! The survey, standby, and the comparison with Salt. The whole move is among the `hosts` tests.

use std::process::Command;

use brine_tests::{Background, Fleet, Local, Scratch, wait_until};
use serde_json::{Value, json};

#[test]
fn the_survey_says_what_becomes_of_each_part_and_where_it_is() {
    let scratch = Scratch::new();
    let master = "root_dir: @ROOT@\nfile_roots: {base: [@ROOT@/states]}\npillar_roots: {base: [@ROOT@/pillar]}\nengines: [slack]\n\
                  state_queue: False\nmy_key: 5\nreactor: ['a/*': [@ROOT@/react.sls, 'salt://gone.sls']]\n\
                  rest_cherrypy: {port: 8000, disable_ssl: true, webhook_disable_auth: true}\nexternal_auth: {pam: {ann: ['.*']}}";
    scratch
        .write("salt/master", master)
        .write("salt/minion.d/a.conf", "\ntest: True")
        .write("salt/roster", "h: {passwd: tiger-42}");
    scratch.write("salt/cloud.profiles.d/ec2.conf", "a: {}\nb: {}").write("master.yaml", "data_dir: data");
    scratch.write("salt/cloud.providers", "aws: {driver: ec2, key: tiger-42}\nlab: [{driver: vmware}]");
    scratch.write("react.sls", "a:\n  caller.cmd.run: []\nb:\n  runner.queue.insert: []\nc:\n  local.state.apply: []");
    scratch
        .write("states/top.sls", "base: {'os:Debian': [{match: grain}, web]}")
        .write("states/_returners/mine.py", "");
    scratch.write(
        "states/web.sls",
        "a:\n  file.managed:\n    - name: /x\n    - source: salt://{{ grains.os }}.conf\nb: acl.present\nc: own.thing",
    );
    scratch.write(
        "states/_states/x.py",
        "__virtualname__ = 'own'\ndef __virtual__(): return 'own'\ndef thing(name): pass",
    );
    scratch.write("states/unused.sls", "#!pydsl\n{{ salt['saltutil.regen_keys']() }}");
    for (id, grains) in [
        ("web1", json!({"kernel": "Linux", "os": "Debian", "init": "systemd"})),
        ("win1", json!({"kernel": "Windows"})),
    ] {
        scratch.write(&format!("etc/salt/pki/master/minions/{id}"), "");
        scratch.write_bytes(
            &format!("var/cache/salt/master/minions/{id}/data.p"),
            &brine_proto::frame::to_bytes(&json!({"grains": grains})),
        );
    }
    let import = |more: &[&str]| {
        Background::start(scratch.command("master", ".", &[&["import-config", "salt"], more].concat()))
            .finish()
            .exits(0)
    };
    let found = import(&["--out", "json"]).never_says("tiger-42").json();
    for (verdict, subject, place) in [
        ("will_not_run", "engines", "salt/master:4"),
        ("will_not_run", "rest_cherrypy", "salt/master:8"),
        ("will_not_run", "this host's minion: test", "a.conf:2"),
        ("will_not_run", "a `caller` reaction", "react.sls:2"),
        ("will_not_run", "the runner `queue.insert`", "react.sls:4"),
        ("will_not_run", "the reaction to `a/*`", "salt://gone.sls"),
        ("will_not_run", "the tree's own `_returners`", "_returners/mine.py"),
        ("will_not_run", "the renderer `pydsl`", "unused.sls:1"),
        ("will_not_run", "the function `saltutil.regen_keys`", "unused.sls:2"),
        ("will_not_run", "salt://Debian.conf", "for web1"),
        ("will_not_run", "`Windows`", "win1"),
        ("native", "a roster with 1 host", "salt/roster"),
        ("native", "a cloud file with 2 profiles", "ec2.conf"),
        ("native", "the driver `ec2`", "cloud.providers"),
        ("will_not_run", "the driver `vmware`", "cloud.providers"),
        ("through_salt", "the state `acl.present`", "web.sls:5"),
        ("not_needed", "state_queue", "salt/master:5"),
        ("native", "the state `own.thing`", "web.sls:6"),
        ("native", "the function `state.apply`", "react.sls:6"),
        ("native", "my_key", "salt/master:6"),
    ] {
        let is_it = |it: &&Value| {
            it["subject"].as_str().unwrap().contains(subject)
                && it["places"][0].as_str().is_some_and(|at| at.ends_with(place))
        };
        let finding = found["survey"][verdict]
            .as_array()
            .unwrap()
            .iter()
            .find(is_it)
            .unwrap_or_else(|| panic!("{subject} in {found:#}"));
        assert!(verdict == "native" || finding["remedy"].is_string());
    }
    assert_eq!(found["survey"]["through_salt"].as_array().unwrap().len(), 1, "{found:#}");
    assert_eq!(found["settings"]["options"], json!({"my_key": 5}));

    import(&["--write"]).says("Will not run (12):").never_says("tiger-42");
    assert!(!scratch.read("master.d/00-salt.yaml").contains("rest_cherrypy"), "salt-api still has the port");
    std::fs::rename(scratch.path("master.d/01-salt-api.yaml.disabled"), scratch.path("master.d/01-salt-api.yaml"))
        .unwrap();
    Background::start(scratch.command("master", ".", &["check-config"])).finish().exits(0);
}

#[test]
fn on_standby_nothing_starts_by_itself_and_no_state_is_applied() {
    let fleet = Fleet::configured(
        "highstate_on_join: true\nreactor: [go: ['salt://react.sls'], 'salt/minion/*/start': ['salt://react.sls']]",
        &[],
    );
    fleet
        .write("states/top.sls", "base: {'*': [s]}")
        .write("states/s.sls", "@ROOT@/applied: {file.managed: [contents: x]}");
    fleet.write("states/react.sls", "r: {local.cmd.run: [tgt: a, arg: ['touch @ROOT@/reacted']]}");
    fleet.write("a/data/standby", "").write("salt/minion", "test: True\nroot_dir: @ROOT@");
    let settings = "salt_config_dir: @ROOT@/salt\nstartup_states: highstate\ndrift: repair\n\
                    schedule: {tick: {function: cmd.run, args: ['touch @ROOT@/ticked'], seconds: 1, run_on_start: true}}\n\
                    beacons: {load: [averages: {1m: [-2, -1]}]}";
    fleet.join("a", settings);
    fleet.master(&["minions"]).says("standby");
    for call in [&["state.apply"][..], &["state.single", "test.nop", "x"], &["test.ping,state.sls", ",", "s"]] {
        fleet.run(&[&["a"], call].concat()).exits(1).says("Salt still manages this host");
    }
    fleet.call("a", &["state.apply"]).exits(1).says("cutover.to_brine");
    fleet.run(&["a", "state.apply", "test=True"]).exits(0);
    fleet.master(&["runner", "event.send", "go"]).exits(0);
    let reactions = || fleet.master(&["jobs", "list", "--user", "reactor", "--out", "json"]).json();
    wait_until("the reaction to fail", || reactions()[0]["statuses"] == json!({"failed": 1}));
    assert_eq!(reactions().as_array().unwrap().len(), 1, "the minion's own start sets off none");
    assert!(
        ["applied", "ticked", "reacted"].iter().all(|file| !fleet.exists(file))
            && fleet.processes_with("brine-beacons").is_empty()
    );

    fleet.run(&["a", "cutover.to_brine"]).exits(1).says("restricted by `test`");
    fleet.run(&["a", "cutover.to_brine", "force=True"]).exits(0);
    wait_until("the schedule and the beacon", || {
        fleet.exists("ticked") && !fleet.processes_with("brine-beacons").is_empty()
    });
    assert!(!fleet.exists("applied"), "the switch applies nothing");
    fleet.run(&["a", "state.apply"]).exits(0);

    assert_eq!(
        fleet.run(&["a", "cutover.to_salt"]).exits(0).json()["a"],
        json!({"managed_by": "salt", "changed": true})
    );
    wait_until("the beacons to end", || fleet.processes_with("brine-beacons").is_empty());
    assert_eq!(fleet.master(&["minions", "--out", "json"]).json()["a"]["standby"], true);
    assert_eq!(fleet.run(&["a", "cutover.status"]).json()["a"], "salt");
}

#[test]
fn a_blackout_refuses_state_runs_and_the_switch() {
    let fleet = Fleet::configured("", &["a"]);
    fleet.write("pillar/top.sls", "base: {'*': [p]}");
    fleet.write("pillar/p.sls", "{minion_blackout: True, minion_blackout_whitelist: [state.sls]}");
    fleet.write("states/s.sls", "a: test.nop");
    fleet.run(&["a", "state.apply", "s"]).exits(1).says("blackout mode");
    fleet.run(&["a", "cutover.to_brine"]).exits(1).says("blackout mode");
    fleet.run(&["a", "state.sls", "s"]).exits(0);
    fleet.call("a", &["state.apply", "s"]).exits(0);
}

fn beside_salt() -> Local {
    let local = Local::new();
    local.configure(&format!(
        "salt_python: {}\nsalt_config_dir: @ROOT@/salt",
        std::env::var("BRINE_TEST_SALT_PYTHON").unwrap()
    ));
    let settings = "id: x\nroot_dir: @ROOT@/salt-root\nfile_client: local\nenable_fqdns_grains: False\n\
                    file_roots: {base: [@ROOT@/salts-own, @ROOT@/states]}\npillar_roots: {base: [@ROOT@/salts-pillar]}";
    local.write("salt/minion", settings);
    local
}

#[test]
#[ignore = "needs Salt"]
fn with_salt_each_kind_of_difference_is_found_and_nothing_else() {
    let local = beside_salt();
    let common = "same: {file.managed: [name: @ROOT@/old, contents: \"b\\na\\nc\", mode: '0600']}\n\
                  new: {file.managed: [name: @ROOT@/new, contents: x]}\nrun: {cmd.run: [name: 'true', onchanges: [same]]}\n\
                  early: {file.append: [name: @ROOT@/old, text: more]}\n";
    let own = |text: &str, mode: &str, order: [u8; 2], extra: &str| {
        format!(
            "{common}text: {{file.managed: [name: @ROOT@/text, contents: '{text}']}}\nmode: {{file.managed: [name: @ROOT@/mode, replace: false, mode: '{mode}']}}\n\
             p: {{test.nop: [order: {}]}}\nq: {{test.nop: [order: {}]}}\n{extra}: test.nop",
            order[0], order[1]
        )
    };
    local.write("old", "a\nb\nc\n").write("text", "old\n").write("mode", "").write("states/same.sls", common);
    local.write("salts-pillar/top.sls", "base: {'*': [p]}").write("salts-pillar/p.sls", "password: tiger-4242");
    local
        .write("salts-own/s.sls", &own("is tiger-4242", "0600", [1, 2], "theirs"))
        .write("states/s.sls", &own("other", "0644", [2, 1], "ours"));
    let same = local.call(&["state.compare_salt", "same"]).exits(0).json();
    assert_eq!((&same["local"]["differences"], &same["local"]["states"]), (&json!([]), &json!(4)));

    let found =
        local.call(&["state.compare_salt", "s"]).exits(1).never_says("tiger-4242").json()["local"]["differences"]
            .take();
    let kinds: Vec<_> = found
        .as_array()
        .unwrap()
        .iter()
        .map(|it| [&it["in"], &it["id"]].map(|text| text.as_str().unwrap()).join(" "))
        .collect();
    assert_eq!(kinds[..4], ["changes text", "result mode", "states theirs", "states ours"]);
    assert!(kinds.len() == 5 && kinds[4].starts_with("order "), "{found:#}");
    assert_eq!((local.read("text").as_str(), local.exists("new")), ("old\n", false));

    local
        .write("states/broken.sls", "a: [")
        .write("salts-own/broken.sls", "a: test.nop")
        .write("states/neither.sls", "a: [");
    assert_eq!(
        local.call(&["state.compare_salt", "broken"]).exits(1).json()["local"]["differences"][0]["in"],
        "compilation"
    );
    local.call(&["state.compare_salt", "neither"]).exits(1).says("under neither program");
    local.write("states/sync.sls", "a: saltutil.sync_all");
    assert!(
        local.call(&["state.compare_salt", "sync"]).exits(1).json()["local"]["differences"][0]["deliberate"]
            .is_string()
    );
}

#[test]
#[ignore = "needs Salt"]
fn with_salt_what_a_dry_run_does_not_show_is_compared_too_and_no_secret_is_shown() {
    let local = beside_salt();
    let states = "new: {file.managed: [name: @ROOT@/new, source: 'salt://new.j2', template: jinja]}\n\
                  quiet: {file.managed: [name: @ROOT@/quiet, source: 'salt://quiet.j2', template: jinja, show_changes: false]}\n\
                  dormant: {cmd.run: [name: 'true', unless: 'true', env: {WHO: '{{ pillar.who }}', ALIKE: x}]}\n\
                  alike: {file.managed: [name: @ROOT@/alike, contents_pillar: shared]}\n\
                  unlike: {file.managed: [name: @ROOT@/unlike, contents_pillar: who]}\n\
                  rotated: {file.managed: [name: @ROOT@/rotated, contents: \"login {{ pillar.password }}\\nby {{ pillar.who }}\"]}\n\
                  unlogged: {cmd.run: [name: 'true', no_log: true, env: {WORD: 'ibis-{{ pillar.who }}'}]}";
    local.write("states/s.sls", states).write("states/new.j2", "alike\n{{ pillar.who }}\n");
    local.write("states/quiet.j2", "heron-{{ pillar.who }}\n").write("quiet", "stork\n");
    local.write("alike", "crane\n").write("unlike", "egret\n").write("rotated", "login lion-1717\n");
    for (folder, who) in [("salts-pillar", "theirs"), ("pillar", "ours")] {
        local.write(&format!("{folder}/top.sls"), "base: {'*': [p]}");
        local.write(&format!("{folder}/p.sls"), &format!("{{who: {who}, shared: finch, password: tiger-4242}}"));
    }
    let reply = local.call(&["state.compare_salt", "s"]).exits(1);
    let hidden = ["tiger-4242", "lion-1717", "heron", "stork", "egret", "ibis"];
    let found = hidden.into_iter().fold(reply, brine_tests::Reply::never_says).json()["local"]["differences"].take();
    let summary = |it: &Value| ["id", "in", "salt", "brine"].map(|key| it[key].as_str().unwrap().to_owned());
    let found: Vec<_> = found.as_array().unwrap().iter().map(summary).collect();
    assert_eq!(
        found.iter().map(|it| &it[0]).collect::<Vec<_>>(),
        ["new", "quiet", "dormant", "unlike", "rotated", "unlogged"]
    );
    assert_eq!(found[0], ["new", "changes", "+theirs", "+ours"]);
    assert_eq!(found[2], ["dormant", "arguments", "env:\n  WHO: theirs", "env:\n  WHO: ours"]);
    assert_eq!(found[4], ["rotated", "changes", "+by theirs", "+by ours"]);
}

#[test]
#[ignore = "needs Salt"]
fn with_salt_differences_that_lie_dormant_are_found_and_the_time_is_none() {
    let local = beside_salt();
    let states = "{% set theirs = pillar.who == 'theirs' %}
calm: test.nop
script: {cmd.script: [source: 'salt://who.j2', template: jinja]}
guarded: {file.managed: [name: @ROOT@/g, source: 'salt://who.j2', template: jinja, unless: 'true']}
named: {file.managed: [name: @ROOT@/n, source: 'salt://name.j2', template: jinja]}
unlogged: {file.managed: [name: @ROOT@/u, source: 'salt://who.j2', template: jinja, no_log: true]}
typed: {file.serialize: [name: @ROOT@/t, serializer: json, unless: 'true', dataset: {port: {{ 80 if theirs else \"'80'\" }}}]}
reacts: {test.nop: [watch: [{{ 'calm' if theirs else 'other' }}]]}
other: {test.nop: [order: 1, watch_in: [test: alike]]}
alike: {test.nop: [stamp: '{{ None | strftime(\"%s%f\") }}']}
first: {test.configurable_test_state: [result: {{ not theirs }}, changes: false]}
follows: {test.nop: [require: [first]]}";
    local.write("states/s.sls", states);
    local.write("states/who.j2", "{{ pillar.who }}\n");
    local.write("states/name.j2", "{{ pillar.who if name.endswith('/n') else '' }}\n");
    for (folder, who) in [("salts-pillar", "theirs"), ("pillar", "ours")] {
        local
            .write(&format!("{folder}/top.sls"), "base: {'*': [p]}")
            .write(&format!("{folder}/p.sls"), &format!("who: {who}"));
    }
    let found = local.call(&["state.compare_salt", "s"]).exits(1).json()["local"]["differences"].take();
    let ids: Vec<_> = found.as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap()).collect();
    assert_eq!(ids, ["script", "guarded", "named", "unlogged", "typed", "reacts", "first"], "{found:#}");
}

#[test]
#[ignore = "needs Salt"]
fn with_salt_a_state_run_waits_for_one_of_salts_unless_that_started_it() {
    let local = beside_salt();
    let inner = format!(
        "{} -c @ROOT@/config call --local state.single cmd.run 'touch @ROOT@/inner'",
        brine_tests::binary("minion").display()
    );
    local.write("salts-own/slow.sls", &format!("\"{inner}; until [ -e @ROOT@/go ]; do sleep 0.1; done\": cmd.run"));
    let python = std::path::PathBuf::from(std::env::var("BRINE_TEST_SALT_PYTHON").unwrap());
    let mut salt_call = local.own(Command::new(python.with_file_name("salt-call")));
    salt_call.args(["-c", &local.expand("@ROOT@/salt"), "state.apply", "slow"]);
    let salt = Background::start(salt_call);
    wait_until("Salt's run", || local.exists("inner"));
    local.call(&["state.single", "test.nop", "x", "queue=False"]).exits(1).says("Salt's state run");
    let ours = Background::start(local.command(
        "minion",
        "config",
        &["call", "--local", "state.single", "file.touch", "@ROOT@/ours"],
    ));
    wait_until("Brine to wait", || ours.stderr_so_far().contains("behind Salt's job"));
    assert!(!local.exists("ours"));
    local.write("go", "");
    salt.finish().exits(0);
    ours.finish().exits(0);
}

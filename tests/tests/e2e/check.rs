//! `master check`.

use brine_tests::Fleet;
use serde_json::{Value, json};

use crate::support::command;

/// Each finding as `severity file minions`, with its message.
fn findings(report: &Value) -> Vec<(String, &str)> {
    let describe = |finding: &Value| {
        format!("{} {} {}", finding["severity"], finding["file"], finding["minions"]).replace('"', "")
    };
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| (describe(finding), finding["message"].as_str().unwrap()))
        .collect()
}

#[test]
fn it_lists_each_minions_faults_and_what_it_cannot_know_and_changes_nothing() {
    let fleet = Fleet::of(&["web", "db"]);
    fleet
        .write("states/top.sls", "base:\n  '*': [common]\n  web: [web]\n  db: [db]\n")
        .write(
            "states/common.sls",
            &format!("{{% do salt['cmd.run']('touch @ROOT@/ran') %}}\n{}", command("c", "touch @ROOT@/ran", &[])),
        )
        .write("states/db.sls", "port: {{ pillar.port }}\n")
        .write("states/conf.j2", "{{ misspelt }}")
        .write(
            "states/web.sls",
            "a: lxd_container.running\n\
             b:\n  file.directory: [name: /b, dirmode: 755]\n\
             c2:\n  file.managed: [name: /c, source: 'salt://absent']\n\
             d:\n  file.managed: [name: /d, source: 'salt://conf.j2', template: jinja]\n\
             e:\n  test.nop: [unless: [fun: mysql.processlist]]\n",
        )
        .write("pillar/top.sls", "base:\n  'G@role:db': [db]\n");
    fleet.stop("db", "TERM");
    let report = fleet.master(&["check", "--out", "json"]).exits(1).json();
    let expected = [
        ("error db.sls [db]", "port"),
        ("error web.sls [web]", "lxd_container.running"),
        ("error web.sls [web]", "salt://absent"),
        ("error web.sls [web]", "misspelt"),
        ("error web.sls [web]", "mysql.processlist"),
        ("warning web.sls [web]", "dirmode"),
        ("unknown common.sls [db,web]", "`cmd.run` asks the host"),
    ];
    let found = findings(&report);
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for ((summary, message), (wanted, mentions)) in found.iter().zip(expected) {
        assert!(summary == wanted && message.contains(mentions), "{found:#?}");
    }
    assert!(!fleet.exists("ran"));
    fleet.write("states/common.sls", &(fleet.read("states/common.sls") + "/b: {file.directory: [dirmode: 755]}\n"));
    fleet
        .master(&["check", "web", "--sls", "common"])
        .exits(0)
        .says("Checked 1 minion: 0 errors, 1 warning, 1 unknown.");
    fleet.master(&["check", "web", "--sls", "common", "--strict"]).exits(1);
}

#[test]
fn it_needs_no_daemon_given_a_grains_file() {
    let fleet = Fleet::unstarted();
    fleet
        .write("states/top.sls", "base: {'G@os:Debian': [app]}")
        .write("states/app.sls", "a: test.{{ grains.function }}\n");
    fleet.write("good.yaml", "os: Debian\nfunction: nop\n");
    fleet.write("bad.json", &json!({"local": {"id": "b", "os": "Debian", "function": "npo"}}).to_string());
    fleet.master(&["check"]).exits(4).says("--grains");
    fleet.master(&["check", "--grains", "good.yaml"]).exits(0);
    fleet
        .master(&["check", "--grains", "good.yaml", "--grains", "bad.json"])
        .exits(1)
        .says("app.sls:1")
        .says("for b\n");
    assert!(!fleet.exists("master/data"));
}

/// Checks the tree for a minion without grains, and expects exactly these findings.
#[track_caller]
fn expect(fleet: &Fleet, expected: &[(&str, &str)]) {
    fleet.write("m.yaml", "{}");
    let report = fleet.master(&["check", "--grains", "m.yaml", "--out", "json"]).json();
    let found = findings(&report);
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for ((summary, message), (wanted, mentions)) in found.iter().zip(expected) {
        assert!(*summary == format!("{wanted} [m]") && message.contains(mentions), "{wanted}: {found:#?}");
    }
}

#[test]
fn what_one_file_cannot_tell_hides_nothing_about_another() {
    let fleet = Fleet::unstarted();
    fleet
        .write("states/top.sls", "base: {'*': [a, b, broken, circle]}")
        .write(
            "states/a.sls",
            "include: [.inner]\n{% set h = salt['user.info']('root').home.strip() %}\nhome: test.nop",
        )
        .write("states/inner.sls", "i: {file.managed: [name: /i, source: 'salt://gone']}")
        .write(
            "states/b.sls",
            "b1: no_such.state\nb2: {test.nop: [require: [home]]}\nb3: {test.nop: [require: [nowhere]]}",
        )
        .write("states/circle.sls", "x: {test.nop: [require: [y]]}\ny: {test.absent: [require: [x]]}");
    fleet.write("states/broken.sls", "k: {test.nop: [name: '\n  {{ misspelt }}']}");
    expect(
        &fleet,
        &[
            ("error b.sls", "no_such.state"),
            ("error b.sls", "nowhere"),
            ("error broken.sls", "misspelt"),
            ("error circle.sls", "cycle"),
            ("error circle.sls", "test.absent"),
            ("error inner.sls", "salt://gone"),
            ("unknown a.sls", "`user.info` asks the host"),
            ("unknown a.sls", "home"),
            ("unknown b.sls", "home"),
        ],
    );
}

#[test]
fn a_broken_pillar_hides_nothing_and_what_may_follow_from_it_is_unknown() {
    let fleet = Fleet::unstarted();
    fleet
        .write("pillar/top.sls", "base: {'*': [private, public]}")
        .write("pillar/public.sls", "port: 80")
        .write("states/top.sls", "base: {'*': [a, b]}")
        .write("states/a.sls", "a: {test.nop: [name: {{ pillar.password }}]}")
        .write(
            "states/b.sls",
            "b{{ pillar.port }}: no_such.state\n\
             /c: {file.managed: [source: 'salt://gone']}\n\
             /d: {file.managed: [contents_pillar: key]}",
        );
    expect(
        &fleet,
        &[
            ("error b.sls", "`b80`"),
            ("error b.sls", "salt://gone"),
            ("error top.sls", "pillar: No matching sls found for 'private'"),
            ("unknown a.sls", "password"),
            ("unknown b.sls", "the pillar key key"),
        ],
    );
}

#[test]
fn it_reads_sources_and_pillar_keys_as_a_run_does() {
    let fleet = Fleet::unstarted();
    fleet.write("states/top.sls", "base: {'*': [app]}").write("states/conf", "{{ workers }}");
    fleet.write("states/folder/one", "{{ workers }}").write("states/list", "{{ accumulator['lines'] }}");
    fleet.write(
        "states/app.sls",
        "/a: {file.managed: [source: 'salt://conf', template: jinja, workers: 4]}
/b: {file.managed: [source: 'salt://conf', template: jinja, {context: null, workers: 4}]}
/c: {file.recurse: [source: 'salt://folder', template: jinja, workers: 4]}
/d: {file.managed: [source: ['salt://gone', /on/the/minion]]}
/e: {file.managed: [source: 'salt://list', template: jinja]}
lines: {file.accumulated: [filename: /e, text: x, require_in: [file: /e]]}
tier: {grains.present: [value: gold]}
/f: {file.managed: [contents_grains: tier]}
/g: {file.managed: [contents_pillar: '__slot__:salt:test.echo(key)']}",
    );
    expect(&fleet, &[]);
    let faulty = [
        ("file.recurse: [name: /a, source: 'salt://gone']", "salt://gone"),
        ("file.recurse: [name: /a, source: 'salt://folder', template: jinja]", "workers"),
        ("file.managed: [name: /a, contents_pillar: 'no:key']", "no:key"),
        ("file.managed: [name: /a, contents_grains: nograin]", "nograin"),
        ("file.serialize: [name: /a, dataset_pillar: nokey]", "nokey"),
        ("file.append: [name: /a, sources: ['salt://gone']]", "salt://gone"),
        ("file.blockreplace: [name: /a, source: 'salt://conf']", "workers"),
        ("cmd.wait_script: [name: 'salt://gone argument']", "salt://gone"),
        ("cron.file: [name: 'salt://gone']", "salt://gone"),
        ("debconf.set_file: [source: 'salt://gone']", "salt://gone"),
        ("ssh_auth.present: [user: root, source: 'salt://gone']", "salt://gone"),
        ("archive.extracted: [name: /a, source: 'salt://gone.tar']", "salt://gone.tar"),
        ("pip.installed: [requirements: 'salt://gone']", "salt://gone"),
        ("pkg.installed: [sources: [app: 'salt://gone.deb']]", "salt://gone.deb"),
        ("pkgrepo.managed: [name: 'deb http://localhost ./', key_url: 'salt://gone']", "salt://gone"),
        ("test.check_pillar: [present: [nokey]]", "nokey"),
    ];
    let states: Vec<_> = faulty.iter().enumerate().map(|(id, (state, _))| format!("s{id}: {{{state}}}")).collect();
    fleet.write("states/app.sls", &states.join("\n"));
    expect(&fleet, &faulty.map(|(_, mentions)| ("error app.sls", mentions)));
}

#[test]
fn each_minion_is_checked_in_its_own_environments() {
    let fleet = Fleet::unstarted();
    let roots = "file_roots: {prod: ['@ROOT@/prod']}\npillar_roots: {prod: ['@ROOT@/prod-pillar']}";
    fleet.write("master/master.d/roots.yaml", roots);
    for (states, pillar, name) in [("states", "pillar", "base"), ("prod", "prod-pillar", "prod")] {
        fleet.write(&format!("{states}/top.sls"), &format!("{name}: {{'*': [app]}}"));
        fleet.write(&format!("{states}/app.sls"), &format!("a: in_{name}.{{{{ pillar.from }}}}_pillar"));
        fleet.write(&format!("{pillar}/top.sls"), &format!("{name}: {{'*': [data]}}"));
        fleet.write(&format!("{pillar}/data.sls"), &format!("from: {name}"));
    }
    fleet.start("master");
    fleet.join("web", "saltenv: prod\npillarenv: base");
    fleet.stop("web", "TERM");
    fleet.master(&["check"]).exits(1).says("in_prod.base_pillar").says("1 error,");
    fleet.master(&["check", "--sls", "app", "--pillarenv", "prod"]).exits(1).says("in_prod.prod_pillar");
    fleet.master(&["check", "--saltenv", "base"]).exits(1).says("in_base.base_pillar").says("1 error,");
    fleet.master(&["check", "--saltenv", "prdo"]).exits(2).says("no environment `prdo`");
    fleet.run(&["-G", "__settings__:*", "test.ping"]).never_says("web");
}

#[test]
fn a_top_file_that_asks_the_host_still_gives_its_plain_entries() {
    let fleet = Fleet::unstarted();
    let top = "{% set home = salt['user.info']('root').home.strip() %}\nbase:\n  '*':\n    - b\n\
               {% if home %}\n    - c\n{% endif %}";
    fleet.write("states/top.sls", top).write("states/b.sls", "b: no_such.state").write("states/c.sls", "c: nor.this");
    expect(&fleet, &[("error b.sls", "no_such.state"), ("unknown top.sls", "user.info"), ("unknown top.sls", "home")]);
}

#[test]
fn a_question_to_the_host_excuses_only_what_may_follow_from_it() {
    let fleet = Fleet::unstarted();
    let asks = "{% set answer = salt['cmd.run']('id') %}\n";
    let check = |sls: &str| {
        fleet.write("states/app.sls", &format!("{asks}{sls}")).write("m.yaml", "{}");
        fleet.master(&["check", "--grains", "m.yaml", "--sls", "app"])
    };
    fleet
        .write("states/broken.j", "{% if %}")
        .write("states/good.j", "{% set v = 1 %}")
        .write("states/twin.sls", "a: test.nop");
    for (sls, mention) in [
        ("{% import 'broken.j' as broken %}", "broken.j"),
        ("a: {file.managed: [name: /a, source: 'salt://broken.j', template: jinja]}", "broken.j"),
        ("{% import 'nope.j' as nope %}", "nope.j"),
        ("a:\n  file.managed:\n    - name: /a{{ answer }}\n    - mode: 999z", "999z"),
        ("{% from '/good.j' import v %}\na: no_such.state{{ v }}", "no_such.state1"),
        ("include: [twin]\na: test.nop", "conflicting IDs"),
    ] {
        check(sls).exits(1).says(mention);
    }
    for sls in [
        "{% if not answer %}\na: {file.managed: [name: /a, source: 'salt://gone']}\n{% endif %}",
        "{% if not answer %}\n{% import 'nope.j' as nope %}\n{% endif %}",
        "include:\n{% if not answer %}\n  - twin\n{% endif %}\na: test.nop",
        "a:\n  file.managed:\n    - name: /a\n    - mode: x{{ answer }}",
        "a: {file.managed: [name: /a, source: 'salt://gone', onlyif: 'false']}",
        "a: {file.managed: [name: /a, contents_pillar: gone, replace: False]}",
    ] {
        check(sls).exits(0).says("0 errors");
    }
}

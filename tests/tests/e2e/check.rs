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
            "a: docker_container.running\n\
             b:\n  file.directory: [name: /b, dirmode: 755]\n\
             c2:\n  file.managed: [name: /c, source: 'salt://absent']\n\
             d:\n  file.managed: [name: /d, source: 'salt://conf.j2', template: jinja]\n\
             e:\n  test.nop: [unless: [fun: mysql.db_exists]]\n",
        )
        .write("pillar/top.sls", "base:\n  'G@role:db': [db]\n");
    fleet.stop("db", "TERM");
    let report = fleet.master(&["check", "--out", "json"]).exits(1).json();
    let expected = [
        ("error db.sls [db]", "port"),
        ("error web.sls [web]", "docker_container.running"),
        ("error web.sls [web]", "salt://absent"),
        ("error web.sls [web]", "misspelt"),
        ("error web.sls [web]", "mysql.db_exists"),
        ("warning top.sls [db,web]", "selects by grain"),
        ("warning web.sls [web]", "dirmode"),
        ("unknown common.sls [db,web]", "`cmd.run` asks the host"),
    ];
    let found = findings(&report);
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for ((summary, message), (wanted, mentions)) in found.iter().zip(expected) {
        assert!(summary == wanted && message.contains(mentions), "{found:#?}");
    }
    assert!(!fleet.exists("ran"));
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

//! `master diff`.

use std::collections::{BTreeMap, BTreeSet};

use brine_tests::{Fleet, MASTER, Reply};
use serde_json::{Value, json};

use crate::git::{Repository, saying};

mod doubts;
mod wording;

const MAP: &str = "{% set app = salt['grains.filter_by']({'web': {'port': 80}, 'db': {'port': 5432}}, 'role') %}";
const APP: &str = "
{% from 'map.jinja' import app %}
config:
  file.managed:
    - name: {{ grains.host_dir }}/app.conf
    - source: salt://app.conf
    - template: jinja
    - context: {app: {{ app | json }}}
announce: {cmd.run: [name: 'true', onchanges: [file: config]]}
";
const TEMPLATE: &str = "host {{ grains.id }}\nport {{ app.port }}\nlevel {{ pillar.get('level', 1) }}\n";

fn write_tree(fleet: &Fleet, folder: &str) {
    for (path, text) in
        [("top.sls", "base: {'*': [app]}"), ("map.jinja", MAP), ("app.sls", APP), ("app.conf", TEMPLATE)]
    {
        fleet.write(&format!("{folder}/{path}"), text);
    }
}

/// With no daemon, for the minions web1, web2 and db1.
fn offline(fleet: &Fleet, arguments: &[&str]) -> Reply {
    let grains = |id: &str| json!({"id": id, "role": id.trim_end_matches(char::is_numeric), "host_dir": "/srv"});
    fleet.write(
        "fleet.json",
        &json!({"web1": grains("web1"), "web2": grains("web2"), "db1": grains("db1")}).to_string(),
    );
    fleet.master(&[&["diff", "--grains", "@ROOT@/fleet.json"], arguments].concat())
}

/// Compares two versions of `app.sls`.
fn of_states(before: &str, after: &str, arguments: &[&str]) -> Reply {
    of_edit(&[("app.sls", before)], &[("app.sls", after)], arguments)
}

/// Compares `files` with the same after `edits`. A path below `pillar/` is the pillar's, and an empty edit deletes.
fn of_edit(files: &[(&str, &str)], edits: &[(&str, &str)], arguments: &[&str]) -> Reply {
    let (fleet, top) = (Fleet::unstarted(), "base: {'*': [app]}");
    let mut tree = BTreeMap::from([("top.sls", top), ("pillar/top.sls", top), ("pillar/app.sls", "{}")]);
    for (changes, states, pillar) in [(files, "states", "pillar"), (edits, "next", "next-pillar")] {
        tree.extend(changes.iter().copied());
        for (path, text) in tree.iter().filter(|(_, text)| !text.is_empty()) {
            let (folder, path) = path.strip_prefix("pillar/").map_or((states, *path), |path| (pillar, path));
            fleet.write(&format!("{folder}/{path}"), text);
        }
    }
    offline(&fleet, &[&["--to", "@ROOT@/next", "--to-pillar", "@ROOT@/next-pillar"], arguments].concat())
}

fn differing(diff: &Value) -> BTreeSet<String> {
    let groups = diff["groups"].as_array().unwrap().iter();
    groups.flat_map(|group| group["minions"].as_array().unwrap()).map(|id| id.as_str().unwrap().to_owned()).collect()
}

#[test]
fn it_names_just_the_hosts_whose_dry_runs_then_differ() {
    let fleet = Fleet::of(&[]);
    ["web1", "web2", "db1"].iter().for_each(|id| fleet.join(id, &format!("grains: {{role: {}}}", &id[..id.len() - 1])));
    fleet.write("pillar/top.sls", "base: {'*': [data]}").write("pillar/data.sls", "{}");
    write_tree(&fleet, "states");
    write_tree(&fleet, "next");
    fleet.write("next-pillar/top.sls", "base: {'*': [data]}").write("next-pillar/data.sls", "{}");
    fleet.run(&["*", "state.apply"]).exits(0);

    let more = APP.to_owned()
        + "{% if grains.id == 'db1' %}\n{{ grains.host_dir }}/logs: {file.recurse: [source: 'salt://logs']}\n{% endif %}";
    let edits: [(&str, &str, &[&str]); 9] = [
        ("next/map.jinja", &MAP.replace("80", "8080"), &["web1", "web2"]),
        ("next/map.jinja", &MAP.replace("80", "8080, 'unused': 1"), &[]),
        ("next/app.conf", &format!("{{# a comment #}}{TEMPLATE}"), &[]),
        ("next-pillar/data.sls", "{unused: 1, level: {{ 2 if grains.id == 'web2' else 1 }}}", &["web2"]),
        ("next/logs/a", "a", &[]),
        ("next/app.sls", &more, &["db1"]),
        ("next/logs/b", "b", &["db1"]),
        ("next/logs/b", "changed", &["db1"]),
        ("next/app.conf", &format!("{TEMPLATE}end\n"), &["db1", "web1", "web2"]),
    ];
    for (path, text, expected) in edits {
        fleet.write(path, text);
        let sides = ["diff", "--to", "@ROOT@/next", "--to-pillar", "@ROOT@/next-pillar", "--out", "json"];
        let diff = fleet.master(&sides).exits(0).json();
        assert_eq!(diff["unchanged"].as_array().unwrap().len(), 3 - differing(&diff).len());

        fleet.write(&path.replace("next-pillar", "pillar").replace("next", "states"), text);
        let dry = fleet.run(&["*", "state.apply", "test=True"]).exits(0);
        let would_change = |id: &&str| dry.states(id).iter().any(|state| state["result"].is_null());
        let found: BTreeSet<_> = ["web1", "web2", "db1"].into_iter().filter(would_change).map(str::to_owned).collect();
        assert_eq!(differing(&diff), found, "{path}: {diff}");
        assert_eq!(Vec::from_iter(found), expected);
        fleet.run(&["*", "state.apply"]).exits(0);
    }
    let exported = fleet.master(&["grains", "export"]).exits(0).text();
    fleet.write("exported.json", &exported).write("next/map.jinja", MAP);
    let diff =
        fleet.master(&["diff", "web2", "--grains", "@ROOT@/exported.json", "--to", "@ROOT@/next", "--out", "json"]);
    assert_eq!(Vec::from_iter(differing(&diff.json())), ["web2"]);
}

#[test]
fn hosts_that_differ_alike_are_shown_once_with_their_files_and_services() {
    let fleet = Fleet::unstarted();
    let service = "nginx: {service.running: [watch: [file: config]]}\nother: {service.running: [reload: true, listen: [cmd: announce]]}";
    for folder in ["states", "next"] {
        write_tree(&fleet, folder);
        fleet.write(&format!("{folder}/app.sls"), &format!("{APP}{service}"));
    }
    fleet.write("next/map.jinja", &MAP.replace("80", "8080"));
    let text = offline(&fleet, &["--to", "@ROOT@/next"]).exits(0).text();
    let expected = "From: base
To:   @ROOT@/next (in place of @ROOT@/master/../states)

Services
  nginx would restart on web1, web2
  other would reload on web1, web2

2 minions: web1, web2 (shown for web1)
  ! config changes (file.managed /srv/app.conf, in app)
      /srv/app.conf:
        @@ -1,3 +1,3 @@
        host web1
  -     port 80
  +     port 8080
        level 1
  ! announce is triggered (cmd.run true, in app)
      It would react because of config.
  ! nginx is triggered (service.running, in app)
      The service would restart because of config.
  ! other is triggered (service.running, in app)
      The service would reload because of announce.

2 minions would change, 1 unchanged.
";
    assert_eq!(text, fleet.expand(expected));

    fleet.write("next/map.jinja", MAP).write("next/app.conf", &format!("{TEMPLATE}name {{{{ grains.id }}}}.example\n"));
    let diff = offline(&fleet, &["--to", "@ROOT@/next", "--out", "json"]).json();
    assert_eq!(diff["groups"][0]["minions"], json!(["db1", "web1", "web2"]));
}

#[test]
fn states_that_appear_go_move_and_change_are_told_apart() {
    let before = "a: test.nop\nb: test.nop\nc: test.nop\nd: {pkg.installed: [name: vim, version: '1']}\ngone: test.nop\n\
                  /m: {file.directory: [mode: 755]}";
    let after = "b: test.nop\nc: test.nop\nd: {pkg.installed: [name: vim, version: '2', require: [c]]}\na: test.nop\n\
                 new: {user.present: [shell: /bin/sh]}\n/m: {file.directory: [mode: '0755']}";
    let diff = of_states(before, after, &["--out", "json"]).exits(0).json();
    let states = diff["groups"][0]["states"].as_array().unwrap();
    let summary: Vec<_> =
        states.iter().map(|state| format!("{} {}", state["id"], state["change"]).replace('"', "")).collect();
    assert_eq!(summary, ["d changed", "a moved", "new added", "gone removed"]);
    let arguments =
        json!([{"name": "require", "from": null, "to": ["test: c"]}, {"name": "version", "from": "1", "to": "2"}]);
    assert_eq!((&states[0]["arguments"], &states[1]["moved"]), (&arguments, &json!("after `d`")));
}

#[test]
fn a_side_that_does_not_compile_fails_and_a_state_that_would_fail_is_a_change() {
    let broken =
        "{% if grains.id == 'db1' %}{{ nothing.here }}{% endif %}\n/a: {file.managed: [source: 'salt://lost']}";
    let reply = of_states("/a: {file.managed: [contents: a]}", broken, &["--out", "json"]).exits(1);
    let diff = reply.json();
    assert_eq!((&diff["errors"][0]["side"], &diff["errors"][0]["minions"]), (&json!("to"), &json!(["db1"])));
    assert_eq!((differing(&diff).len(), &diff["unchanged"]), (2, &json!([])));
    reply.says("app.sls:1").says("salt://lost was not found");

    let fleet = Fleet::unstarted();
    fleet.write("states/top.sls", "").write("elsewhere/file", "");
    offline(&fleet, &["--to", "typo"]).exits(2).says("`typo` is no environment");
    offline(&fleet, &["--to", "./nowhere"]).exits(2).says("does not exist");
    offline(&fleet, &["--to", "@ROOT@/elsewhere"]).exits(2).says("no file in common");
}

#[test]
fn it_says_what_it_cannot_know_and_takes_no_random_value_for_a_change() {
    let states = |word: &str| {
        format!(
            "/a: {{file.managed: [contents: ['{{{{ 1000000000 | random_hash }}}}', '{word}']]}}\n\
             b: {{cmd.run: [name: \"echo {{{{ salt['cmd.run']('touch @ROOT@/touched') }}}}\"]}}"
        )
    };
    let reply = of_states(&states("same"), &states("same"), &[]).exits(0).says("0 minions would change, 3 unchanged");
    reply.says("app.sls asks the host through `cmd.run`").says("a part of `/a` differs in every run");
    of_states(&states("old"), &states("new"), &[]).says("3 minions: ").says("-     old\n").says("+     new\n");

    let asking = "a: {test.nop: [name: {{ salt['cmd.run']('uname').split()[1] }}]}";
    of_states("a: test.nop", asking, &[]).exits(0).says("do not compile without the host").never_says("a goes");
}

#[test]
fn secrets_are_hidden_and_said_to_have_changed() {
    let fleet = Fleet::unstarted();
    let states = "
/conf: {file.managed: [contents: 'url: db://app/{{ pillar.db_password }}']}
/key: {file.managed: [contents_pillar: blob]}
/quiet: {file.managed: [show_changes: false, contents: '{{ pillar.plain }}']}
app: {user.present: [password: '{{ pillar.db_password }}']}
silent: {cmd.run: [name: 'echo {{ pillar.plain }}', no_log: true]}
/sealed: {file.managed: [contents: 'x {{ pillar.sealed }}']}";
    fleet.write("states/top.sls", "base: {'*': [app]}").write("states/app.sls", states);
    for (folder, word) in [("pillar", "Former"), ("next", "Latter")] {
        let sealed = format!("-----BEGIN AGE ENCRYPTED FILE-----\\n{word}\\n-----END AGE ENCRYPTED FILE-----");
        let data = format!(
            "#!yaml|age\ndb_password: {word}Word1\nblob: {word} key material\nplain: {word}\nsealed: \"{sealed}\""
        );
        fleet.write(&format!("{folder}/top.sls"), "base: {'*': [data]}").write(&format!("{folder}/data.sls"), &data);
    }
    let sides = ["--to-pillar", "@ROOT@/next", "--no-decrypt"];
    for format in [&[][..], &["--markdown"], &["--out", "json"]] {
        offline(&fleet, &[&sides, format].concat()).exits(0).never_says("Former").never_says("Latter");
    }
    let diff = offline(&fleet, &[&sides[..], &["--out", "json"]].concat()).json();
    let flags: Vec<_> =
        diff["groups"][0]["states"].as_array().unwrap().iter().map(|state| &state["secret_changed"]).collect();
    assert_eq!(flags, [true, true, false, true, true, true]);
}

#[test]
fn markdown_keeps_the_trees_text_inside_its_blocks() {
    let after = "/a: {file.managed: [contents: \"````\\n# @everyone <img src=x>\\n\\e[31m\"]}";
    let text = of_states("{}", after, &["--markdown"]).exits(0).text();
    assert!(text.starts_with("### 3 minions would change, 0 unchanged.\n"), "{text}");
    let (_, block) = text.split_once("\n`````diff\n").unwrap();
    assert!(block.contains("@everyone") && block.ends_with("\n`````\n") && !text.contains('\u{1b}'), "{text}");
}

#[test]
fn a_side_is_an_environment_a_revision_or_a_checkout() {
    let fleet = Fleet::unstarted();
    let (repository, formula) = (Repository::new(&fleet, "repo"), Repository::new(&fleet, "formula"));
    let say = saying("{{ pillar.word }}");
    let tops = [("salt/top.sls", "base: {'*': [say, lib]}"), ("pillar/top.sls", "base: {'*': [data]}")];
    let first = repository.commit(&[tops[0], tops[1], ("salt/say.sls", &say), ("pillar/data.sls", "word: first")]);
    repository.commit(&[("pillar/data.sls", "word: second")]);
    repository
        .branch("feature", &[("salt/say.sls", &saying("{{ pillar.word }}!")), ("pillar/data.sls", "word: third")]);
    formula.commit(&[("lib.sls", "pinned: test.nop")]);
    formula.git("tag v1");
    formula.commit(&[("lib.sls", "latest: test.nop")]);
    let remotes = "gitfs_remotes: ['@ROOT@/repo': [root: salt], '@ROOT@/formula': [all_saltenvs: v1]]\n";
    fleet.configure(MASTER, &format!("{remotes}ext_pillar: [git: ['main @ROOT@/repo': [root: pillar]]]"));
    let change = |sides: &[&str]| {
        let diff = offline(&fleet, &[sides, &["--out", "json"]].concat()).exits(0).json();
        let states = diff["groups"][0]["states"].as_array().cloned().unwrap_or_default();
        let words =
            states.iter().map(|state| format!("{} {}", state["arguments"][0]["from"], state["arguments"][0]["to"]));
        words.collect::<String>().replace('"', "")
    };
    assert_eq!(change(&["--from", "base", "--to", "feature"]), "second second!");
    assert_eq!(change(&["--to", "git:feature"]), "second third!");
    assert_eq!(change(&["--from", &first[..9], "--to", "main"]), "first second");
    assert_eq!(change(&["--to", "main~1"]), "second first");
    repository.git("clone . ../work");
    fleet.write("work/pillar/data.sls", "word: uncommitted");
    fleet.write("work/.gitignore", "lib.sls").write("work/salt/lib.sls", "ignored: test.nop");
    assert_eq!(change(&["--to", "@ROOT@/work"]), "second uncommitted");
    offline(&fleet, &["--to", "feature"]).says("git:feature would also take the pillar");

    // In CI the roots are folders of the checkout, and what git ignores is on both sides.
    fleet.configure(MASTER, "");
    let roots = ["--file-root", "@ROOT@/work/salt", "--pillar-root", "@ROOT@/work/pillar"];
    assert_eq!(change(&[&roots[..], &["--from", "origin/main", "--to", "@ROOT@/work"]].concat()), "second uncommitted");
    assert_eq!(change(&[&roots[..], &["--from", "HEAD", "--to", "feature"]].concat()), "second third!");
    assert_eq!(change(&[&roots[..], &["--from", "HEAD", "--to", "@ROOT@/work/pillar"]].concat()), "second uncommitted");
}

//! What is shown of a change, and what is hidden.

use serde_json::json;

use super::{of_edit, of_states};

#[test]
fn a_renamed_file_of_a_folder_and_a_lost_condition_are_changes() {
    let files = [("app.sls", "/d: {file.recurse: [source: 'salt://d']}"), ("d/off", "text\n")];
    of_edit(&files, &[("d/off", ""), ("d/on", "text\n")], &[]).says("/d/off:").says("/d/on:");
    let before = "a: test.nop\nmigrate: {cmd.run: [onchanges: [a]]}";
    of_states(before, "migrate: cmd.run", &[]).says("migrate changes").says("-   onchanges: ['test: a']");
}

#[test]
fn only_the_differing_entries_of_an_argument_and_the_ends_of_lines_are_shown() {
    let state = |value| format!("a: {{cmd.run: [env: {{SAME: a, OTHER: {value}}}]}}");
    of_states(&state("b"), &state("c"), &[]).says("+   env: OTHER: c\n").never_says("SAME");
    let list = |items| format!("a: {{test.nop: [items: [{items}]]}}");
    of_states(&list("a, b, b, c"), &list("c, a, b, d"), &[]).says("+   items: ['c', 'a', 'b', 'd']");
    let files = [("app.sls", "/f: {file.managed: [source: 'salt://f']}"), ("f", "a\nb \n")];
    of_edit(&files, &[("f", "a\r\nb\n")], &[]).says("+     a\\r\n").says("-     b␣\n");
}

#[test]
fn each_service_is_named_with_its_own_hosts() {
    let states = |text| {
        format!(
            "/f: {{file.managed: [contents: {text}]}}
'app@{{{{ grains.id }}}}': {{service.running: [watch: [/f]]}}
a: {{module.wait: [name: service.reload, m_name: apache2, watch: [/f]]}}
b: {{module.run: [service.restart: [name: cron], onchanges: [/f]]}}
c: {{cmd.run: [name: systemctl restart ssh, onchanges: [/f]]}}"
        )
    };
    let services = "apache2 would reload on db1, web1, web2\n  app@db1 would restart on db1\n  app@web1 would restart on web1\n  \
                    app@web2 would restart on web2\n  cron would restart on db1, web1, web2\n  ssh would restart on db1, ";
    of_states(&states("a"), &states("b"), &[]).says(services);
}

#[test]
fn a_change_that_leaves_the_file_alone_restarts_nothing() {
    let state =
        |id, rest| format!("{id}: {{file.managed: [name: /f, {rest}]}}\ns: {{service.running: [watch: [file: /f]]}}");
    for (before, after) in [
        (state("f", "contents: a"), state("renamed", "contents: a")),
        (state("f", "contents: a"), state("f", "contents: a, makedirs: true")),
        (state("f", "contents: a, replace: false"), state("f", "contents: b, replace: false")),
    ] {
        let diff = of_states(&before, &after, &["--out", "json"]).json();
        assert_eq!(
            (&diff["services"], diff["groups"][0]["states"].as_array().unwrap().len()),
            (&json!([]), 1),
            "{diff}"
        );
    }
}

#[test]
fn secrets_in_the_states_themselves_are_hidden() {
    let files = |word| {
        let states = format!(
            "/f: {{file.managed: [source: 'salt://f', template: jinja, context: {{db_password: {word}9xQ2vLm7}}]}}
/g: {{file.replace: [pattern: a, repl: {word}, show_changes: false]}}
/key: {{file.managed: [source: 'salt://key', mode: '0600']}}"
        );
        [states, format!("{word}Zx81kQpL0aa93MnB77vT2\n")]
    };
    let ([states, key], [new_states, new_key]) = (files("Former"), files("Latter"));
    let files = [("app.sls", &*states), ("key", &key), ("f", "connect app {{ db_password }} localhost")];
    let reply = of_edit(&files, &[("app.sls", &new_states), ("key", &new_key)], &[]);
    assert_eq!(reply.never_says("Former").never_says("Latter").text().matches("A secret has changed").count(), 3);
}

#[test]
fn a_secret_is_said_to_have_changed_only_if_it_has() {
    let states = "/f: {file.managed: [contents: 'app:{{ pillar.db_password }}@db:{{ pillar.port }}']}
a: {cmd.run: [name: 'tool -p {{ pillar.port }} {{ pillar.db_password }}']}";
    let files = [("app.sls", states), ("pillar/app.sls", "{db_password: Old9xQ2vLm77zz, port: 1}")];
    for (password, count) in [("Old9xQ2vLm77zz", 0), ("New4kR8pWn55yy", 2)] {
        let text = of_edit(&files, &[("pillar/app.sls", &format!("{{db_password: {password}, port: 2}}"))], &[]).text();
        assert_eq!(text.matches("A secret has changed").count(), count, "{text}");
    }
}

#[test]
fn a_placeholder_can_stand_without_quotes() {
    let sealed =
        |word| format!("#!yaml|gpg\nword: \"-----BEGIN PGP MESSAGE-----\\n\\n{word}\\n-----END PGP MESSAGE-----\"");
    let files = [("app.sls", "a: {test.nop: [name: {{ pillar.word }}]}"), ("pillar/app.sls", &sealed("AAAA"))];
    let reply = of_edit(&files, &[("pillar/app.sls", &sealed("BBBB"))], &["--no-decrypt"]);
    reply.exits(0).says("A secret has changed").says("+   name: **********");
}

#[test]
fn markdown_shortens_long_files_and_keeps_every_state() {
    let long = "{% for number in range(2000) %}{{ grains.id | md5 }} {{ number }}\n{% endfor %}";
    let states = "{% set _ = salt['cmd.run']('true') %}/f: {file.managed: [source: 'salt://f', template: jinja]}\n/data: file.absent";
    let reply = of_edit(&[("app.sls", "{}"), ("f", long)], &[("app.sls", states)], &["--markdown"]);
    let text = reply.says("(the rest is left out)").says("+ /data appears").says("What could not be known").text();
    assert!(text.len() < 65_000);
}

//! A host counts as unchanged only if the change touches nothing that is unknown.

use super::{of_edit, of_states};

const ASKS: &str = "{% set here = salt['file.directory_exists']('/etc') %}\n";
const TEMPLATED: (&str, &str) = ("app.sls", "/f: {file.managed: [source: 'salt://f', template: jinja]}");
const NEEDS_HOST: &str = "{{ salt['network.interfaces']()['lo']['inet'] }}\n";
const MAY_CHANGE: &str = "0 minions would change, 0 unchanged, 3 may change.";

#[test]
fn a_template_that_needs_the_host_is_compared_as_it_is_written() {
    let asking = format!("port 81\n{NEEDS_HOST}");
    of_edit(&[TEMPLATED, ("f", "port 80\n")], &[("f", &asking)], &[]).exits(0).says("+     port 81");
    of_edit(&[TEMPLATED, ("f", &asking)], &[("f", "port 80\n")], &[]).exits(0).says("-     port 81");
}

#[test]
fn an_edit_of_what_cannot_be_evaluated_may_change_the_host() {
    let hidden = format!(
        "{ASKS}{{% if here %}}\n/f: {{file.managed: [source: 'salt://f', user: {{{{ pillar.owner }}}}]}}\n{{% endif %}}"
    );
    let including = format!("{{% include 'part' %}}{NEEDS_HOST}");
    let guarded = "a: {test.nop: [unless: [{fun: pillar.get, key: flag}]]}";
    let grain = |word| format!("def tier():\n    return {{'tier': '{word}'}}\n");
    let cases: [(&[(&str, &str)], _, _); 9] = [
        (&[("app.sls", &hidden)], ("app.sls", &*hidden.replace("/f:", "/g:")), "app.sls"),
        (&[("app.sls", &hidden), ("f", "a")], ("f", "b"), "f"),
        (&[("app.sls", &hidden)], ("pillar/app.sls", "owner: me"), "the pillar's `owner`"),
        (&[TEMPLATED, ("f", &including), ("part", "a")], ("part", "b"), "part"),
        (&[("app.sls", guarded)], ("pillar/app.sls", "flag: true"), "the pillar's `flag`"),
        (&[("app.sls", "a: test.nop"), ("_grains/t.py", &grain("a"))], ("_grains/t.py", &grain("b")), "_grains/t.py"),
        (&[("app.sls", "a: {module.run: [state.sls: [mods: b]]}"), ("b.sls", "{}")], ("b.sls", "b: test.nop"), "b.sls"),
        (&[("app.sls", "a: {pip.installed: [requirements: 'salt://all']}"), ("all", "-r some")], ("some", "x"), "some"),
        (
            &[("app.sls", "/f: {file.managed: [contents_pillar: v, user: '__slot__:salt:test.echo(me)']}")],
            ("pillar/app.sls", "v: text"),
            "the pillar's `v`",
        ),
    ];
    for (files, edit, cause) in cases {
        of_edit(files, &[edit], &[]).exits(0).says(MAY_CHANGE).says(&format!("The change to {cause} may matter"));
        let unrelated = [("unused", "text"), ("pillar/app.sls", "unused: 1")];
        // A function that applies states may read any key.
        let unrelated = &unrelated[..if cause == "b.sls" { 1 } else { 2 }];
        of_edit(files, unrelated, &[]).exits(0).says("0 minions would change, 3 unchanged.");
    }
}

#[test]
fn a_new_mistake_fails_even_in_a_file_that_asks_the_host() {
    let before = format!("{ASKS}a: test.nop\n");
    for mistake in ["b: [c", "include: [lost]", "{% if %}"] {
        of_states(&before, &format!("{before}{mistake}"), &[]).exits(1).says("3 not compiled");
    }
    let dangling = format!("{before}b: {{test.nop: [require: [test: lost]]}}");
    of_states(&before, &dangling, &[]).exits(0).says("0 unchanged").says("3 may not compile");
    of_edit(&[TEMPLATED, ("f", "a")], &[("f", "{% if %}")], &[]).exits(1).says("0 unchanged, 3 would fail.");
    of_edit(&[TEMPLATED, ("f", "a")], &[("f", "")], &[]).exits(1).says("salt://f was not found");
}

#[test]
fn what_an_include_that_depends_on_the_host_uses_may_change_it() {
    let init = format!("{ASKS}{{% if here %}}\ninclude: [.conf]\n{{% endif %}}");
    let files = [
        ("app/init.sls", &*init),
        ("app/conf.sls", "/f: {file.managed: [source: 'salt://app/f', template: jinja]}"),
        ("app/f", "{{ pillar.port }}"),
    ];
    for edit in [("app/conf.sls", "{}"), ("app/f", "other"), ("pillar/app.sls", "port: 1")] {
        of_edit(&files, &[edit], &[]).says(MAY_CHANGE);
    }
}

#[test]
fn a_key_can_be_looked_up_in_a_guessed_mapping_and_a_mended_error_holds_nothing_up() {
    let state = |name| format!("a: {{test.nop: [name: {{{{ salt['user.info']('a').get('home', '{name}') }}}}]}}");
    of_states(&state("old"), &state("new"), &[]).exits(0).says("+   name: new");
    of_states("a: [b", "a: test.nop", &[]).exits(0).says("The side `from` does not compile");
}

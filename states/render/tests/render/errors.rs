//! Whole files: where errors point, pipelines, and files as people save them.

use std::fmt::Write;

use brine_proto::{Map, Value, map};

use crate::{ORIGIN, context, on_large_stack};

fn data(source: impl AsRef<[u8]> + Sync) -> Result<Value, String> {
    let context = context(&[("part.yaml", "one: 1\ntwo: [\n")]);
    let rendered = on_large_stack(|| context.render_data(source.as_ref(), ORIGIN, &Map::new()));
    rendered
        .map(|document| document.value)
        .map_err(|errors| errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
}

#[track_caller]
fn assert_refused(source: impl AsRef<[u8]> + Sync, parts: &[&str]) {
    let error = data(source).expect_err("it should be refused");
    assert!(parts.iter().all(|part| error.contains(part)), "{error}");
}

#[test]
fn a_yaml_error_points_through_the_template_to_its_source_line() {
    let source = "{% for n in range(30) %}\nkey{{ n }}: 1\n{% endfor %}\n{# two\nlines #}\nbad: {{ 'a: b' }}\n";
    assert_refused(source, &["(app/init.sls:6)", "> 6 | bad: {{ 'a: b' }}", "bad: a: b", "hint: put quotes"]);
    assert_refused(
        "#!tera|yaml\n{% for n in range(end=9) %}\nk{{ n }}: 1\n{% endfor %}\nbad: a: b\n",
        &["(app/init.sls:5)"],
    );
    assert_refused("{% import_yaml 'part.yaml' as part %}", &["(part.yaml:", "imported from app/init.sls:1"]);
}

#[test]
fn every_repeated_key_is_reported() {
    assert_refused(
        "a: 1\nb: {c: 1, c: 2}\na: 2\n",
        &["`c` is written twice", "(app/init.sls:2:11)", "`a` is written twice"],
    );
}

#[test]
fn pipelines_are_followed_or_refused_by_name() {
    let expected = Ok(map! {"a" => 2}.into());
    for source in
        ["#!jinja|json\n{\"a\": {{ 1 + 1 }}}", "#!json\n{\"a\": 2}", "#!tera | yaml\na: {{ 1 + 1 }}", "#!/bin/x\na: 2"]
    {
        assert_eq!(data(source), expected, "{source}");
    }
    assert_eq!(data("#!yaml\na: '{{ x }}'"), Ok(map! {"a" => "{{ x }}"}.into()));
    assert_refused("#!pydsl\n", &["the renderer `pydsl` is not supported", "app/init.sls:1"]);
    assert_refused("#!yaml|gpg|jinja\n", &["`jinja` is handed data where it needs text"]);
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let clean = "#!jinja|yaml\n{% set x = 'é' %}\na: |\n  {{ x }}\n  b\nc: d\n";
    let expected = Ok(map! {"a" => "é\nb\n", "c" => "d"}.into());
    for saved in
        [clean.to_owned(), clean.replace('\n', "\r\n"), format!("\u{feff}{clean}"), clean.trim_end().to_owned()]
    {
        assert_eq!(data(&saved), expected, "{saved:?}");
    }
    assert_eq!(data("# nothing\n"), Ok(Value::Null));
    assert_refused(b"a: 1\nb: caf\xe9\n", &["not valid UTF-8", "app/init.sls:2"]);
    assert_refused(b"\xff\xfea\0:\0", &["UTF-16"]);
    assert_refused("a:\n\tb: 1\n", &["not tabs"]);
    assert_refused("```yaml\na: 1\n```\n", &["Markdown fence"]);
    assert_refused("a:\n  b:\u{a0}1\n  c: 2\n", &["no-break space"]);
    assert_refused("a: 1\n---\nb: 2\n", &["a second YAML document"]);
}

#[test]
fn yaml_is_as_lenient_as_salts() {
    assert_eq!(data("a: |\n  *x: 1"), Ok(map! {"a" => "*x: 1"}.into()));
    assert_eq!(data("a: &x k\n*x: \"v\"#note\nb: [-]\nc:\n  &y: 1\n"), data("{a: k, k: v, b: ['-'], c: {null: 1} }"));
}

#[test]
fn yaml_stops_at_its_limits() {
    let mut bomb = "a0: &a0 [x]\n".to_owned();
    let mut tower = bomb.clone();
    for level in 1..200 {
        writeln!(bomb, "a{level}: &a{level} [{}]", format!("*a{}, ", level - 1).repeat(9)).unwrap();
        writeln!(tower, "a{level}: &a{level} [*a{}]", level - 1).unwrap();
    }
    assert_refused(bomb, &["aliases expand beyond the limit"]);
    for deep in [tower, "[".repeat(100_000), "- ".repeat(100_000)] {
        assert_refused(deep, &["deeper than the limit"]);
    }
    assert_refused(format!("#!json\n[{}0]", "0,".repeat(brine_render::limits::MAX_NODES)), &["more than the limit"]);
    assert_refused("a: &a [*a]", &["the node that contains it"]);
}

#[test]
fn long_chains_are_refused_before_they_are_parsed() {
    assert_refused(format!("{{{{ 1{} }}}}", " + 1".repeat(100_000)), &["limit"]);
    assert_refused(format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(100_000)), &["limit"]);
    assert_refused(format!("{{{{ {}1{} }}}}", "(".repeat(400), ")".repeat(400)), &["limit"]);
    assert_refused("{% if a %}".repeat(100_000), &["limit"]);
}

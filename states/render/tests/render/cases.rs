//! Runs the files in tests/cases. `@ PATH TEXT` is a file of the tree. `> TEMPLATE` is followed by `= OUTPUT`, or by
//! `! PART OF THE ERROR`. `↵` stands for a line end, and `¶` closes an output.

use brine_render::Engine;

use crate::{context, render};

fn run(name: &str, engine: Engine) {
    let text = std::fs::read_to_string(format!("{}/tests/cases/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let lines: Vec<String> = text.split('\n').map(|line| line.replace('↵', "\n")).collect();
    let files: Vec<_> = lines.iter().filter_map(|line| line.strip_prefix("@ ")?.split_once(' ')).collect();
    let context = context(&files);
    let cases: Vec<_> =
        lines.windows(2).filter_map(|pair| Some((pair[0].strip_prefix("> ")?, pair[1].split_at(1)))).collect();
    assert!(!cases.is_empty());
    let mut failures = Vec::new();
    for (template, (kind, expected)) in cases {
        let seen =
            render(&context, engine, template).map(|output| format!(" {output}¶")).map_err(|error| error.to_string());
        let is_right = match &seen {
            Ok(output) => kind == "=" && output == expected,
            Err(error) => kind == "!" && error.contains(expected.trim()),
        };
        if !is_right {
            failures.push(format!("{template}\n  expected {kind} {expected:?}\n  got     {seen:?}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn jinja_gives_what_salt_gives() {
    run("recorded.cases", Engine::Jinja);
}

#[test]
fn jinja_explains_errors_and_stops_at_its_limits() {
    run("errors.cases", Engine::Jinja);
}

#[test]
fn tera_reaches_data_and_functions() {
    run("tera.cases", Engine::Tera);
}

//! The compiler, from trees in memory to graphs, top matches and pillar.
#![cfg(test)]

use std::fmt::Write;
use std::sync::Arc;

use brine_compile::{Compiler, Graph, Matches, RequisiteKind, Unwatched, pillar};
use brine_proto::target::Nodegroups;
use brine_proto::{Arguments, Diagnostic, Map, Value, map};
use brine_render::{Functions, RenderContext, Renderer, yaml};
use brine_tree::MemoryTree;

struct NoFunctions;

impl Functions for NoFunctions {
    fn call(&self, _: &str, _: Arguments) -> Result<Value, String> {
        Err("it is not available".to_owned())
    }

    fn exists(&self, _: &str) -> bool {
        false
    }
}

/// A path may start with an environment: `dev:top.sls`.
fn compiling<T>(
    files: &[(&str, &str)],
    opts: &str,
    work: impl FnOnce(&Compiler<'_>) -> Result<T, Vec<Diagnostic>>,
) -> Result<T, String> {
    let tree = files.iter().fold(MemoryTree::default(), |tree, (path, text)| {
        let (saltenv, path) = path.split_once(':').unwrap_or(("base", path));
        tree.with(saltenv, path, *text)
    });
    let render = RenderContext {
        renderer: Renderer::new(Arc::new(tree)),
        grains: Arc::new(map! {"os" => "Debian"}.into()),
        pillar: Arc::new(Map::new().into()),
        opts: Arc::new(data(opts)),
        functions: Arc::new(NoFunctions),
        default_pipeline: "jinja|yaml".to_owned(),
    };
    let compiler =
        Compiler { render: &render, minion_id: "web1", nodegroups: &Nodegroups::new(), progress: &Unwatched };
    work(&compiler).map_err(|errors| errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
}

fn data(text: &str) -> Value {
    yaml::load(text).unwrap()
}

/// Compiles `app`.
fn graph(files: &[(&str, &str)]) -> Result<Graph, String> {
    compiling(files, "{}", |compiler| {
        compiler.graph(&[("base".to_owned(), vec!["app".to_owned()])].into(), &Value::Null)
    })
}

#[track_caller]
fn order(graph: &Graph) -> String {
    for (index, state) in graph.states.iter().enumerate() {
        assert!(state.after.iter().all(|&earlier| earlier < index), "{} waits for a later state", state.id);
    }
    graph.states.iter().map(|state| state.arguments.get("name").unwrap().to_string()).collect::<Vec<_>>().join(" ")
}

/// One `test.nop` for each line of `ID ARGUMENTS`.
fn states(lines: &str) -> String {
    lines.lines().fold(String::new(), |mut sls, line| {
        let (id, arguments) = line.split_once(' ').unwrap_or((line, ""));
        writeln!(sls, "{id}: {{test.nop: [{arguments}]}}").unwrap();
        sls
    })
}

#[test]
fn orders_states_as_salt_does() {
    let cases = [
        ("A require: [C]\nB\nC require: [E]\nD\nE", "B E C A D"),
        ("a\nb\nc require_in: [test: a]", "c a b"),
        ("a order: last\nb order: -1\nc names: [z, y]\nd order: first", "d z y b a"),
        ("a require: [test: '*-x']\nb-x\nc\nd-x", "b-x d-x a c"),
        ("a listen: [b]\nb", "a b"),
        ("a require: [c]\nb prereq: [a]\nc", "c b a"),
        ("a require: , watch: {}, onchanges: [], require_in: \nb", "a b"),
        ("a1 require: [test: a*]\na2 require: [test: a*]\na3", "a3 a1 a2"),
    ];
    for (lines, expected) in cases {
        assert_eq!(order(&graph(&[("app.sls", &states(lines))]).unwrap()), expected, "{lines}");
    }
}

#[test]
fn an_sls_requisite_that_takes_in_its_own_state_waits_for_the_others() {
    let app = format!("include: [service]\n{}", states("config"));
    let service = states("running watch: [sls: app]\nreload watch: [sls: app], require: [running]");
    let graph = graph(&[("app.sls", &app), ("service.sls", &service)]).unwrap();
    assert_eq!(order(&graph), "config running reload");
    assert_eq!(
        graph.states[1].requisites.iter().map(|link| (link.kind, link.target)).collect::<Vec<_>>(),
        [(RequisiteKind::Watch, 0)]
    );
}

#[test]
fn requiring_a_file_gives_the_order_of_requiring_each_of_its_states() {
    const KINDS: [&str; 6] = ["require", "onfail", "onchanges", "watch", "require_any", "prereq"];
    let (mut random, mut compiled) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..500 {
        let mut file = |name: &str, requires_base: bool| {
            let line = |number: usize| {
                let mut arguments = vec![format!("order: {}", random.usize(1..20))];
                arguments.extend((requires_base && random.bool()).then(|| "require: [ALL]".to_owned()));
                let kind = KINDS[random.usize(usize::from(arguments.len() > 1)..KINDS.len())];
                let other = format!("{}{}", if random.u8(..4) > 0 { "b" } else { "a" }, random.usize(..4));
                arguments.extend((random.u8(..3) < 1 + u8::from(requires_base)).then(|| format!("{kind}: [{other}]")));
                format!("{name}{number} {}", arguments.join(", "))
            };
            states(&(0..4).map(line).collect::<Vec<_>>().join("\n"))
        };
        let (app, base) = (format!("include: [base]\n{}", file("a", true)), file("b", false));
        let [by_file, by_state] = ["sls: base", "b0, b1, b2, b3"].map(|all| {
            graph(&[("app.sls", &app.replace("ALL", all)), ("base.sls", &base)]).ok().map(|graph| order(&graph))
        });
        assert_eq!(by_file, by_state, "{app}\n{base}");
        compiled += usize::from(by_file.is_some());
    }
    assert!(compiled > 100, "only {compiled} of the trees had no cycle");
}

#[test]
fn one_id_is_run_with_what_it_needs() {
    let whole = graph(&[("app.sls", &states("x\na\nb require: [a]\ny\nc watch: [b], listen: [y]"))]).unwrap();
    assert_eq!(order(&whole.clone().only_id("c").unwrap()), "a b c");
    assert!(whole.only_id("none").is_none());
    let app = format!("include: [base]\n{}", states("x\nc require: [sls: base]"));
    let whole = graph(&[("app.sls", &app), ("base.sls", &states("a\nb"))]).unwrap();
    assert_eq!(order(&whole.only_id("c").unwrap()), "a b c");
}

#[test]
fn independent_errors_come_in_one_pass_with_their_places() {
    let app = "include: [middle, typo]\n{% for n in [1] %}\nneedy:\n  test.nop:\n    - require:\n      - test: confg\n      - test: lost\n{% endfor %}\nconfig: test.nop\nbare:\n  test.nop:\n";
    let ring = states("a require: [b]\nb require: [a]");
    let files = [
        ("app.sls", app),
        ("middle.sls", "include: [broken, ring]"),
        ("broken.sls", "\nlost: {test.nop: [\n  {{ nope }}]}"),
        ("ring.sls", &ring),
    ];
    let errors = graph(&files).unwrap_err();
    let expected = [
        "`nope` is undefined (broken.sls:3)",
        "included from middle.sls:1:11\n  included from app.sls:1",
        "No matching sls found for 'typo' in env 'base' (app.sls:1)",
        "has a colon after `test.nop` but no arguments (app.sls:11)",
        "names `test: confg`, which does not exist (app.sls:5)\n  4 |   test.nop:\n> 5 |     - require:",
        "the closest is `config`",
        "in a cycle: a -> b -> a (ring.sls:1:5)",
    ];
    for part in expected {
        assert!(errors.contains(part), "{part} is not in:\n{errors}");
    }
    assert!(!errors.contains("names `test: lost`"), "{errors}");
}

#[test]
fn a_no_break_space_is_named_as_the_cause() {
    let errors = graph(&[("app.sls", "a:\n  test.nop:\n    - name:\u{a0}b\n")]).unwrap_err();
    assert!(errors.contains("hint: there is a no-break space"), "{errors}");
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    let sls = "{% for n in range(5000) %}\ns{{ n }}: {test.nop: [{require_in: [test: s{{ n - 1 }}]} ]}\n{% endfor %}\ns-1: test.nop";
    let graph = graph(&[("app.sls", sls)]).unwrap();
    assert_eq!((graph.states[0].id.as_str(), graph.states[5000].id.as_str()), ("s4999", "s-1"));
}

#[test]
fn top_files_of_several_environments_merge_by_the_configured_strategy() {
    let files = [
        ("top.sls", "base: {'*': [a], '(bad': [x]}\ndev: {'web*': [from_base]}"),
        ("dev:top.sls", "dev: {'web*': [from_dev]}\nbase: {'*': [b]}"),
        ("qa:top.sls", "qa: {'G@os:Debian': [q, {dev: borrowed}]}"),
    ];
    let shown = |matches: Matches| Value::Map(matches.into_iter().collect());
    let cases = [
        ("{}", None, "{base: [a], dev: [from_base, borrowed], qa: [q]}"),
        ("{}", Some("dev"), "{dev: [from_dev]}"),
        ("top_file_merging_strategy: same", None, "{base: [a], dev: [from_dev, borrowed], qa: [q]}"),
        ("top_file_merging_strategy: merge_all", None, "{base: [a, b], dev: [from_base, from_dev, borrowed], qa: [q]}"),
    ];
    for (opts, saltenv, expected) in cases {
        assert_eq!(compiling(&files, opts, |compiler| compiler.top(saltenv)).map(shown), Ok(data(expected)), "{opts}");
    }
}

#[test]
fn an_include_may_name_another_environment() {
    let graph = graph(&[
        ("app.sls", "include: [dev: lib]"),
        ("dev:lib.sls", "include: [.near]"),
        ("dev:near.sls", "a: test.nop"),
    ])
    .unwrap();
    assert_eq!((graph.states[0].saltenv.as_str(), graph.states[0].sls.as_str()), ("dev", "near"));
}

#[test]
fn pillar_follows_order_options_and_environments() {
    let files = [
        (
            "top.sls",
            "base:\n  web1: [{order: 2}, late]\n  '*': [early, absent, {ignore_missing: true}]\n  'G@os:Debian': []",
        ),
        ("early.sls", "include:\n- user: {key: a, defaults: {n: 1} }\n- user: {key: b, defaults: {n: 2} }\nlist: [1]"),
        ("user.sls", "include: [early]\nuid: {{ n }}"),
        ("late.sls", "list: [2]\nseen: {{ 'a' in pillar }}"),
        ("dev:top.sls", "dev: {'*': [only]}"),
        ("dev:only.sls", "dev: true"),
    ];
    let compiled = |opts, pillarenv| {
        compiling(&files, opts, |compiler| {
            let (mut data, overrides) = (map! {}, &map! {"given" => 1});
            let selection = pillar::Selection { pillarenv, overrides, trace: None };
            pillar::compile_into(&mut data, compiler, selection, pillar::ExternalPillar::NONE).map(|()| data)
        })
        .map(Value::Map)
    };
    let base = compiled("pillar_merge_lists: true", Some("base")).unwrap();
    assert_eq!(
        ["a:uid", "b:uid", "seen", "list", "given"].map(|key| base.traverse(key, ":").unwrap().to_string()),
        ["1", "2", "False", "[1, 2]", "1"]
    );
    assert_eq!(base.get("dev"), None);
    assert_eq!(compiled("{}", None).unwrap().get("list"), Some(&data("[2]")));
    assert_eq!(compiled("{}", Some("dev")), Ok(data("{dev: true, given: 1}")));
}

//! The state modules, as far as they need no root. The rest is in the `hosts` tests.

use std::process::Command;

use brine_tests::contract::{self, Target};
use brine_tests::{Background, Local, Reply, binary, contracts};

struct Folder(Local);

impl Target for Folder {
    fn bash(&self, script: &str) -> Reply {
        let mut bash = self.0.own(Command::new("bash"));
        bash.args(["-c", script]).env("MINION", binary("minion"));
        bash.envs(
            [("H", "host"), ("S", "states"), ("CONFIG", "config")].map(|(name, folder)| (name, self.0.path(folder))),
        );
        Background::start(bash).finish()
    }

    fn snapshot_script(&self) -> &'static str {
        r#"listing "$H" "$CONFIG"/data/{grains,schedule,beacons}.yaml"#
    }

    fn install(&self, _: &[&str]) {
        panic!("only a throwaway host gets packages");
    }
}

contracts!(
    "local",
    cfg(unix),
    Folder(Local::new()),
    archive,
    commands,
    edits,
    files,
    folders,
    functions,
    ini,
    patch,
    queries,
    schedules
);

#[test]
fn every_state_function_is_held_to_the_contract() {
    let files = ["local", "host"].into_iter().flat_map(|kind| std::fs::read_dir(contract::folder(kind)).unwrap());
    let contracts: String = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let listed = Local::new().call(&["sys.list_state_functions"]).exits(0).json();
    let names = listed["local"].as_array().unwrap().iter().map(|name| name.as_str().unwrap());
    let untested: Vec<_> = names.filter(|name| !contracts.contains(&format!(" {name}: ["))).collect();
    assert!(listed["local"].as_array().unwrap().len() > 80 && untested.is_empty(), "{untested:?}");
}

#[test]
fn an_unknown_argument_warns_unless_it_would_do_harm() {
    let minion = Local::new();
    minion.apply("@ROOT@/host/a: {file.directory: [dirmode: 700]}").exits(0).says("the closest argument is `dir_mode`");
    minion.apply("@ROOT@/host/b: {file.managed: [content: text]}").exits(1).says("the closest argument is `contents`");
    assert!(!minion.exists("host/b"));
    minion
        .apply("vim: {pkg.installed: [pkg_verify: True]}")
        .exits(1)
        .says("does not support the argument `pkg_verify`");
    minion.configure("strict: true").apply("@ROOT@/host/c: {file.directory: [dirmode: 700]}").exits(1);
    assert!(!minion.exists("host/c"));
}

#[test]
fn an_argument_for_the_template_warns_only_if_it_looks_misspelt() {
    let minion = Local::new();
    let apply = |arguments: &str| {
        minion.apply(&format!("#!yaml\n@ROOT@/host/a: {{file.managed: [contents: '{{{{ proto }}}}', {arguments}]}}"))
    };
    apply("proto: v4").exits(0).says("no argument `proto`, so it is ignored");
    apply("proto: v4, template: jinja").exits(0).never_says("no argument");
    assert_eq!(minion.read("host/a"), "v4\n");
    apply("proto: v4, template: jinja, mdoe: 600").exits(0).says("no argument");
    minion.configure("strict: true");
    apply("proto: v6, template: jinja").exits(0);
    apply("proto: v4, template: jinja, makedir: true").exits(1).says("the closest argument is `makedirs`");
    assert_eq!(minion.read("host/a"), "v6\n");
}

#[test]
fn a_dry_run_says_what_depends_on_an_earlier_change() {
    let minion = Local::new();
    minion.write(
        "states/app.sls",
        "made: {file.managed: [name: @ROOT@/host/new, contents: a]}
edited: {file.replace: [name: @ROOT@/host/new, pattern: a, repl: b]}
unrelated: {file.replace: [name: @ROOT@/host/other, pattern: a, repl: b]}
installer: {cmd.run: [name: 'true']}
installed: {file.replace: [name: @ROOT@/host/third, pattern: a, repl: b]}
",
    );
    let reply = minion.call(&["state.apply", "app", "test=True"]);
    for id in ["edited", "installed"] {
        let state = reply.state("local", id);
        assert!(
            state["result"].is_null() && state["comment"].as_str().unwrap().starts_with("Depends on an earlier change"),
            "{state}"
        );
    }
    assert_eq!(reply.state("local", "unrelated")["result"], false);
}

#[test]
fn sys_doc_prints_the_reference() {
    let minion = Local::new();
    for (function, name, page) in
        [("sys.doc", "cmd.run_all", "functions/cmd"), ("sys.state_doc", "file.managed", "states/file")]
    {
        let page =
            std::fs::read_to_string(format!("{}/../docs/reference/{page}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let printed = minion.call(&[function, name]).exits(0).json()["local"][name].take();
        assert!(page.contains(&format!("## {name}\n\n{}", printed.as_str().unwrap())), "{printed}");
    }
}

//! The protocol, and the examples in docs/guides/write-extensions.md.

use brine_tests::Local;
use serde_json::json;

use super::{comment, returned, write_executable};
use crate::support::summary;

/// The page's first block of code in that language.
fn example(language: &str) -> &'static str {
    let page = include_str!("../../../../docs/guides/write-extensions.md");
    page.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

#[test]
fn the_manuals_three_states_predict_apply_and_then_rest() {
    assert_eq!(example("rust"), include_str!("../../../../examples/extensions/fifo.rs"));
    let local = Local::new();
    local.write("states/_states/motd.py", example("python"));
    write_executable(&local, "states/_extensions/flag", example("sh"));
    std::fs::copy(env!("CARGO_BIN_EXE_example-fifo"), local.path("states/_extensions/fifo")).unwrap();
    local.write("states/app.sls", &example("yaml").replace("/run/app", "@ROOT@/host"));
    let run = |test: &str| {
        let states = local.call(&["state.apply", "app", test]).exits(0).states("local");
        states.iter().map(|state| (state["result"].clone(), state["changes"] != json!({}))).collect::<Vec<_>>()
    };

    assert_eq!(run("test=True"), vec![(json!(null), true); 3]);
    assert_eq!(std::fs::read_dir(local.path("host")).unwrap().count(), 0);
    assert_eq!(run("test=False"), vec![(json!(true), true); 3]);
    assert_eq!(local.read("host/motd"), "web1.example.com: managed by Brine\n");
    assert!(local.exists("host/deployed") && local.exists("host/commands") && !local.exists("host/motd.log"));
    assert_eq!(run("test=False"), vec![(json!(true), false); 3]);

    std::fs::remove_file(local.path("host/deployed")).unwrap();
    run("test=False");
    assert_eq!(local.read("host/motd.log"), "a watched state changed\n");
    for function in ["flag.raised", "fifo.present"] {
        local.call(&["state.single", function, "@ROOT@/absent/x"]).exits(1).says("No such file or directory");
    }
    local.call(&["sys.state_doc", "flag"]).exits(0).says("The file exists.");
}

/// An extension that describes itself, and runs `body` for any other request.
fn script(body: &str) -> String {
    let description = json!({"result": {"protocol": 1, "states": {"go": {}}, "functions": {"go": {}}}});
    format!(
        "#!/bin/sh\nwhile read -r request; do\ncase $request in\n\
         *'\"request\":\"describe\"'*) echo '{description}' ;;\n*) {body} ;;\nesac\ndone\n"
    )
}

#[test]
fn an_executable_calls_back_and_gets_values_that_json_lacks() {
    let local = Local::new();
    let relay = |request: &str| script(&format!("echo '{request}'; read -r answer; printf '%s\\n' \"$answer\""));
    let ports = relay(r#"{"request": "function", "function": "pillar.get", "args": ["ports"]}"#);
    write_executable(&local, "states/_extensions/ports.sh", &ports);
    let file = r#"{"request": "state", "function": "file.managed", "kwargs": {"name": "@ROOT@/host/made"}}"#;
    write_executable(&local, "states/_extensions/made", &relay(file));
    write_executable(&local, "states/_extensions/again", &relay(r#"{"request": "function", "function": "again.go"}"#));
    local.write("pillar/top.sls", "base: {'*': [p]}").write("pillar/p.sls", "ports: {80: http}");

    let reply = local.apply("{{ salt['ports.go']()[80] }}: test.nop").exits(0);
    assert_eq!(summary(&reply.json()["local"]), "http:true");
    local.write("states/app.sls", "a: made.go");
    assert_eq!(summary(&returned(&local, &["state.apply", "app", "test=True"])), "a:null");
    assert!(!local.exists("host/made"));
    assert_eq!(summary(&returned(&local, &["state.apply", "app"])), "a:true");
    assert!(local.exists("host/made"));
    local.call(&["again.go"]).exits(1).says("more than 32 deep");
}

#[test]
fn an_executable_may_exit_after_each_answer() {
    let local = Local::new();
    let once = script(r#"printf '{"result": {"result": true, "comment": "%s"}}' "$(umask)""#)
        .replace("\ndone", "\nexit\ndone");
    write_executable(&local, "states/_extensions/once", &once);
    let sls = "{% for i in range(30) %}\ns{{ i }}: once.go\n{% endfor %}\nmasked: {once.go: [umask: '077']}";
    let reply = local.apply(sls).exits(0);
    assert_eq!([comment(&reply, "s29"), comment(&reply, "masked")], ["0022", "0077"]);
}

#[test]
fn an_executable_that_breaks_the_protocol_fails_only_its_own_state() {
    let local = Local::new();
    let faults = [
        ("chatty", script("echo hello"), "it wrote `hello`, which is not a message"),
        ("dying", script("echo oops >&2; exit 3"), "exited with status 3 before it answered\nIts output:\noops"),
        ("vague", script(r#"echo '{"result": {"comment": "?"}}'"#), "returned no `result`"),
        ("sorry", script(r#"echo '{"error": "no luck", "file": "x.c", "line": 7}'"#), "no luck (x.c:7)"),
        ("endless", script("cat /dev/zero"), "longer than the limit of 64 MiB"),
        ("newer", script("true").replace("\"protocol\":1", "\"protocol\":2"), "it speaks protocol 2"),
        ("foreign", "#!/no/such/interpreter\n".to_owned(), "hint: it needs `/no/such/interpreter`"),
    ];
    let mut sls = String::new();
    for (name, text, _) in &faults {
        write_executable(&local, &format!("states/_extensions/{name}"), text);
        sls += &format!("{name}: {name}.go\n");
    }
    local.write("states/_extensions/plain", &script("true"));
    let reply = local.apply(&format!("{sls}plain: plain.go\nlast: test.nop")).exits(1);
    for (name, _, cause) in &faults {
        assert!(comment(&reply, name).contains(cause), "{name}: {}", comment(&reply, name));
    }
    assert!(comment(&reply, "plain").contains("_extensions/plain is not executable"));
    assert_eq!(reply.state("local", "last")["result"], true);
}

#[test]
fn a_script_runs_however_it_was_saved() {
    let local = Local::new();
    let saved = format!("\u{feff}{}", script(r#"echo '{"result": 7}'"#).trim_end().replace('\n', "\r\n"));
    write_executable(&local, "states/_extensions/saved", &saved);
    assert_eq!(returned(&local, &["saved.go"]), 7);
}

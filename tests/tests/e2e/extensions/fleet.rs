//! Extensions with a master: snapshots, grains, pillar and `master check`.

use brine_tests::{Fleet, MASTER, wait_until};
use serde_json::json;

use super::{DONE, counted_python, starts, write_executable};
use crate::support::keys;

#[test]
fn an_edit_reaches_the_next_job_and_the_trees_grains_can_be_targeted() {
    let fleet = Fleet::of(&["db"]);
    fleet.join("web", counted_python(&fleet));
    for answer in ["one", "two"] {
        fleet.write("states/_modules/own.py", &format!("def f():\n    return '{answer}'"));
        assert_eq!(fleet.run(&["*", "own.f"]).exits(0).json(), json!({"db": answer, "web": answer}));
    }
    assert_eq!(fleet.call("db", &["own.f"]).exits(0).json()["local"], "two");

    let grains = "def tier(grains):\n    return {'tier': grains['id'] + '-tier', 'host_dir': 'mine'}\n\
                  def broken():\n    raise OSError('no rack')\n";
    fleet.write("states/_grains/site.py", grains);
    fleet.run(&["*", "saltutil.sync_all"]).exits(0);
    assert_eq!(keys(&fleet.run(&["-G", "tier:web-tier", "test.ping"]).exits(0).json()), ["web"]);
    fleet.run(&["web", "cmd.run", "true"]).exits(0);
    assert_eq!(starts(&fleet), 3);
    fleet.master(&["run", "web", "grains.get", "host_dir"]).exits(0).says("web/host").says("OSError: no rack");

    std::fs::remove_dir_all(fleet.path("states")).unwrap();
    fleet.run(&["*", "saltutil.refresh_grains"]).exits(0);
    fleet.run(&["-G", "tier:web-tier", "test.ping"]).exits(2);
}

#[test]
fn a_python_state_shows_while_it_runs_and_can_be_killed() {
    let fleet = Fleet::of(&["web"]);
    fleet.write("states/_states/own.py", "def spin(name):\n    print('spinning')\n    while True: pass\n");
    fleet.write("states/app.sls", "a: own.spin");
    let jid = fleet.submit(&["web", "state.apply", "app"]);
    let entry = fleet.await_entry(&jid, "web", "its output", |entry| entry["running"][0]["output"] == "spinning\n");
    assert_eq!(entry["running"][0]["command"], "spin of _states/own.py");
    fleet.master(&["jobs", "kill", &jid]);
    let entry = fleet.await_status(&jid, "web", "killed");
    assert!(entry["return"].to_string().contains("_states/own.py\\\", line 3 in spin"), "{entry}");
    wait_until("Python to end", || fleet.processes_with("brine_host").is_empty());
}

#[test]
fn the_master_renders_python_pillar_and_external_sources_in_order() {
    let sources = "ext_pillar: [inventory: {key: master-only, live: yes}, shell: [7]]\n";
    let fleet = Fleet::configured(sources, &["web"]);
    let inventory = "def ext_pillar(minion_id, pillar, key, live):\n    \
                     return {'app': {'host': minion_id, 'saw': sorted(pillar), 'port': 2, 'live': live}}";
    fleet
        .write("states/_pillar/inventory.py", inventory)
        .write("states/_modules/own.py", "def role():\n    return __opts__['__role']")
        .write("pillar/top.sls", "base: {'*': [script, template]}")
        .write("pillar/script.sls", "#!py\ndef run():\n    return {'app': {'port': 1, 'id': __opts__['grains']['id']}}")
        .write("pillar/template.sls", "seen: {{ [salt['own.role'](), 'ext_pillar' in opts, 'app' in pillar] }}");
    let shell = r#"#!/bin/sh
exec jq -c --unbuffered '{result: (if .request == "describe" then {protocol: 1, functions: {ext_pillar: {}}}
  else {last: .args[2]} end)}'"#;
    write_executable(&fleet, "states/_extensions/shell", shell);
    let pillar = || fleet.call("web", &["pillar.raw"]).exits(0).json()["local"].take();
    let app = json!({"port": 2, "id": "web", "host": "web", "saw": ["app", "seen"], "live": true});
    assert_eq!(pillar(), json!({"app": app, "seen": ["master", false, false], "last": 7}));

    fleet.configure(MASTER, &format!("{sources}ext_pillar_first: true"));
    brine_tests::signal(fleet.pid(MASTER), "HUP");
    fleet.await_log(MASTER, "reloaded the configuration");
    assert_eq!([&pillar()["app"]["port"], &pillar()["seen"][2]], [&json!(1), &json!(true)]);

    fleet.write("states/_pillar/inventory.py", "def ext_pillar(*args, key, live):\n    raise ValueError(key)");
    fleet.call("web", &["pillar.raw"]).exits(1).says("Pillar failed to render").never_says("master-only");
    fleet.await_log(MASTER, "(_pillar/inventory.py:2)");
    std::fs::remove_file(fleet.path("states/_pillar/inventory.py")).unwrap();
    fleet.master(&["check"]).exits(1).says("the file roots need `_pillar/inventory.py`");
    wait_until("Python to end", || fleet.processes_with("brine_host").is_empty());
}

#[test]
fn a_sources_error_and_log_lose_its_credentials_and_the_pillars_secrets() {
    for settings in
        ["{url: 'https://u:in-the-url@cmdb.invalid', token: by-its-name}", "['https://u:in-the-url@x', by-its-name]"]
    {
        let fleet = Fleet::configured(&format!("ext_pillar: [inventory: {settings}]"), &["web"]);
        let source = "import logging\ndef ext_pillar(minion_id, pillar, url, token):\n    \
                      logging.warning('logged %s', [pillar, url, token])\n    raise OSError(pillar, url, token)";
        fleet.write("states/_pillar/inventory.py", source);
        fleet.write("pillar/top.sls", "base: {'*': [p]}").write("pillar/p.sls", "password: in-the-pillar");
        let reply = fleet.master(&["run", "web", "pillar.items"]).exits(1).says("OSError");
        let shown = reply.text() + &fleet.master(&["check"]).exits(1).text() + &fleet.log(MASTER);
        assert!(shown.contains("logged"), "{shown}");
        assert!(!["in-the-url", "by-its-name", "in-the-pillar"].iter().any(|secret| shown.contains(secret)), "{shown}");
    }
}

#[test]
fn pillars_python_runs_no_command_unless_allowed_and_has_limits() {
    let fleet = Fleet::configured("pillar_timeout: 5s", &["web"]);
    write_executable(&fleet, "states/_extensions/tool", "#!/bin/sh\ntouch @ROOT@/ran");
    fleet.write("pillar/top.sls", "base: {'*': [p]}");
    let render = |expression: &str| {
        fleet.write(
            "pillar/p.sls",
            &format!("#!py\nimport os, subprocess, time\ndef run():\n    return {{'x': {expression}}}"),
        );
        fleet.master(&["run", "web", "pillar.get", "x"])
    };
    let commands = [
        "__salt__['cmd.run']('touch @ROOT@/ran')",
        "subprocess.call(['touch', '@ROOT@/ran'])",
        "os.system('touch @ROOT@/ran')",
    ];
    for expression in commands.iter().chain(&["__salt__['tool.f']()"]) {
        render(expression).exits(1).says("pillar_commands");
    }
    render("__salt__['slsutil.renderer'](string='#!py\\nopen(\"@ROOT@/ran\", \"w\")')")
        .exits(1)
        .says("not a file of the tree");
    render("len(bytearray(2 << 30))").exits(1).says("MemoryError");
    render("time.sleep(600)").exits(1).says("pillar_timeout");
    assert!(!fleet.exists("ran"));

    fleet.configure(MASTER, "pillar_commands: true");
    brine_tests::signal(fleet.pid(MASTER), "HUP");
    fleet.await_log(MASTER, "reloaded the configuration");
    render(commands[1]).exits(0);
    assert!(fleet.exists("ran"));
}

#[test]
fn check_reports_imports_and_arguments_and_lets_no_module_act() {
    let fleet = Fleet::unstarted();
    let imports = "import json, salt.utils.files, helper\nimport salt.cloud\nimport not_installed\n\
                   try:\n    import optional\nexcept ImportError:\n    pass\nsalt.utils.files.no_such()\n\
                   import salt.utils.json as j\nfrom salt.utils import data, path\nj.no_such(j.dumps)\ndata.no_such()\n\
                   def f(path):\n    return path.strip()\n";
    let acting = "import os\ndef write():\n    open('@ROOT@/ran', 'w')\ndef run():\n    os.system('touch @ROOT@/ran')";
    write_executable(&fleet, "states/_extensions/tool", "#!/bin/sh\ntouch @ROOT@/ran");
    fleet
        .write("states/_modules/unused.py", imports)
        .write("states/_modules/acting.py", acting)
        .write("states/_utils/helper.py", "")
        .write("states/_states/own.py", DONE)
        .write("states/_states/picky.py", "def __virtual__():\n    return False")
        .write("states/app.sls", "a: own.done\nb: {own.done: [coment: x]}\nc: picky.go\nd: tool.go\ne: own.absent")
        .write("states/writes.sls", "{{ salt['acting.write']() }}")
        .write("states/runs.sls", "{{ salt['acting.run']() }}")
        .write("web.json", "{}");
    let check = |sls: &str| {
        let report = fleet.master(&["check", "--grains", "web.json", "--sls", sls, "--out", "json"]).json();
        let place =
            |finding: &serde_json::Value| format!("{} {}:{}", finding["severity"], finding["file"], finding["line"]);
        report["findings"].as_array().unwrap().iter().map(|finding| place(finding).replace('"', "")).collect::<Vec<_>>()
    };
    let expected = "error app.sls:2, error app.sls:5, warning _modules/unused.py:2, warning _modules/unused.py:3, \
                    warning _modules/unused.py:8, warning _modules/unused.py:11, warning _modules/unused.py:12, \
                    unknown app.sls:3, unknown app.sls:4";
    assert_eq!(check("app").join(", "), expected);
    let findings = check("writes,runs");
    assert!(
        ["unknown writes.sls:1", "unknown runs.sls:1"].iter().all(|place| findings.contains(&(*place).into())),
        "{findings:?}"
    );
    assert!(!fleet.exists("ran") && !fleet.exists("master/data/extensions-1"));
}

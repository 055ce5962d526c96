//! Grains, and the functions that templates call, through `minion call`.

use std::os::unix::fs::PermissionsExt;

use brine_tests::{Background, Local};
use serde_json::json;

#[test]
fn grains_are_layered_from_detected_to_stored() {
    let local = Local::new();
    local.write("config/grains", "os: FromFile\nsite: from_file\nrack: from_file\n");
    local.call(&["grains.setval", "roles", "stored"]).exits(0);
    let grains = local.call(&["grains.item", "kernel", "os", "rack", "site:dc", "roles", "server_id"]).exits(0).json();
    let expected = json!({"kernel": "Linux", "os": "FromFile", "rack": "from_file", "site:dc": "ams", "roles": "stored", "server_id": 1_935_464_723});
    assert_eq!(grains["local"], expected);
}

#[test]
fn a_stuck_program_costs_only_its_own_grain() {
    let local = Local::new();
    local.write("bin/systemctl", "#!/bin/sh\nexec sleep 600\n");
    std::fs::set_permissions(local.path("bin/systemctl"), std::fs::Permissions::from_mode(0o755)).unwrap();
    let mut command =
        local.command("minion", "config", &["call", "--local", "--out", "json", "grains.item", "systemd", "kernel"]);
    command.env("PATH", local.expand("@ROOT@/bin:/usr/bin:/bin"));
    let reply = Background::start(command).finish().exits(0).says("grains are missing (`systemd`)");
    assert_eq!(reply.json()["local"], json!({"systemd": "", "kernel": "Linux"}));
}

#[test]
fn a_grains_file_that_never_answers_costs_only_a_warning() {
    let local = Local::new();
    assert!(std::process::Command::new("mkfifo").arg(local.path("config/grains")).status().unwrap().success());
    let reply = local.call(&["grains.get", "site:dc"]).exits(0).says("the `grains` file");
    assert_eq!(reply.json()["local"], "ams");
}

#[test]
fn a_render_that_starts_itself_is_stopped() {
    Local::new().apply("{{ salt['slsutil.renderer']('salt://app.sls') }}").exits(1).says("deeper than the limit");
}

#[test]
fn tera_reaches_pillar_and_functions() {
    let local = Local::new();
    local.write("pillar/top.sls", "base: {'*': [app]}").write("pillar/app.sls", "port: 80");
    local.write("states/motd", "{{ pillar.port }} {{ salt(fun=\"pillar.get\", key=\"port\") + 1 }} {{ greeting }}\n");
    let sls = "#!tera|yaml\n{{ grains.host_dir }}/motd:\n  file.managed:\n    - source: salt://motd\n    - template: tera\n    - context: {greeting: hi}\n";
    local.apply(sls).exits(0);
    assert_eq!(local.read("host/motd"), "80 81 hi\n");
}

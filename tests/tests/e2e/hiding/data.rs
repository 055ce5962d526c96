//! Data arrives whole or is refused.

use serde_json::json;

use super::{HIDDEN, fleet_with_pillar};
use crate::secrets::{TRACE, assert_no_trace};
use crate::sharing::events;
use crate::support::command;

#[test]
fn the_mine_tags_and_ids_arrive_whole_beside_secrets_that_resemble_them() {
    let fleet =
        fleet_with_pillar("secrets: {db: {host: 10.0.0.1, user: postgres}, a: 10.0.0.2, b: deploy}\npw: postgre");
    fleet.join("lb", "");
    let addresses = ["10.0.0.1", "10.0.0.15", "10.0.0.25"];
    for (name, address) in ["a", "b", "c"].into_iter().zip(addresses) {
        fleet.run(&["web1", "mine.send", name, address, "mine_function=test.echo"]).exits(0);
    }
    let servers = "{% for name in 'abc' %}{{ salt['mine.get']('web1', name).web1 }}:80 {% endfor %}";
    fleet.write("states/lb.sls", &format!("'@ROOT@/lb.conf': {{file.managed: [contents: \"{servers}\"]}}"));
    fleet.run(&["lb", "state.apply", "lb"]).exits(0);
    assert_eq!(fleet.read("lb.conf").trim(), "10.0.0.1:80 10.0.0.15:80 10.0.0.25:80");

    fleet
        .write("states/app.sls", "postgresql-conf: test.nop\npostgres: test.nop\ndeployed/postgresql/done: event.send");
    let orchestration = "run: {salt.state: [tgt: web1, sls: app]}\n\
        deployed/postgresql/done: {salt.wait_for_event: [id_list: [web1], timeout: 60]}";
    fleet.write("states/o.sls", orchestration);
    fleet.master(&["orchestrate", "o"]).exits(0);
    let states = fleet.run(&["web1", "state.apply", "app"]).exits(0).states("web1");
    let ids: Vec<_> = states.iter().map(|state| &state["__id__"]).collect();
    assert_eq!(ids, ["postgresql-conf", "postgres", "deployed/postgresql/done"]);
}

#[test]
fn settings_about_secrets_change_no_text_and_no_number() {
    let pillar = json!({
        "token_ttl": 864_000, "password_authentication": "publickey", "password_policy": {"mode": "enabled"},
        "bypass": "Accepted", "public_key": "18640001", "ssl_key": "/etc/ssl/app.key", "size": 18_640_001, "owner": "root",
        "vault": {"secret_mount": "production", "token_role": "webserver"}, "proxy_pass": "app_backend",
        "secretKeyRef": {"name": "mydb", "key": "database"}, "imagePullSecrets": ["regcred"], "community": "65000:100",
        "signing_key": "https://nginx.org/keys/nginx_signing.key", "tests": {"pass": 12, "fail": 0},
        "motd": "Reset your password: https://sso.example.com/reset", "image": "docker://nginx:1.25@sha256:abcd",
    });
    let fleet = fleet_with_pillar(&pillar.to_string());
    assert_eq!(fleet.run(&["web1", "pillar.raw"]).exits(0).json()["web1"], pillar);

    fleet
        .write("pillar/top.sls", "base: {web1: [app, more]}")
        .write("pillar/more.sls", "{pw: root, pin_pass: 186400, secrets: {smtp_login: Winter@2024}}");
    let shown = fleet.run(&["web1", "pillar.raw"]).exits(0).json()["web1"].take();
    assert_eq!([&shown["pw"], &shown["pin_pass"], &shown["secrets"]["smtp_login"]], [HIDDEN; 3]);
    assert_eq!([&shown["owner"], &shown["size"]], [&pillar["owner"], &pillar["size"]]);

    let text = "Accepted publickey; unit enabled; 18640001 bytes by root\npasswd: files\ntoken = next()\n";
    fleet.write("text", text).write("states/a.sls", &command("show", "head -2 @ROOT@/text", &[]));
    let state = fleet.run(&["web1", "state.apply", "a"]).exits(0).state("web1", "show");
    assert_eq!(state["changes"]["stdout"], text.rsplit_once("\ntoken").unwrap().0);
    assert_eq!(fleet.master(&["run", "web1", "cmd.run", "cat @ROOT@/text", "--out", "raw"]).exits(0).text(), text);
}

#[test]
fn a_state_fires_its_result_as_the_record_has_it_and_no_tag_with_a_secret() {
    let fleet = fleet_with_pillar("password: a-zqx-b");
    let echo = "echo {{ pillar.password }}";
    fleet.write("states/a.sls", &(command("a", echo, &["fire_event: true"]) + &command("b", echo, &["fire_event: b"])));
    fleet.run(&["web1", "state.apply", "a"]).exits(0).says("its tag would hold a secret").never_says(TRACE);
    let [fired] = &events(&fleet)[..] else { panic!("there should be one event") };
    assert!(fired["tag"].as_str().unwrap().ends_with("/web1/b"), "{fired}");
    assert_eq!(fired["data"]["ret"]["changes"]["stdout"], HIDDEN);
    assert_no_trace(&fleet);
}

#[test]
fn every_value_of_a_large_secret_pillar_is_hidden() {
    let value = |number: usize| format!("k{number}: v-zqx-{number}\n");
    let fleet = fleet_with_pillar("");
    let whole_file = crate::secrets::encrypted(&fleet, "x", (0..5000).map(value).collect::<String>().as_bytes());
    let block: Vec<&str> = whole_file.lines().skip(1).map(str::trim).collect();
    fleet.write("pillar/app.sls", &format!("#!age|yaml\n{}\n", block.join("\n")));
    let under_key: Vec<String> = (5000..10_000).map(value).collect();
    fleet.write("pillar/more.sls", &format!("secrets:\n  {}", under_key.join("  ")));
    fleet.write("pillar/top.sls", "base: {web1: [app, more]}");
    let shown = fleet.run(&["web1", "pillar.raw"]).exits(0).text();
    assert_eq!((shown.matches(HIDDEN).count(), shown.matches(TRACE).count()), (10_000, 0));
}

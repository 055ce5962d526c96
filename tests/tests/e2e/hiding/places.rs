//! Secrets that no pillar names, or that one names in a way that is easy to miss.

use brine_tests::MASTER;
use serde_json::json;

use super::{HIDDEN, fleet_with_pillar};
use crate::secrets::{TRACE, assert_no_trace, encrypted};
use crate::support::command;

#[test]
fn a_former_secret_is_hidden_in_changes_and_in_diffs() {
    let fleet = fleet_with_pillar("");
    fleet.write(
        "pillar/app.sls",
        &format!("#!yaml|age\n{}ssl: {{pem: new-zqx-pem}}", encrypted(&fleet, "x", b"new-zqx-x")),
    );
    let filler = "a\nb\nc\nd\ne\n";
    let files = [
        ("spaced", "password=old-zqx-1\n".to_owned(), "password = 2\n".to_owned()),
        ("url", "db postgres://a:old-zqx-2@db/app\n".to_owned(), "db postgres://b:{{ pillar.x }}@db/app\n".to_owned()),
        ("removed", "port=1\npw: 7\nsecret old-zqx-3\n".to_owned(), "port=1\n".to_owned()),
        (
            "far",
            format!("{{x}}\n{filler}old-zqx-4\n").replace("{x}", "new-zqx-x"),
            format!("{{{{ pillar.x }}}}\n{filler}"),
        ),
        ("plain", "port=1\n".to_owned(), "port=2\n".to_owned()),
    ];
    let mut states =
        "ini: {ini.options_present: [name: '@ROOT@/ini', sections: {db: {password: n, login: {{ pillar.x }} }}]}\n\
        pem: {file.managed: [name: '@ROOT@/pem', contents_pillar: 'ssl:pem', mode: 600]}\n"
            .to_owned();
    for (name, old, new) in files {
        fleet.write(name, &old);
        states += &format!("{name}: {{file.managed: [name: '@ROOT@/{name}', contents: {}]}}\n", json!(new));
    }
    fleet.write("ini", "[db]\npassword = old-zqx-5\nlogin = old-zqx-6\n").write("pem", "old-zqx-7\n");
    fleet.write("states/a.sls", &states);
    fleet.run(&["web1", "state.apply", "a", "test=True"]).never_says(TRACE);
    let reply = fleet.run(&["web1", "state.apply", "a"]).exits(0).never_says(TRACE);
    let changed_lines = |id: &str| {
        let diff = reply.state("web1", id)["changes"]["diff"].as_str().unwrap().replace(HIDDEN, "#");
        diff.lines().skip(3).filter(|line| !line.starts_with(' ')).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(changed_lines("spaced"), "-password=# +password = #");
    assert_eq!(changed_lines("url"), "-db # +db postgres://b:#@db/app");
    assert_eq!(changed_lines("removed"), "-pw: # -secret #");
    assert_eq!(changed_lines("pem"), "-# +#");
    assert_eq!(changed_lines("plain"), "-port=1 +port=2");
    assert_eq!(reply.state("web1", "ini")["changes"]["db"]["password"], json!({"before": HIDDEN, "after": HIDDEN}));
    assert_eq!([fleet.read("pem"), fleet.read("spaced")], ["new-zqx-pem\n", "password = 2\n"]);

    // This job reads no pillar.
    fleet.write("other", "a=1\ntoken=old-zqx-8\n");
    fleet.run(&["web1", "file.replace", "@ROOT@/other", "(?s)\\n.*", ""]).exits(0).says("-token=").never_says(TRACE);
    assert_no_trace(&fleet);
}

#[test]
fn credentials_in_urls_are_hidden() {
    let fleet = fleet_with_pillar("database_url: postgres://app:a-zqx-1@db/app");
    // The credentials are put together as the file renders, since snapshots keep the file as it is written.
    let closed = std::net::TcpListener::bind((fleet.address.ip(), 0)).unwrap().local_addr().unwrap();
    let states = format!(
        "http://u:a-{{{{ 'zqx' }}}}-2@{closed}/r.git: {{git.latest: [target: '@ROOT@/r']}}\n\
         '@ROOT@/f': {{file.managed: [source: 'http://{closed}/f?ref=1&private_token=a-{{{{ 'zqx' }}}}-3', skip_verify: true]}}\n\
         echo {{{{ pillar.database_url.split(':')[2].split('@')[0] }}}}: cmd.run"
    );
    fleet.write("states/a.sls", &states);
    let reply = fleet.run(&["web1", "state.apply", "a"]).exits(1).never_says(TRACE);
    reply.says(&format!("http://u:{HIDDEN}@{closed}/r.git")).says(&format!("?ref=1&private_token={HIDDEN}"));
    fleet.run(&["web1", "pillar.raw"]).exits(0).says(&format!("postgres://app:{HIDDEN}@db/app"));
    assert_no_trace(&fleet);
}

#[test]
fn short_escaped_and_oddly_named_secrets_are_hidden() {
    let keys = ["pass", "db_pass", "pw", "pwd", "ssl_key", "access_key", "psk", "credentials", "bindpw", "community"];
    let mut pillar = keys.map(|key| format!("{key}: {key}-zqx-value\n")).concat();
    pillar += "password: 'Sh0r!'\napi_tokens: {k-zqx-token: owner}\nsecret: 'é-zqx-<&>'\ntoken: zqx";
    let fleet = fleet_with_pillar(&pillar);
    let mut printed: Vec<String> = keys.map(|key| format!("{{{{ pillar.{key} }}}}")).into();
    printed.extend(
        ["pillar.password", "pillar.api_tokens | first", "pillar.secret | e"].map(|value| format!("{{{{ {value} }}}}")),
    );
    let login = "{{ ('me:' ~ pillar.pw) | base64_encode }}";
    let script = format!(r"echo '{}' '\xe9-zq''x-<&>' {login} owner pw={{{{ pillar.token }}}}", printed.join(" "));
    fleet.write(
        "states/a.sls",
        &format!("a:\n  cmd.run:\n    - name: |\n        {}", script.replacen("echo", "/bin/echo", 1)),
    );
    let state = fleet.run(&["web1", "state.apply", "a"]).exits(0).never_says(TRACE).state("web1", "a");
    let expected = format!("{}bWU{HIDDEN} owner pw={HIDDEN}", format!("{HIDDEN} ").repeat(14));
    assert_eq!(state["changes"]["stdout"], expected);
    fleet.run(&["web1", "pillar.raw"]).exits(0).says("owner").never_says(TRACE).never_says("Sh0r");
    assert_no_trace(&fleet);
}

#[test]
fn a_pillar_error_quotes_no_value() {
    let fleet = fleet_with_pillar("");
    fleet.write("states/a.sls", &command("a", "true", &[])).write("pillar/data.yaml", "x: 'a-zqx-2: ['\npw: a-zqx-3");
    let import = "{% import_yaml 'data.yaml' as data %}\n";
    for (source, kept) in [
        ("{% set x = 'a-zqx-1' %}\nport: {{ nothing }}\nother: a-zqx-4".to_owned(), "port: {{ nothing }}"),
        (format!("{import}first: {{{{ data.x }}}}\nnext: {{{{ data.pw }}}}"), "first: "),
        (format!("{import}first: !!int {{{{ data.pw }}}}"), "first: "),
        (format!("{import}first: {{{{ data[data.pw].x }}}}"), "first: "),
        ("first: *a-zqx-5".to_owned(), "first: "),
        ("{% set x = {\n'a': 'a-zqx-6',\n'b' 'a-zqx-7'} %}".to_owned(), "app.sls:3"),
    ] {
        fleet.write("pillar/app.sls", &source);
        fleet.run(&["web1", "state.apply", "a"]).exits(1).says("app.sls:").never_says(TRACE);
        fleet.call("web1", &["pillar.items"]).exits(1).never_says(TRACE);
        fleet.master(&["check"]).exits(1).says(kept).never_says(TRACE);
    }
    fleet.await_log(MASTER, "nothing");
    assert_no_trace(&fleet);
}

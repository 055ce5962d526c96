//! The routes of salt-api. The shapes are those that Salt 3008's `rest_cherrypy` gives.

use std::io::{BufRead, BufReader};
use std::process::Command;

use brine_tests::{Background, Fleet, signal, wait_until};
use serde_json::{Value, json};

use super::client::{Answer, Api, address};

const USERS: &str = "external_auth:
  file:
    ^filename: ../passwords
    ann: ['.*', '@runner', '@wheel', '@jobs']
    bob: [{'web*': [test.*]}, {web1: [cmd.run]}, {'@manage': [up]}]
";

fn settings(fleet: &Fleet, options: &str) -> String {
    format!("rest_cherrypy: {{host: {}, port: {}{options}}}\n", address(fleet).ip(), address(fleet).port())
}

fn serving(options: &str, more: &str) -> (Fleet, Api) {
    let fleet = Fleet::unstarted();
    fleet.write("passwords", "\u{feff}ann:päss\r\nbob:bobs\r\neve:eves\r\n");
    fleet.configure("master", &(settings(&fleet, options) + USERS + more)).start("master");
    ["db1", "web1", "web2"].iter().for_each(|id| fleet.join(id, ""));
    let api = Api::anonymous(&fleet);
    (fleet, api)
}

fn login(api: &Api, user: &str, password: &str) -> Answer {
    api.post("/login", &json!({"eauth": "file", "username": user, "password": password}))
}

struct Session<'a>(&'a Api, String);

impl<'a> Session<'a> {
    fn of(api: &'a Api, user: &str, password: &str) -> Self {
        Self(api, login(api, user, password).json()["return"][0]["token"].as_str().unwrap().to_owned())
    }

    fn post(&self, path: &str, body: &Value) -> Answer {
        self.0.send("POST", path, &[("x-auth-token", &self.1)], &body.to_string())
    }

    fn get(&self, path: &str) -> Answer {
        self.0.send("GET", path, &[("x-auth-token", &self.1)], "")
    }

    #[track_caller]
    fn call(&self, lowstate: &Value) -> Value {
        self.post("/", lowstate).json()["return"][0].take()
    }

    fn events(&self) -> impl Iterator<Item = Value> + use<> {
        let body = self.0.open("GET", "/events", &[("cookie", &format!("a=b; session_id={}", self.1))], "").into_body();
        BufReader::new(body.into_reader())
            .lines()
            .filter_map(|line| serde_json::from_str(line.unwrap().strip_prefix("data: ")?).ok())
    }
}

fn local(target: &str, function: &str) -> Value {
    json!({"client": "local", "tgt": target, "fun": function})
}

#[test]
fn every_client_and_route_answers_in_salts_shape() {
    let (fleet, api) = serving("", "");
    let ann = Session::of(&api, "ann", "päss");
    let mut events = ann.events();
    assert_eq!(ann.call(&local("web*", "test.ping")), json!({"web1": true, "web2": true}));
    assert_eq!(ann.call(&local("none", "test.ping")), json!({}));
    let new = events.find(|event| event["tag"].as_str().unwrap().ends_with("/new")).unwrap();
    let jid = new["data"]["jid"].as_str().unwrap();
    assert_eq!((&new["data"]["minions"], &new["data"]["user"]), (&json!(["web1", "web2"]), &json!("file:ann")));
    assert_eq!(
        events.find(|event| event["tag"] == format!("salt/job/{jid}/ret/web2")).unwrap()["data"]["return"],
        true
    );

    let given = json!({"client": "local", "tgt": ["web1"], "tgt_type": "list", "fun": "test.arg", "full_return": true, "timeout": 1,
        "arg": ["1", "a=1", {"b": 2, "__kwarg__": true}], "kwarg": {"c": "3"}});
    let full = ann.call(&given)["web1"].take();
    assert_eq!(
        (&full["ret"], &full["retcode"]),
        (&json!({"args": ["1"], "kwargs": {"a": 1, "b": 2, "c": "3"}}), &json!(0))
    );
    let several = json!({"client": "local", "tgt": "web1", "fun": ["test.ping", "test.echo"], "arg": [[], ["x"]]});
    assert_eq!(ann.call(&several), json!({"web1": {"test.ping": true, "test.echo": "x"}}));
    let batch = json!({"client": "local_batch", "tgt": "web*", "fun": "test.ping", "batch": "1"});
    assert_eq!(ann.post("/", &batch).json(), json!({"return": [{"web1": true}, {"web2": true}]}));
    assert_eq!(
        ann.call(&json!({"client": "runner", "fun": "test.arg", "arg": ["a", "b=1"], "x": "2"})),
        json!({"args": ["a"], "kwargs": {"b": 1, "x": "2"}})
    );
    let keys = ann.call(&json!({"client": "wheel", "fun": "key.list_all"}))["data"].take();
    assert_eq!((&keys["return"]["minions"], &keys["success"]), (&json!(["db1", "web1", "web2"]), &json!(true)));
    let runner = ann.call(&json!({"client": "runner_async", "fun": "manage.up"}));
    assert_eq!(
        events.find(|event| event["tag"] == format!("{}/ret", runner["tag"].as_str().unwrap())).unwrap()["data"]["return"]
            [0],
        "db1"
    );

    let started = ann.post("/minions", &json!([{"tgt": "db1", "fun": "test.echo", "arg": "hi"}]));
    assert_eq!(started.status, 202);
    let link = serde_json::from_slice::<Value>(&started.body).unwrap()["_links"]["jobs"][0]["href"]
        .as_str()
        .unwrap()
        .to_owned();
    wait_until("the return", || ann.get(&link).json()["return"] == json!([{"db1": "hi"}]));
    assert_eq!(ann.get("/jobs").json()["return"][0][jid]["Function"], "test.ping");
    assert_eq!(ann.get("/minions/web1").json()["return"][0]["web1"]["id"], "web1");
    assert!(ann.get("/keys/web1").json()["return"]["minions"]["web1"].is_string());
    assert_eq!(ann.post("/hook/ci/done", &json!({"build": 7})).json(), json!({"success": true}));
    assert_eq!(events.find(|event| event["tag"] == "salt/netapi/hook/ci/done").unwrap()["data"]["post"]["build"], 7);

    let form = "client=local&tgt=db1&fun=test.arg&arg=a&arg=b&eauth=file&username=ann&password=p%C3%A4ss";
    let typed = "eauth=file&username=ann&password=päss&client=local&tgt=db1&fun=test.arg&arg=[1,2]";
    assert_eq!(api.send("POST", "/run/", &[], typed).json()["return"][0]["db1"]["args"], json!([[1, 2]]));
    let yaml = api.send("POST", "/run", &[("accept", "application/x-yaml")], form).text();
    assert_eq!(yaml, "return:\n- db1:\n    args:\n    - a\n    - b\n    kwargs: {}\n");
    let misplaced =
        json!([local("db1", "cmd.run"), {"client": "local", "tgt": "*", "fun": "state.apply", "test": true}]);
    ann.post("/", &misplaced).refused(400, "no option `test`");
    assert_eq!(fleet.master(&["jobs", "list", "--function", "cmd.*", "--out", "json"]).json(), json!([]));
    fleet.stop("db1", "TERM");
    fleet.await_connected("db1", false);
    assert!(ann.call(&local("db1", "test.ping"))["db1"].as_str().unwrap().starts_with("Minion did not return."));
    ann.post("/logout", &json!({})).json();
    ann.get("/jobs").refused(401, "unknown");
    assert!(events.all(|event| event["tag"].is_string()), "the stream ends with the session");
}

#[test]
fn a_login_can_do_only_what_its_entry_or_its_token_allows() {
    let (fleet, api) = serving("", "netapi_enable_clients: [local, runner, wheel]");
    let (ann, bob) = (Session::of(&api, "ann", "päss"), Session::of(&api, "bob", "bobs"));
    let mut events = bob.events();
    let both = |target| json!({"client": "local", "tgt": target, "fun": ["test.ping", "cmd.run"], "arg": [[], ["echo hidden-from-bob"]]});
    ann.call(&both("web2"));
    ann.call(&local("db1", "test.ping"));
    for refused in [
        local("db1", "test.ping"),
        local("web2", "cmd.run"),
        both("web2"),
        json!({"client": "wheel", "fun": "key.delete", "match": "*"}),
        json!({"client": "runner", "fun": "cache.pillar"}),
    ] {
        bob.post("/", &refused).refused(401, "may not");
    }
    bob.post("/hook/x", &json!({})).refused(401, "may not");
    bob.get("/keys").refused(401, "may not");
    assert_eq!(bob.get("/jobs").json(), json!({"return": [{}]}));
    assert_eq!(bob.call(&both("web1"))["web1"]["test.ping"], true);
    assert_eq!(
        events.find(|event| event["tag"].as_str().unwrap().starts_with("salt/job/")).unwrap()["data"]["tgt"],
        "web1"
    );
    assert_eq!(bob.get("/jobs").json()["return"][0].as_object().unwrap().len(), 1);
    assert_eq!(bob.get("/minions").json()["return"][0].as_object().unwrap().len(), 2);
    assert_eq!(bob.call(&json!({"client": "runner", "fun": "manage.up"})), json!(["db1", "web1", "web2"]));
    ann.post("/minions", &local("*", "test.ping")).refused(400, "netapi_enable_clients");

    let token = fleet.master(&["token", "create", "ci", "--allow", "test.ping on db1"]).text().trim().to_owned();
    let answer = api.post("/login", &json!({"eauth": "token", "username": "any", "password": token})).json();
    let sessions = [token, answer["return"][0]["token"].as_str().unwrap().to_owned()].map(|token| Session(&api, token));
    sessions.iter().for_each(|session| assert_eq!(session.call(&local("db1", "test.ping")), json!({"db1": true})));
    fleet.master(&["token", "revoke", "ci"]).exits(0);
    sessions.iter().for_each(|session| session.get("/jobs").refused(401, "revoked"));

    let cookie = format!("session_id={}", ann.1);
    let from = |origin: &str| {
        api.send("POST", "/", &[("cookie", &cookie), ("origin", origin)], "client=local&tgt=db1&fun=test.ping").status
    };
    assert_eq!([from(&api.url), from("http://elsewhere.example"), from("null")], [200, 401, 401]);
    fleet.configure("master", &(settings(&fleet, "") + &USERS.replace("bob:", "carl:")));
    signal(fleet.pid("master"), "HUP");
    wait_until("bob to be out", || bob.get("/jobs").status == 401);

    login(&api, "eve", "eves").refused(401, "allows eve nothing");
    (0..5).for_each(|_| login(&api, "ann", "guess").refused(401, "wrong"));
    login(&api, "ann", "päss").refused(429, "too many");
    assert!(!fleet.log("master").contains("guess"));
}

#[test]
fn an_operators_page_is_served_under_a_prefix_and_nothing_beside_it() {
    let (fleet, api) =
        serving(", root_prefix: /salt/, app: ../gui/index.html, static: ../gui/static, thread_pool: 9", "");
    fleet.write("gui/index.html", "<p>page").write("gui/static/a.js", "let a");
    let in_browser = |path| api.send("GET", path, &[("accept", "text/html,*/*;q=0.8")], "").text();
    assert_eq!(["/salt/?page=1", "/salt/keys", "/salt/static/a.js"].map(in_browser), ["<p>page", "<p>page", "let a"]);
    assert_eq!(
        [api.get("/salt/app").text(), api.get("/salt/app/keys").text(), api.get("/salt/static/a.js").text()],
        ["<p>page", "<p>page", "let a"]
    );
    assert_eq!(
        [api.get("/salt/static/%2e%2e/%2e%2e/passwords").status, api.get("/login").status, api.get("/salt/").status],
        [404, 404, 200]
    );
    for (wrong, cause) in [
        (", webhook_disable_auth: true", "webhook_secret"),
        (", static_path: /jobs", "collides"),
        (", ssl_crt: a", "both"),
    ] {
        fleet.configure("master", &settings(&fleet, wrong)).master(&["check-config"]).exits(2).says(cause);
    }
    fleet.configure("master", "rest_cherrypy: {port: 8000}").master(&["check-config"]).exits(2).says("unencrypted");
}

#[test]
#[ignore = "needs pepper"]
fn with_salt_pepper_works_unmodified() {
    let (fleet, api) = serving("", "");
    let program = std::path::PathBuf::from(std::env::var("BRINE_TEST_SALT_PYTHON").unwrap()).with_file_name("pepper");
    let pepper = |arguments: &[&str]| {
        let mut command = fleet.own(Command::new(&program));
        command.envs([
            ("SALTAPI_URL", api.url.as_str()),
            ("SALTAPI_USER", "ann"),
            ("SALTAPI_PASS", "päss"),
            ("SALTAPI_EAUTH", "file"),
        ]);
        command.env("HOME", fleet.root()).args(["--out", "json"]).args(arguments);
        Background::start(command).finish()
    };
    fleet
        .write("states/top.sls", "base: {'*': [s]}")
        .write("states/s.sls", "a: test.succeed_with_changes")
        .write("states/bad.sls", "a: test.fail_without_changes");
    pepper(&["web*", "test.ping"]).exits(0).says("\"web2\": true").never_says("db1");
    pepper(&["-G", "id:db1", "cmd.run", "echo $A", "env={A: word}"]).exits(0).says("\"db1\": \"word\"");
    pepper(&["--batch", "1", "*", "state.apply", "test=True"]).exits(0).says("\"result\": null");
    pepper(&["--fail-any", "db1", "state.apply", "bad"]).exits(2).says("\"result\": false");
    pepper(&["--fail-if-incomplete", "web1", "test.echo", "polled"]).exits(0).says("polled");
    pepper(&["--client", "runner", "manage.up"]).exits(0).says("db1");
    pepper(&["--client", "wheel", "key.finger", "match=web1"]).exits(0).says("web1");
    for login in [&["--run-uri"][..], &["-T"], &["-T", "--run-uri", "-x", "other-cache"]] {
        pepper(&[login, &["db1", "test.ping"]].concat()).exits(0).says("\"db1\": true");
    }
    pepper(&["--password", "wrong", "db1", "test.ping"]).exits(1).says("Authentication denied");
}

//! Tokens and their scopes. The routes are taken from the OpenAPI document, so a new one cannot go untested.

use brine_tests::wait_until;
use serde_json::{Value, json};

use super::client::{Answer, Api, serving};
use crate::support::{command, gate, keys};

struct Route {
    method: String,
    path: String,
    operation: Value,
}

impl Route {
    fn all(document: &Value) -> Vec<Self> {
        let mut routes = Vec::new();
        for (path, item) in document["paths"].as_object().unwrap() {
            for (method, operation) in item.as_object().unwrap() {
                routes.push(Self { method: method.to_uppercase(), path: path.clone(), operation: operation.clone() });
            }
        }
        // Those that change keys go last, since they cut the minion off.
        let rank = |route: &Self| ["GET", "POST", "DELETE"].iter().position(|method| *method == route.method);
        routes.sort_by_key(|route| (rank(route), route.path.contains("/keys")));
        assert!(routes.len() > 20);
        routes
    }

    /// Asks about db1 and one of its jobs.
    fn ask(&self, api: &Api, jid: &str) -> Answer {
        let path = self.path.replace("{jid}", jid).replace("{later}", jid).replace("{minion}", "db1");
        let query = if path.ends_with("/events") { format!("?job={jid}") } else { String::new() };
        let body = if path.ends_with("/jobs") { r#"{"target": "db1", "function": "test.ping"}"# } else { "" };
        let body = if path.ends_with("/orchestrations") { r#"{"sls": "done"}"# } else { body };
        let body = if path.ends_with("/runner") { r#"{"function": "fileserver.update"}"# } else { body };
        let body = if path.ends_with("/diff") { r#"{"to": "base"}"# } else { body };
        let approval = json!({"hash": "0".repeat(64)}).to_string();
        let body = if path.ends_with("/approve") { &approval } else { body };
        api.send(&self.method, &(path + &query), &[], body)
    }
}

#[test]
fn every_route_refuses_a_missing_expired_or_out_of_scope_token() {
    let fleet = serving("", "", &["web1", "db1"]);
    let admin = Api::new(&fleet, &["admin"]);
    let (expired, revoked) = (Api::new(&fleet, &["brief", "--expires", "1ms"]), Api::new(&fleet, &["gone"]));
    fleet.master(&["token", "revoke", "gone"]).exits(0);
    let (narrow, reader) =
        (Api::new(&fleet, &["web", "--allow", "* on web*"]), Api::new(&fleet, &["reader", "--read-only"]));
    let jid = admin.run("db1", "test.ping", &[]);

    for route in Route::all(&admin.get("openapi.json").json()) {
        let anonymous = route.ask(&Api::anonymous(&fleet), &jid);
        if route.path == "/health" {
            assert_eq!(anonymous.json(), json!({"status": "ok"}));
            continue;
        }
        if route.path.ends_with("/hooks/git") {
            anonymous.refused(401, "git_webhook_secret");
            continue;
        }
        anonymous.refused(401, "Authorization: Bearer");
        assert_eq!(anonymous.header("www-authenticate"), "Bearer");
        route.ask(&expired, &jid).refused(401, "expired");
        route.ask(&revoked, &jid).refused(401, "revoked");
        let outside = route.ask(&narrow, &jid);
        match (route.method.as_str(), route.path.trim_start_matches("/api/v1/")) {
            ("GET", "jobs" | "changes" | "fleet/states") => assert_eq!(outside.json(), json!([])),
            ("GET", "minions") => assert_eq!(keys(&outside.json()), ["web1"]),
            ("GET", "fleet") => assert_eq!(outside.json()["counts"]["all"], 1),
            ("GET", "token") => assert_eq!(outside.json()["allow"], json!(["* on web*"])),
            ("GET", "openapi.json") => assert_eq!(outside.status, 200),
            _ => outside.refused(403, "token:web may not"),
        }
        if route.method != "GET" && !route.path.ends_with("/diff") {
            route.ask(&reader, &jid).refused(403, "token:reader may not");
        } else if !route.path.ends_with("/events") {
            assert_eq!(route.ask(&reader, &jid).status, 200, "{}", route.path);
        }
    }
    assert_eq!(admin.get("jobs").json().as_array().unwrap().len(), 1);
    assert_eq!(admin.get("keys").json()["accepted"], json!(["db1", "web1"]));
}

/// The keys that an object's schema declares, once `value` is known to fit it.
fn declared(document: &Value, schema: &Value, value: &Value) -> Result<Vec<String>, String> {
    if let Some(name) = schema["$ref"].as_str() {
        return declared(document, document.pointer(&name[1..]).unwrap(), value);
    }
    if let Some(parts) = schema["allOf"].as_array() {
        return Ok(parts.iter().map(|part| declared(document, part, value)).collect::<Result<Vec<_>, _>>()?.concat());
    }
    if let Some(choices) = schema["oneOf"].as_array() {
        return choices.iter().map(|choice| declared(document, choice, value)).reduce(Result::or).unwrap();
    }
    let kinds: &[&str] = match value {
        Value::Null => &["null"],
        Value::Bool(_) => &["boolean"],
        Value::Number(number) if number.is_f64() => &["number"],
        Value::Number(_) => &["number", "integer"],
        Value::String(_) => &["string"],
        Value::Array(_) => &["array"],
        Value::Object(_) => &["object"],
    };
    if schema.get("type").is_some_and(|allowed| !kinds.iter().any(|kind| allowed.to_string().contains(kind))) {
        return Err(format!("{value} is not {}", schema["type"]));
    }
    for name in schema["required"].as_array().into_iter().flatten() {
        value.get(name.as_str().unwrap()).ok_or_else(|| format!("{value} lacks {name}"))?;
    }
    value.as_array().into_iter().flatten().try_for_each(|item| conforms(document, &schema["items"], item))?;
    for (name, field) in value.as_object().into_iter().flatten() {
        conforms(document, schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]), field)?;
    }
    Ok(schema["properties"].as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect())
}

fn conforms(document: &Value, schema: &Value, value: &Value) -> Result<(), String> {
    let known = declared(document, schema, value)?;
    let stray = value.as_object().into_iter().flatten().find(|(name, _)| !known.is_empty() && !known.contains(name));
    stray.map_or(Ok(()), |(name, _)| Err(format!("`{name}` is not declared")))
}

#[test]
fn answers_have_the_shapes_that_the_document_declares() {
    let fleet = serving("", "", &["db1"]);
    fleet
        .write("states/done.sls", &command("done", "true", &[]))
        .write("states/held.sls", &command("held", &gate("go"), &[]));
    let admin = Api::new(&fleet, &["admin"]);
    let jobs = [admin.run("db1", "state.sls", &["done"]), admin.submit("db1", "state.sls", &["held"])];
    let rollout = [fleet.submit(&["db1", "test.ping", "-b", "1"])];
    let failed = [admin.run("db1", "cmd.run", &["false"])];
    fleet.await_entry(&jobs[1], "db1", "a running state", |entry| entry["running"][0]["id"] == "held");
    let document = admin.get("openapi.json").json();
    for route in Route::all(&document) {
        let Some(schema) = route.operation.pointer("/responses/200/content/application~1json/schema") else { continue };
        let asked = if route.method == "GET" && !route.path.ends_with("/wait") { &jobs[..] } else { &jobs[..1] };
        let asked = if route.path.ends_with("/retry") { &failed[..] } else { asked };
        let asked = if route.path.ends_with("/stop") { &rollout[..] } else { asked };
        let plan = route.path.ends_with("/apply").then(|| {
            fleet.write("go", "");
            admin.wait(&jobs[1]);
            [admin.run("db1", "state.test", &["done"])]
        });
        for jid in plan.as_ref().map_or(asked, |plan| &plan[..]) {
            assert_eq!(
                conforms(&document, schema, &route.ask(&admin, jid).json()),
                Ok(()),
                "{} {}",
                route.method,
                route.path
            );
        }
    }
}

#[test]
fn a_scope_is_held_against_the_minions_that_a_target_resolves_to() {
    let fleet = serving("", "nodegroups: {all: '*', rich: 'I@secret:h*'}", &["web1", "web2", "db1"]);
    let admin = Api::new(&fleet, &["admin"]);
    let ci = Api::new(&fleet, &["ci", "--allow", "test.* on web* and not web2", "--allow", "test.ping,cmd.run on db*"]);

    assert_eq!(ci.call("*1", "test.ping", &[]).json()["minions"], json!(["db1", "web1"]));
    for target in ["*", "G@kernel:Linux", "N@all"] {
        let started = ci.call(target, "test.ping", &[]).json();
        assert_eq!(started["minions"], json!(["db1", "web1"]));
        assert!(
            started["warnings"][0].as_str().unwrap().contains("only against the minions in the scope"),
            "{started}"
        );
    }
    for target in ["web*", "not db1", "E@web."] {
        assert_eq!(ci.call(target, "test.ping", &[]).json()["minions"], json!(["web1"]));
    }
    ci.call("L@web1,web2", "test.ping", &[]).refused(403, "run test.ping on `L@web1,web2`");
    ci.call("web1", "cmd.run", &["true"]).refused(403, "run cmd.run on 1 minion");
    ci.call("web1", "state.apply", &[]).refused(403, "run state.apply");
    ci.call("web1 and I@secret:h*", "test.ping", &[]).refused(403, "target by pillar");
    Api::new(&fleet, &["reader", "--read-only"])
        .get("minions?target=rich&target_type=nodegroup")
        .refused(403, "by pillar");

    let (ping, echo) = (admin.run("*", "test.ping", &[]), admin.run("*", "test.echo", &["hi"]));
    let hidden = admin.run("*", "grains.items", &[]);
    let listed = ci.get("jobs?user=token:admin").json();
    let seen: Vec<_> = listed.as_array().unwrap().iter().map(|job| json!([job["jid"], job["statuses"]])).collect();
    assert_eq!(seen, [json!([echo, {"succeeded": 1}]), json!([ping, {"succeeded": 2}])]);
    assert_eq!(ci.get("jobs?minion=web2").json(), json!([]));
    assert_eq!(ci.get("jobs/last").json()["jid"], echo);
    for view in ["", "/wait", "/profile"] {
        assert_eq!(keys(&ci.get(&format!("jobs/{ping}{view}")).json()["minions"]), ["db1", "web1"]);
        ci.get(&format!("jobs/{hidden}{view}")).refused(403, "see job");
    }
    assert!(!ci.get(&format!("jobs/{ping}/timeline")).text().contains("web2"));
    ci.get(&format!("jobs/{echo}/minions/db1/output")).refused(403, "see db1");

    let held = admin.submit("*", "cmd.run", &[&fleet.expand(&gate("go"))]);
    assert_eq!(ci.post(&format!("jobs/{held}/kill"), &json!({})).json()["minions"], json!(["db1"]));
    assert_eq!(ci.get("minions").json()["web1"]["jobs"], json!([]));
    fleet.await_status(&held, "db1", "killed");
    fleet.write("go", "");
    let job = admin.wait(&held);
    assert_eq!([&job["minions"]["db1"]["status"], &job["minions"]["web1"]["status"]], ["killed", "succeeded"]);
}

#[test]
fn tokens_are_stored_hashed_and_outlive_the_master() {
    let fleet = serving("", "", &[]);
    let api = Api::new(&fleet, &["deploy", "--read-only", "--allow", "state.* on web*"]);
    let secret = api.token.clone().unwrap();
    fleet.master(&["token", "list"]).says("read-only: state.* on web*").never_says(&secret);
    fleet.master(&["token", "create", "deploy"]).exits(2).says("already a token");
    fleet.master(&["token", "create", "a b"]).exits(2).says("cannot name a token");
    fleet.master(&["token", "create", "x", "--allow", "cmd.run web*"]).exits(2).says("names no function");
    fleet.master(&["token", "create", "x", "--allow", "cmd.run on N@none"]).exits(2).says("none");
    fleet.master(&["token", "create", "x", "--allow", "cmd.run on G@role:web"]).exits(0).says("controls its grains");
    fleet.master(&["token", "revoke", "y"]).exits(2).says("no token `y`");
    let brief = Api::new(&fleet, &["brief", "--expires", "1ms"]);
    wait_until("the token to expire", || brief.get("token").status == 401);
    assert_eq!(Api::new(&fleet, &["brief"]).get("token").json()["name"], "brief");

    fleet.stop("master", "KILL").never_says(&secret);
    let stored = fleet.stored();
    assert!(stored.contains("state.*") && !stored.contains(secret.trim_start_matches("brine_")));
    fleet.start("master");
    assert_eq!(api.get("token").json()["read_only"], true);
}

//! Webhooks that become events.

use brine_tests::{Fleet, MASTER};

use super::client::{Api, configure};
use crate::support::await_lines;

#[test]
fn a_webhook_with_a_token_or_the_secret_reacts_once_and_its_credentials_are_not_kept() {
    let fleet = Fleet::unstarted();
    fleet.write(
        "states/hook.sls",
        "log: {local.cmd.run: [tgt: {{ data.post.host }}, arg: ['echo {{ data.post.ref | quote }} {{ data.headers[\"X-Event\"] }} >> @ROOT@/log']]}",
    );
    configure(&fleet, "", "reactor: [salt/netapi/hook/ci/*: salt://hook.sls]\nwebhook_secret: s3cret-zqx");
    fleet.start(MASTER);
    fleet.join("web1", "");
    let post = |api: &Api, headers: &[(&str, &str)], body: &str| {
        api.send("POST", "/api/v1/hook/ci/built?token=s3cret-zqx", &[headers, &[("x-event", "push")]].concat(), body)
    };
    let (anonymous, body) = (Api::anonymous(&fleet), r#"{"host": "web1", "ref": "json"}"#);
    post(&anonymous, &[], body).refused(401, "Bearer");
    post(&anonymous, &[("x-gitlab-token", "wrong")], body).refused(401, "webhook_secret");
    post(&Api::new(&fleet, &["narrow", "--allow", "test.*"]), &[], body).refused(403, "hook.send");

    let sender = Api::new(&fleet, &["ci", "--allow", "hook.send"]);
    for _ in 0..2 {
        let answer = post(&sender, &[("idempotency-key", "1")], body);
        assert_eq!((answer.status, answer.text().trim()), (202, r#"{"tag":"salt/netapi/hook/ci/built"}"#));
    }
    await_lines(&fleet, "log", &["json push"]);
    let form = [
        ("x-gitlab-token", "s3cret-zqx"),
        ("x-apikey", "s3cret-zqx"),
        ("x-access-key", "s3cret-zqx"),
        ("content-type", "application/x-www-form-urlencoded"),
    ];
    assert_eq!(post(&anonymous, &form, "host=web1&ref=a+form&password=s3cret-zqx").status, 202);
    await_lines(&fleet, "log", &["json push", "a form push"]);
    assert!(!fleet.stored().contains("s3cret-zqx") && !fleet.stored().contains("Bearer"));
}

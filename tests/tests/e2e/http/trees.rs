//! The webhook, runners and diffs.

use brine_tests::{Fleet, MASTER, wait_until};
use serde_json::{Value, json};

use super::client::{Api, configure};
use crate::git::{Repository, TOP, saying};

/// GitHub's documentation has this example of a secret, a body and its signature.
const SECRET: &str = "It's a Secret to Everybody";
const BODY: &str = "Hello, World!";
const SIGNATURE: &str = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";

fn start(fleet: &Fleet) -> Repository<'_> {
    let repository = Repository::new(fleet, "repo");
    repository.commit(&[TOP, ("say.sls", &saying("one"))]);
    configure(fleet, "", &format!("gitfs_remotes: ['@ROOT@/repo']\ngit_webhook_secret: {SECRET}"));
    fleet.start(MASTER);
    fleet.join("web1", "");
    repository
}

fn served(api: &Api) -> Value {
    api.post("runner", &json!({"function": "fileserver.remotes"})).json()["return"][0]["commits"]["base"]["commit"]
        .take()
}

#[test]
fn only_a_webhook_with_the_secret_or_a_token_that_may_has_the_remotes_fetched() {
    let fleet = Fleet::unstarted();
    let repository = start(&fleet);
    let (api, anonymous) = (Api::new(&fleet, &["admin"]), Api::anonymous(&fleet));
    let (first, second) = (served(&api), repository.commit(&[]));
    let hook = |name, value, body| anonymous.send("POST", "hooks/git", &[(name, value)], body);
    hook("x-hub-signature-256", SIGNATURE, "another body").refused(401, "git_webhook_secret");
    hook("x-gitlab-token", "", BODY).refused(401, "git_webhook_secret");
    assert_eq!(served(&api), first);
    assert_eq!(hook("x-hub-signature-256", SIGNATURE, BODY).status, 202);
    wait_until("the push", || served(&api) == second);
    let third = repository.commit(&[]);
    assert_eq!(hook("x-gitlab-token", SECRET, BODY).status, 202);
    wait_until("the next push", || served(&api) == third);

    let fourth = repository.commit(&[]);
    let updated = Api::new(&fleet, &["ci", "--allow", "fileserver.update"])
        .post("runner", &json!({"function": "fileserver.update"}));
    assert_eq!(updated.json(), json!({"succeeded": true, "return": true}));
    let jid = api.run("web1", "state.apply", &[]);
    assert_eq!(api.get(&format!("jobs/{jid}")).json()["remotes"][0]["commits"]["base"]["commit"], fourth);

    assert!(api.get("/metrics").text().contains("\nbrine_git_remotes_stale 0\n"));
    std::fs::rename(fleet.path("repo"), fleet.path("away")).unwrap();
    fleet.master(&["runner", "fileserver.update"]).exits(1);
    assert!(api.get("/metrics").text().contains("\nbrine_git_remotes_stale 1\n"));
}

#[test]
fn a_read_only_token_gets_the_diff_of_a_branch_that_was_just_pushed() {
    let fleet = Fleet::unstarted();
    let repository = start(&fleet);
    let api = Api::new(&fleet, &["ci", "--read-only"]);
    repository.branch("feature", &[("say.sls", &saying("two"))]);
    let diff = api.post("diff", &json!({"to": "git:feature"})).json();
    assert_eq!(diff["groups"][0]["minions"], json!(["web1"]));
    assert_eq!(diff["groups"][0]["states"][0]["arguments"], json!([{"name": "comment", "from": "one", "to": "two"}]));
    let markdown = api.post("diff", &json!({"target": "web*", "to": "feature", "markdown": true}));
    assert!(markdown.text().starts_with("### 1 minion would change") && markdown.header("compile-errors") == "0");
    api.post("diff", &json!({"to": fleet.expand("@ROOT@/repo")})).refused(400, "only the command line");
    fleet.master(&["audit"]).says("trees compared");

    // The Python of a branch runs only for a token that could run anything, and cannot read the master's settings.
    let script = "#!py\ndef run():\n    return {open('@ROOT@/master/master.yaml').read(): 'test.nop'}";
    repository.branch("curious", &[("say.sls", script)]);
    let diff = api.post("diff", &json!({"to": "curious"})).json();
    assert!(
        diff["unknown"].to_string().contains("none is run for a read-only token") && diff["groups"] == json!([]),
        "{diff}"
    );
    let answer = Api::new(&fleet, &["admin"]).post("diff", &json!({"to": "curious"})).text();
    assert!(
        answer.contains("PermissionError") && answer.contains("master.yaml") && !answer.contains("auto_accept"),
        "{answer}"
    );
}

//! `master changes`, and the targets and counts of `jobs` and `minions`.

use brine_tests::Fleet;
use serde_json::{Value, json};

use crate::git::Repository;

const SITE: &str = "
config: {file.managed: [name: '{{ grains.host_dir }}/etc/app.conf', makedirs: true, contents: VERSION]}
pages: {file.recurse: [name: '{{ grains.host_dir }}/www', source: 'salt://www']}
idle: test.nop
";

#[test]
fn each_change_is_found_by_host_path_or_state_with_its_user_and_commit() {
    let fleet = Fleet::unstarted();
    let repository = Repository::new(&fleet, "repository");
    let first = repository.commit(&[("site.sls", &SITE.replace("VERSION", "one")), ("www/index.html", "hi")]);
    fleet.configure("master", "gitfs_remotes: ['file://@ROOT@/repository']").start("master");
    ["db1", "web1"].iter().for_each(|id| fleet.join(id, ""));
    fleet.run(&["*", "state.apply", "site"]).exits(0);
    let second = repository.commit(&[("site.sls", &SITE.replace("VERSION", "two"))]);
    fleet.master(&["runner", "fileserver.update"]).exits(0);
    fleet.run(&["*", "state.apply", "site", "test=True"]).exits(0);
    let mut as_ann = fleet.command("master", "master", &["run", "web1", "state.apply", "site"]);
    as_ann.env("SUDO_USER", "ann");
    brine_tests::Background::start(as_ann).finish().exits(0);
    fleet.run(&["web1", "state.apply", "site"]).exits(0);
    fleet.run(&["db1", "cmd.run", "touch @ROOT@/db1/host/etc/by-hand"]).exits(0);
    fleet.run(&["*", "grains.get", "os"]).exits(0);

    let changes = |arguments: &[&str], keys: &[&str]| -> Value {
        let found = fleet.master(&[&["changes", "--out", "json"], arguments].concat()).exits(0).json();
        found
            .as_array()
            .unwrap()
            .iter()
            .map(|change| keys.iter().map(|key| change[key].clone()).collect::<Value>())
            .collect()
    };
    assert_eq!(
        changes(&["web1", "--since", "7d"], &["id", "commit"]),
        json!([["config", second], ["pages", first], ["config", first]])
    );
    assert_eq!(changes(&["--user", "sudo_ann"], &["minion", "function"]), json!([["web1", "file.managed"]]));
    assert_eq!(
        changes(&["--path", "@ROOT@/db1/host/etc/"], &["id", "function"]),
        json!([[null, "cmd.run"], ["config", "file.managed"]])
    );
    assert_eq!(changes(&["-L", "db1", "--path", "*/index.html"], &["id"]), json!([["pages"]]));
    assert_eq!(changes(&["db1", "--state", "file.rec*"], &["id"]), json!([["pages"]]));
    assert_eq!(changes(&["--since", "1ms"], &[]), json!([]));
    fleet
        .master(&["changes", "web1", "--diff", "--limit", "1"])
        .says(&second[..7])
        .says("-one\n")
        .says("--before 20")
        .never_says("pages");
    fleet.master(&["changes", "nobody"]).exits(2).says("no minion matches");

    let jobs = fleet.master(&["jobs", "list", "--out", "json"]).json();
    assert_eq!(
        jobs.as_array().unwrap().iter().map(|job| job["changed"].clone()).collect::<Value>(),
        json!([null, null, 0, 1, 2, 4])
    );
    let names = |listed: &Value| listed.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(names(&fleet.master(&["jobs", "show", "last", "web*", "--out", "json"]).json()["minions"]), ["web1"]);
    assert_eq!(names(&fleet.master(&["minions", "-E", "d.1", "--out", "json"]).json()), ["db1"]);
    fleet.master(&["jobs", "show", "last", "mail*"]).exits(2).says("no minion of job");

    fleet.write("states/local.sls", "'touch @ROOT@/touched': cmd.run");
    fleet.run(&["db1", "state.apply", "local"]).exits(0);
    fleet.run(&["db1", "file.write", "/proc/no/such", "x"]).exits(1);
    fleet.master(&["key", "delete", "db1", "-y"]).exits(0);
    assert_eq!(changes(&["db1", "--path", "@ROOT@/touched"], &["sls", "folders"]), json!([["local", true]]));
    assert_eq!(changes(&["db1", "--path", "/proc"], &["result"]), json!([[false]]));
    fleet.master(&["changes", "--path", "touched"]).exits(2).says("not an absolute path");
}

//! Joining by token, diagnosing a minion, cloned and rotated keys, the access list and the audit log.

use std::net::UdpSocket;

use brine_tests::{Background, Fleet, MASTER, Reply, signal, wait_until};
use serde_json::{Value, json};

use crate::support::{await_key, command, gate, key_list};

fn minion(fleet: &Fleet, folder: &str, arguments: &[&str]) -> Reply {
    Background::start(fleet.command("minion", folder, arguments)).finish()
}

fn token(fleet: &Fleet, flags: &[&str]) -> String {
    fleet.master(&[&["key", "token"], flags].concat()).exits(0).text().trim().to_owned()
}

/// As a host whose configuration names no master.
fn join(fleet: &Fleet, folder: &str, id: &str, token: &str) -> Reply {
    fleet.write(&format!("{folder}/minion.yaml"), "data_dir: data\ngrains: {kept: yes}\n");
    minion(fleet, folder, &["join", &fleet.address.to_string(), "--id", id, "--token", token])
}

fn audit(fleet: &Fleet) -> Vec<Value> {
    fleet.master(&["audit", "--out", "json"]).exits(0).json().as_array().unwrap().clone()
}

fn reload(fleet: &Fleet, settings: &str, outcome: &str) {
    let before = fleet.log(MASTER).matches(outcome).count();
    fleet.configure(MASTER, settings);
    signal(fleet.pid(MASTER), "HUP");
    wait_until(outcome, || fleet.log(MASTER).matches(outcome).count() > before);
}

fn fingerprint(fleet: &Fleet, id: &str) -> Value {
    fleet.master(&["key", "fingerprint", id, "--out", "json"]).exits(0).json()[0]["fingerprint"].take()
}

#[test]
fn a_token_lets_in_only_as_many_and_only_those_that_it_names() {
    let fleet = Fleet::configured("auto_accept: no", &[]);
    let invitation = token(&fleet, &["--uses", "2", "--id", "web*"]);
    join(&fleet, "db1", "db1", &invitation).exits(4).says("ids that match `web*`");
    assert!(!fleet.exists("db1/minion.d/join.yaml"));
    join(&fleet, "web1", "web1", &invitation).exits(0);
    join(&fleet, "web1", "web1", &invitation).exits(0);
    join(&fleet, "thief", "web1", &invitation).exits(4).says("duplicate id");
    fleet.stop(MASTER, "KILL");
    fleet.start(MASTER);
    join(&fleet, "web2", "web2", &format!("{invitation}\r\n")).exits(0);
    join(&fleet, "web3", "web3", &invitation).exits(4).says("used up");
    assert_eq!(key_list(&fleet), json!({"accepted": ["web1", "web2"], "pending": [], "rejected": [], "denied": []}));

    fleet.start("web1");
    fleet.await_connected("web1", true);
    assert_eq!(fleet.run(&["web1", "grains.get", "kept"]).exits(0).json(), json!({"web1": true}));
    let secret = invitation.rsplit('.').next().unwrap();
    assert!(fleet.stored().contains("web1") && !fleet.stored().contains(secret));
}

#[test]
fn a_token_that_is_old_revoked_damaged_or_another_masters_is_refused() {
    let (fleet, other) = (Fleet::configured("auto_accept: no", &[]), Fleet::of(&[]));
    join(&fleet, "m", "m", &token(&fleet, &["--ttl", "1ms"])).exits(4).says("expired");
    join(&fleet, "m", "m", &token(&other, &[])).exits(4).says("not the pinned one");
    let revoked = token(&fleet, &[]);
    join(&fleet, "m", "m", &revoked[..revoked.len() - 1]).exits(2).says("not a whole join token");
    let listed = fleet.master(&["key", "token", "--list", "--out", "json"]).json();
    assert_eq!(listed.as_array().unwrap().len(), 1);
    fleet.master(&["key", "token", "--revoke", listed[0]["id"].as_str().unwrap()]).exits(0);
    join(&fleet, "m", "m", &revoked).exits(4).says("revoked");
    assert_eq!(key_list(&fleet), json!({"accepted": [], "pending": [], "rejected": [], "denied": []}));
}

#[test]
fn of_hosts_that_race_for_a_token_one_gets_in() {
    let fleet = Fleet::configured("auto_accept: no", &[]);
    let invitation = token(&fleet, &[]);
    let joined = std::thread::scope(|scope| {
        let (fleet, invitation) = (&fleet, &invitation);
        let racers = ["a", "b", "c", "d"].map(|id| scope.spawn(move || join(fleet, id, id, invitation).code));
        racers.map(|racer| racer.join().unwrap())
    });
    assert_eq!(joined.iter().filter(|code| **code == Some(0)).count(), 1, "{joined:?}");
}

#[test]
fn pending_keys_are_capped_and_expire_and_a_token_outranks_them() {
    let fleet = Fleet::configured("auto_accept: no\nmax_pending_keys: 1", &[]);
    fleet.add_minion("squatter", "id: web1");
    await_key(&fleet, "pending", "web1");
    fleet.define_minion("late", "");
    minion(&fleet, "late", &["fingerprint"]).exits(0);
    minion(&fleet, "late", &["doctor"]).exits(1).says("too many keys");
    join(&fleet, "web1", "web1", &token(&fleet, &[])).exits(0);
    fleet.await_log("squatter", "has another key");
    fleet.stop("squatter", "TERM");
    reload(&fleet, "auto_accept: no\nkeep_pending_keys: 1ms", "reloaded");
    let only_the_invited = json!({"accepted": ["web1"], "pending": [], "rejected": [], "denied": []});
    wait_until("the denied key to expire", || key_list(&fleet) == only_the_invited);
}

#[test]
fn the_doctor_names_what_keeps_a_minion_out() {
    let fleet = Fleet::configured("auto_accept: no", &[]);
    let examine = |settings: &str| {
        fleet.define_minion("m", settings);
        minion(&fleet, "m", &["fingerprint"]).exits(0);
        let steps = minion(&fleet, "m", &["doctor", "--out", "json"]).exits(1).json()["steps"].take();
        let failed = steps.as_array().unwrap().iter().find(|step| step["ok"] == false).unwrap();
        format!("{}: {}", failed["step"].as_str().unwrap(), failed["detail"].as_str().unwrap())
    };
    let deaf = UdpSocket::bind((fleet.address.ip(), 0)).unwrap();
    for (settings, finding) in [
        // No resolver sends a query for a name with an empty label.
        ("master: a..b".to_owned(), "name: cannot resolve"),
        (format!("master: {}:14509", fleet.address.ip()), "network: nothing listens"),
        (format!("master: {}", deaf.local_addr().unwrap()), "network: no answer"),
        (format!("master_finger: '{}'", "ab".repeat(32)), "pin: its key has the fingerprint"),
        (String::new(), "key: it is pending"),
    ] {
        let found = examine(&settings);
        assert!(found.starts_with(finding), "{found}");
    }
    fleet.master(&["key", "accept", "m", "-y"]).exits(0);
    assert!(examine("").starts_with("daemon: it is not running"));
    assert!(examine("data_dir: other").starts_with("key: duplicate id"));
    fleet.configure("m", "").start("m");
    fleet.await_connected("m", true);
    minion(&fleet, "m", &["doctor"]).exits(0).never_says("FAIL");
}

#[test]
fn a_cloned_host_is_refused_and_reported_but_a_restarted_one_is_not() {
    let fleet = Fleet::of(&["m"]);
    let clone_of = || fleet.master(&["minions", "--out", "json"]).json()["m"]["clone"].take();
    fleet.stop("m", "KILL");
    fleet.start("m");
    fleet.await_log("m", "connected to the master");
    assert_eq!(clone_of(), Value::Null);

    fleet.write("copy/data/pki/minion.key", &fleet.read("m/data/pki/minion.key"));
    fleet.add_minion("copy", "id: m");
    fleet.await_log("copy", "duplicate id");
    assert!(clone_of().is_string());
    fleet.master(&["minions"]).says("cloned");
    let answer = fleet.run(&["m", "grains.get", "host_dir"]).exits(0).says("a second host");
    assert_eq!(answer.json()["m"], fleet.expand("@ROOT@/m/host"));
    minion(&fleet, "copy", &["doctor"]).exits(1).says("duplicate id");
    assert_eq!(audit(&fleet).iter().filter(|entry| entry["action"] == "key cloned").count(), 1);
}

#[test]
fn minions_follow_the_masters_key_online_or_not_and_then_distrust_the_old_one() {
    let fleet = Fleet::on_sqlite(&["online", "offline"]);
    let (old_key, first) = (fleet.read("master/data/pki/master.key"), fleet.master(&["key", "fingerprint"]).text());
    fleet.join("told", &format!("master_finger: {first}"));
    let invitation = token(&fleet, &[]);
    for minion in ["offline", "told"] {
        fleet.stop(minion, "TERM");
    }
    fleet.master(&["key", "rotate"]).exits(0);
    fleet.master(&["key", "rotate"]).exits(0);
    let last = fleet.master(&["key", "fingerprint"]).text();
    assert_ne!(first, last);
    fleet.await_log("online", last.trim());
    for minion in ["offline", "told"] {
        fleet.start(minion);
        fleet.await_log(minion, "connected to the master");
    }
    join(&fleet, "new", "new", &invitation).exits(0);
    fleet.run(&["-L", "online,offline,told", "test.ping"]).exits(0);

    fleet.stop(MASTER, "TERM");
    fleet.write("master/data/pki/master.key", &old_key);
    fleet.start(MASTER);
    for minion in ["online", "offline", "told"] {
        fleet.await_log(minion, "not the pinned one");
    }
}

#[test]
fn minions_keys_are_replaced_online_or_not_and_the_old_ones_are_denied() {
    let fleet = Fleet::of(&["online", "offline"]);
    reload(&fleet, "auto_accept: no", "reloaded");
    let old_key = fleet.read("online/data/pki/minion.key");
    let before = ["online", "offline"].map(|id| fingerprint(&fleet, id));
    fleet.stop("offline", "TERM");
    fleet.master(&["key", "rotate", "*line"]).exits(0);
    fleet.run(&["online", "test.ping"]).exits(0);
    fleet.await_log("online", "now has the key");
    fleet.stop(MASTER, "KILL");
    fleet.start(MASTER);
    fleet.start("offline");
    fleet.await_log("offline", "now has the key");
    for (id, before) in ["online", "offline"].into_iter().zip(before) {
        fleet.await_connected(id, true);
        assert_ne!(fingerprint(&fleet, id), before);
        assert_eq!(fingerprint(&fleet, id), minion(&fleet, id, &["fingerprint"]).text().trim());
        assert!(!fleet.exists(&format!("{id}/data/pki/minion.key.next")));
    }
    fleet.run(&["*", "test.ping"]).exits(0);
    assert_eq!(key_list(&fleet)["denied"], json!([]));

    fleet.write("thief/data/pki/minion.key", &old_key);
    fleet.add_minion("thief", "id: online");
    await_key(&fleet, "denied", "online");
    fleet.write("offline/data/pki/minion.key.next", &old_key);
    minion(&fleet, "offline", &["doctor"]).exits(1).says("has another key");
}

#[test]
fn a_new_host_with_a_deleted_id_gets_none_of_the_old_ones_jobs() {
    let fleet = Fleet::of(&["m"]);
    fleet.stop("m", "TERM");
    fleet.await_connected("m", false);
    let jid = fleet.submit(&["m", "cmd.run", "touch @ROOT@/ran", "--offline-ttl", "1h"]);
    fleet.master(&["key", "delete", "m", "-y"]).exits(0);
    fleet.add_minion("heir", "id: m");
    fleet.await_connected("m", true);
    fleet.run(&["m", "test.version"]).exits(0);
    fleet.wait(&jid).exits(3).says("expired");
    assert!(!fleet.exists("ran"));
}

#[test]
fn rejecting_by_wildcard_spares_accepted_keys_unless_asked() {
    let fleet = Fleet::of(&["m"]);
    reload(&fleet, "auto_accept: no", "reloaded");
    fleet.master(&["key", "reject", "*", "-y"]).exits(2).says("--include-accepted");
    fleet.add_minion("stranger", "");
    await_key(&fleet, "pending", "stranger");
    fleet.master(&["key", "reject", "*", "-y"]).exits(0);
    assert_eq!(key_list(&fleet), json!({"accepted": ["m"], "pending": [], "rejected": ["stranger"], "denied": []}));
    fleet.master(&["key", "reject", "*", "-y", "--include-accepted"]).exits(0);
    assert_eq!(key_list(&fleet)["accepted"], json!([]));
}

#[test]
fn jobs_and_key_changes_are_recorded_with_who_made_them() {
    let fleet = Fleet::of(&["m"]);
    let as_alice = |arguments: &[&str]| {
        let mut command = fleet.command("master", MASTER, arguments);
        command.env("SUDO_USER", "alice");
        Background::start(command).finish().exits(0)
    };
    as_alice(&["run", "m", "test.sleep", "600", "--async"]);
    as_alice(&["jobs", "kill", "last"]);
    as_alice(&["key", "token"]);
    as_alice(&["token", "create", "ci"]);
    as_alice(&["token", "revoke", "ci"]);
    as_alice(&["key", "rotate"]);
    as_alice(&["key", "reject", "m", "-y"]);
    let line = |entry: &Value| format!("{}: {}", entry["user"].as_str().unwrap(), entry["action"].as_str().unwrap());
    let expected = [
        "auto_accept: key accepted",
        "sudo_alice: job submitted",
        "sudo_alice: job killed",
        "sudo_alice: join token created",
        "sudo_alice: token created",
        "sudo_alice: token revoked",
        "sudo_alice: master key retired",
        "sudo_alice: key rejected",
    ];
    assert_eq!(audit(&fleet).iter().map(line).collect::<Vec<_>>(), expected);
}

#[test]
fn a_reload_takes_new_settings_and_keeps_the_old_ones_if_they_are_bad() {
    let fleet = Fleet::of(&["m"]);
    fleet.write("moved/a.sls", "a: test.nop");
    reload(&fleet, "file_roots: {base: [../moved]}\nnodegroups: {all: '*'}\nport: 1", "reloaded");
    fleet.await_log(MASTER, "`port` has changed");
    reload(&fleet, "publisher_acl: {bob: [{'web* and': [cmd.run]}]}", "kept the old configuration");
    fleet.master(&["check-config"]).exits(2).says("`publisher_acl` of bob");
    fleet.run(&["-N", "all", "state.apply", "a"]).exits(0);
    assert!(!fleet.log("m").contains("no session"));
}

/// The user `nobody` may ping every minion, and its group may run states on `web*`.
fn fleet_with_an_access_list() -> Fleet {
    let fleet = Fleet::of(&["web1", "db1"]);
    fleet.write("states/a.sls", "a: test.nop");
    fleet.run(&["db1", "state.apply", "a"]).exits(0);
    let group = std::process::Command::new("id").args(["-gn", "nobody"]).output().unwrap().stdout;
    let group = String::from_utf8(group).unwrap();
    let list = format!("publisher_acl: {{nobody: [test.ping], '{}%': [{{'web*': [state.*]}}]}}", group.trim());
    reload(&fleet, &list, "reloaded");
    fleet
}

#[test]
fn the_access_list_opens_only_the_socket_to_others() {
    use std::os::unix::fs::MetadataExt;
    let fleet = fleet_with_an_access_list();
    for entry in std::fs::read_dir(fleet.path("master/data")).unwrap().flatten() {
        let for_others = if entry.file_name() == "master.sock" { 0o066 } else { 0 };
        assert_eq!(entry.metadata().unwrap().mode() & 0o077, for_others, "{entry:?}");
    }
}

#[test]
#[ignore = "needs root, to become another user"]
fn the_access_list_gives_users_and_groups_functions_on_targets_as_root() {
    use std::os::unix::fs::PermissionsExt;
    let fleet = fleet_with_an_access_list();
    fleet.write("master/master.d/private.yaml", "options: {password: hunter2}");
    std::fs::set_permissions(fleet.path("master/master.d/private.yaml"), std::fs::Permissions::from_mode(0o600))
        .unwrap();
    let as_nobody = |arguments: &[&str]| {
        let mut command = fleet.command_as_nobody("master", MASTER, arguments);
        command.env("SUDO_USER", "root");
        Background::start(command).finish()
    };
    as_nobody(&["jobs", "show", "last"]).exits(2);
    as_nobody(&["run", "*", "test.ping"]).exits(0);
    as_nobody(&["run", "web1", "state.apply", "a"]).exits(0);
    assert_eq!(audit(&fleet).pop().unwrap()["user"], "nobody");
    for forbidden in [
        &["run", "*", "state.apply", "a"][..],
        &["run", "web1", "cmd.run", "id"],
        &["key", "delete", "db1", "-y"],
        &["key", "token"],
        &["key", "rotate"],
        &["audit"],
    ] {
        as_nobody(forbidden).exits(4).says("nobody may not");
    }
    let start_as_nobody = |arguments: &[&str]| Background::start(fleet.command_as_nobody("master", MASTER, arguments));
    let held = format!("{}; echo {{{{ grains.id }}}} speaks; {}", gate("talk"), gate("end-{{ grains.id }}"));
    fleet.write("states/held.sls", &command("held", &held, &[]));
    let jid = fleet.submit(&["*", "state.apply", "held"]);
    let (waiting, events) = (start_as_nobody(&["jobs", "wait", &jid, "--follow"]), start_as_nobody(&["events"]));
    fleet.write("talk", "").write("end-db1", "");
    fleet.await_status(&jid, "db1", "succeeded");
    fleet.write("end-web1", "");
    waiting.finish().exits(0).says("web1 speaks").never_says("db1");

    reload(&fleet, "publisher_acl: {daemon: [test.ping]}", "reloaded");
    events.finish().exits(4);
    as_nobody(&["run", "*", "test.ping"]).exits(4).says("publisher_acl");
    reload(&fleet, "", "reloaded");
    as_nobody(&["run", "*", "test.ping"]).exits(4).says("permission denied");
}

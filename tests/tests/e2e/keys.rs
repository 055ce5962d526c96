//! Who gets in.

use brine_tests::{Fleet, MASTER};
use serde_json::json;

use crate::support::{await_key, key_list};

#[test]
fn a_key_is_pending_until_accepted_and_cut_off_when_rejected_or_deleted() {
    let fleet = Fleet::configured("auto_accept: no", &[]);
    fleet.add_minion("m", "");
    await_key(&fleet, "pending", "m");
    assert_eq!(key_list(&fleet), json!({"accepted": [], "pending": ["m"], "rejected": [], "denied": []}));
    fleet.run(&["*", "test.ping"]).exits(2);
    fleet.call("m", &["pillar.items"]).exits(4).says("pending");
    let own = brine_tests::Background::start(fleet.command("minion", "m", &["fingerprint"])).finish().exits(0).text();
    fleet.master(&["key", "fingerprint", "m"]).exits(0).says(own.trim());

    fleet.master(&["key", "accept", "m"]).exits(2).says("nothing was changed");
    fleet.master(&["key", "accept", "x*", "-y"]).exits(2);
    fleet.master(&["key", "accept", "m", "-y"]).exits(0);
    fleet.await_connected("m", true);
    assert!(!fleet.log("m").contains("no session"), "it came online on the connection that it was waiting on");
    fleet.run(&["*", "test.ping"]).exits(0);

    fleet.master(&["key", "reject", "m", "-y"]).exits(0);
    fleet.await_log("m", "rejected");
    assert_eq!(fleet.master(&["minions", "--out", "json"]).json(), json!({}));
    fleet.master(&["key", "delete", "m", "-y"]).exits(0);
    await_key(&fleet, "pending", "m");
}

#[test]
fn a_second_key_for_an_id_is_denied_even_with_auto_accept() {
    let fleet = Fleet::of(&["m"]);
    fleet.add_minion("impostor", "id: m");
    await_key(&fleet, "denied", "m");
    fleet.await_log("impostor", "has another key");
    assert_eq!(fleet.run(&["m", "grains.get", "host_dir"]).json()["m"], fleet.expand("@ROOT@/m/host"));
}

#[test]
fn a_minion_keeps_to_the_master_that_it_first_saw_or_was_told_of() {
    let fleet = Fleet::on_sqlite(&["m"]);
    let first = fleet.master(&["key", "fingerprint"]).exits(0).text();
    fleet.stop(MASTER, "TERM");
    std::fs::remove_dir_all(fleet.path("master/data")).unwrap();
    fleet.start(MASTER);
    fleet.add_minion("told", &format!("master_finger: {first}"));
    for minion in ["m", "told"] {
        fleet.await_log(minion, "not the pinned one");
    }
    assert_eq!(key_list(&fleet), json!({"accepted": [], "pending": [], "rejected": [], "denied": []}));

    fleet.stop("m", "TERM");
    let second = fleet.master(&["key", "fingerprint"]).text();
    fleet.configure("m", &format!("master_finger: {second}")).start("m");
    fleet.await_connected("m", true);
}

#[test]
fn a_minion_that_starts_first_keeps_trying_each_of_its_masters() {
    let fleet = Fleet::unstarted();
    fleet.add_minion("m", &format!("master: ['{}:14508', '{}']", fleet.address.ip(), fleet.address));
    fleet.await_log("m", "has the key");
    fleet.start(MASTER);
    fleet.await_connected("m", true);
}

#[test]
fn data_folders_keys_and_the_socket_are_private() {
    use std::os::unix::fs::MetadataExt;
    let fleet = Fleet::of(&["m"]);
    for private in
        ["master/data", "master/data/master.sock", "master/data/pki/master.key", "m/data", "m/data/pki/minion.key"]
    {
        assert_eq!(fleet.path(private).metadata().unwrap().mode() & 0o077, 0, "{private}");
    }
}

#[test]
#[ignore = "needs root, to become another user"]
fn only_the_masters_user_and_root_may_use_its_socket_as_root() {
    use std::os::unix::fs::PermissionsExt;
    let fleet = Fleet::of(&["m"]);
    let as_nobody = || brine_tests::Background::start(fleet.command_as_nobody("master", MASTER, &["minions"])).finish();
    as_nobody().exits(4).says("permission denied");
    for opened in ["master/data", "master/data/master.sock"] {
        std::fs::set_permissions(fleet.path(opened), std::fs::Permissions::from_mode(0o777)).unwrap();
    }
    as_nobody().exits(4).says("only root and the master's own user");
}

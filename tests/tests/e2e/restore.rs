//! A store that is put back to an older state.

use std::fs;

use brine_tests::{Background, Fleet, MASTER, wait_until};
use serde_json::json;

use crate::support::key_list;

/// Makes a token and two join tokens, calls `back_up`, and takes away all but the key of `kept`. Returns a join token
/// that was then used up.
pub(crate) fn grant_and_revoke(fleet: &Fleet, back_up: impl FnOnce()) -> String {
    fleet.master(&["token", "create", "leaked"]).exits(0);
    fleet.master(&["key", "token"]).exits(0);
    let revoked = fleet.master(&["key", "token", "--list", "--out", "json"]).json()[0]["id"].take();
    let spent = fleet.master(&["key", "token"]).exits(0).text().trim().to_owned();
    back_up();
    join(fleet, "invited", &spent).exits(0);
    fleet.master(&["key", "token", "--revoke", revoked.as_str().unwrap()]).exits(0);
    fleet.master(&["token", "revoke", "leaked"]).exits(0);
    fleet.stop("deleted", "TERM");
    fleet.master(&["key", "delete", "deleted", "-y"]).exits(0);
    fleet.master(&["key", "reject", "rejected", "-y"]).exits(0);
    spent
}

fn join(fleet: &Fleet, id: &str, token: &str) -> brine_tests::Reply {
    fleet.write(&format!("{id}/minion.yaml"), "data_dir: data");
    Background::start(fleet.command("minion", id, &["join", &fleet.address.to_string(), "--id", id, "--token", token]))
        .finish()
}

pub(crate) fn expect_still_revoked(fleet: &Fleet, spent: &str) {
    wait_until("the restore to be noticed", || fleet.master(&["audit"]).text().contains("revocations repeated"));
    let keys = key_list(fleet);
    assert_eq!([&keys["accepted"], &keys["rejected"]], [&json!(["kept"]), &json!(["rejected"])]);
    for list in [&["token", "list"][..], &["key", "token", "--list"]] {
        assert_eq!(fleet.master(&[list, &["--out", "json"]].concat()).exits(0).json(), json!([]));
    }
    join(fleet, "second", spent).exits(4).says("used up");
    wait_until("the other minion to work", || fleet.run(&["*", "test.ping"]).code == Some(0));
}

#[test]
fn a_backup_revives_no_key_and_no_token() {
    let fleet = Fleet::on_sqlite(&["kept", "deleted", "rejected"]);
    let spent = grant_and_revoke(&fleet, || drop(fleet.master(&["store", "backup", "@ROOT@/backup"]).exits(0)));
    fleet.stop(MASTER, "KILL");
    for suffix in ["-wal", "-shm"] {
        fs::remove_file(fleet.path(&format!("master/data/store.sqlite{suffix}"))).unwrap();
    }
    fs::rename(fleet.path("backup"), fleet.path("master/data/store.sqlite")).unwrap();
    fleet.start(MASTER);
    expect_still_revoked(&fleet, &spent);

    // What an operator grants again is not taken away again.
    fleet.master(&["key", "accept", "rejected", "--include-rejected", "-y"]).exits(0);
    fleet.stop(MASTER, "TERM");
    fleet.start(MASTER);
    assert_eq!(key_list(&fleet)["accepted"], json!(["kept", "rejected"]));
}

#[test]
fn a_sqlite_store_that_goes_back_under_a_running_master_is_noticed() {
    let fleet = Fleet::on_sqlite(&["kept", "deleted", "rejected"]);
    let spent = grant_and_revoke(&fleet, || drop(fleet.master(&["store", "backup", "@ROOT@/backup"]).exits(0)));
    let store = rusqlite::Connection::open(fleet.path("master/data/store.sqlite")).unwrap();
    store.execute_batch(&fleet.expand("ATTACH '@ROOT@/backup' AS old; BEGIN IMMEDIATE")).unwrap();
    for table in ["head", "keys", "tokens", "invitations", "revocations", "audit", "feed"] {
        store
            .execute_batch(&format!("DELETE FROM main.{table}; INSERT INTO main.{table} SELECT * FROM old.{table}"))
            .unwrap();
    }
    store.execute_batch("COMMIT").unwrap();
    fleet.run(&["kept", "test.ping"]);
    expect_still_revoked(&fleet, &spent);
}

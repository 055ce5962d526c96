//! Large transfers over links that are slow, or that break.

use std::time::Duration;

use brine_tests::{Fleet, LossyLink, MASTER, wait_until};

use crate::support::{command, keys, summary};

fn behind_link() -> (Fleet, LossyLink) {
    let fleet = Fleet::of(&[]);
    let link = LossyLink::to(fleet.address, 0.0, Duration::from_millis(5), 0);
    fleet.join("m", &format!("master: {}", link.address));
    (fleet, link)
}

/// The bytes of the minion's unfinished uploads on the master.
fn uploaded(fleet: &Fleet) -> u64 {
    let files = std::fs::read_dir(fleet.path("master/data/uploads/m")).into_iter().flatten().flatten();
    files.filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum()
}

#[test]
fn an_upload_goes_on_where_it_was_after_either_daemon_is_killed() {
    const LENGTH: u64 = 3_000_000;
    let (fleet, link) = behind_link();
    link.set_bits_per_second(8_000_000);
    let jid = fleet.submit(&["m", "cmd.run", &format!("yes | head -c {LENGTH}")]);
    for (daemon, share) in [(MASTER, LENGTH / 4), ("m", LENGTH / 2)] {
        wait_until("a part of the result", || uploaded(&fleet) >= share);
        fleet.stop(daemon, "KILL");
        fleet.start(daemon);
    }
    let (kept, sent) = (uploaded(&fleet), link.bytes_to_server());
    assert_eq!(fleet.wait(&jid).exits(0).json()["m"].as_str().unwrap().len() as u64, LENGTH - 1);
    assert!(kept >= LENGTH / 2 && link.bytes_to_server() - sent < LENGTH * 4 / 5, "it started again");
    wait_until("the upload's file to go", || uploaded(&fleet) == 0);
}

#[test]
fn a_job_whose_result_is_crossing_a_slow_link_runs_and_can_be_killed() {
    let (fleet, link) = behind_link();
    fleet.write("states/app.sls", &(command("small", "true", &[]) + &command("large", "yes | head -c 3000000", &[])));
    link.set_bits_per_second(64_000);
    let jid = fleet.submit(&["m", "state.apply", "app"]);
    let is_sending = |entry: &serde_json::Value| {
        entry["phase_detail"].as_str().is_some_and(|detail| detail.contains("KiB of results"))
    };
    assert_eq!(fleet.await_entry(&jid, "m", "its upload", is_sending)["status"], "running");
    assert_eq!(keys(&fleet.run(&["m", "test.echo", "overtakes"]).exits(0).json()), ["m"]);

    fleet.master(&["jobs", "kill", &jid]).exits(0);
    let entry = fleet.await_status(&jid, "m", "killed");
    assert!(entry["error"].as_str().unwrap().contains("while its results were being sent"), "{entry}");
    assert_eq!(summary(&entry["return"]), "small:true");
}

#[test]
fn a_pillar_that_is_too_large_is_named_with_its_largest_key() {
    let fleet = Fleet::of(&["m"]);
    let copies: Vec<_> = (0..40).map(|_| "*part").collect();
    let pillar = format!("small: &part {}\nbulk: [{}]", "x".repeat(1_000_000), copies.join(", "));
    fleet.write("pillar/top.sls", "base: {m: [big]}").write("pillar/big.sls", &pillar);
    fleet.run(&["m", "pillar.get", "other"]).exits(1).says("pillar is too large").says("32.0 MiB").says("`bulk`");
}

#[test]
fn a_kill_does_not_wait_behind_a_large_order() {
    let (fleet, link) = behind_link();
    let held = fleet.submit(&["m", "cmd.run", "sleep 1000"]);
    fleet.await_status(&held, "m", "running");
    link.set_bits_per_second(64_000);
    let part = "x".repeat(120_000);
    let large = fleet.submit(&[&["m", "test.arg"][..], &[part.as_str(); 12]].concat());
    fleet.master(&["jobs", "kill", &held]).exits(0);
    fleet.await_status(&held, "m", "killed");
    assert_eq!(fleet.show(&large, "m")["status"], "queued");
}

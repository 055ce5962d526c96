//! A real full disk: a small tmpfs in a mount namespace of the daemon's own. These need the right to make one, which
//! root has and most systems give to users, so `cargo test -- --ignored` runs them.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use brine_tests::{Fleet, MASTER, binary, wait_until};

use crate::support::{gate, gated_run, health, http_settings, summary};

/// Starts a daemon with its data on 8 MiB, and returns the path of a file there.
fn start_on_small_disk(fleet: &Fleet, daemon: &str, program: &str) -> PathBuf {
    let script = "mount -t tmpfs -o size=8m tmpfs \"$1/disk\" && exec \"$2\" -c \"$1/serving\" serve";
    let own = fleet.path(daemon);
    fs::create_dir_all(own.join("disk")).unwrap();
    let settings = fleet
        .read(&format!("{daemon}/{program}.yaml"))
        .replace("../", "../../")
        .replace("data_dir: data", "data_dir: ../disk");
    fleet.write(&format!("{daemon}/serving/{program}.yaml"), &settings);
    let mut command = fleet.own(Command::new("unshare"));
    command.args(["--map-root-user", "--mount", "sh", "-c", script, "sh"]).arg(&own).arg(binary(program));
    fleet.start_as(daemon, command);
    // Commands outside the namespace reach the disk, and the socket on it, through the daemon's root.
    let disk = PathBuf::from(format!("/proc/{}/root{}/disk", fleet.pid(daemon), own.display()));
    fleet.configure(daemon, &format!("data_dir: {}", disk.display()));
    disk.join("filler")
}

fn fill(filler: &std::path::Path) {
    let mut file = fs::File::options().create(true).append(true).open(filler).unwrap();
    let error = std::io::copy(&mut std::io::Read::take(std::io::repeat(0), 16 << 20), &mut file).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_master_with_a_full_disk_refuses_jobs_and_acknowledges_nothing_that_it_did_not_store() {
    let fleet = Fleet::unstarted();
    fleet.write("master/serving/master.d/http.yaml", &http_settings(&fleet));
    let filler = start_on_small_disk(&fleet, MASTER, "master");
    fleet.await_log(MASTER, "listening");
    fleet.join("m", "");
    let jid = fleet.submit(&["m", "cmd.run", &format!("{}; yes | head -c 1000000", gate("go"))]);
    fleet.await_status(&jid, "m", "running");
    assert_eq!(health(&fleet), 200);
    fill(&filler);
    fleet.run(&["m", "cmd.run", "touch @ROOT@/ran"]).exits(4).says("disk is full").says("was not started");
    assert_eq!(health(&fleet), 503);
    fleet.write("go", "");
    fleet.await_entry(&jid, "m", "the cause", |entry| {
        entry["phase_detail"].as_str().is_some_and(|detail| detail.contains("disk is full"))
    });
    assert!(fleet.exists(&format!("m/data/journal/active/{jid}")) && !fleet.exists("ran"));

    fs::remove_file(filler).unwrap();
    assert_eq!(fleet.wait(&jid).exits(0).json()["m"].as_str().unwrap().len(), 999_999);
    wait_until("it to be healthy", || health(&fleet) == 200);
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_minion_with_a_full_disk_starts_nothing_that_it_cannot_journal_and_keeps_what_it_has() {
    let fleet = Fleet::of(&[]);
    fleet.define_minion("m", "").write("states/app.sls", &gated_run().replace("echo after", "seq 20000; echo after"));
    let filler = start_on_small_disk(&fleet, "m", "minion");
    fleet.await_connected("m", true);
    let jid = fleet.submit(&["m", "state.apply", "app"]);
    wait_until("the second state", || fleet.read("log") == "before\nheld\n");

    fill(&filler);
    fleet.run(&["m", "cmd.run", "echo the reserve lets a job clean up"]).exits(0);
    fill(&filler);
    fleet.run(&["m", "cmd.run", "touch @ROOT@/ran"]).exits(1).says("No space left").says("was not started");
    fleet.run(&["m", "test.ping"]).exits(0);
    fleet.write("go", "");
    fleet.await_entry(&jid, "m", "the cause", |entry| {
        entry["phase_detail"].as_str().is_some_and(|detail| detail.contains("No space left"))
    });

    fs::remove_file(filler).unwrap();
    assert_eq!(summary(&fleet.wait(&jid).exits(0).json()["m"]), "before:true held:true after:true");
    assert!(!fleet.exists("ran"));
}

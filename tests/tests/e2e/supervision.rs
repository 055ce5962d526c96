//! What a daemon does, and tells its supervisor, when a part that it needs has stopped or gone.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use brine_tests::{Background, Fleet, MASTER, PATIENCE, wait_until};

use crate::support::{command, gate, health, http_settings};

#[test]
fn the_watchdog_and_the_health_check_notice_a_store_that_stands_still() {
    let fleet = Fleet::on_sqlite(&[]);
    fleet.stop(MASTER, "TERM");
    let systemd = UnixDatagram::bind(fleet.path("notify")).unwrap();
    let mut serve = fleet.configure(MASTER, &http_settings(&fleet)).own(std::process::Command::new("sh"));
    serve.args(["-c", "WATCHDOG_PID=$$ exec \"$0\" -c master serve"]).arg(brine_tests::binary("master"));
    serve.env("NOTIFY_SOCKET", fleet.path("notify")).env("WATCHDOG_USEC", "400000");
    fleet.start_as(MASTER, serve);
    let is_fed_within = |limit| {
        systemd.set_read_timeout(Some(limit)).unwrap();
        let mut message = [0; 64];
        std::iter::from_fn(|| systemd.recv(&mut message).ok().map(|_| message))
            .any(|message| message.starts_with(b"WATCHDOG=1"))
    };
    assert!(is_fed_within(PATIENCE));
    wait_until("it to be healthy", || health(&fleet) == 200);

    let intruder = rusqlite::Connection::open(fleet.path("master/data/store.sqlite")).unwrap();
    intruder.execute_batch("BEGIN IMMEDIATE").unwrap();
    wait_until("it to be unhealthy, and the watchdog to go hungry", || {
        // The check's own write is what the store's thread is then stuck in.
        health(&fleet) == 503 && (0..100).any(|_| !is_fed_within(Duration::from_secs(1)))
    });
    drop(intruder);
    assert!(is_fed_within(PATIENCE));
    wait_until("it to be healthy again", || health(&fleet) == 200);
}

#[test]
fn jobs_fail_with_the_cause_while_a_minions_data_dir_is_gone() {
    let fleet = Fleet::of(&["m"]);
    let key = fleet.read("m/data/pki/minion.key");
    let held = command("held", &format!("touch @ROOT@/held; {}", gate("go")), &[]);
    fleet.write("states/app.sls", &(held + "deploy/done: event.send"));
    let running = fleet.submit(&["m", "state.apply", "app"]);
    wait_until("the first state", || fleet.exists("held"));
    wait_until("the folder to go", || fs::remove_dir_all(fleet.path("m/data")).is_ok());
    fleet.write("go", "");
    fleet.wait(&running).exits(1).says("has been deleted");
    for call in [&["state.apply", "app"][..], &["test.ping"]] {
        fleet.run(&[&["m"], call].concat()).exits(1).says("data_dir").says("has been deleted");
    }
    let doctor = Background::start(fleet.command("minion", "m", &["doctor"])).finish();
    doctor.exits(1).says("there is no key").says("the master answers").never_says("duplicate");
    assert!(!fleet.exists("m/data/pki"));
    assert_eq!(crate::support::key_list(&fleet)["denied"], serde_json::json!([]));

    fleet.write("m/data/pki/minion.key", &key);
    fleet.run(&["m", "state.apply", "app"]).exits(0);
    fs::remove_file(fleet.path("m/data/minion.sock")).unwrap();
    fleet.run(&["m", "state.apply", "app"]).exits(0);
}

#[test]
fn a_reload_applies_lost_after_to_jobs_that_are_running() {
    let fleet = Fleet::configured("lost_after: 1h", &["m"]);
    let jid = fleet.submit(&["m", "cmd.run", &gate("go")]);
    fleet.await_status(&jid, "m", "running");
    fleet.stop("m", "TERM");
    brine_tests::signal(fleet.configure(MASTER, "lost_after: 100ms").pid(MASTER), "HUP");
    fleet.await_status(&jid, "m", "lost");
    assert!(!fleet.log(MASTER).contains("takes a restart"));
}

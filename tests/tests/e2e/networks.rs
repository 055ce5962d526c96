//! Networks that change, or whose packets are too small.

use std::process::Command;
use std::time::Duration;

use brine_tests::{Background, Fleet, LossyLink, MASTER, binary, wait_until};

/// A command in the master's network namespace.
fn beside_master(fleet: &Fleet, program: impl AsRef<std::ffi::OsStr>, arguments: &[&str]) -> Command {
    let mut command = fleet.own(Command::new("nsenter"));
    command.args(["--user", "--net", "--preserve-credentials", "--target", &fleet.pid(MASTER).to_string()]);
    command.arg(program).args(arguments);
    command
}

fn ip(fleet: &Fleet, arguments: &str) {
    Background::start(beside_master(fleet, "ip", &arguments.split(' ').collect::<Vec<_>>())).finish().exits(0);
}

/// A master and the minion `m`, in a network namespace that has only loopback.
fn isolated() -> Fleet {
    let fleet = Fleet::on_sqlite(&[]);
    fleet.stop(MASTER, "TERM");
    let mut command = fleet.own(Command::new("unshare"));
    command
        .args(["--map-root-user", "--net", "sh", "-c", "ip link set lo up && exec \"$0\" -c master serve"])
        .arg(binary("master"));
    fleet.start_as(MASTER, command);
    fleet.await_master(MASTER);
    ip(&fleet, "address add 192.0.2.1/32 dev lo");
    fleet.define_minion("m", "").start_as("m", beside_master(&fleet, binary("minion"), &["-c", "m", "serve"]));
    fleet.await_connected("m", true);
    fleet
}

#[test]
#[ignore = "needs a network namespace"]
fn a_subnet_target_follows_a_changed_address() {
    let fleet = isolated();
    let matches = |subnet| fleet.run(&["-S", subnet, "test.ping"]).code == Some(0);
    assert!(matches("192.0.2.0/24") && !matches("198.51.100.0/24"));
    ip(&fleet, "address del 192.0.2.1/32 dev lo");
    ip(&fleet, "address add 198.51.100.1/32 dev lo");
    wait_until("the new address to match", || matches("198.51.100.0/24"));
    assert!(!matches("192.0.2.0/24"));
}

#[test]
#[ignore = "needs a network namespace"]
fn an_interface_with_a_small_mtu_is_named() {
    let fleet = isolated();
    ip(&fleet, "link set lo mtu 1200");
    let doctor = || Background::start(beside_master(&fleet, binary("minion"), &["-c", "m", "doctor"])).finish();
    doctor().exits(0).says("over TCP");
    fleet.stop("m", "TERM");
    fleet.write("m/minion.d/udp.yaml", "transport: udp");
    doctor().exits(1).says("is 1200, and QUIC needs at least 1228").never_says("firewall");
}

#[test]
fn a_path_that_drops_large_packets_is_not_blamed_on_a_firewall() {
    let fleet = Fleet::of(&[]);
    let link = LossyLink::to(fleet.address, 0.0, Duration::ZERO, 0);
    link.set_mtu(1200);
    fleet.add_minion("m", &format!("master: {}", link.address));
    wait_until("its key", || fleet.exists("m/data/pki/minion.key"));
    wait_until("the doctor to name the MTU", || {
        Background::start(fleet.command("minion", "m", &["doctor"]))
            .finish()
            .exits(1)
            .text()
            .contains("the MTU of the path")
    });
    fleet.await_log("m", "the MTU of the path");
}

#[test]
fn a_download_goes_on_when_its_path_stops_carrying_jumbo_frames() {
    let fleet = Fleet::of(&[]);
    let link = LossyLink::to(fleet.address, 0.0, Duration::ZERO, 0);
    fleet.join("m", &format!("master: {}\ntransport: udp", link.address));
    let content = "a line of the file\n".repeat(200_000);
    fleet.write("states/large", &content);
    link.set_bits_per_second(16_000_000);
    let copy = fleet.path("copy").display().to_string();
    let jid = fleet.submit(&["m", "state.single", "file.managed", &copy, "source=salt://large"]);
    wait_until("the download to begin", || link.bytes_to_clients() > 500_000);
    link.set_mtu(1400);
    fleet.wait(&jid).exits(0);
    assert!(fleet.read("copy") == content);
}

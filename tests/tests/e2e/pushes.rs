//! `cp.push` and `cp.push_dir`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use brine_tests::Fleet;

const KEPT: &str = "master/data/minions/web1/files";

#[test]
fn the_master_takes_no_file_by_default() {
    let fleet = Fleet::of(&["web1"]);
    fleet.write("log", "text");
    fleet.run(&["web1", "cp.push", "@ROOT@/log", "remove_source=True"]).exits(1).says("`file_recv: true`");
    assert!(fleet.exists("log") && !fleet.exists("master/data/minions"));
}

#[test]
fn a_file_arrives_whole_in_its_minions_folder_and_within_the_limits() {
    let fleet = Fleet::configured("file_recv: true\nfile_recv_max_size: 3\nfile_recv_quota: 4MiB", &["web1"]);
    let large: Vec<u8> = (0..2_500_000_u32).map(|number| (number % 251) as u8).collect();
    fs::write(fleet.path("large"), &large).unwrap();
    for _ in 0..2 {
        fleet.run(&["web1", "cp.push", "@ROOT@/large"]).exits(0);
    }
    let kept = fleet.path(&fleet.expand(&format!("{KEPT}@ROOT@/large")));
    assert!(fs::read(&kept).unwrap() == large);
    assert_eq!(kept.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    fleet.run(&["web1", "cp.push", "@ROOT@/large", "upload_path=second"]).exits(1).says("file_recv_quota");
    fleet.write("huge", &"x".repeat(4 << 20));
    fleet.run(&["web1", "cp.push", "@ROOT@/huge"]).exits(1).says("file_recv_max_size");
    fleet.run(&["web1", "cp.push", "@ROOT@/states"]).exits(1);

    fleet.write("empty", "");
    fleet.run(&["web1", "cp.push", "@ROOT@/empty", "upload_path=../../web2/files/x"]).exits(1).says("without `..`");
    fleet.call("web1", &["cp.push", &fleet.expand("@ROOT@/empty"), "upload_path=/a/b", "remove_source=True"]).exits(0);
    assert!(fleet.exists(&format!("{KEPT}/a/b")) && !fleet.exists("empty"));
    fleet.run(&["web1", "cp.push", "/proc/version"]).exits(0);
    assert_eq!(fleet.read(&format!("{KEPT}/proc/version")), fs::read_to_string("/proc/version").unwrap());
}

#[test]
fn a_folder_arrives_file_by_file_and_without_what_its_links_lead_to() {
    let fleet = Fleet::configured("file_recv: true", &["web1"]);
    fleet.write("logs/a.log", "a").write("logs/old/b.log", "b").write("logs/c.txt", "c").write("private", "");
    std::os::unix::fs::symlink(fleet.path("private"), fleet.path("logs/link.log")).unwrap();
    fleet.run(&["web1", "cp.push_dir", "@ROOT@/logs", "glob=*.log", "upload_path=/up"]).exits(0);
    let arrived = ["a.log", "old/b.log", "c.txt", "link.log"].map(|name| fleet.exists(&format!("{KEPT}/up/{name}")));
    assert_eq!(arrived, [true, true, false, false]);
    fleet.run(&["web1", "cp.push_dir", "@ROOT@/logs"]).exits(0);
    assert_eq!(fleet.read(&fleet.expand(&format!("{KEPT}@ROOT@/logs/c.txt"))), "c");
    fleet.run(&["web1", "cp.push_dir", "@ROOT@/logs", "glob=*.gz"]).exits(1).says("holds no file that matches");
}

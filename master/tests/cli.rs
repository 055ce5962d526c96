//! What the command does without a daemon. The tests of whole fleets are in `brine-tests`.

use std::process::Command;

#[test]
fn help_has_examples_and_wrong_usage_exits_2() {
    let master = |arguments: &[&str]| Command::new(env!("CARGO_BIN_EXE_master")).args(arguments).output().unwrap();
    for command in [&["--help"][..], &["run", "--help"], &["check", "--help"]] {
        assert!(String::from_utf8_lossy(&master(command).stdout).contains("Examples:"), "{command:?}");
    }
    for wrong in [&["run", "*"][..], &["run", "-E", "-L", "a", "test.ping"], &["run", "*", "test.ping", "-t", "soon"]] {
        assert_eq!(master(wrong).status.code(), Some(2), "{wrong:?}");
    }
}

//! What the command does without a master. The tests of whole fleets are in `brine-tests`.

use std::process::Command;

#[test]
fn serving_needs_a_master_and_a_local_call_needs_no_file() {
    let empty = tempfile::tempdir().unwrap();
    let minion = |arguments: &[&str]| {
        Command::new(env!("CARGO_BIN_EXE_minion"))
            .args(arguments)
            .env("BRINE_CONFIG_DIR", empty.path())
            .output()
            .unwrap()
    };
    let served = minion(&["serve"]);
    assert_eq!(served.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&served.stderr).contains("no master is configured"));
    assert_eq!(minion(&["call", "--local", "--id", "solo", "test.ping"]).stdout, b"local:\n    True\n");
}

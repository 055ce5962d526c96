//! Pieces of SLS and shell that several tests use.

use std::path::Path;

use brine_tests::{Fleet, wait_until};
use serde_json::Value;

/// A shell command that waits until the test creates `name` in the scratch folder.
pub(crate) fn gate(name: &str) -> String {
    format!("for i in $(seq 2400); do test -e @ROOT@/{name} && break; sleep 0.05; done")
}

/// A `cmd.run` state, with more arguments as `key: value`.
pub(crate) fn command(id: &str, command: &str, more: &[&str]) -> String {
    let name = format!("name: {}", Value::from(command));
    let arguments: Vec<String> =
        [name.as_str()].iter().chain(more).map(|argument| format!("    - {argument}\n")).collect();
    format!("{id}:\n  cmd.run:\n{}", arguments.concat())
}

/// Three states that each log a line; the second then waits for the file `go`.
pub(crate) fn gated_run() -> String {
    command("before", "echo before >> @ROOT@/log", &[])
        + &command("held", &format!("echo held >> @ROOT@/log; echo waiting; {}", gate("go")), &[])
        + &command("after", "echo after >> @ROOT@/log", &[])
}

/// The id and result of each state in a return, in run order.
pub(crate) fn results(returned: &Value) -> Vec<(String, Value)> {
    let mut states: Vec<&Value> =
        returned.as_object().unwrap_or_else(|| panic!("no states in {returned}")).values().collect();
    states.sort_by_key(|state| state["__run_num__"].as_u64());
    states.iter().map(|state| (state["__id__"].as_str().unwrap().to_owned(), state["result"].clone())).collect()
}

/// `"a:true b:false"`
pub(crate) fn summary(returned: &Value) -> String {
    results(returned).iter().map(|(id, result)| format!("{id}:{result}")).collect::<Vec<_>>().join(" ")
}

pub(crate) fn keys(object: &Value) -> Vec<&str> {
    object.as_object().unwrap_or_else(|| panic!("not an object: {object}")).keys().map(String::as_str).collect()
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub(crate) fn key_list(fleet: &Fleet) -> Value {
    fleet.master(&["key", "list", "--out", "json"]).exits(0).json()
}

pub(crate) fn await_key(fleet: &Fleet, state: &str, id: &str) {
    wait_until(&format!("{id} to be {state}"), || key_list(fleet)[state].as_array().unwrap().contains(&id.into()));
}

/// The master's setting that [`health`] needs.
pub(crate) fn http_settings(fleet: &Fleet) -> String {
    format!("http: {{listen: '{}:14508'}}\n", fleet.address.ip())
}

/// The status of `/health`, or 0 if there is no answer.
pub(crate) fn health(fleet: &Fleet) -> u16 {
    let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
    let answer = agent.get(format!("http://{}:14508/health", fleet.address.ip())).call();
    answer.map_or(0, |answer| answer.status().as_u16())
}

/// Waits until a file in the scratch folder has exactly these lines.
#[track_caller]
pub(crate) fn await_lines(fleet: &Fleet, file: &str, lines: &[&str]) {
    wait_until(&format!("{file} to hold {lines:?}"), || fleet.read(file).lines().eq(lines.iter().copied()));
}

/// The files under a folder that hold the text, as it is or compressed.
pub(crate) fn files_with(folder: &Path, text: &str) -> Vec<String> {
    let holds_it = |path: &Path| {
        let bytes = std::fs::read(path).unwrap_or_default();
        String::from_utf8_lossy(&zstd::decode_all(&bytes[..]).unwrap_or(bytes)).contains(text)
    };
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() {
                files_with(&path, text)
            } else {
                Vec::from_iter(holds_it(&path).then(|| path.display().to_string()))
            }
        })
        .collect()
}

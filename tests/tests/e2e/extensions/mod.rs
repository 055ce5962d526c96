//! A tree's own Python and executables.

mod callbacks;
mod executables;
mod faults;
mod fleet;
mod objects;
mod python;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use brine_tests::{Local, Reply, Scratch};

fn write_executable(scratch: &Scratch, path: &str, text: &str) {
    scratch.write(path, text);
    fs::set_permissions(scratch.path(path), fs::Permissions::from_mode(0o755)).unwrap();
}

/// Writes a stand-in for `python3` that notes each start in the file `starts`, and returns the setting that names it.
fn counted_python(scratch: &Scratch) -> &'static str {
    write_executable(scratch, "python", "#!/bin/sh\necho started >> @ROOT@/starts\nexec python3 \"$@\"\n");
    "python: '@ROOT@/python'\n"
}

fn starts(scratch: &Scratch) -> usize {
    scratch.read("starts").lines().count()
}

#[track_caller]
fn comment(reply: &Reply, id: &str) -> String {
    reply.state("local", id)["comment"].as_str().unwrap().to_owned()
}

#[track_caller]
fn returned(local: &Local, arguments: &[&str]) -> serde_json::Value {
    local.call(arguments).exits(0).json()["local"].take()
}

/// The Python for a state's return.
const DONE: &str = "def done(name, comment='', changes=None):\n    \
                    return {'name': name, 'result': True, 'changes': changes or {}, 'comment': str(comment)}\n";

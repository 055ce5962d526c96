//! Brine's functions behave towards a module as if they ran in its process.

use std::os::unix::fs::PermissionsExt;

use brine_tests::Local;
use serde_json::json;

use super::{DONE, returned, write_executable};

#[test]
fn a_modules_umask_and_environment_reach_what_it_calls_and_no_later_state() {
    let local = Local::new();
    let states = "\
import os, salt.utils.files
def private(name):
    with salt.utils.files.set_umask(0o077):
        __states__['file.managed']('@ROOT@/state', contents='x')
        __salt__['cmd.run']('touch @ROOT@/command')
        __salt__['state.single']('file.touch', '@ROOT@/nested')
    return __states__['file.managed']('@ROOT@/after', contents='x')
def tool(name):
    os.environ['PATH'] += ':@ROOT@/bin'
    os.environ['SET'] = 'set'
    del os.environ['REMOVED']
    return done(name, __salt__['cmd.run']('own-tool'))
";
    local.write("states/_states/own.py", &format!("{DONE}{states}"));
    write_executable(&local, "bin/own-tool", "#!/bin/sh\necho $SET-$REMOVED\n");
    let sls = "REMOVED: {environ.setenv: [value: kept]}\na: {own.private: [umask: '022']}\nb: own.tool\n\
               c: {cmd.run: [name: echo $SET-$REMOVED]}";
    let reply = local.apply(sls).exits(0);
    let mode = |name| local.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(["state", "command", "nested", "after"].map(mode), [0o600, 0o600, 0o600, 0o644]);
    assert_eq!(reply.state("local", "b")["comment"], "set-");
    assert_eq!(reply.state("local", "c")["changes"]["stdout"], "-kept");
}

#[test]
fn a_function_fails_with_the_last_state_run_that_it_made() {
    let local = Local::new();
    local.write("states/_modules/own.py", "def deploy(*names):\n    return len([*map(__salt__['state.sls'], names)])");
    local.write("states/bad.sls", "a: test.fail_without_changes").write("states/good.sls", "a: test.nop");
    assert_eq!(local.call(&["own.deploy", "good", "bad"]).exits(1).json()["local"], 2);
    assert_eq!(returned(&local, &["own.deploy", "bad", "good"]), json!(2));
}

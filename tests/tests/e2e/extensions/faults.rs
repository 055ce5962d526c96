//! Python that goes wrong.

use brine_tests::{Local, wait_until};

use super::{DONE, comment, counted_python, returned, starts};
use crate::support::summary;

const FAULTY: &str = "\
import ctypes, os, subprocess, sys, time
def raises(name):
    print('about to')
    return {}['absent']
def exits(name):
    sys.exit(4)
def vanishes(name):
    os._exit(5)
def crashes(name):
    ctypes.string_at(0)
def hangs(name, **kwargs):
    subprocess.Popen(['sleep', '86399'])
    time.sleep(600)
def prints(name):
    print('{\"result\": 1}')
    os.write(1, b'\\xff' * 300000)
    os.system('echo from a command; cat')
    return done(name, sys.stdin.read() + 'unharmed')
def shapeless(name):
    return 'fine'
def opaque(name):
    return done(name, changes={'x': object()})
def leaks(name):
    print(__pillar__['password'])
    raise ValueError(__pillar__['password'])
";

fn with_faulty_states() -> Local {
    let local = Local::new();
    local.write("states/_states/bad.py", &format!("{FAULTY}{DONE}"));
    local
}

#[test]
fn each_fault_fails_its_own_state_and_says_where() {
    let local = with_faulty_states();
    local
        .write("states/_states/unparsed.py", "\ndef go(name:\n")
        .write("states/_states/lacking.py", "import salt.cloud\n");
    let faults = [
        ("bad.raises", vec!["KeyError: 'absent' (_states/bad.py:4)", "return {}['absent']", "Its output:\nabout to"]),
        ("bad.exits", vec!["SystemExit: 4 (_states/bad.py:6)"]),
        ("bad.vanishes", vec!["_states/bad.py failed: it exited with status 5"]),
        ("bad.crashes", vec!["SIGSEGV", "File \"_states/bad.py\", line 10 in crashes"]),
        ("bad.shapeless", vec!["`shapeless` of _states/bad.py returned text, not a mapping"]),
        ("bad.opaque", vec!["the type `object` cannot be passed"]),
        ("bad.absent", vec!["`bad.absent` is not available", "_states/bad.py has: crashes, done"]),
        ("unparsed.go", vec!["SyntaxError", "(_states/unparsed.py:2)"]),
        ("lacking.go", vec!["salt.cloud", "(_states/lacking.py:1)"]),
    ];
    let sls: String = faults.iter().flat_map(|(name, _)| [name, ": ", name, "\n"]).collect();
    let reply = local.apply(&format!("{sls}misspelt: {{bad.raises: [nmae: 1]}}\nlast: bad.prints")).exits(1);
    let reply = reply.never_says("brine_host").never_says("extensions-1");
    for (name, signs) in faults {
        assert_eq!(reply.state("local", name)["result"], false);
        assert!(signs.iter().all(|sign| comment(&reply, name).contains(sign)), "{}", comment(&reply, name));
    }
    assert!(comment(&reply, "misspelt").contains("no argument `nmae`\nhint: the closest argument is `name`"));
    assert_eq!(comment(&reply, "last"), "unharmed");
}

#[test]
fn a_timeout_ends_python_and_its_children_and_shows_the_line() {
    let local = with_faulty_states();
    local.write("states/_states/stuck.py", "import time\ntime.sleep(600)\n");
    let reply =
        local.apply("a: bad.done\nb: {bad.hangs: [timeout: 2]}\nc: bad.done\nd: {stuck.go: [timeout: 2]}").exits(1);
    assert_eq!(summary(&reply.json()["local"]), "a:true b:false c:true d:false");
    for (id, place) in [("b", "\"_states/bad.py\", line 13 in hangs"), ("d", "\"_states/stuck.py\", line 2")] {
        assert!(comment(&reply, id).contains(place), "{}", comment(&reply, id));
    }
    wait_until("every process to end", || local.processes().is_empty());
}

#[test]
fn secrets_are_taken_out_of_tracebacks_and_output() {
    let local = with_faulty_states();
    local.write("pillar/top.sls", "base: {'*': [p]}").write("pillar/p.sls", "password: hunter2hunter2");
    local.write("states/app.sls", "a: bad.leaks");
    local.call(&["state.apply", "app", "--follow"]).exits(1).says("ValueError: *****").never_says("hunter2");
}

#[test]
fn a_states_warnings_are_in_its_result_unless_it_has_no_log() {
    let local = Local::new();
    local.write("states/_states/own.py", &format!("{DONE}def go(name):\n    return dict(done(name), warnings=[name])"));
    let reply = local.apply("a: {own.go: [name: shown]}\nb: {own.go: [name: private, no_log: true]}").exits(0);
    assert_eq!(reply.never_says("private").state("local", "a")["warnings"][0], "shown");
}

#[test]
fn endless_recursion_through_brine_fails_with_a_short_message() {
    let local = Local::new();
    let module = "def f():\n    return __salt__['slsutil.renderer'](string='{{ salt.own.f() }}')";
    local.write("states/_modules/own.py", module);
    assert!(local.call(&["own.f"]).exits(1).says("deep").stdout.len() < 50_000);
}

#[test]
fn a_broken_module_that_is_not_used_is_a_warning() {
    let local = with_faulty_states();
    local.write("states/_modules/unparsed.py", "print 'old'\n");
    local.write("states/_modules/test.py", "import salt.cloud\ndef echo(text):\n    return 'mine'\n");
    local.apply("a: bad.done").exits(0).says("(_modules/unparsed.py:1)").says("does not provide `salt.cloud`");
    let reply = local.call(&["test.echo", "built in"]).exits(0).says("Brine's own `test` is used");
    assert_eq!(reply.json()["local"], "built in");
    local.apply("is{{ 'unparsed.f' in salt }}: test.nop").exits(0).says("_modules/unparsed.py cannot be loaded");
    local.apply("{{ salt['unparsed.f']() }}").exits(1).says("SyntaxError").says("app.sls:1");
}

#[test]
fn a_host_without_python_is_told_which_file_needs_it() {
    let local = with_faulty_states();
    local.configure("python: no-such-python").write("states/_modules/own.py", "def f():\n    return 1\n");
    local.write("states/generated.sls", "#!py\ndef run():\n    return {}\n");
    let reply = local.apply("a: bad.done\nb: test.nop").exits(1);
    assert_eq!(summary(&reply.json()["local"]), "a:false b:true");
    reply.says("_states/bad.py needs Python, and `no-such-python` is not installed");
    local.call(&["state.apply", "generated"]).exits(1).says("generated.sls needs Python");
    local.apply("{{ salt['own.f']() if 'own.f' in salt }}").exits(1).says("_modules/own.py needs Python");
    assert_eq!(returned(&local, &["test.echo", "hi"]), "hi");
}

#[test]
fn a_script_that_fails_stops_the_run_at_its_line() {
    let local = Local::new();
    local.apply("#!py\n\ndef run():\n    return 1 / 0\n").exits(1).says("(app.sls:4)").says("return 1 / 0");
    local.apply("#!py\nx = 1\n").exits(1).says("app.sls has no function `run()`");
    local.apply("#!py\ndef run(:\n").exits(1).says("(app.sls:2)");
    local.apply("#!py|yaml\ndef run():\n    return {}\n").exits(1).says("returned a mapping where text is needed");
    local.apply("#!jinja|py\n").exits(1).says("`py` must come first");
}

#[test]
fn what_cannot_be_sent_fails_its_state_and_python_goes_on() {
    let local = Local::new();
    let states = "\
import itertools
class Unprintable(Exception):
    def __str__(self):
        return self.absent
def unprintable(name):
    raise Unprintable()
def surrogate(name):
    raise ValueError('\\ud800')
def endless(name):
    return done(name, changes={'x': itertools.count()})
def huge(name):
    return done(name, 'x' * (65 << 20))
";
    local.configure(counted_python(&local)).write("states/_states/bad.py", &format!("{states}{DONE}"));
    let reply = local.apply("a: bad.unprintable\nb: bad.surrogate\nc: bad.endless\nd: bad.huge\ne: bad.done").exits(1);
    let causes = ["Unprintable (_states/bad.py:6)", "(_states/bad.py:8)", "2,000,000 items", "limit of 64 MiB"];
    for (id, cause) in ["a", "b", "c", "d"].into_iter().zip(causes) {
        assert!(comment(&reply, id).contains(cause), "{}", comment(&reply, id));
    }
    assert_eq!(starts(&local), 1);
}

#[test]
fn a_state_that_leaves_test_changed_does_not_decide_for_the_next() {
    let local = Local::new();
    let states = "\
def flips(name):
    __opts__['test'] = not __opts__['test']
    raise ValueError()
def reads(name):
    return done(name, __opts__['test'])
";
    local
        .write("states/_states/own.py", &format!("{states}{DONE}"))
        .write("states/app.sls", "a: own.flips\nb: own.reads");
    for test in ["True", "False"] {
        assert_eq!(comment(&local.call(&["state.apply", "app", &format!("test={test}")]).exits(1), "b"), test);
    }
}

#[test]
fn no_log_keeps_a_states_messages_out_of_the_log() {
    let local = Local::new();
    let states = "import logging\ndef go(name, word):\n    logging.warning('got %s', word)\n    return done(name)\n";
    local.write("states/_states/own.py", &format!("{states}{DONE}"));
    let reply = local.apply("a: {own.go: [word: shown]}\nb: {own.go: [word: private, no_log: true]}").exits(0);
    reply.says("got shown").never_says("private");
}

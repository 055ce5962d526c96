//! What a tree's Python can rely on.

use brine_tests::Local;
use serde_json::json;

use super::{DONE, comment, counted_python, returned, starts};
use crate::support::summary;

fn unpacked(local: &Local) -> std::path::PathBuf {
    std::fs::read_dir(local.path("config/data/extensions-1")).unwrap().next().unwrap().unwrap().path()
}

#[test]
fn python_starts_only_when_needed_and_once_for_a_serial_run() {
    let local = Local::new();
    local.configure(counted_python(&local));
    let counter = "def next():\n    __context__['n'] = __context__.get('n', 0) + 1\n    return __context__['n']\n";
    local.write("states/_modules/count.py", counter).write("states/_modules/pillar.py", "def extra():\n    pass\n");
    let states = "def direct(name):\n    return done(name, __salt__['count.next']())\n\
                  def nested(name):\n    return [*__salt__['state.single']('own.direct', name).values()][0]\n";
    local.write("states/_states/own.py", &format!("{DONE}{states}"));
    local.apply("{{ salt['pillar.get']('x', 'a') }}: test.nop").exits(0);
    local.apply("a: misspelt.nop").exits(1);
    assert_eq!(starts(&local), 0);

    local.write("pillar/top.sls", "#!py\ndef run():\n    return {'base': {'*': ['p']}}");
    local.write("pillar/p.sls", "first: {{ salt['count.next']() }}");
    let sls = "{{ pillar.first }}-{{ salt.count.next() }}: own.direct\nb: {own.direct: [timeout: 60]}\nc: own.nested\n\
               d: {own.direct: [onlyif: [fun: count.next]]}";
    let reply = local.apply(sls).exits(0);
    assert_eq!([comment(&reply, "1-2"), comment(&reply, "b")], ["3", "4"]);
    // The nested run renders its pillar, and the guard counts too.
    assert_eq!([comment(&reply, "c"), comment(&reply, "d")], ["6", "8"]);
    assert_eq!(starts(&local), 1);
    assert!(!local.exists("states/_states/__pycache__"));
    assert!(unpacked(&local).join("tree/_states/__pycache__").exists());
}

#[test]
fn parallel_states_run_at_once() {
    let local = Local::new();
    let meet = "import os, time\ndef meet(name, other):\n    open('@ROOT@/' + name, 'w').close()\n    \
                while not os.path.exists('@ROOT@/' + other):\n        time.sleep(0.01)\n    return done(name)\n";
    local.write("states/_states/own.py", &format!("{meet}{DONE}"));
    let state = |id, other| format!("{id}: {{own.meet: [other: {other}, parallel: true, timeout: 60]}}\n");
    local.apply(&(state("a", "b") + &state("b", "a"))).exits(0);
}

#[test]
fn modules_are_named_and_found_as_in_salt() {
    let local = Local::new();
    let virtual_as = |name: &str, rest: &str| format!("def __virtual__():\n    return {name}\n{rest}");
    local
        .write("states/_modules/a.py", &virtual_as("(False, 'wrong host')", "__virtualname__ = 'web'\ndef which():\n    return 'a'"))
        .write("states/_modules/b.py", &virtual_as("'web'", "from os.path import join\ndef which():\n    'Says which.'\n    return 'b'"))
        .write("states/_modules/c.py", &virtual_as("'com' + 'puted'", "__func_alias__ = {'list_': 'list'}\ndef list_():\n    return 'c'"))
        .write("states/_modules/d.py", &virtual_as("'test'", "def echo(text):\n    return text + __salt__['test.extra']()\ndef extra():\n    return '!'"))
        .write("states/_modules/pack/__init__.py", "\u{feff}from . import part\r\nimport helper\r\ndef f():\r\n    return part.X + helper.g() + __utils__['helper.g']()")
        .write("states/_modules/pack/part.py", "X = 'x'")
        .write("states/_utils/helper.py", "def g():\n    return 'g'");
    for (call, expected) in
        [(&["web.which"][..], "b"), (&["computed.list"], "c"), (&["test.echo", "hi"], "hi!"), (&["pack.f"], "xgg")]
    {
        assert_eq!(returned(&local, call), expected);
    }
    assert_eq!(returned(&local, &["test.ping"]), true);
    assert_eq!(returned(&local, &["sys.list_functions", "web"]), json!(["web.which"]));
    local.call(&["sys.doc", "web.which"]).says("`web.which()`, from _modules/b.py").says("Says which.");
    local.call(&["a.which"]).exits(1).says("_modules/a.py is not loaded: wrong host");
    local.call(&["b.which"]).exits(1).says("_modules/b.py is loaded as `web`");
}

#[test]
fn values_and_errors_cross_in_both_directions() {
    let local = Local::new();
    local.write("pillar/top.sls", "base: {'*': [p]}").write("pillar/p.sls", "ports: {80: é}");
    let module = "\
import ipaddress, threading
from salt.exceptions import CommandExecutionError
def values():
    there = [{1: b'\\xff', None: float('inf')}, {'$map': 2.0}]
    assert __salt__['test.arg'](there)['args'] == [there]
    return [__pillar__['ports'][80], (1,), {3, 2}, ipaddress.ip_address('::1'), 1 << 64, (n for n in [1])]
def caught():
    try:
        __salt__['test.exception']('no')
    except CommandExecutionError as error:
        return [str(error), 'no.such' in __salt__, __salt__['cmd.run']('echo a | b')]
def threaded():
    found = []
    threads = [threading.Thread(target=lambda n=n: found.append(__salt__['test.echo'](str(n)))) for n in range(8)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    return ''.join(sorted(found))
def failing():
    __context__['retcode'] = 2
    return 'partly'
";
    local.write("states/_modules/own.py", module);
    assert_eq!(returned(&local, &["own.values"]), json!(["é", [1], [2, 3], "::1", "18446744073709551616", [1]]));
    assert_eq!(returned(&local, &["own.threaded"]), "01234567");
    assert_eq!(local.call(&["own.failing"]).exits(1).json()["local"], "partly");
    // A function that does not read the pillar does not need it to render.
    local.write("pillar/p.sls", "{{ broken");
    assert_eq!(returned(&local, &["own.caught"]), json!(["no", false, "a | b"]));
}

#[test]
fn threads_call_brine_at_any_depth_and_forks_end_as_in_plain_python() {
    let local = Local::new();
    let module = "\
import logging, os, sys
from concurrent.futures import ThreadPoolExecutor
def each(function):
    with ThreadPoolExecutor(4) as pool:
        return ''.join(pool.map(function, 'abcd'))
def inner(outer):
    return each(lambda letter: outer + __salt__['other.echo'](letter))
def nested():
    return each(lambda letter: __salt__['slsutil.renderer'](string='{{ salt.own.inner(x) }}', x=letter))
POOL = ThreadPoolExecutor(1)
def pooled(text):
    return POOL.submit(__salt__['test.echo'], text=text).result()
def pooled_twice():
    return pooled('a') + __salt__['slsutil.renderer'](string='{{ salt.own.pooled(x) }}', x='b')
def looked_up():
    return each(__salt__['pillar.get'])
def status(child):
    pid = os.fork()
    return os.waitpid(pid, 0)[1] >> 8 if pid else child()
def reads():
    logging.warning('in a fork')
    sys.exit(__grains__['site']['rack'])
def forks():
    __salt__['test.echo'](__grains__['id'])
    return [status(reads), status(sys.exit), status(lambda: 1 / 0)]
";
    local.write("states/_modules/own.py", module);
    local.write(
        "states/_modules/other.py",
        "import time\ntime.sleep(0.1)\ndef echo(text):\n    return __salt__['test.echo'](text)",
    );
    assert_eq!(returned(&local, &["own.nested"]), "aaabacadbabbbcbdcacbcccddadbdcdd");
    assert_eq!(returned(&local, &["own.pooled_twice"]), "ab");
    // While one thread's call renders the pillar, the others must not be answered from within that.
    local.write("pillar/top.sls", "base: {'*': [p]}");
    local.write(
        "pillar/p.sls",
        "#!py\nimport time\ndef run():\n    time.sleep(0.1)\n    return dict(zip('abcd', 'ABCD'))",
    );
    assert_eq!(returned(&local, &["own.looked_up"]), "ABCD");
    assert_eq!(returned(&local, &["own.forks"]), json!([7, 0, 1]));
}

#[test]
fn a_state_sees_its_run_and_reports_the_states_that_it_ran() {
    let local = Local::new();
    let states = "\
def looks(name):
    ended = [(key, result['result']) for key, result in __running__.items()]
    return done(name, [ended, [low['__id__'] + ':' + low['fun'] for low in __lowstate__]])
def parent(name, source):
    part = __states__['file.managed'](name, source, None, None)
    return dict(done(name), sub_state_run=[dict(part, low={'__id__': 'part', 'state': 'file', 'fun': 'managed'})])
";
    local.write("states/_states/own.py", &format!("{states}{DONE}")).write("states/text", "copied");
    let parent =
        |source| format!("{source}: {{own.parent: [name: '@ROOT@/host/{source}', source: 'salt://{source}']}}\n");
    let reply = local.apply(&format!("a: test.nop\nb: own.looks\n{}{}", parent("text"), parent("absent"))).exits(1);
    let seen = "[[('test_|-a_|-a_|-nop', True)], ['a:nop', 'b:looks', 'text:parent', 'absent:parent']]";
    assert_eq!(comment(&reply, "b"), seen);
    assert_eq!(local.read("host/text"), "copied");
    assert_eq!(reply.state("local", "text")["changes"]["sub_state_run"][0]["part"]["diff"], "New file");
    assert_eq!(reply.state("local", "absent")["result"], false);
    assert!(comment(&reply, "absent").contains("salt://absent"), "{}", comment(&reply, "absent"));
}

#[test]
fn a_python_state_has_the_whole_lifecycle() {
    let local = Local::new();
    let states = "\
import os
def made(name, timeout=None):
    if os.path.exists(name):
        return done(name, timeout)
    if __opts__['test']:
        return dict(done(name), result=None)
    open(name, 'w').close()
    return done(name, changes={'new': name})
def mod_watch(name, sfun, __reqs__):
    return done(name, [sfun, __reqs__['watch'][0]['__id__'], __low__['__id__']], {'reacted': True})
def environment(name):
    assert __opts__['grains']['os'] == __grains__['os']
    return dict(done(name, os.environ.get('SET')), result=1)
";
    local.write("states/_states/own.py", &format!("{states}{DONE}")).write("host/old", "");
    let sls = "\
first: {cmd.run: [name: 'test ! -e @ROOT@/host/new', prereq: [own: new]]}
new: {own.made: [name: '@ROOT@/host/new', umask: '077']}
plain: {own.made: [name: '@ROOT@/host/plain']}
watcher: {own.made: [name: '@ROOT@/host/old', watch: [new]]}
listener: {own.made: [name: '@ROOT@/host/old', listen: [new], timeout: own unit]}
set: {environ.setenv: [name: SET, value: here]}
seen: own.environment
sync: saltutil.sync_all
";
    let reply = local.apply(sls).exits(0);
    assert_eq!(reply.state("local", "first")["changes"]["retcode"], 0);
    assert_eq!(comment(&reply, "watcher"), "['made', 'new', 'watcher']");
    assert_eq!(comment(&reply, "listener_listener"), "['made', 'new', 'listener']");
    assert_eq!([comment(&reply, "listener"), comment(&reply, "seen")], ["own unit", "here"]);
    let mode = |path| std::os::unix::fs::MetadataExt::mode(&local.path(path).metadata().unwrap()) & 0o777;
    assert_eq!([mode("host/new"), mode("host/plain")], [0o600, 0o644]);
}

#[test]
fn a_module_loads_once_an_earlier_state_has_supplied_what_it_needs() {
    let local = Local::new();
    let optional = "import sys\nsys.path.append('@ROOT@/host')\ntry:\n    from library import X\nexcept ImportError:\n    X = 'none'\n";
    local.write("states/_states/soft.py", &format!("{optional}{DONE}def go(name):\n    return done(name, X)"));
    local.write("states/_states/hard.py", &format!("{optional}{DONE}def __virtual__():\n    return X != 'none'"));
    let sls = "early: hard.done\nbefore: soft.go\n\
               library: {file.managed: [name: '@ROOT@/host/library.py', contents: X = 'there']}\n\
               late: hard.done\nstale: soft.go\nreload: {test.succeed_with_changes: [reload_modules: true]}\nafter: soft.go";
    let reply = local.apply(sls).exits(1);
    assert_eq!(["early", "late"].map(|id| reply.state("local", id)["result"].clone()), [false, true]);
    assert_eq!(["before", "stale", "after"].map(|id| comment(&reply, id)), ["none", "none", "there"]);
    assert!(!local.exists("host/__pycache__"));
}

#[test]
fn scripts_stand_in_for_templates() {
    let local = Local::new();
    local
        .write("states/top.sls", "\u{feff}#!py\r\ndef run():\r\n    return {'base': {grains['id']: ['app', 'text']}}")
        .write("states/text.sls", "#!py|yaml\ndef run():\n    return __sls__ + ': test.nop'")
        .write("states/conf.py", "def run():\n    return f\"{context['port']} {port} {salt['grains.get']('site:dc')}\\n\"")
        .write(
            "states/app.sls",
            "conf: {file.managed: [name: '@ROOT@/host/conf', source: 'salt://conf.py', template: py, context: {port: 80}]}",
        );
    assert_eq!(summary(&returned(&local, &["state.apply"])), "conf:true text:true");
    assert_eq!(local.read("host/conf"), "80 80 ams\n");
}

#[test]
fn an_environments_modules_are_only_for_the_jobs_that_use_it() {
    let local = Local::new();
    local.configure("file_roots: {dev: ['@ROOT@/dev']}");
    for (root, name) in [("states", "base"), ("dev", "dev")] {
        local.write(&format!("{root}/_modules/own.py"), &format!("def name():\n    return '{name}'"));
        local.write(&format!("{root}/app.sls"), "{{ salt['own.name']() }}: test.nop");
    }
    assert_eq!(summary(&returned(&local, &["state.apply", "app"])), "base:true");
    assert_eq!(summary(&returned(&local, &["state.apply", "app", "saltenv=dev"])), "dev:true");
    local.write("states/top.sls", "{% do salt['own.name']() %}\ndev: {'*': [app]}");
    assert_eq!(summary(&returned(&local, &["state.apply"])), "dev:true");
}

#[test]
fn an_installed_salt_and_a_noisy_start_do_not_matter() {
    let local = Local::new();
    local
        .write("site/salt/__init__.py", "REAL = True")
        .write("site/sitecustomize.py", "import salt\nprint('hello', end='')");
    local.write("states/_modules/own.py", "import salt.utils.path\ndef f():\n    return 'REAL' in vars(salt)");
    let mut command = local.command("minion", "config", &["call", "--local", "--out", "json", "own.f"]);
    command.env("PYTHONPATH", local.path("site"));
    assert_eq!(brine_tests::Background::start(command).finish().exits(0).json()["local"], false);
}

#[test]
fn a_daemon_that_a_module_starts_outlives_the_job_and_a_damaged_copy_is_mended() {
    let local = Local::new();
    let module = "import subprocess, threading\ndef start():\n    subprocess.Popen(['sleep', '86398'])\n    \
                  threading.Thread(target=threading.Event().wait).start()";
    local.write("states/_modules/own.py", module);
    local.call(&["own.start"]).exits(0);
    std::fs::write(unpacked(&local).join("python/brine_host/__main__.py"), "").unwrap();
    local.call(&["own.start"]).exits(0);
    brine_tests::wait_until("Python to end", || local.processes_with("brine_host").is_empty());
    assert_eq!(local.processes_with("86398").len(), 2);
}

#[test]
fn a_finished_states_daemon_survives_a_later_timeout_and_its_own_late_output() {
    let local = Local::new();
    let states = "\
import subprocess, time
def start(name):
    wait = 'for i in $(seq 1200); do test -e @ROOT@/go && break; sleep 0.05; done'
    subprocess.Popen(f'{wait}; echo log; touch @ROOT@/{name}', shell=True, start_new_session=True)
    return done(name)
def hang(name):
    subprocess.Popen(['sleep', '86397'], start_new_session=True)
    time.sleep(600)
";
    local.write("states/_states/own.py", &format!("{DONE}{states}"));
    let reply = local.apply("before: own.start\nstuck: {own.hang: [timeout: 2]}\nafter: own.start").exits(1);
    assert_eq!(summary(&reply.json()["local"]), "before:true stuck:false after:true");
    assert!(local.processes_with("86397").is_empty());
    local.write("go", "");
    brine_tests::wait_until("both daemons to go on", || local.exists("before") && local.exists("after"));
    brine_tests::wait_until("the launchers to end", || local.processes_with("brine-launcher").is_empty());
}

#[test]
fn a_neighbour_that_is_imported_before_it_is_called_has_its_globals() {
    let local = Local::new();
    local.write("states/_modules/node.py", "def site():\n    return [__grains__['site']['dc'], __env__]\n");
    local.write("states/_modules/search.py", "from .node import site\ndef config():\n    return site()\n");
    assert_eq!(returned(&local, &["search.config"]), json!(["ams", "base"]));
}

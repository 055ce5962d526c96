//! Python's objects in templates, beyond what the recorded case shows.

use brine_tests::Local;

use super::{DONE, counted_python, starts};

const THINGS: &str = "import itertools
class Thing:
    size = 7
    def fail(self):
        raise ValueError('no good')
def thing():
    return Thing()
def endless():
    return itertools.count()
def generator():
    yield 1
";

fn with_things() -> Local {
    let local = Local::new();
    local.write("states/_modules/make.py", THINGS);
    local
}

#[test]
fn an_object_outlives_a_parallel_state_that_wants_its_process() {
    let local = with_things();
    local.configure(counted_python(&local));
    let hold = "import os, time
def hold(name):
    open(name + '/held', 'w').close()
    while not os.path.exists(name + '/page'):
        time.sleep(0.01)
    return done(name)
";
    local.write("states/_states/own.py", &format!("{DONE}{hold}"));
    let template = "{% set thing = salt['make.thing']() -%}
{% do salt['cmd.shell']('touch made; until [ -e held ]; do sleep 0.01; done', cwd=grains.host_dir) -%}
{{ thing.size }}
";
    local.write("states/page.jinja", template);
    let sls =
        "page: {file.managed: [name: @ROOT@/host/page, source: 'salt://page.jinja', template: jinja, parallel: true]}
made: {cmd.run: [name: 'until [ -e made ]; do sleep 0.01; done', cwd: @ROOT@/host]}
hold: {own.hold: [name: @ROOT@/host, timeout: 30]}
";
    local.apply(sls).exits(0);
    assert_eq!((local.read("host/page").as_str(), starts(&local)), ("7\n", 2));
}

#[test]
fn what_fails_in_an_object_names_both_files() {
    let reply = with_things().apply("\n{{ salt['make.thing']().fail() }}").exits(1);
    reply.says("ValueError: no good").says("_modules/make.py:5").says("app.sls:2");
}

#[test]
fn an_endless_object_gives_its_first_item_and_is_refused_as_a_whole() {
    let local = with_things();
    local.apply("n{{ salt['make.endless']() | first }}: test.nop").exits(0).state("local", "n0");
    for filter in ["list", "json"] {
        local.apply(&format!("{{{{ salt['make.endless']() | {filter} }}}}")).exits(1).says("limit of 100,000 items");
    }
}

#[test]
fn a_template_cannot_reach_the_interpreter_through_an_object() {
    let sls = "{% set made = salt['make.generator']() %}\n\
               {{ made.gi_running is defined }}-{{ made.gi_frame is defined }}-{{ made['gi_code'] is defined }}: test.nop";
    with_things().apply(sls).exits(0).state("local", "True-False-False");
}

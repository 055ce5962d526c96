//! Salt's own modules under Brine's engine. `tests/salt.sh` runs the ignored tests, with each supported release.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use brine_tests::{Fleet, Local, MASTER, Reply, Scratch};
use serde_json::{Value, json};

/// Writes a Python that notes each start in the file `starts`, and returns the setting that names it.
fn counted_salt(scratch: &Scratch) -> &'static str {
    let python = std::env::var("BRINE_TEST_SALT_PYTHON").unwrap();
    script(scratch, "salt-python", &format!("echo started >> @ROOT@/starts; exec {python} \"$@\""));
    "salt_python: '@ROOT@/salt-python'\n"
}

fn script(scratch: &Scratch, path: &str, text: &str) {
    scratch.write(path, &format!("#!/bin/sh\n{text}\n"));
    fs::set_permissions(scratch.path(path), fs::Permissions::from_mode(0o755)).unwrap();
}

fn local() -> Local {
    let local = Local::new();
    local.configure(counted_salt(&local));
    local
}

fn with_pillar(scratch: &Scratch, text: &str) {
    scratch.write("pillar/top.sls", "base: {'*': [data]}").write("pillar/data.sls", text);
}

fn starts(scratch: &Scratch) -> usize {
    scratch.read("starts").lines().count()
}

#[track_caller]
fn returned(local: &Local, arguments: &[&str]) -> Value {
    local.call(arguments).exits(0).json()["local"].take()
}

#[track_caller]
fn is_salts(reply: &Reply, id: &str) -> bool {
    reply.state("local", id)["__served_by__"].as_str().is_some_and(|salt| salt.starts_with("Salt 300"))
}

const DECODE: &str = "decoded: {file.decode: [name: @ROOT@/host/decoded, contents_pillar: blob]}\n";

#[test]
fn without_salt_the_error_says_how_to_get_it() {
    let local = Local::new();
    local.apply(DECODE).exits(1).says("pip install salt`, and set `salt_python: ");
    local.apply("x: mongodb_user.present").exits(1).says("pip install 'salt<3008'`");
    local.apply("x: {user.present: [local: true]}").exits(1).says("the argument `local`").says("salt_python");
    local.apply("#!mako|yaml\n").exits(1).says("the renderer `mako`").says("pip install salt Mako`, and set");
    let templated = "@ROOT@/host/a: {file.managed: [contents: a, template: mako]}";
    local.apply(templated).exits(1).says("pip install salt Mako`, and set");
    local.call(&["user.getent", "root=/"]).exits(1).says("no argument `root`").says("pip install salt`, and set");
    local.write("states/_modules/targets.py", "import salt.utils.minions\ndef all(): pass\n");
    let import = local.call(&["targets.all"]).exits(1);
    import.says("_modules/targets.py:1").says("pip install salt`, and set").never_says("Traceback");
    local.call(&["file.raed"]).exits(1).says("`file.read`").never_says("pip install");
    local.configure("salt_python: python3").call(&["test.ping"]).exits(2).says("neither an absolute path nor false");
}

#[test]
#[ignore = "needs Salt"]
fn salt_starts_once_in_a_run_that_needs_it_and_never_otherwise() {
    let local = local();
    with_pillar(&local, "blob: aGVsbG8K");
    let own = "own: {file.managed: [name: @ROOT@/host/own, contents: \"{{ salt['cmd.run']('echo 1') }}\"]}\n";
    local.write("states/_modules/mine_too.py", "import salt.utils.files\ndef one(): return 1\n");
    assert!(!is_salts(&local.apply(&format!("{own}{{% do salt['mine_too.one']() %}}")).exits(0), "own"));
    assert_eq!(starts(&local), 0);

    let sum = "sum: {test.nop: [name: \"{{ salt['file.get_sum']('@ROOT@/host/own', 'md5') }}\"]}\n";
    let reply = local.apply(&format!("{DECODE}{own}{sum}")).exits(0);
    assert_eq!((is_salts(&reply, "decoded"), is_salts(&reply, "own"), starts(&local)), (true, false, 1));
    assert_eq!(reply.state("local", "sum")["name"], "b026324c6904b2a9cb4b88d6d61c81d1");
    assert_eq!(local.read("host/decoded"), "hello\n");

    local.configure("salt_python: false").apply(DECODE).exits(1).says("is not available");
    assert_eq!(starts(&local), 1);
}

#[test]
#[ignore = "needs Salt"]
fn a_dry_run_and_a_prereq_change_nothing_and_leave_later_states_real() {
    let local = local();
    with_pillar(&local, "blob: aGVsbG8K");
    let first = "first: {cmd.run: [name: 'test ! -e @ROOT@/host/decoded', prereq: [decoded]]}\n";
    local.write("states/app.sls", &format!("{first}{DECODE}"));
    let dry = local.call(&["state.apply", "app", "test=True"]).exits(0);
    assert_eq!((dry.state("local", "decoded")["result"].take(), local.exists("host/decoded")), (Value::Null, false));

    let real = local.call(&["state.apply", "app"]).exits(0);
    assert_eq!(real.state("local", "first")["changes"]["retcode"], 0);
    assert_eq!(local.read("host/decoded"), "hello\n");
    assert_eq!(local.call(&["state.apply", "app"]).exits(0).state("local", "first")["changes"], json!({}));
}

#[test]
#[ignore = "needs Salt"]
fn sources_come_from_the_jobs_tree_and_salt_keeps_its_files_in_the_data_folder() {
    let local = local();
    local.write("states/files/a.conf", "first\n").write("states/files/sub/b", "b");
    let cached = |path: &str| returned(&local, &["cp.is_cached", path]).as_str().unwrap().to_owned();
    local.apply("a: {file.cached: [name: 'salt://files/a.conf']}").exits(0);
    assert!(cached("salt://files/a.conf").starts_with(&local.expand("@ROOT@/config/data/salt/cache/")));
    assert_eq!(fs::metadata(local.path("config/data/salt/cache")).unwrap().permissions().mode() & 0o777, 0o700);

    local.write("states/files/a.conf", "second\n");
    returned(&local, &["cp.get_dir", "salt://files", &local.expand("@ROOT@/host")]);
    assert_eq!([local.read("host/files/a.conf"), local.read("host/files/sub/b")], ["second\n", "b"]);
    local.apply("a: {file.cached: [name: 'salt://files/none']}").exits(1);
    local.write("states/_modules/signs.py", "import salt.crypt\ndef on(): salt.crypt.SAuth(__opts__)\n");
    local.call(&["signs.on"]).exits(1).says("has no master to ask").never_says("master_uri");
    local.call(&["saltutil.regen_keys"]).exits(1).says("is not available");
}

#[test]
#[ignore = "needs Salt"]
fn an_argument_that_brine_lacks_sends_the_call_to_salt() {
    let local = local();
    let reply = local.apply("own: {cmd.run: [name: 'true']}\nsalts: {cmd.run: [name: echo a, binds: [/dev]]}").exits(0);
    assert_eq!(reply.state("local", "salts")["changes"]["stdout"], "a");
    local.apply("A: {environ.setenv: [value: b, update_minion: true]}").exits(1).never_says("Salt");
    assert_eq!([is_salts(&reply, "own"), is_salts(&reply, "salts")], [false, true]);
    let by_name = "x: {module.run: [mount.active: [extended: true]]}";
    local.apply(by_name).exits(0).says("mountid");
    let by_position = local.start(&["mount.active", "True"]).finish().exits(0);
    by_position.says("mountid").says("Salt served an argument of the function `mount.active`.");
    local.start(&["mount.active"]).finish().exits(0).never_says("Salt served");
    local.call(&["test.echo", "a", "nonsense=1"]).exits(1).says("`test.echo` has no argument `nonsense`");
}

#[test]
#[ignore = "needs Salt"]
fn packages_are_left_to_salt_where_there_is_neither_apt_nor_dnf() {
    let local = Local::new();
    let setting = counted_salt(&local);
    local.configure(&format!("{setting}grains: {{os: Arch, os_family: Arch}}"));
    script(&local, "bin/pacman", "case $1 in -Q) echo 'only-in-pacman 1.2.3-1';; esac");
    local.write("states/app.sls", "only-in-pacman: {pkg.installed: [refresh: false]}");
    let arguments = ["call", "--local", "--out", "json", "state.apply", "app", "test=True"];
    let mut command = local.command("minion", "config", &arguments);
    command.env("PATH", format!("{}:{}", local.path("bin").display(), std::env::var("PATH").unwrap()));
    let reply = brine_tests::Background::start(command).finish().exits(0);
    assert!(is_salts(&reply, "only-in-pacman"));
    assert_eq!(reply.state("local", "only-in-pacman")["result"], true);
}

#[test]
#[ignore = "needs Salt"]
fn salts_renderers_template_engines_and_filters_work() {
    let local = local();
    with_pillar(&local, "#!mako|yaml\n<%namespace file='names.mako' import='who'/>\nname: ${who()}\n");
    local.write("pillar/names.mako", "<%def name='who()'>pillar's</%def>");
    local.write("states/names.mako", "<%def name='who()'>state tree's</%def>");
    local.write("states/conf.mako", "${pillar['name']} ${port} ${salt['test.echo'](grains['site']['dc'])}\n");
    let file =
        "File.managed(grains('host_dir') + '/conf', source='salt://conf.mako', template='mako', context={'port': 80})";
    assert!(!is_salts(&local.apply(&format!("#!pyobjects\n{file}\n")).exits(0), &local.expand("@ROOT@/host/conf")));
    assert_eq!(local.read("host/conf"), "pillar's 80 ams\n");

    let table = "['+---+', '| k | v |', '+---+', '| a | 1 |', '+---+']";
    let reply =
        local.apply(&format!("x: {{test.nop: [name: \"{{{{ ({table} | mysql_to_dict('k')).a.v }}}}\"]}}")).exits(0);
    assert_eq!(reply.state("local", "x")["name"], "1");
    fs::remove_file(local.path("states/names.mako")).unwrap();
    local.apply("#!mako|yaml\n<%namespace file='names.mako' import='who'/>\n${who()}: test.nop").exits(1);
    local.apply("{{ 1 | uper }}").exits(1).says("there is no filter `uper`");
    local.apply("#!nonsense\na: b").exits(1).says("neither Brine nor Salt has a renderer `nonsense`");
}

#[test]
#[ignore = "needs Salt"]
fn a_trees_python_gets_the_imports_that_only_salt_has() {
    let local = local();
    let salts = "import salt.utils.dateutils\n\
                 def year(): return salt.utils.dateutils.strftime(1593561600, '%Y') + __salt__['plain.dot']()\n";
    local.write("states/_modules/dates.py", salts);
    local.write("states/_modules/plain.py", "def dot(): return '.'\ndef year(): return __salt__['dates.year']()\n");
    assert_eq!(returned(&local, &["plain.year"]), "2020.");
    local.write("states/_modules/library.py", "def name():\n    import mako\n    return mako.__name__\n");
    assert_eq!(returned(&local, &["library.name"]), "mako");
    let optional = "import sys\ntry: import mako\nexcept ImportError: pass\ndef has(): return 'mako' in sys.modules\n";
    local.write("states/_modules/optional.py", optional);
    let before = starts(&local);
    returned(&local, &["optional.has"]);
    assert_eq!(starts(&local), before, "a file that can do without a library stays where it is");
    let sls = "#!py\nimport salt.utils.dateutils\ndef run(): return {'x': {'test.nop': []}}\n";
    local.apply(sls).exits(0).never_says("does not provide");
}

#[test]
#[ignore = "needs Salt"]
fn time_limits_and_redaction_apply_to_salts_modules() {
    let local = local();
    with_pillar(&local, "password: correct-horse-battery");
    let wait = "wait: {loop.until_no_eval: [name: test.false, expected: true, period: 1, timeout: 600]}";
    local.write("states/app.sls", wait);
    local.call(&["state.apply", "app", "--time-limit", "5s"]).exits(1);
    assert!(local.processes_with("brine_host").is_empty());

    let leak = "x: {file.decode: [name: '@ROOT@/host/none/{{ pillar.password }}', encoded_data: aGk=]}";
    local.apply(leak).exits(1).says("host/none/").never_says("correct-horse");
}

#[test]
#[ignore = "needs Salt"]
fn a_saltext_package_is_found_and_reads_its_settings_from_the_pillar() {
    let local = local();
    with_pillar(&local, "mysql.unix_socket: @ROOT@/absent.sock");
    // Only Salt's version of the state has the last argument.
    let state = "ci: {mysql_query.run: [database: d, query: 'select 1', connection_default_group: client]}";
    let reply = local.apply(state).exits(1).says("Can't connect");
    assert!(is_salts(&reply, "ci"));
}

#[test]
#[ignore = "needs Salt"]
fn through_a_master_salt_serves_pillar_and_states_and_the_profile_says_so() {
    let fleet = Fleet::of(&["web1"]);
    let setting = counted_salt(&fleet);
    fleet.write("by_host/hosts/web1/blob", "aGVsbG8K");
    fleet.configure(MASTER, &format!("{setting}ext_pillar: [file_tree: {{root_dir: '@ROOT@/by_host'}}]"));
    fleet.configure("web1", setting);
    for daemon in [MASTER, "web1"] {
        fleet.stop(daemon, "TERM");
        fleet.start(daemon);
    }
    fleet.write(
        "states/app.sls",
        "decoded: {file.decode: [name: {{ grains.host_dir }}/decoded, contents_pillar: blob]}",
    );
    fleet.run(&["web1", "state.apply", "app", "--offline-ttl", "60s", "--async"]).exits(0);
    fleet.master(&["jobs", "wait", "last"]).exits(0).says("Served by: Salt 300");
    assert_eq!(fleet.read("web1/host/decoded"), "hello\n");
    fleet.master(&["jobs", "profile", "last"]).says("file.decode (Salt)");
    let jid = fleet.submit(&["web1", "file.get_sum", "/etc/passwd"]);
    fleet.wait(&jid).exits(0);
    assert_eq!(fleet.show(&jid, "web1")["served_by_salt"], json!(["the function `file.get_sum`"]));
    fleet.master(&["jobs", "profile", &jid, "--minion", "web1"]).says("Salt served the function `file.get_sum`.");

    with_pillar(&fleet, "sum: {{ salt['file.get_sum']('/etc/hostname') }}");
    fleet.run(&["web1", "pillar.items"]).exits(1);
    fleet.master(&["jobs", "show", "last"]).says("unless `pillar_commands` is set");
}

#[test]
#[ignore = "needs Salt"]
fn a_state_may_run_one_of_brines_on_the_path_that_it_has_locked() {
    let local = local();
    local.configure(&format!("{}options: {{features: {{x509_v2: true}}}}", counted_salt(&local)));
    let sls = "key: {x509.private_key_managed: [name: @ROOT@/host/key.pem, algo: ec, timeout: 60]}";
    local.apply(sls).exits(0).never_says("PRIVATE KEY");
    assert!(local.read("host/key.pem").contains("PRIVATE KEY"));
    assert_eq!(local.apply(sls).exits(0).state("local", "key")["changes"], json!({}));
}

#[test]
#[ignore = "needs Salt"]
fn salts_options_have_the_jobs_pillar_and_environment() {
    let local = local();
    with_pillar(&local, "port: 8080");
    local.write("states/map.jinja", "{% set map = {'port': pillar.get('port', 'default')} %}");
    assert_eq!(returned(&local, &["jinja.load_map", "map.jinja", "map"]), json!({"port": 8080}));

    local.write("dev/map.jinja", "");
    local.configure(&format!("{}saltenv: dev\nfile_roots: {{dev: ['@ROOT@/dev']}}", counted_salt(&local)));
    let of_nothing = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
    assert_eq!(returned(&local, &["cp.hash_file", "salt://map.jinja"])["hsum"], of_nothing);
}

#[test]
fn a_python_without_salt_is_named_and_makes_no_function_exist() {
    let local = Local::new();
    script(&local, "python", "exec python3 -S \"$@\"");
    local.configure("salt_python: '@ROOT@/python'");
    local.call(&["file.get_sum", "/"]).exits(1).says("which cannot import Salt").never_says("Traceback");
    local.apply("{% if 'no.such' not in salt %}x: test.nop{% endif %}").exits(0).says("test_|-x_|-x_|-nop");
}

#[test]
#[ignore = "needs Salt"]
fn the_check_goes_by_each_minions_salt_and_sums_up_who_needs_it() {
    let fleet = Fleet::configured("salt_python: false", &[]);
    let setting = counted_salt(&fleet);
    fleet.join("web1", setting);
    fleet.join("arch", &format!("{setting}grains: {{os_family: Arch}}"));
    fleet.join("bare", "salt_python: false");
    let uses = "a: {file.decode: [name: /a]}\nb: {cmd.run: [binds: [/dev]]}\n{% do salt['file.get_sum']('/') %}";
    fleet.write("states/top.sls", "base: {'*': [own], 'web1': [uses, mako], bare: [uses]}");
    fleet
        .write("states/own.sls", "vim: pkg.installed")
        .write("states/uses.sls", uses)
        .write("states/mako.sls", "#!mako|yaml\n");

    let report = fleet.master(&["check", "--out", "json"]).exits(1).json();
    let needs = [
        ("the argument `binds` of the state `cmd.run`", "web1"),
        ("the function `file.get_sum`", "web1"),
        ("the renderer `mako|yaml`", "web1"),
        ("the state `file.decode`", "web1"),
        ("the state `pkg.installed`", "arch"),
    ];
    assert_eq!(report["needs_salt"], json!(needs.map(|(need, minion)| json!({"for": need, "minions": [minion]}))));
    let errors = report["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"] == "error");
    assert_eq!(errors.map(|error| &error["minions"]).collect::<Vec<_>>(), [&json!(["bare"])], "{report:#}");
    fleet.master(&["check", "-L", "web1,arch"]).exits(0).says("Salt is still needed for 2 of 2 minions");

    for (call, need) in [
        ("a: {module.run: [archive.unzip: [zip_file: /a, dest: /b, excludes: x]]}", "`excludes` of the function"),
        ("{% do salt['file.file_exists']('/') %}{% do salt['user.getent'](root='/') %}", "`root` of the function"),
        ("a: {test.nop: [onlyif: [{fun: user.getent, root: /}]]}", "`root` of the function"),
    ] {
        fleet.write("states/call.sls", call);
        fleet.master(&["check", "web1", "--sls", "call"]).exits(0).says("Salt is still needed").says(need);
        fleet.master(&["check", "bare", "--sls", "call"]).exits(1).says("has no argument");
    }

    fleet.write("states/own.sls", "a: file.decod\nb: no_such.present");
    fleet
        .master(&["check", "arch"])
        .exits(1)
        .says("`file.decod` is not available")
        .says("`no_such.present` is not available");
    assert!(!fleet.exists("web1/data/salt"), "reporting what Salt has does not load it");
}

#[test]
#[ignore = "needs Salt"]
fn a_module_whose_file_has_another_name_says_why_it_does_not_load() {
    let local = Local::new();
    local.configure(&format!("{}strict: true\ngrains: {{kernel: FreeBSD}}", counted_salt(&local)));
    local.apply("a: raid.present").exits(1).says("nothing was changed").says("`raid` on this host: Only supported");
    let supplied = "first: {test.nop: [reload_modules: true]}\na: raid.present";
    local.apply(supplied).exits(1).never_says("nothing was changed");
}

#[test]
#[ignore = "needs Salt"]
fn a_hash_that_salt_looks_up_is_hidden() {
    let local = local();
    local.write("host/etc/shadow", "al:!$6$salt$Zq8x1Lk3Vb7Nw2Rt:19000:0:99999:7:::\n");
    let root = local.expand("root=@ROOT@/host");
    local.start(&["shadow.info", "al", &root]).finish().exits(0).says("99999").never_says("Zq8x1Lk3Vb7Nw2Rt");
}

#[test]
#[ignore = "needs Salt"]
fn salts_own_beacon_runs_in_the_extension_host() {
    let fleet = Fleet::of(&[]);
    let beacon = "beacons: {status: [loadavg: [all], interval: 1]}";
    fleet.join("web1", &format!("{}{beacon}", counted_salt(&fleet)));
    let events = fleet.master(&["runner", "state.event", "salt/beacon/web1/status/*", "after=0", "count=2"]).exits(0);
    events.says("\"loadavg\":{\"1-min\":");
    // The daemon starts it once too, to list its modules.
    assert_eq!(starts(&fleet), 2);
}

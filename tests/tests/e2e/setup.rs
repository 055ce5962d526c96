//! What installing, importing and running under a service manager do, as far as that needs no root.

use std::os::unix::net::UnixDatagram;
use std::process::Command;

use brine_tests::{Background, Fleet, Local, MASTER, PATIENCE, Reply, Scratch, binary, wait_until};
use serde_json::json;

use crate::support::{gated_run, summary};

fn run(scratch: &Scratch, program: &str, arguments: &[&str]) -> Reply {
    Background::start(scratch.command(program, ".", arguments)).finish()
}

#[test]
fn daemons_tell_systemd_that_they_are_ready_and_alive_and_commands_cannot() {
    let fleet = Fleet::unstarted();
    fleet.define_minion("web1", "");
    let sockets = [(MASTER, "master"), ("web1", "minion")].map(|(daemon, program)| {
        let socket = UnixDatagram::bind(fleet.path(&format!("{daemon}.notify"))).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut serve = fleet.command(program, daemon, &["serve"]);
        serve.env("NOTIFY_SOCKET", fleet.path(&format!("{daemon}.notify"))).env("WATCHDOG_USEC", "200000");
        fleet.start_as(daemon, serve);
        // Read throughout, since a full socket would hold the daemon up.
        let (sender, messages) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let mut buffer = [0; 1024];
            while let Ok(length) = socket.recv(&mut buffer) {
                let _ = sender.send(String::from_utf8_lossy(&buffer[..length]).into_owned());
            }
        });
        assert_eq!(messages.recv_timeout(PATIENCE).unwrap(), "READY=1\n");
        messages
    });
    assert!(sockets[1].iter().any(|message| message.starts_with("STATUS=connected")));
    fleet.await_connected("web1", true);
    fleet.run(&["web1", "cmd.run", "env"]).exits(0).says("BRINE_JOB").never_says("NOTIFY").never_says("WATCHDOG");
    for (daemon, messages) in [MASTER, "web1"].into_iter().zip(sockets) {
        assert_eq!(messages.iter().filter(|message| message == "WATCHDOG=1\n").take(3).count(), 3);
        fleet.stop(daemon, "TERM").exits(0);
        assert!(messages.iter().any(|message| message == "STOPPING=1\n"));
    }
}

#[test]
fn a_reload_takes_a_good_configuration_keeps_the_old_for_a_bad_one_and_disturbs_no_job() {
    let fleet = Fleet::of(&["web1"]);
    fleet.write("states/app.sls", &gated_run());
    let jid = fleet.submit(&["web1", "state.apply", "app"]);
    wait_until("the job to be under way", || fleet.read("log").contains("held"));
    let reload = |settings: &str, outcome: &str| {
        let before = fleet.configure("web1", settings).log("web1").matches(outcome).count();
        brine_tests::signal(fleet.pid("web1"), "HUP");
        wait_until(outcome, || fleet.log("web1").matches(outcome).count() > before);
    };
    let option = |minion: &str| fleet.run(&["-G", "role:new", "config.get", "colour"]).exits(0).json()[minion].take();

    reload("{grains: {role: new}, options: {colour: blue}}", "reloaded the configuration");
    assert_eq!(option("web1"), "blue");
    reload("colour: red", "there is no setting `colour`");
    reload("data_dir: other", "needs a restart");
    assert_eq!(option("web1"), "blue");
    fleet.write("go", "");
    assert_eq!(summary(&fleet.wait(&jid).exits(0).json()["web1"]), "before:true held:true after:true");
    assert_eq!(fleet.log("web1").matches("connected to the master").count(), 1);

    let other = Fleet::of(&[]);
    std::fs::remove_file(fleet.path("web1/data/pki/master.pin")).unwrap();
    reload(&format!("master: {}", other.address), "reloaded the configuration");
    other.await_connected("web1", true);
    fleet.await_connected("web1", false);
}

#[test]
fn a_salt_masters_configuration_is_imported_with_a_list_of_what_is_not() {
    let scratch = Scratch::new();
    let master = "\u{feff}interface: 10.0.0.1\r\npublish_port: 4505\r\nkeep_jobs: 48\r\nauto_accept: True\r\n\
                  renderer: mako|yaml\r\nfile_roots: {old: [/old]}\r\nhttp: mine\r\ninclude: extra/*.yml\r\nfailhard: 7";
    scratch
        .write("salt/master", master)
        .write("salt/extra/a.yml", "nodegroups: {web: 'web*'}\next_pillar: [git: ['main a:r'], cobbler: x, own: 1]\ngitfs_root: salt\nfileserver_backend: [s3fs, roots]\nsafe: {driver: vault}");
    scratch.write("tree/_pillar/own.py", "");
    scratch.write("salt/master.d/a.conf", "file_roots: {base: [/srv/a]}").write("salt/master.d/c.bak", "not: [read");
    scratch.write("salt/master.d/b.conf", "file_roots: {base: [@ROOT@/tree], dev: [/srv/*/dev]}");

    let printed = run(&scratch, "master", &["import-config", "salt"]).exits(0).says("`/srv/*/dev` in `file_roots`");
    let settings = serde_json::to_value(brine_render::yaml::load(&printed.text()).unwrap()).unwrap();
    let roots = json!({"base": ["/srv/a", scratch.path("tree")], "dev": ["/srv/*/dev"]});
    assert_eq!(
        settings,
        json!({"interface": "10.0.0.1", "keep_jobs": "48h", "auto_accept": true, "file_roots": roots, "nodegroups": {"web": "web*"}, "gitfs_root": "salt", "fileserver_backend": ["roots"], "options": {"http": "mine", "safe": {"driver": "vault"}}, "ext_pillar": [{"git": ["main a:r"]}, {"cobbler": "x"}, {"own": 1}]})
    );
    let lost = printed.stderr.split("\n\n").find(|section| section.trim_start().starts_with("Will not run")).unwrap();
    let lost = lost
        .lines()
        .filter(|line| !line.starts_with("    "))
        .filter_map(|line| Some(line.strip_prefix("  ")?.split_once(':')?.0));
    assert_eq!(lost.collect::<Vec<_>>(), ["renderer", "failhard", "fileserver_backend"]);

    for _ in 0..2 {
        run(&scratch, "master", &["import-config", "salt/master", "--write"]).exits(0);
    }
    run(&scratch, "master", &["check-config"]).exits(0);
    scratch.write("master.d/00-salt.yaml", "port: 1");
    run(&scratch, "master", &["import-config", "salt", "--write"]).exits(2).says("holds other settings");
    run(&scratch, "master", &["import-config", "nowhere"]).exits(2).says("no Salt configuration");
    scratch.write("salt/extra/a.yml", "include: a.yml");
    run(&scratch, "master", &["import-config", "salt"]).exits(2).says("includes nest");
}

#[test]
fn a_salt_minion_keeps_its_id_and_grains_but_not_its_masters_port_or_key() {
    let scratch = Scratch::new();
    scratch
        .write("salt/minion", "master: [one:4506, two]\nmaster_finger: 'aa:bb'\nenvironment: dev\ngrains: {a: 'yes'}");
    scratch
        .write("salt/minion_id", "007\n")
        .write("salt/grains", "{a: 1, b: 2}")
        .write("minion.yaml", "data_dir: data");
    run(&scratch, "minion", &["check-config"]).exits(3).says("no master");
    run(&scratch, "minion", &["import-config", "salt", "--write"]).exits(0).says("master_finger: Brine has keys");
    run(&scratch, "minion", &["check-config"]).exits(0);
    let get =
        |key| run(&scratch, "minion", &["call", "--local", "--out", "json", "config.get", key]).json()["local"].take();
    let expected = [json!("007"), json!(["one", "two"]), json!("dev"), json!("yes"), json!(2)];
    assert_eq!(["id", "master", "saltenv", "a", "b"].map(get), expected);
}

#[test]
fn a_salt_minion_keeps_its_proxy() {
    let scratch = Scratch::new();
    let import = |settings: &str| run(scratch.write("salt/minion", settings), "minion", &["import-config", "salt"]);
    let whole =
        "master: m\nproxy_host: gate\nproxy_port: 3128\nproxy_username: ann\nproxy_password: pw\nno_proxy:\n- db\n";
    assert!(import(whole).exits(0).text().ends_with(whole));
    import("proxy_host: gate").exits(0).says("proxy_host: it has no effect without `proxy_port`");
}

#[test]
fn a_link_named_salt_call_takes_salts_flags() {
    let local = Local::new();
    std::os::unix::fs::symlink(binary("minion"), local.path("salt-call")).unwrap();
    let salt_call = |line: &str| {
        let mut command = local.own(Command::new(local.path("salt-call")));
        command.args(line.split(' ')).env("BRINE_CONFIG_DIR", local.path("config"));
        Background::start(command).finish()
    };
    for (line, expected) in [
        ("--local test.ping -l quiet --no-colour --force-color --log-file=/dev/null -t 5", "local:\n    True\n"),
        ("--local --out=txt grains.get site:dc", "local: ams\n"),
        ("--local grains.get roles --output newline_values_only", "web\ncache\n"),
        ("--local --out=json --out-indent=-1 test.echo a --log-level=garbage", "{\"local\": \"a\"}\n"),
        ("--local --out=raw test.ping", "{'local': True}\n"),
        ("--local --out=yaml --out-file=out test.ping", ""),
    ] {
        assert_eq!(salt_call(line).exits(0).text(), expected);
    }
    assert_eq!(local.read("out"), "local: true\n");
    assert_eq!(salt_call("--local -g --id other --out json").json()["local"]["id"], "other");

    local.configure("file_client: local").write("states/app.sls", "a: test.fail_without_changes");
    assert_eq!(salt_call("--retcode-passthrough --out=quiet state.apply app").exits(1).text(), "");
    salt_call("state.apply app --state-output=mixed_id --state_verbose=False").exits(1).says("Failed");
    salt_call("--return mysql test.ping").exits(2).says("--return");
    local.write("salt/minion", "file_client: local");
    salt_call("-c salt test.ping").exits(2).says("import-config");
}

#[test]
fn a_package_holds_a_page_and_completions_for_every_command() {
    let scratch = Scratch::new();
    for (program, page, flag) in [("master", "master-key-accept", "time-limit"), ("minion", "minion-call", "file-root")]
    {
        run(&scratch, program, &["package-files", "root"]).exits(0);
        assert!(scratch.read(&format!("root/usr/share/man/man1/{page}.1")).contains(".SH OPTIONS"));
        assert!(!scratch.exists(&format!("root/usr/share/man/man1/{program}-package-files.1")));
        let completions = run(&scratch, program, &["completions", "bash"]).exits(0).says(flag).text();
        assert_eq!(scratch.read(&format!("root/usr/share/bash-completion/completions/{program}")), completions);
        let mut packed = scratch.own(Command::new(scratch.path(&format!("root/usr/bin/{program}"))));
        packed.args(["-c", "root/etc/brine", "import-config", "--help"]);
        Background::start(packed).finish().exits(0);
    }
    let sample = scratch.command("master", "root/etc/brine", &["check-config"]);
    Background::start(sample).finish().exits(0);
}

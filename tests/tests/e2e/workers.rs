//! Pillar renders and orchestrations run in processes of their own, which can be killed, and which keep pillar away
//! from the master's keys.

use std::process::Command;

use brine_tests::{Fleet, MASTER, binary, signal, wait_until};

use crate::support::{command, gate};

fn pillar_that_reads(fleet: &Fleet, path: &str) {
    fleet
        .write("pillar/top.sls", "base: {'*': [common], stuck: [blocking]}\n")
        .write("pillar/common.sls", "port: 80\n");
    fleet.write("pillar/blocking.sls", &format!("{{% import_text '{path}' as text %}}\ntext: {{{{ text }}}}\n"));
}

#[test]
fn a_pillar_worker_that_is_stuck_is_killed_at_its_deadline() {
    let fleet = Fleet::configured("pillar_timeout: 3s\npillar_commands: true", &["stuck", "web1"]);
    pillar_that_reads(&fleet, "unused");
    fleet.write("pillar/blocking.sls", "text: {{ salt['cmd.run']('touch @ROOT@/held; sleep 600') }}\n");
    let jid = fleet.submit(&["stuck", "pillar.items"]);
    wait_until("the render", || fleet.exists("held"));
    fleet.processes_with("brine-pillar").iter().for_each(|worker| signal(worker.pid, "STOP"));
    fleet.wait(&jid).exits(1).says("`pillar_timeout`");
    assert_eq!(fleet.run(&["web1", "pillar.get", "port", "unmask=True"]).exits(0).json()["web1"], 80);
    wait_until("the workers to end", || {
        ["brine-pillar", "sleep"].iter().all(|name| fleet.processes_with(name).is_empty())
    });
}

#[test]
fn blocked_renders_make_way_for_the_others() {
    let fleet = Fleet::configured("pillar_timeout: 10m\npillar_commands: true", &["stuck", "web1"]);
    pillar_that_reads(&fleet, "unused");
    fleet.write("pillar/blocking.sls", "text: {{ salt['cmd.run']('echo >> @ROOT@/held; sleep 600') }}\n");
    let slots = 2 * std::thread::available_parallelism().unwrap().get();
    let search = || fleet.start_master_command(&["run", "-I", "port:80", "test.ping"]);
    let searches: Vec<_> = (0..slots.min(64)).map(|_| search()).collect();
    wait_until("every slot to be taken", || fleet.read("held").len() == searches.len());
    assert_eq!(fleet.run(&["web1", "pillar.get", "port", "unmask=True"]).exits(0).json()["web1"], 80);
}

#[test]
fn pillar_cannot_read_the_masters_keys_store_or_settings() {
    let fleet = Fleet::configured("pillar_commands: true", &["stuck"]);
    fleet.master(&["encrypt", "--public-key"]).exits(0);
    std::os::unix::fs::symlink(fleet.path("master/data"), fleet.path("link")).unwrap();
    fleet.write("pillar/top.sls", "");
    std::os::unix::fs::symlink(fleet.path("master/data/pki"), fleet.path("pillar/keys")).unwrap();
    let read = || fleet.run(&["stuck", "pillar.get", "text", "unmask=True"]);

    pillar_that_reads(&fleet, "@ROOT@/outside");
    fleet.write("outside", "first");
    assert_eq!(read().exits(0).json()["stuck"], "first");
    pillar_that_reads(&fleet, "@ROOT@/new/outside");
    fleet.write("new/outside", "second");
    assert_eq!(read().exits(0).json()["stuck"], "second");

    let through_proc = format!("/proc/{}/root@ROOT@/master/data/pki/master.key", fleet.pid(MASTER));
    let private =
        ["master/data/pki/master.key", "link/pki/age.key", "pillar/keys/master.secret", "master/master.d/test.yaml"];
    for path in private.map(|path| format!("@ROOT@/{path}")).into_iter().chain([through_proc]) {
        pillar_that_reads(&fleet, &path);
        read().exits(1).says(if path.starts_with("/proc") { "is not in the environment" } else { "Permission denied" });
        fleet.write(
            "pillar/blocking.sls",
            &format!("#!py\ndef run():\n    return {{'text': len(open('{path}').read())}}\n"),
        );
        read().exits(1).says("PermissionError");
    }
    pillar_that_reads(&fleet, "keys/master.key");
    read().exits(1).says("keys/master.key");
}

#[test]
fn an_orchestration_whose_worker_is_stuck_can_still_be_killed() {
    let fleet = Fleet::of(&[]);
    fleet.write("states/stuck.sls", "{{ salt['cmd.run']('touch @ROOT@/held; sleep 600') }}\n");
    let waiting = fleet.start_master_command(&["orchestrate", "stuck"]);
    wait_until("its template", || fleet.exists("held"));
    signal(fleet.processes_with("brine-orchestration")[0].pid, "STOP");
    fleet.master(&["jobs", "kill", "last"]).exits(0);
    waiting.finish().exits(1).says("an operator killed");
    wait_until("it to end", || {
        ["brine-orchestration", "sleep"].iter().all(|name| fleet.processes_with(name).is_empty())
    });
}

#[test]
fn an_orchestration_whose_worker_dies_is_interrupted_and_the_master_goes_on() {
    let fleet = Fleet::of(&["web1"]);
    let steps = command("first", "true", &[]) + &command("held", &format!("touch @ROOT@/held; {}", gate("go")), &[]);
    fleet.write("states/steps.sls", &steps);
    let waiting = fleet.start_master_command(&["orchestrate", "steps"]);
    wait_until("the second step", || fleet.exists("held"));
    signal(fleet.processes_with("brine-orchestration")[0].pid, "KILL");
    waiting.finish().exits(1).says("its worker process ended").says("first");
    wait_until("its command to end", || fleet.processes_with("sleep").is_empty());
    fleet.run(&["web1", "test.ping"]).exits(0);
}

/// Starts the master with a FUSE mount whose server never answers, in a mount namespace of its own.
fn start_with_dead_mount(fleet: &Fleet, folder: &str) {
    let script = "exec 9<>/dev/fuse && mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 dead \"$1\" \
                  && exec \"$2\" -c \"$3\" serve";
    std::fs::create_dir_all(fleet.path(folder)).unwrap();
    let mut command = fleet.own(Command::new("unshare"));
    command.args(["--map-root-user", "--mount", "sh", "-c", script, "sh"]);
    command.arg(fleet.path(folder)).arg(binary(MASTER)).arg(fleet.path(MASTER));
    fleet.start_as(MASTER, command);
    fleet.await_master(MASTER);
}

#[test]
#[ignore = "needs a mount namespace and /dev/fuse"]
fn a_dead_mount_that_one_pillar_reads_fails_only_that_minion() {
    let fleet = Fleet::unstarted();
    pillar_that_reads(fleet.configure(MASTER, "pillar_timeout: 5s"), "@ROOT@/nfs/file");
    start_with_dead_mount(&fleet, "nfs");
    fleet.join("stuck", "");
    fleet.join("web1", "");
    // A target renders every minion's pillar, so these block more workers than there are on a small host.
    let searches = [(); 5].map(|()| fleet.start_master_command(&["run", "-I", "port:80", "test.ping"]));
    fleet.run(&["stuck", "pillar.items"]).exits(1).says("`pillar_timeout`, and was killed");
    for search in searches {
        search.finish().exits(0).says("stuck was left out").says("`pillar_timeout`, and was killed");
    }
    assert_eq!(fleet.run(&["web1", "pillar.get", "port", "unmask=True"]).exits(0).json()["web1"], 80);

    fleet.write("states/stuck.sls", "{{ salt['file.read']('@ROOT@/nfs/file') }}\n");
    fleet.master(&["orchestrate", "stuck", "--time-limit", "500ms"]).exits(1).says("time limit");
    let names = ["brine-pillar", "brine-orchestration"];
    wait_until("the workers to end", || names.iter().all(|name| fleet.processes_with(name).is_empty()));
}

#[test]
#[ignore = "needs a mount namespace and /dev/fuse"]
fn a_dead_mount_in_the_tree_is_named_and_a_reload_gets_round_it() {
    let fleet = Fleet::unstarted();
    fleet.configure(MASTER, "snapshot_timeout: 1s").write("states/app.sls", &command("app", "true", &[]));
    start_with_dead_mount(&fleet, "states/nfs");
    fleet.join("web1", "");
    fleet.run(&["web1", "state.apply", "app"]).exits(4).says("states/nfs: its file system has not answered");
    fleet.run(&["web1", "cmd.run", "true"]).exits(0);
    fleet.configure(MASTER, "file_ignore_glob: [nfs]");
    signal(fleet.pid(MASTER), "HUP");
    fleet.await_log(MASTER, "reloaded");
    fleet.run(&["web1", "state.apply", "app"]).exits(0);
}

//! A job sees one version of the states and the pillar, and one that the trees really had.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use brine_tests::{Fleet, MASTER, wait_until};

use crate::support::{command, gate};

/// The harness shortens this, and these tests are about what it is for.
const DEFAULT_QUIET: &str = "snapshot_quiet: 500ms\n";

fn git(fleet: &Fleet, arguments: &[&str]) {
    let mut git = fleet.own(Command::new("git"));
    git.current_dir(fleet.path("repo")).args(["-c", "user.name=test", "-c", "user.email=test@example.com"]);
    let output = git.args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn write_version(fleet: &Fleet, version: &str) {
    fleet.write("pillar/top.sls", "base: {'*': [app]}\n").write("pillar/app.sls", &format!("version: {version}\n"));
    let log = format!("echo {{{{ grains.id }}}} {version} {{{{ pillar.version }}}} >> @ROOT@/log");
    fleet.write("states/app.sls", &command("log", &log, &[]));
}

#[test]
fn a_checkout_is_waited_out_and_never_gives_a_mixture() {
    let roots = "file_roots: {base: [../repo/states]}\npillar_roots: {base: [../repo/pillar]}\n";
    let fleet = Fleet::configured(&format!("{DEFAULT_QUIET}{roots}"), &["web1"]);
    fleet.write("repo/pillar/top.sls", "base: {'*': ['part*']}\n");
    git(&fleet, &["init", "--quiet"]);
    for version in ["one", "two"] {
        for number in 0..200 {
            fleet.write(&format!("repo/states/files/{number}"), version);
        }
        for number in 0..40 {
            fleet.write(&format!("repo/pillar/part{number}.sls"), &format!("parts: {{p{number}: {version}}}\n"));
        }
        fleet.write(
            "repo/states/site.sls",
            "'@ROOT@/site': {file.recurse: [source: 'salt://files', clean: True]}\n\
             '@ROOT@/parts': {file.managed: [contents: {{ pillar.parts.values() | join(' ') }}]}\n",
        );
        git(&fleet, &["add", "."]);
        git(&fleet, &["commit", "--quiet", "-m", version]);
        git(&fleet, &["tag", version]);
    }

    for version in ["one", "two", "one"] {
        let checkouts = std::thread::scope(|scope| {
            let checkouts =
                scope.spawn(|| ["two", "one", "two", version].map(|tag| git(&fleet, &["checkout", "--quiet", tag])));
            fleet.run(&["web1", "state.apply", "site"]).exits(0);
            checkouts.join()
        });
        checkouts.unwrap();
        let mut seen: Vec<String> = (0..200).map(|number| fleet.read(&format!("site/{number}"))).collect();
        seen.extend(fleet.read("parts").split_whitespace().map(str::to_owned));
        assert!(seen == ["one"; 240] || seen == ["two"; 240], "{seen:?}");
    }
}

#[test]
fn an_update_that_pauses_is_waited_for_and_then_refused_by_name() {
    let fleet = Fleet::configured("snapshot_timeout: 1s\nfile_ignore_glob: ['*.log']", &["web1"]);
    write_version(&fleet, "one");
    let run = || fleet.run(&["web1", "state.apply", "app"]);
    // As `git commit` holds it while its editor is open.
    std::thread::sleep(Duration::from_millis(50));
    fleet.write("states/.git/index.lock", "");
    fleet.write("states/.git/HEAD", "");
    let lock = fleet.path("states/.git/index.lock");
    std::thread::sleep(Duration::from_millis(50));
    File::options().append(true).open(&lock).unwrap().write_all(b"x").unwrap();
    run().exits(0);

    write_version(&fleet, "two");
    run().exits(4).says("still being changed").says("states/.git/index.lock").says("the job was not started");
    fleet.run(&["web1", "cmd.run", "true"]).exits(0);
    fleet.call("web1", &["cmd.run", "true"]).exits(0);
    fleet.call("web1", &["state.apply", "app"]).exits(4).says("states/.git/index.lock");
    fs::remove_file(lock).unwrap();

    let draft = fleet.path("pillar/.app.sls.Xq3b7Z");
    let writer = File::options().create_new(true).write(true).mode(0o600).open(draft).unwrap();
    run().exits(4).says("pillar/.app.sls.Xq3b7Z");
    // Closed, it is a file like any other. So is one whose time has only been set.
    drop(writer);
    assert!(Command::new("touch").arg("-cm").arg(fleet.path("states/app.sls")).status().unwrap().success());

    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                fleet.write("states/busy.log", "more");
                std::thread::sleep(Duration::from_millis(2));
            }
        });
        let reply = run();
        is_done.store(true, Ordering::Relaxed);
        reply.exits(0);
    });
    assert_eq!(fleet.read("log"), "web1 one one\nweb1 two two\n");
}

#[test]
fn a_file_that_is_being_rewritten_in_place_is_never_sent_half_done() {
    let fleet = Fleet::configured("snapshot_timeout: 1s", &["web1"]);
    let (old, new) = (vec![b'a'; 8 << 20], vec![b'b'; 8 << 20]);
    fleet.write_bytes("states/large", &old);
    fleet.write("states/copy.sls", "'@ROOT@/copy': {file.managed: [source: 'salt://large']}");
    let run = || fleet.run(&["web1", "state.apply", "copy"]);
    run().exits(0);

    let mut writer = File::options().write(true).open(fleet.path("states/large")).unwrap();
    writer.write_all(&new[..3 << 20]).unwrap();
    // It is refused at first. Once the writer has been silent for long, only what needs the file fails.
    wait_until("the run to fail by itself", || {
        let reply = run().says("large");
        assert!(fs::read(fleet.path("copy")).unwrap() == old && reply.code != Some(0), "{reply:?}");
        reply.text().contains("a program is still writing it")
    });
    writer.write_all(&new[3 << 20..]).unwrap();
    drop(writer);
    run().exits(0);
    assert!(fs::read(fleet.path("copy")).unwrap() == new);
}

#[test]
fn a_job_that_still_waits_for_the_trees_can_be_killed_and_a_call_that_gives_up_leaves_none() {
    let fleet = Fleet::configured("snapshot_timeout: 100s", &["web1"]);
    fleet.write("states/.git/index.lock", "");
    std::thread::sleep(Duration::from_millis(50));
    write_version(&fleet, "one");
    let gave_up = fleet.master(&["run", "web1", "state.apply", "app", "-t", "1s"]).exits(4).says("may yet run");
    let jid = gave_up.stderr.split_whitespace().find(|word| word.len() == 20 && word.parse::<u128>().is_ok()).unwrap();
    fleet.master(&["jobs", "kill", jid]).exits(0);
    fleet.master(&["run", "web1", "state.apply", "app", "-t", "1s"]).exits(4);
    fleet.master(&["jobs", "kill", "last"]).exits(0);
    fleet.master(&["audit"]).says(jid);
    fleet.call("web1", &["state.apply", "app", "-t", "1s"]).exits(4);
    fs::remove_file(fleet.path("states/.git/index.lock")).unwrap();
    fleet.run(&["web1", "state.apply", "app"]).exits(0);
    assert_eq!(fleet.read("log"), "web1 one one\n");
    assert_eq!(fleet.master(&["jobs", "list", "--out", "json"]).json().as_array().unwrap().len(), 1);
}

#[test]
fn a_file_that_is_open_holds_up_a_run_although_it_is_not_written_yet() {
    let fleet = Fleet::configured("snapshot_timeout: 200ms", &["web1"]);
    write_version(&fleet, "one");
    fleet.write("states/new/large", "old");
    fleet.run(&["web1", "state.apply", "app"]).exits(0);
    // As `rsync --inplace` holds the next file while its data is on the way.
    let _writer = File::options().write(true).open(fleet.path("states/new/large")).unwrap();
    write_version(&fleet, "two");
    fleet.run(&["web1", "state.apply", "app"]).exits(4).says("states/new/large");
    // Longer than a file that is open by itself is waited for.
    std::thread::sleep(Duration::from_millis(5100));
    fleet.run(&["web1", "state.apply", "app"]).exits(4).says("states/new/large");
}

#[test]
fn a_rollout_its_retry_and_a_restarted_master_keep_the_version_that_the_canary_had() {
    let fleet = Fleet::of(&["web1", "web2", "web3"]);
    write_version(&fleet, "one");
    let held =
        command("held", &gate("go"), &[]) + &command("check", "test {{ grains.id }} != web3 -o -e @ROOT@/mended", &[]);
    fleet.write("states/app.sls", &(fleet.read("states/app.sls") + &held));
    let jid = fleet.submit(&["web*", "state.apply", "app", "--batch", "1"]);
    wait_until("the first host", || fleet.read("log") == "web1 one one\n");

    write_version(&fleet, "two");
    fleet.stop(MASTER, "TERM");
    fleet.start(MASTER);
    // A rollout takes connected minions first, and the order matters below.
    for minion in ["web2", "web3"] {
        fleet.await_connected(minion, true);
    }
    fleet.write("go", "");
    fleet.wait(&jid).exits(1);
    fleet.write("mended", "");
    fleet.master(&["jobs", "retry", &jid]).exits(0);
    fleet.run(&["web1", "state.apply", "app"]).exits(0);
    assert_eq!(fleet.read("log"), "web1 one one\nweb2 one one\nweb3 one one\nweb3 one one\nweb1 two two\n");
}

#[test]
fn every_step_of_an_orchestration_sees_the_version_that_it_began_with() {
    let fleet = Fleet::of(&["web1"]);
    write_version(&fleet, "one");
    let steps = command("edit", "echo 'version: two' > @ROOT@/pillar/app.sls; rm @ROOT@/states/app.sls", &[])
        + "deploy: {salt.state: [tgt: 'version:one', tgt_type: pillar, sls: app]}\n";
    fleet.write("states/release.sls", &steps);
    fleet.master(&["orchestrate", "release"]).exits(0);
    assert_eq!(fleet.read("log"), "web1 one one\n");
}

#[test]
fn the_pinned_pillar_is_stored_encrypted() {
    let fleet = Fleet::of(&["web1"]);
    write_version(&fleet, "one");
    fleet.write("pillar/unused.sls", "note: plain-text-of-the-pillar\n");
    fleet.run(&["web1", "state.apply", "app"]).exits(0);
    let stored =
        fleet.path("master/data/content").read_dir().unwrap().map(|entry| fs::read(entry.unwrap().path()).unwrap());
    let stored = String::from_utf8_lossy(&stored.flatten().collect::<Vec<_>>()).into_owned() + &fleet.stored();
    assert!(stored.contains("cmd.run") && !stored.contains("plain-text") && !stored.contains("unused.sls"));
}

#[test]
fn a_pillar_target_uses_each_minions_own_pillarenv() {
    let fleet = Fleet::configured("pillar_roots: {prod: [../pillar/prod], staging: [../pillar/staging]}", &[]);
    for (environment, workers) in [("prod", 4), ("staging", 16)] {
        fleet.write(&format!("pillar/{environment}/top.sls"), &format!("{environment}: {{'*': [web]}}\n"));
        fleet.write(&format!("pillar/{environment}/web.sls"), &format!("web: {{workers: {workers}}}\n"));
        fleet.join(environment, &format!("pillarenv: {environment}"));
    }
    assert_eq!(fleet.run(&["-I", "web:workers:4", "test.ping"]).exits(0).json(), serde_json::json!({"prod": true}));
    assert_eq!(fleet.run(&["-I", "web:workers:16", "test.ping"]).exits(0).json(), serde_json::json!({"staging": true}));
}

#[test]
fn a_tree_that_is_large_enough_to_be_watched_still_shows_each_edit_to_the_next_job() {
    let fleet = Fleet::configured("", &["web1"]);
    for number in 0..1100 {
        fleet.write(&format!("states/unused/{}/{number}", number % 10), "");
    }
    let read = || fleet.run(&["web1", "cp.get_file_str", "salt://unused/1/1"]).exits(0).json()["web1"].clone();
    assert_eq!(read(), "");
    fs::hard_link(fleet.path("states/unused/1/1"), fleet.path("elsewhere")).unwrap();
    let mut last = "";
    for (path, text) in [("states/unused/1/1", "one"), ("elsewhere", "two"), ("states/unused/1/1", "six")] {
        assert_eq!([read(), read()], [last, last]);
        fs::write(fleet.path(path), text).unwrap();
        assert_eq!(read(), text);
        last = text;
    }
}

#[test]
fn a_large_file_is_copied_only_when_needed_and_a_job_still_gets_its_own_version() {
    const SIZE: usize = 17 << 20;
    let fleet = Fleet::configured("", &["web1"]);
    let publish = |byte: u8| {
        fs::write(fleet.path("new"), vec![byte; SIZE]).unwrap();
        fs::rename(fleet.path("new"), fleet.path("states/image")).unwrap();
    };
    let copies = || {
        let stored = fs::read_dir(fleet.path("master/data/content")).unwrap().flatten();
        stored.filter(|entry| entry.metadata().is_ok_and(|found| found.len() == SIZE as u64)).count()
    };
    let wait = "touch @ROOT@/begun; until test -e @ROOT@/go; do sleep 0.05; done";
    let install = "'@ROOT@/image': {file.managed: [source: 'salt://image']}";
    fleet.write("states/app.sls", &format!("{}{install}", command("wait", wait, &[])));
    publish(1);

    std::thread::scope(|scope| {
        let run = scope.spawn(|| fleet.run(&["web1", "state.apply", "app"]).exits(0));
        wait_until("the run", || fleet.path("begun").exists());
        // Masters that share a store must be able to serve each other's files.
        assert_eq!(copies(), usize::from(!fleet.path("master/data/store.sqlite").exists()));
        publish(2);
        fleet.write("go", "");
        run.join().unwrap();
    });
    assert!(fs::read(fleet.path("image")).unwrap() == vec![1; SIZE]);
    fleet.run(&["web1", "state.apply", "app"]).exits(0);
    assert!(fs::read(fleet.path("image")).unwrap() == vec![2; SIZE]);

    // Now that it is known to be needed, not even a write in place can take it from a job.
    publish(3);
    fleet.run(&["web1", "state.show_top"]);
    assert_eq!(copies(), 3);
}

#[test]
fn an_unused_large_file_does_not_keep_a_restarted_master_from_a_retry() {
    let fleet = Fleet::configured("", &["web1"]);
    fleet.write("states/app.sls", &command("ready", "test -e @ROOT@/ready", &[]));
    fs::write(fleet.path("states/image"), vec![0; 17 << 20]).unwrap();
    fleet.run(&["web1", "state.apply", "app"]).exits(1);
    fleet.stop(MASTER, "TERM");
    fleet.start(MASTER);
    fleet.await_connected("web1", true);
    fleet.write("ready", "");
    fleet.master(&["jobs", "retry", "last"]).exits(0);
}

#[test]
fn a_retry_is_refused_once_a_large_file_that_was_never_copied_is_overwritten() {
    let fleet = Fleet::on_sqlite(&["m"]);
    fleet.write("states/image", &"a".repeat(17 << 20)).write("states/app.sls", "stop: test.fail_without_changes");
    fleet.run(&["m", "state.sls", "app"]).exits(1);
    std::fs::write(fleet.path("states/image"), "b".repeat(17 << 20)).unwrap();
    fleet.master(&["jobs", "retry", "last"]).exits(2).says("no longer kept");
}

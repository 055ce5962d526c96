//! Nothing is lost when a daemon, a disk or the network fails.

use std::fs;

use brine_tests::{Fleet, MASTER, signal, wait_until};
use serde_json::json;

use crate::support::{command, gated_run, summary};

const WHOLE_RUN: &str = "before:true held:true after:true";

/// A fleet whose minion `m` is in the middle of a run, and that job's id.
fn mid_run(master_settings: &str) -> (Fleet, String) {
    let fleet = Fleet::configured(master_settings, &["m"]);
    fleet.write("states/app.sls", &gated_run());
    let jid = fleet.submit(&["m", "state.apply", "app"]);
    wait_until("the second state", || fleet.read("log") == "before\nheld\n");
    (fleet, jid)
}

fn finish_unseen(fleet: &Fleet) {
    fleet.write("go", "");
    wait_until("the worker to end", || fleet.processes_with("brine-worker").is_empty());
}

#[track_caller]
fn assert_ran_once(fleet: &Fleet, jid: &str) {
    fleet.await_status(jid, "m", "succeeded");
    assert_eq!(summary(&fleet.wait(jid).exits(0).json()["m"]), WHOLE_RUN);
    assert_eq!(fleet.read("log"), "before\nheld\nafter\n");
}

#[test]
fn a_run_outlives_its_master_and_a_waiting_command_does_too() {
    let (fleet, jid) = mid_run("");
    let waiting = fleet.start_master_command(&["jobs", "wait", &jid, "--quiet-after", "1ms"]);
    wait_until("the command to attach", || waiting.stderr_so_far().contains("held"));
    fleet.stop(MASTER, "KILL");
    finish_unseen(&fleet);
    fleet.start(MASTER);
    assert_ran_once(&fleet, &jid);
    waiting.finish().exits(0).says("Succeeded: 3");
}

#[test]
fn a_restarted_master_resets_its_old_connections_rather_than_letting_them_time_out() {
    let fleet = Fleet::of(&["m"]);
    fleet.stop(MASTER, "KILL");
    fleet.start(MASTER);
    fleet.await_log("m", "no session with the master");
    assert!(fleet.log("m").contains("reset by peer"), "{}", fleet.log("m"));
}

#[test]
fn a_fetch_waits_for_the_master() {
    let (fleet, _) = mid_run("");
    fleet.write("states/large", &"x".repeat(3 << 20));
    fleet.write("states/copy.sls", "copy:\n  file.managed: [name: '@ROOT@/copy', source: 'salt://large']\n");
    let jid = fleet.submit(&["m", "state.apply", "copy"]);
    fleet.await_entry(&jid, "m", "the queue", |entry| entry["phase"] == "queue");
    fleet.stop(MASTER, "KILL");
    fleet.write("go", "");
    wait_until("the first run to end", || fleet.processes_with("brine-worker").len() == 1);
    fleet.start(MASTER);
    fleet.wait(&jid).exits(0);
    assert_eq!(fleet.read("copy").len(), 3 << 20);
}

#[test]
fn a_run_outlives_its_minions_daemon() {
    for finishes_while_away in [true, false] {
        let (fleet, jid) = mid_run("");
        fleet.stop("m", "KILL");
        if finishes_while_away {
            finish_unseen(&fleet);
        }
        fleet.start("m");
        fleet.await_log("m", "connected to the master");
        fleet.write("go", "");
        assert_ran_once(&fleet, &jid);
    }
}

#[test]
fn a_state_that_restarts_the_daemon_gets_its_result_home() {
    let fleet = Fleet::of(&["m"]);
    let (old, minion) = (fleet.pid("m"), brine_tests::binary("minion"));
    let restart = format!("kill {old}; flock @ROOT@/m/data/lock true; setsid {} -c @ROOT@/m serve &", minion.display());
    fleet.write("states/app.sls", &(command("restart", &restart, &[]) + "after: test.nop\n"));
    assert_eq!(summary(&fleet.run(&["m", "state.apply", "app"]).exits(0).json()["m"]), "restart:true after:true");
    assert_ne!(fleet.processes_with("/m serve")[0].pid, old);
}

#[test]
fn a_killed_worker_is_interrupted_with_its_finished_states_and_never_runs_again() {
    let (fleet, jid) = mid_run("");
    fleet.stop("m", "KILL");
    signal(fleet.processes_with("brine-worker")[0].pid, "KILL");
    wait_until("its command to end", || fleet.processes_with("echo held").is_empty());
    fleet.start("m");
    assert_eq!(summary(&fleet.await_status(&jid, "m", "interrupted")["return"]), "before:true");
    assert_eq!(fleet.wait(&jid).exits(1).json()["m"]["status"], "interrupted");
    assert_eq!(fleet.read("log"), "before\nheld\n");

    fleet.write("go", "");
    assert_eq!(summary(&fleet.run(&["m", "state.apply", "app"]).exits(0).json()["m"]), WHOLE_RUN, "the queue is free");
}

#[test]
fn a_torn_or_missing_journal_is_reported_and_the_job_is_not_run_again() {
    for (tear, message) in [(true, "journal is damaged"), (false, "lost its journal")] {
        let (fleet, jid) = mid_run("");
        fleet.await_entry(&jid, "m", "a result", |entry| {
            entry["return"].as_object().is_some_and(|states| !states.is_empty())
        });
        fleet.stop("m", "KILL");
        signal(fleet.processes_with("brine-worker")[0].pid, "KILL");
        let journal = fleet.path(&format!("m/data/journal/active/{jid}"));
        let content = fs::read(&journal).unwrap();
        if tear { fs::write(&journal, &content[..content.len() - 5]) } else { fs::remove_file(&journal) }.unwrap();
        fleet.start("m");
        let entry = fleet.await_status(&jid, "m", "interrupted");
        assert!(entry["error"].as_str().unwrap().contains(message), "{entry}");
        assert_eq!((summary(&entry["return"]), fleet.read("log")), ("before:true".into(), "before\nheld\n".into()));
    }
}

#[test]
fn damaged_content_is_replaced_on_either_side() {
    let fleet = Fleet::of(&["m"]);
    fleet
        .write("states/source", "right\n")
        .write("states/app.sls", "f:\n  file.managed: [name: '@ROOT@/f', source: 'salt://source']\n");
    // Old enough that the master remembers their hashes rather than reading them again.
    std::thread::sleep(std::time::Duration::from_secs(3));
    fleet.run(&["m", "state.apply", "app"]).exits(0);
    for entry in
        ["m/data/cache", "master/data/content"].into_iter().flat_map(|folder| fleet.path(folder).read_dir().unwrap())
    {
        fs::write(entry.unwrap().path(), "wrong\n").unwrap();
    }
    fs::remove_file(fleet.path("f")).unwrap();
    fleet.run(&["m", "state.apply", "app"]).exits(0);
    assert_eq!(fleet.read("f"), "right\n");
    assert!(fleet.log("m").contains("was damaged") && fleet.log(MASTER).contains("was damaged"));
}

#[test]
fn an_offline_minion_is_reported_at_once_and_gets_a_job_only_within_its_time_to_live() {
    let fleet = Fleet::of(&["here", "away"]);
    fleet.stop("away", "TERM");
    fleet.await_connected("away", false);
    let reply = fleet.run(&["*", "cmd.run", "echo plain >> @ROOT@/log"]).exits(3).says("last seen 20").json();
    assert_eq!((&reply["away"]["status"], &reply["here"]), (&json!("offline"), &json!("")));

    fleet.write("states/app.sls", &command("note", "echo {{ pillar.word }} >> @ROOT@/log", &[]));
    let submit = |word: &str, ttl| {
        fleet.submit(&["away", "state.apply", "app", &format!("pillar={{word: {word}}}"), "--offline-ttl", ttl])
    };
    let (short, long, killed) = (submit("short", "300ms"), submit("long", "1h"), submit("killed", "1h"));
    assert_eq!(fleet.wait(&short).exits(3).json()["away"]["status"], "expired");
    fleet.master(&["jobs", "kill", &killed]).exits(0);
    fleet.stop(MASTER, "KILL");
    fleet.start(MASTER);
    fleet.start("away");
    fleet.wait(&long).exits(0);
    fleet.run(&["away", "state.apply", "app", "pillar={word: last}"]).exits(0);
    assert_eq!(fleet.read("log"), "plain\nlong\nlast\n");
    assert_eq!(fleet.show(&killed, "away")["status"], "killed");
}

#[test]
fn a_minion_that_vanishes_is_lost_and_its_late_result_counts() {
    let (fleet, jid) = mid_run("lost_after: 200ms");
    fleet.stop("m", "KILL");
    assert_eq!(fleet.wait(&jid).exits(3).json()["m"]["status"], "lost");
    finish_unseen(&fleet);
    fleet.start("m");
    assert_ran_once(&fleet, &jid);
}

#[test]
fn a_kill_reaches_a_minion_that_was_away() {
    let (fleet, jid) = mid_run("lost_after: 100ms");
    fleet.stop("m", "TERM");
    fleet.await_status(&jid, "m", "lost");
    fleet.master(&["jobs", "kill", &jid]).exits(0);
    fleet.stop(MASTER, "KILL");
    fleet.start(MASTER);
    fleet.start("m");
    assert_eq!(summary(&fleet.await_status(&jid, "m", "killed")["return"]), "before:true held:false");
}

#[test]
fn a_store_from_a_newer_release_is_refused_untouched() {
    let fleet = Fleet::on_sqlite(&[]);
    fleet.stop(MASTER, "TERM");
    let path = fleet.path("master/data/store.sqlite");
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 9999).unwrap();
    let before = fs::read(&path).unwrap();
    fleet.master(&["serve"]).exits(2).says("newer release");
    assert!(fs::read(&path).unwrap() == before);
}

#[test]
fn a_reaction_that_a_failed_run_owes_is_made_once_in_the_next() {
    for requisite in ["watch", "listen"] {
        let minion = brine_tests::Local::new();
        let sls = "config:\n  file.managed: [name: '@ROOT@/app.conf', contents: x]\n".to_owned()
            + &command("check", "test -e @ROOT@/fixed", &["failhard: true"])
            + &command("restart", "echo restart >> @ROOT@/log", &[&format!("{requisite}: [config]")])
                .replace("cmd.run", "cmd.wait");
        minion.apply(&sls).exits(1);
        minion.write("fixed", "");
        minion.call(&["state.apply", "app", "test=True"]).exits(0).says("This was owed");
        minion.apply(&sls).exits(0).says("This was owed: `config` changed in an earlier run");
        minion.apply(&sls).exits(0).never_says("owed");
        assert_eq!(minion.read("log"), "restart\n", "{requisite}");
    }
}

#[test]
fn a_download_that_is_cut_off_resumes_and_is_not_repeated() {
    const SIZE: u64 = 12 << 20;
    let fleet = Fleet::of(&[]);
    let link = brine_tests::LossyLink::to(fleet.address, 0.0, std::time::Duration::from_millis(20), 0);
    fleet.join("m", &format!("master: {}", link.address));
    fleet.write("states/large", &"x".repeat(SIZE as usize));
    fleet.write("states/copy.sls", "copy:\n  file.managed: [name: '@ROOT@/copy', source: 'salt://large']\n");
    let jid = fleet.submit(&["m", "state.apply", "copy"]);
    let partial = || {
        fleet.path("m/data/cache").read_dir().into_iter().flatten().flatten().filter_map(|file| file.metadata().ok())
    };
    wait_until("half of the file", || partial().any(|file| file.len() > SIZE / 2));
    fleet.stop("m", "KILL");
    fleet.stop(MASTER, "KILL");
    let before = link.bytes_to_clients();
    fleet.start(MASTER);
    fleet.start("m");
    fleet.wait(&jid).exits(0);
    fleet.run(&["m", "state.apply", "copy"]).exits(0);
    assert_eq!(fleet.read("copy").len() as u64, SIZE);
    assert!(link.bytes_to_clients() - before < SIZE * 3 / 4, "{} bytes came again", link.bytes_to_clients() - before);
}

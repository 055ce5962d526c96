//! What must happen once, or one at a time, although requests race, replies are lost or files cannot be read.

use std::fs;
use std::time::Duration;

use brine_proto::wire::{Reply, Request, Sharing};
use brine_proto::{Digest, map};
use brine_tests::{Fleet, Local, LossyLink, MASTER, wait_until};

use crate::misbehaving::Peer;
use crate::support::{command, gate, gated_run};

#[test]
fn of_retries_that_start_together_one_runs() {
    let fleet = Fleet::of(&["m"]);
    let mut jid = fleet.submit(&["m", "cmd.run", "echo ran >> @ROOT@/log; false"]);
    for runs in 1..=3 {
        fleet.wait(&jid).exits(1);
        assert_eq!(fleet.read("log").lines().count(), runs);
        let racing = [(); 4].map(|()| fleet.start_master_command(&["jobs", "retry", &jid, "--async", "--out", "json"]));
        let (taken, refused): (Vec<_>, Vec<_>) =
            racing.map(brine_tests::Background::finish).into_iter().partition(|reply| reply.code == Some(0));
        assert_eq!(taken.len(), 1, "{taken:?}");
        refused.into_iter().for_each(|reply| drop(reply.exits(2).says("has been retried")));
        jid = taken[0].json()["jid"].as_str().unwrap().to_owned();
    }
}

#[test]
fn an_event_whose_reply_is_lost_is_stored_once() {
    let fleet = Fleet::of(&[]);
    let link = LossyLink::to(fleet.address, 0.0, Duration::ZERO, 0);
    fleet.join("m", &format!("master: {}", link.address));
    let held = command("held", &format!("touch @ROOT@/held; {}", gate("go")), &[]);
    fleet.write("states/app.sls", &(held + "deploy/done: event.send"));
    let (events, jid) =
        (fleet.start_master_command(&["events", "--after", "0"]), fleet.submit(&["m", "state.apply", "app"]));
    wait_until("the first state", || fleet.exists("held"));
    link.set_replies_cut(true);
    fleet.write("go", "");
    wait_until("the event", || events.stdout_so_far().contains("deploy/done"));
    fleet.stop("m", "KILL");
    link.set_replies_cut(false);
    fleet.start("m");
    fleet.wait(&jid).exits(0);
    wait_until("the job's end", || events.stdout_so_far().contains("job_ended"));
    assert_eq!(events.stdout_so_far().matches("deploy/done").count(), 1);
}

#[test]
fn a_repeated_write_to_the_mine_does_not_undo_a_later_one() {
    let fleet = Fleet::of(&["reader"]);
    let publish = |peer: &Peer, value: &str| {
        let sharing = Sharing::Publish { entries: map! {"version" => value}, clear: false };
        let reply = peer.ask(&Request::Share { jid: None, sharing, id: Some(Digest::of(value.as_bytes())) });
        assert!(matches!(reply, Reply::Shared(_)), "{reply:?}");
    };
    let peer = Peer::accepted(&fleet);
    publish(&peer, "old");
    publish(&peer, "new");
    drop(peer);
    fleet.stop(MASTER, "TERM");
    fleet.start(MASTER);
    publish(&Peer::accepted(&fleet), "old");
    assert_eq!(fleet.call("reader", &["mine.get", "rogue", "version"]).exits(0).json()["local"]["rogue"], "new");
}

#[test]
fn a_state_run_that_cannot_see_the_queue_does_not_jump_it() {
    let fleet = Fleet::of(&["m"]);
    fleet.write("states/app.sls", &gated_run());
    let first = fleet.submit(&["m", "state.apply", "app"]);
    wait_until("the first run", || fleet.read("log") == "before\nheld\n");
    // Not even root can open a link to itself.
    let ticket = fs::read_dir(fleet.path("m/data/queue")).unwrap().next().unwrap().unwrap().path();
    fs::remove_file(&ticket).unwrap();
    std::os::unix::fs::symlink(&ticket, &ticket).unwrap();
    fleet.run(&["m", "state.apply", "app"]).exits(1).says("cannot open").says(&first);
    fleet.write("go", "");
    fleet.wait(&first).exits(0);
    assert_eq!(fleet.read("log"), "before\nheld\nafter\n");
}

#[test]
fn a_run_that_cannot_read_the_owed_restarts_does_not_start() {
    let minion = Local::new();
    minion.write("config/data/owed-1", "not a folder");
    minion
        .apply(&command("act", "touch @ROOT@/ran", &[]))
        .exits(1)
        .says("restarts that earlier runs owe")
        .says("owed-1");
    assert!(!minion.exists("ran"));
}

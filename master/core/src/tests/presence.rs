//! Who counts as connected, here and at other masters.

use brine_proto::job::Status::{Lost, Offline, Queued};
use brine_store::{Change, MemberId};
use tokio::time::{Instant, sleep};

use super::harness::{LOST_AFTER, SECOND, TestMaster, id, job_for, settle};

#[tokio::test(start_paused = true)]
async fn the_end_of_a_replaced_connection_does_not_disconnect_the_minion() {
    let mut master = TestMaster::with_keys(&["a"]).await;
    let (old, new) = (master.connect("a"), master.connect("a"));
    master.disconnect(&old);
    master.submit(job_for(&["a"])).await;
    assert_eq!((old.orders(), new.orders()), (vec![], vec!["run"]));
    master.disconnect(&new);
    assert!(!master.core.dispatch.is_connected(&id("a")));
}

#[tokio::test(start_paused = true)]
async fn an_offline_minion_is_shown_with_the_time_it_was_last_seen() {
    let mut master = TestMaster::with_keys(&["gone", "new"]).await;
    master.disconnect(&master.connect("gone"));
    sleep(90 * SECOND).await;
    let jid = master.submit(job_for(&["gone", "new"])).await;
    let gone = master.record(&jid, "gone").await.error.unwrap();
    assert!(gone.starts_with("not connected; last seen ") && gone.ends_with("(1m 30s before)"), "{gone}");
    assert_eq!(master.record(&jid, "new").await.error.unwrap(), "not connected; it has never connected");
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_a_job_waits_a_moment_for_the_minions_that_were_connected() {
    let master = TestMaster::with_keys(&["recent", "stale"]).await;
    master.disconnect(&master.connect("stale"));
    sleep(300 * SECOND).await;
    master.connect("recent");
    settle().await;

    let mut master = master.restart().await;
    for (minion, seconds_waited) in [("stale", 0), ("recent", 5), ("recent", 0)] {
        let began = Instant::now();
        let jid = master.submit(job_for(&[minion])).await;
        assert_eq!((began.elapsed().as_secs(), master.statuses(&jid)), (seconds_waited, vec![Offline]), "{minion}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_minion_at_another_master_is_lost_only_after_that_master_has_gone() {
    let (mut master, peer) = (TestMaster::with_keys(&["moves", "stays"]).await, MemberId::random());
    master.hear_of_connection(peer, "moves");
    master.hear_of_connection(peer, "stays");
    let jid = master.submit(job_for(&["moves", "stays"])).await;
    sleep(10 * LOST_AFTER).await;
    assert_eq!(master.statuses(&jid), [Queued, Queued]);

    master.hear_from(peer, Change::Left(peer));
    sleep(LOST_AFTER.saturating_sub(SECOND)).await;
    master.hear_of_connection(MemberId::random(), "moves");
    assert_eq!(master.statuses(&jid), [Queued, Queued]);
    sleep(2 * SECOND).await;
    assert_eq!(master.statuses(&jid), [Queued, Lost]);
}

#[tokio::test(start_paused = true)]
async fn a_job_waits_for_the_minions_of_a_master_that_has_just_gone() {
    let (mut master, peer) = (TestMaster::with_keys(&["a"]).await, MemberId::random());
    master.hear_of_connection(peer, "a");
    master.hear_from(peer, Change::Left(peer));
    let (began, dispatch, minions) = (Instant::now(), master.core.dispatch.clone(), [id("a")]);
    let (a, ()) = tokio::join!(
        async {
            sleep(7 * SECOND).await;
            master.connect("a")
        },
        dispatch.await_expected(&minions)
    );
    assert_eq!(began.elapsed().as_secs(), 7);
    master.submit(job_for(&["a"])).await;
    assert_eq!(a.orders(), ["run"]);
}

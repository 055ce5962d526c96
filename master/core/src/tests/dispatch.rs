//! Which orders a minion gets, and when the master gives up on it.

use brine_master_api::Submission;
use brine_proto::job::Status::{Expired, Killed, Lost, Offline, Queued, Running, Succeeded};
use tokio::time::sleep;

use super::harness::{LOST_AFTER, SECOND, TestMaster, job_for, settle};

#[tokio::test(start_paused = true)]
async fn a_job_goes_to_the_connected_targets_and_closes_with_the_last_result() {
    let mut master = TestMaster::with_keys(&["a", "b", "c"]).await;
    let (a, c) = (master.connect("a"), master.connect("c"));
    let jid = master.submit(job_for(&["a", "b"])).await;
    assert_eq!((a.orders(), c.orders()), (vec!["run"], vec![]));
    assert_eq!(master.statuses(&jid), [Queued, Offline]);
    assert!(master.connect("b").orders().is_empty());

    master.report(&jid, "a", Some(true)).await;
    assert_eq!(master.statuses(&jid), [Succeeded, Offline]);
    assert!(master.core.dispatch.open_jobs().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_offline_minion_gets_the_job_only_within_its_time_to_live() {
    let mut master = TestMaster::with_keys(&["early", "late"]).await;
    let jid = master.submit(Submission { offline_ttl: Some(600 * SECOND), ..job_for(&["early", "late"]) }).await;
    sleep(599 * SECOND).await;
    assert_eq!(master.connect("early").orders(), ["run"]);
    sleep(2 * SECOND).await;
    assert!(master.connect("late").orders().is_empty());
    assert_eq!(master.statuses(&jid), [Queued, Expired]);
}

#[tokio::test(start_paused = true)]
async fn a_minion_that_stays_away_is_lost_and_its_late_result_still_counts() {
    let mut master = TestMaster::with_keys(&["a"]).await;
    let a = master.connect("a");
    let jid = master.submit(job_for(&["a"])).await;
    master.report(&jid, "a", None).await;
    master.disconnect(&a);
    sleep(LOST_AFTER.saturating_sub(SECOND)).await;
    assert_eq!(master.statuses(&jid), [Running]);
    sleep(2 * SECOND).await;
    assert_eq!(master.statuses(&jid), [Lost]);

    assert_eq!(master.connect("a").orders(), ["collect"]);
    master.report(&jid, "a", Some(true)).await;
    assert_eq!(master.statuses(&jid), [Succeeded]);
}

#[tokio::test(start_paused = true)]
async fn a_restarted_master_sends_a_job_again_only_to_minions_that_have_not_started_it() {
    let mut master = TestMaster::with_keys(&["started", "unheard"]).await;
    let _connected = [master.connect("started"), master.connect("unheard")];
    let jid = master.submit(job_for(&["started", "unheard"])).await;
    master.report(&jid, "started", None).await;

    let master = master.restart().await;
    assert_eq!([master.connect("started").orders(), master.connect("unheard").orders()], [["collect"], ["run"]]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_was_never_taken_is_not_started_long_after_its_submission() {
    let mut master = TestMaster::with_keys(&["a"]).await;
    let a = master.connect("a");
    master.submit(job_for(&["a"])).await;
    master.disconnect(&a);
    sleep(3 * LOST_AFTER).await;
    assert_eq!(master.connect("a").orders(), ["collect"]);
}

#[tokio::test(start_paused = true)]
async fn a_kill_reaches_a_minion_that_was_away_even_after_a_restart() {
    let mut master = TestMaster::with_keys(&["away", "here", "offline"]).await;
    let (away, here) = (master.connect("away"), master.connect("here"));
    let request = Submission { offline_ttl: Some(600 * SECOND), ..job_for(&["away", "here", "offline"]) };
    let jid = master.submit(request).await;
    master.disconnect(&away);
    master.kill(&jid).await;
    assert_eq!(here.orders(), ["run", "kill"]);
    assert_eq!(master.statuses(&jid), [Queued, Queued, Killed]);

    let master = master.restart().await;
    assert_eq!(master.connect("away").orders(), ["kill"]);
    assert!(master.connect("offline").orders().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_hears_of_the_jobs_that_are_open_and_of_those_that_open_later() {
    let mut master = TestMaster::with_keys(&["a"]).await;
    let _connected = master.connect("a");
    let ended = master.submit(job_for(&["a"])).await;
    master.report(&ended, "a", Some(true)).await;
    let open = master.submit(job_for(&["a"])).await;
    let mut opened = master.core.dispatch.opened_jobs();
    let later = master.submit(job_for(&["a"])).await;
    settle().await;
    let heard: Vec<_> = std::iter::from_fn(|| opened.try_recv().ok()).map(|job| job.spec.jid.clone()).collect();
    assert_eq!(heard, [open, later]);
}

//! Who gets a gradual job, and when.

use std::sync::Arc;

use brine_master_api::Submission;
use brine_proto::JobId;
use brine_proto::duration::micros;
use brine_proto::job::Status::{Failed, Offline, Queued, Running, Skipped, Succeeded, Waiting};
use brine_proto::job::{Rollout, Share};
use tokio::time::sleep;

use super::harness::{LOST_AFTER, SECOND, TestMaster, TestMinion, job_for};

const MINIONS: [&str; 4] = ["a", "b", "c", "d"];

fn batch(size: u32) -> Rollout {
    Rollout { batch: Some(Share::Count(size)), ..Rollout::default() }
}

async fn start(rollout: Rollout) -> (TestMaster, [Arc<TestMinion>; 4], JobId) {
    let mut master = TestMaster::with_keys(&MINIONS).await;
    let minions = MINIONS.map(|name| master.connect(name));
    let jid = master.submit(Submission { rollout, ..job_for(&MINIONS) }).await;
    (master, minions, jid)
}

#[tokio::test(start_paused = true)]
async fn each_ending_lets_one_more_minion_have_the_job() {
    let (master, minions, jid) = start(batch(2)).await;
    sleep(600 * SECOND).await;
    assert_eq!(minions.each_ref().map(|minion| minion.orders().len()), [1, 1, 0, 0]);
    master.report(&jid, "b", Some(false)).await;
    assert_eq!(minions.each_ref().map(|minion| minion.orders().len()), [0, 0, 1, 0]);
    assert_eq!(master.statuses(&jid), [Queued, Failed, Queued, Waiting]);
}

#[tokio::test(start_paused = true)]
async fn a_place_stays_empty_for_the_batch_wait() {
    let (master, _, jid) = start(Rollout { batch_wait_us: micros(300 * SECOND), ..batch(1) }).await;
    master.report(&jid, "a", Some(true)).await;
    sleep(299 * SECOND).await;
    assert_eq!(master.statuses(&jid), [Succeeded, Waiting, Waiting, Waiting]);
    sleep(2 * SECOND).await;
    assert_eq!(master.statuses(&jid), [Succeeded, Queued, Waiting, Waiting]);
}

#[tokio::test(start_paused = true)]
async fn the_rest_follow_a_canary_only_if_it_succeeds() {
    for (succeeded, statuses) in
        [(true, [Succeeded, Queued, Queued, Queued]), (false, [Failed, Skipped, Skipped, Skipped])]
    {
        let (master, _, jid) = start(Rollout { canary: Some(Share::Count(1)), ..Rollout::default() }).await;
        assert_eq!(master.statuses(&jid), [Queued, Waiting, Waiting, Waiting]);
        master.report(&jid, "a", Some(succeeded)).await;
        assert_eq!(master.statuses(&jid), statuses);
    }
}

#[tokio::test(start_paused = true)]
async fn one_failure_too_many_stops_the_rollout() {
    let (master, [.., d], jid) = start(Rollout { max_failures: Some(Share::Count(1)), ..batch(1) }).await;
    master.report(&jid, "a", Some(false)).await;
    master.report(&jid, "b", Some(false)).await;
    assert_eq!((master.statuses(&jid), d.orders()), (vec![Failed, Failed, Skipped, Skipped], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_minion_that_is_away_goes_last_and_is_given_time_to_return() {
    let (master, [_, b, ..], jid) = start(batch(1)).await;
    master.disconnect(&b);
    for minion in ["a", "c", "d"] {
        assert_eq!(master.record(&jid, minion).await.status, Queued);
        master.report(&jid, minion, Some(true)).await;
    }
    sleep(LOST_AFTER.saturating_sub(SECOND)).await;
    assert_eq!(master.statuses(&jid)[1], Waiting);
    sleep(2 * SECOND).await;
    assert_eq!(master.statuses(&jid)[1], Offline);
}

#[tokio::test(start_paused = true)]
async fn a_restarted_master_goes_on_without_exceeding_the_batch() {
    let (master, _, jid) = start(batch(1)).await;
    master.report(&jid, "a", None).await;
    let master = master.restart().await;
    let [a, b, ..] = MINIONS.map(|name| master.connect(name));
    sleep(600 * SECOND).await;
    assert_eq!((a.orders(), master.statuses(&jid)), (vec!["collect"], vec![Running, Waiting, Waiting, Waiting]));
    master.report(&jid, "a", Some(true)).await;
    assert_eq!(b.orders(), ["run"]);
}

#[tokio::test(start_paused = true)]
async fn a_kill_skips_the_minions_that_have_not_had_their_turn() {
    let (master, [a, b, ..], jid) = start(batch(1)).await;
    master.kill(&jid).await;
    assert_eq!((a.orders(), b.orders()), (vec!["run", "kill"], vec![]));
    assert_eq!(master.statuses(&jid), [Queued, Skipped, Skipped, Skipped]);
}

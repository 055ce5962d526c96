//! When the lease loop lets a worker take a step.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use brine_master_api::{ErrorKind, Refusal};
use brine_store::tables::cluster::Lease;
use brine_store::{Change, MemberId};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::harness::{SECOND, TestMaster};
use crate::cluster::{Next, Worker, run_worker};

type Outcome = Result<Next, ErrorKind>;

/// A worker whose steps end as its script says. It idles for a minute.
struct Scripted {
    script: std::vec::IntoIter<Outcome>,
    began: Instant,
    seen: Arc<Seen>,
}

#[derive(Default)]
struct Seen {
    steps_ms: Mutex<Vec<u128>>,
    is_unwanted: AtomicBool,
}

impl Worker for Scripted {
    fn lease(&self) -> Lease {
        Lease::housekeeping()
    }

    fn describe(&self) -> String {
        "follow the script".to_owned()
    }

    fn is_wanted(&self) -> bool {
        !self.seen.is_unwanted.load(Ordering::Relaxed)
    }

    async fn step(&mut self) -> Result<Next, Refusal> {
        self.seen.steps_ms.lock().push(self.began.elapsed().as_millis());
        self.script.next().unwrap_or(Ok(Next::Done)).map_err(|kind| kind.refuse("the script says so"))
    }

    async fn idle(&mut self) {
        sleep(60 * SECOND).await;
    }
}

fn start(master: &TestMaster, script: Vec<Outcome>) -> (JoinHandle<()>, Arc<Seen>) {
    let seen = Arc::new(Seen::default());
    let worker = Scripted { script: script.into_iter(), began: Instant::now(), seen: seen.clone() };
    (tokio::spawn(run_worker(master.core.cluster.clone(), worker)), seen)
}

async fn pauses_ms(script: Vec<Outcome>) -> Vec<u128> {
    let master = TestMaster::with_keys(&[]).await;
    let (worker, seen) = start(&master, script);
    worker.await.unwrap();
    seen.steps_ms.lock().windows(2).map(|pair| pair[1] - pair[0]).collect()
}

#[tokio::test(start_paused = true)]
async fn a_worker_steps_at_once_or_after_idling_as_it_says() {
    assert_eq!(pauses_ms(vec![Ok(Next::Step), Ok(Next::Idle), Ok(Next::Step)]).await, [0, 60_000, 0]);
}

#[tokio::test(start_paused = true)]
async fn the_pause_after_a_failure_doubles_up_to_a_limit_and_a_success_resets_it() {
    let mut script = vec![Err(ErrorKind::Unable); 7];
    script.extend([Ok(Next::Step), Err(ErrorKind::Unable)]);
    assert_eq!(pauses_ms(script).await, [250, 500, 1000, 2000, 4000, 5000, 5000, 0, 250]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_that_the_heartbeat_does_not_see_counts_as_a_failure() {
    assert_eq!(pauses_ms(vec![Err(ErrorKind::Outage); 4]).await, [250, 500, 1000, 2000]);
}

#[tokio::test(start_paused = true)]
async fn a_worker_stands_by_until_the_master_with_its_lease_resigns_or_leaves() {
    let (master, peer) = (TestMaster::with_keys(&[]).await, MemberId::random());
    for release in [Change::Resigned(Lease::housekeeping()), Change::Left(peer)] {
        master.hear_from(peer, Change::Claimed(Lease::housekeeping()));
        let (worker, seen) = start(&master, Vec::new());
        sleep(100 * SECOND + SECOND / 10).await;
        master.hear_from(peer, release);
        worker.await.unwrap();
        assert_eq!(*seen.steps_ms.lock(), [100_500]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_has_lost_its_lease_takes_no_more_steps_and_ends_once_it_is_not_wanted() {
    let master = TestMaster::with_keys(&[]).await;
    let (worker, seen) = start(&master, vec![Ok(Next::Idle); 9]);
    sleep(61 * SECOND).await;
    master.hear_from(MemberId::random(), Change::Claimed(Lease::housekeeping()));
    sleep(600 * SECOND).await;
    assert!(!worker.is_finished());
    seen.is_unwanted.store(true, Ordering::Relaxed);
    worker.await.unwrap();
    assert_eq!(*seen.steps_ms.lock(), [0, 60_000]);
}

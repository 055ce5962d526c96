//! Lets a job's minions have it a few at a time.
//!
//! Each decision is made afresh from the store, so a rollout goes on after a restart, or at another master, just as it
//! does after a result.

mod window;

use std::sync::Arc;
use std::time::Duration;

use brine_proto::MinionId;
use brine_proto::duration::{describe, micros};
use brine_proto::job::Status;

use self::window::Decision;
use super::Master;
use super::live::LiveJob;
use crate::store::{self, Standing, Turn, Write};

/// A minion that connects or goes away does not wake its rollouts.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// Between two decisions, for each minion, so that a large rollout does not keep the store busy.
const REST_PER_MINION: Duration = Duration::from_micros(10);

fn closed(status: Status, reason: String) -> Standing {
    Standing { status, reason: Some(reason), open: false }
}

pub(super) fn killed_before_turn() -> Standing {
    closed(Status::Skipped, "the job was killed before this minion's turn".to_owned())
}

pub(super) async fn drive(master: Arc<Master>, job: Arc<LiveJob>) {
    let mut changed = job.changed.subscribe();
    loop {
        changed.mark_unchanged();
        let pause = match advance(&master, &job).await {
            Ok(None) => return,
            Ok(Some(pause)) => pause,
            Err(error) if error.is_outage() => LOOK_INTERVAL,
            Err(error) => {
                tracing::warn!("the rollout of job {} is held up: {error}", job.spec.jid);
                10 * LOOK_INTERVAL
            }
        };
        let _ = tokio::time::timeout(pause, changed.changed()).await;
        tokio::time::sleep(REST_PER_MINION * job.breadth as u32).await;
    }
}

/// Returns when to look again, or `None` once no minion is waiting.
async fn advance(master: &Master, job: &LiveJob) -> store::Result<Option<Duration>> {
    let (jid, dispatch) = (job.spec.jid.clone(), &master.dispatch);
    master.catch_up().await?;
    let mut turns = master.read(move |store| store.turns(&jid)).await?;
    window::judge_as_step(&job.spec, &mut turns);
    let waiting = |killed: bool| -> Vec<MinionId> {
        let is_wanted = |turn: &&Turn| turn.status == Status::Waiting && turn.kill_requested == killed;
        turns.iter().filter(is_wanted).map(|turn| turn.minion.clone()).collect()
    };
    let (killed, waiting) = (waiting(true), waiting(false));
    dispatch.settle(job, &killed, &killed_before_turn()).await?;
    if waiting.is_empty() {
        return Ok(None);
    }
    let (places, next_place_in) = match window::decide(&job.spec.rollout, &turns, micros(job.age())) {
        Decision::Start { places, next_place_in } => (places, next_place_in),
        Decision::Halt(cause) => {
            tracing::warn!("the rollout of job {} has stopped: {cause}", job.spec.jid);
            dispatch.settle(job, &waiting, &closed(Status::Skipped, format!("the rollout stopped: {cause}"))).await?;
            return Ok(None);
        }
    };

    let absence = |minion: &MinionId| Some(job.state.lock().targets.get(minion)?.away_since?.elapsed());
    let (mut present, mut absent): (Vec<_>, Vec<_>) = waiting.into_iter().partition(|minion| absence(minion).is_none());
    present.truncate(places);
    if !present.is_empty() {
        // Whichever master has a minion sends it the job once this is stored, so no more are ever at work than counted.
        let age_us = micros(job.age());
        let release = |minion: &MinionId| Write::Release { jid: job.spec.jid.clone(), minion: minion.clone(), age_us };
        master.writer.write(present.iter().map(release).collect()).await?;
    }
    // Those that are away go last, and get time to return: after a restart of the master, all of them are away.
    let (ttl, lost_after) = (job.spec.offline_ttl_us.map(Duration::from_micros), master.config().lost_after.0);
    if present.len() < places && ttl.is_none_or(|ttl| job.age() >= ttl) {
        let grace = ttl.map_or(lost_after, |ttl| ttl.min(lost_after));
        absent.retain(|minion| absence(minion).is_some_and(|away| away >= grace));
        let standing = match ttl {
            Some(ttl) => closed(Status::Expired, format!("did not connect within {}", describe(ttl))),
            None => closed(Status::Offline, "not connected when its turn came".to_owned()),
        };
        dispatch.settle(job, &absent, &standing).await?;
    }
    Ok(Some(next_place_in.map_or(LOOK_INTERVAL, |wait| wait.min(LOOK_INTERVAL))))
}

//! Lets a job's minions have it a few at a time.
//!
//! Each decision is made from the store alone. So a rollout goes on after a restart, or at another master, just as it
//! does after a result.

use std::sync::Arc;
use std::time::Duration;

use brine_master_api::Refusal;
use brine_proto::MinionId;
use brine_proto::duration::{describe, micros};
use brine_proto::job::Status;
use brine_store::tables::cluster::Lease;
use brine_store::tables::jobs::{JobWrite, TargetProgress, TargetStatus};
use tokio::sync::watch;

use super::window::{self, Decision};
use crate::cluster::{Next, Worker};
use crate::database::Database;
use crate::dispatch::{Dispatch, LiveJob, killed_while_waiting};

/// A minion that connects or goes away does not wake its rollouts, so they also look this often.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// A rollout rests this long for each minion between two decisions, so that a large one does not keep the store busy.
const REST_PER_MINION: Duration = Duration::from_micros(10);

pub struct Rollout {
    database: Database,
    dispatch: Arc<Dispatch>,
    job: Arc<LiveJob>,
    changed: watch::Receiver<()>,
    /// How long to idle if no minion ends meanwhile.
    pause: Duration,
}

impl Rollout {
    pub fn new(database: Database, dispatch: Arc<Dispatch>, job: Arc<LiveJob>) -> Self {
        Self { database, dispatch, changed: job.changed.subscribe(), job, pause: LOOK_INTERVAL }
    }

    fn absence(&self, minion: &MinionId) -> Option<Duration> {
        Some(self.job.state.lock().targets.get(minion)?.away_since?.elapsed())
    }

    /// Releases up to `places` of the waiting minions. Those that are away go last.
    async fn fill(&self, waiting: Vec<MinionId>, places: usize) -> brine_store::Result<()> {
        let job = &*self.job;
        let (mut present, mut absent): (Vec<_>, Vec<_>) =
            waiting.into_iter().partition(|minion| self.absence(minion).is_none());
        present.truncate(places);
        if !present.is_empty() {
            // A minion is sent the job only once this is stored, so no more are ever working than were counted.
            let age_us = micros(job.age());
            let release = |minion: &MinionId| {
                JobWrite::Release { jid: job.spec.jid.clone(), minion: minion.clone(), age_us }.into()
            };
            self.database.write_all(present.iter().map(release).collect()).await?;
        }
        let (ttl, lost_after) = (job.spec.offline_ttl_us.map(Duration::from_micros), self.dispatch.lost_after());
        if present.len() == places || ttl.is_some_and(|ttl| job.age() < ttl) {
            return Ok(());
        }
        // Absent minions get time to return, since after a restart of the master all of them are away.
        let grace = ttl.map_or(lost_after, |ttl| ttl.min(lost_after));
        absent.retain(|minion| self.absence(minion).is_some_and(|away| away >= grace));
        let status = match ttl {
            Some(ttl) => TargetStatus::closed(Status::Expired, format!("did not connect within {}", describe(ttl))),
            None => TargetStatus::closed(Status::Offline, "not connected when its turn came"),
        };
        self.dispatch.close_for(job, &absent, &status).await
    }
}

impl Worker for Rollout {
    fn lease(&self) -> Lease {
        Lease::job(&self.job.spec.jid)
    }

    fn describe(&self) -> String {
        format!("go on with the rollout of job {}", self.job.spec.jid)
    }

    fn is_wanted(&self) -> bool {
        self.dispatch.job(&self.job.spec.jid).is_some()
    }

    async fn step(&mut self) -> Result<Next, Refusal> {
        self.changed.mark_unchanged();
        let (job, jid) = (&*self.job, self.job.spec.jid.clone());
        let mut targets = self.database.read(move |store| store.progress(&jid)).await?;
        window::judge_as_step(&job.spec, &mut targets);
        let waiting = |killed: bool| -> Vec<MinionId> {
            let is_wanted =
                |target: &&TargetProgress| target.status == Status::Waiting && target.kill_requested == killed;
            targets.iter().filter(is_wanted).map(|target| target.minion.clone()).collect()
        };
        let (killed, waiting) = (waiting(true), waiting(false));
        self.dispatch.close_for(job, &killed, &killed_while_waiting()).await?;
        if waiting.is_empty() {
            return Ok(Next::Done);
        }
        match window::decide(&job.spec.rollout, &targets, micros(job.age())) {
            Decision::Start { places, next_place_in } => {
                self.fill(waiting, places).await?;
                self.pause = next_place_in.map_or(LOOK_INTERVAL, |wait| wait.min(LOOK_INTERVAL));
                Ok(Next::Idle)
            }
            Decision::Halt(cause) => {
                tracing::warn!("the rollout of job {} has stopped: {cause}", job.spec.jid);
                let skipped = TargetStatus::closed(Status::Skipped, format!("the rollout stopped: {cause}"));
                self.dispatch.close_for(job, &waiting, &skipped).await?;
                Ok(Next::Done)
            }
        }
    }

    async fn idle(&mut self) {
        let _ = tokio::time::timeout(self.pause, self.changed.changed()).await;
        tokio::time::sleep(REST_PER_MINION * self.job.size as u32).await;
    }
}

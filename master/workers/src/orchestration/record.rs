//! What is stored of an orchestration as it runs, and how another master goes on from that.
//!
//! A step is noted before it begins, with the results of those before it. So a master that takes over knows which
//! steps have ended, and which may have had effects.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use brine_core::dispatch::LiveJob;
use brine_proto::duration::{describe, micros};
use brine_proto::job::{Ending, Event, Status, Transit};
use brine_proto::{Digest, MinionId};
use brine_run::Resumption;
use brine_store::Store;
use brine_store::tables::jobs::{JobWrite, Report};
use brine_store::tables::orchestrations::{Checkpoint, OrchestrationWrite};
use parking_lot::Mutex;

use super::parts::Parts;

pub(super) const STORE_RETRY: Duration = Duration::from_millis(500);

/// Why the orchestration must stop, if it must.
pub(super) fn cause_to_stop(job: &LiveJob) -> Option<(Status, String)> {
    if job.is_killed_on(&MinionId::master()) {
        return Some((Status::Killed, "an operator killed the orchestration".to_owned()));
    }
    let limit_us = job.spec.time_limit_us.filter(|&limit_us| limit_us > 0 && micros(job.age()) >= limit_us)?;
    let limit = describe(Duration::from_micros(limit_us));
    Some((Status::TimedOut, format!("the orchestration reached its time limit of {limit}")))
}

/// What earlier masters have stored of the orchestration.
#[derive(Default)]
pub(super) struct History {
    pub(super) sealed: Option<Vec<u8>>,
    /// Where the feed stood when the orchestration began.
    pub(super) feed_start: u64,
    pub(super) events: u64,
    /// The time that the stored phases account for.
    pub(super) accounted: Duration,
    pub(super) ended: HashMap<u32, Resumption>,
    pub(super) used_events: HashSet<u64>,
    pub(super) driven_us: Option<i64>,
    plan: Option<Digest>,
    begun: HashSet<u32>,
    with_jobs: HashSet<u32>,
}

impl History {
    pub(super) fn read(store: &Store, job: &LiveJob) -> brine_store::Result<Self> {
        let (jid, own) = (&job.spec.jid, MinionId::master());
        let (sealed, feed_start, events) =
            (store.sealed(jid)?, store.submitted_at(jid)?.unwrap_or(0), store.event_count(jid, &own)?);
        let mut history = Self { sealed, feed_start, events, ..Self::default() };
        for (_, stored) in store.records(jid, &[own])? {
            history.accounted = Duration::from_micros(stored.record.phases.iter().map(|phase| phase.us).sum());
            for step in stored.record.states {
                history.ended.insert(
                    step.schedule.index,
                    Resumption::Ended { result: step.result, changed: step.has_changes() },
                );
            }
        }
        for checkpoint in store.checkpoints(jid)? {
            match checkpoint {
                Checkpoint::Plan(plan) => history.plan = Some(plan),
                Checkpoint::Driven { at_us } => history.driven_us = Some(at_us),
                Checkpoint::Begun { step } => history.begun.extend([step]),
                Checkpoint::Child { step, dry, .. } => history.with_jobs.extend((!dry).then_some(step)),
                Checkpoint::UsedEvents { step, positions } if history.ended.contains_key(&step) => {
                    history.used_events.extend(positions);
                }
                Checkpoint::UsedEvents { .. } => {}
            }
        }
        Ok(history)
    }
}

pub(super) struct Record {
    pub(super) parts: Arc<Parts>,
    pub(super) job: Arc<LiveJob>,
    pub(super) history: History,
    /// The events that the store does not have yet.
    pub(super) backlog: Mutex<Vec<Event>>,
    /// How many events the store has.
    stored: tokio::sync::Mutex<u64>,
    pub(super) has_other_plan: AtomicBool,
    /// Whether the worker process has ended.
    pub(super) is_over: AtomicBool,
}

impl Record {
    pub(super) fn new(parts: Arc<Parts>, job: Arc<LiveJob>, history: History) -> Arc<Self> {
        let (stored, (backlog, has_other_plan, is_over)) = (history.events.into(), Default::default());
        Arc::new(Self { parts, job, history, backlog, stored, has_other_plan, is_over })
    }

    /// Stores the backlog together with the checkpoint and the ending. After an error the backlog stays.
    pub(super) async fn store(
        &self,
        checkpoint: Option<Checkpoint>,
        ending: Option<&Ending>,
    ) -> brine_store::Result<()> {
        let mut stored = self.stored.lock().await;
        let (jid, events) = (self.job.spec.jid.clone(), self.backlog.lock().clone());
        let sent = events.len();
        if sent == 0 && checkpoint.is_none() && ending.is_none() {
            return Ok(());
        }
        let mut writes = Vec::from_iter(
            checkpoint.map(|checkpoint| OrchestrationWrite::Checkpoint { jid: jid.clone(), checkpoint }.into()),
        );
        let ending = ending.map(|ending| Box::new((ending.clone(), Transit::default())));
        writes.push(
            JobWrite::Report { jid, minion: MinionId::master(), report: Report { first: *stored, events, ending } }
                .into(),
        );
        self.parts.database.write_all(writes).await?;
        self.backlog.lock().drain(..sent);
        *stored += sent as u64;
        Ok(())
    }

    /// Stores a checkpoint, waiting for the store if need be. If the orchestration must stop meanwhile, it returns why.
    pub(super) async fn note(&self, checkpoint: &Checkpoint) -> Result<(), String> {
        loop {
            if let Some((_, reason)) = cause_to_stop(&self.job) {
                return Err(reason);
            }
            if self.store(Some(checkpoint.clone()), None).await.is_ok() {
                return Ok(());
            }
            tokio::time::sleep(STORE_RETRY).await;
        }
    }

    /// This and the next two methods do what [`brine_run::Checkpoints`] describes.
    pub(super) async fn confirm(&self, plan: Digest) -> bool {
        // The steps' arguments may hold secrets.
        let plan = self.parts.sealer.keyed_hash("brine orchestration plan 1", &plan);
        if self.history.begun.is_empty() {
            return self.note(&Checkpoint::Plan(plan)).await.is_ok();
        }
        self.has_other_plan.store(self.history.plan != Some(plan), Ordering::Relaxed);
        self.history.plan == Some(plan)
    }

    pub(super) fn had_begun(&self, step: u32) -> bool {
        self.history.begun.contains(&step)
    }

    pub(super) async fn before(&self, step: u32, is_resumable: bool) -> Resumption {
        let History { ended, begun, with_jobs, .. } = &self.history;
        match ended.get(&step) {
            Some(ended) => ended.clone(),
            None if !begun.contains(&step) => {
                self.note(&Checkpoint::Begun { step }).await.map_or_else(Resumption::Refuse, |()| Resumption::Begin)
            }
            None if with_jobs.contains(&step) && is_resumable => Resumption::Rejoin,
            // Such a step only waits, or starts a job that would be on record.
            None if is_resumable => Resumption::Begin,
            None => Resumption::Refuse(
                "This step had begun on a master that has stopped or lost touch. It may have had effects, or still be running there, \
                 so it is not run again."
                    .to_owned(),
            ),
        }
    }
}

//! Starts the jobs of `schedule` when they are due. How far each schedule has come is kept in the store alone.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use brine_config::{MasterConfig, Schedule, Task};
use brine_core::Core;
use brine_core::cluster::{Next, Worker, run_worker};
use brine_core::config::LiveConfig;
use brine_core::database::Database;
use brine_core::dispatch::Dispatch;
use brine_core::jobs::schedule::{due, is_ahead};
use brine_core::jobs::{SubmitOptions, Submitter};
use brine_master_api::{Caller, Refusal, Start, Submission, TargetExpression, WordHint};
use brine_proto::job::{Cause, JobSpec};
use brine_proto::text::one_line;
use brine_store::Store;
use brine_store::tables::cluster::{ClusterWrite, Lease};
use brine_store::tables::schedules::{ScheduleState, ScheduleWrite};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

/// The clock may be set at any time, so it is read this often.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Parts {
    config: LiveConfig,
    database: Database,
    dispatch: Arc<Dispatch>,
    submitter: Arc<Submitter>,
    /// When this master started.
    started: Instant,
    /// When each schedule that this master follows is next due. Those that are due together start in the order of
    /// their names, since their state runs queue on a minion in the order of their jobs.
    next_starts: watch::Sender<BTreeMap<String, i64>>,
    word_hint: WordHint,
}

struct ScheduleWorker {
    parts: Parts,
    name: String,
    /// What the last step saw and decided. The worker idles until one of these no longer holds.
    config: Arc<MasterConfig>,
    stepped_us: i64,
    start_us: i64,
}

/// Keeps one worker running for each configured schedule.
pub(crate) fn start(core: &Core, word_hint: WordHint) {
    let (config, database, dispatch) = (core.config.clone(), core.database.clone(), core.dispatch.clone());
    let parts = Parts {
        config,
        database,
        dispatch,
        submitter: core.service.submitter.clone(),
        started: Instant::now(),
        next_starts: watch::Sender::default(),
        word_hint,
    };
    let (cluster, mut reloads) = (core.cluster.clone(), core.config.reloads());
    tokio::spawn(async move {
        // A schedule that was removed while the master was stopped needs a worker too, which deletes its state.
        let stored = parts.database.read(Store::schedules).await.unwrap_or_default();
        let mut wanted: Vec<String> = stored.into_iter().map(|state| state.name).collect();
        let (mut workers, mut running) = (JoinSet::new(), HashSet::new());
        loop {
            let config = reloads.borrow_and_update().clone();
            wanted.extend(config.schedule.keys().cloned());
            for name in wanted.drain(..).filter(|name| running.insert(name.clone())) {
                let worker = ScheduleWorker {
                    parts: parts.clone(),
                    name: name.clone(),
                    config: config.clone(),
                    stepped_us: 0,
                    start_us: 0,
                };
                let work = run_worker(cluster.clone(), worker);
                workers.spawn(async move {
                    work.await;
                    name
                });
            }
            tokio::select! {
                _ = reloads.changed() => {}
                Some(Ok(name)) = workers.join_next() => drop(running.remove(&name)),
            }
        }
    });
}

impl Worker for ScheduleWorker {
    fn lease(&self) -> Lease {
        Lease::schedule(&self.name)
    }

    fn describe(&self) -> String {
        format!("follow the schedule `{}`", self.name)
    }

    /// A stored schedule that this master does not have may belong to a master that is away, so it is left alone.
    fn is_wanted(&self) -> bool {
        self.parts.config.get().schedule.contains_key(&self.name)
    }

    async fn step(&mut self) -> Result<Next, Refusal> {
        let next = self.start_if_due().await;
        self.parts.next_starts.send_modify(|starts| {
            starts.remove(&self.name);
            starts.extend(matches!(next, Ok(Next::Idle)).then(|| (self.name.clone(), self.start_us)));
        });
        next
    }

    async fn idle(&mut self) {
        loop {
            let now_us = self.parts.database.clock().now_us();
            // A clock that has gone back may mean that the schedule must count from now.
            let is_as_expected = (self.stepped_us..self.start_us).contains(&now_us);
            if !is_as_expected || !Arc::ptr_eq(&self.config, &self.parts.config.get()) {
                return;
            }
            tokio::time::sleep(LOOK_INTERVAL.min(Duration::from_micros(self.start_us.abs_diff(now_us)))).await;
        }
    }
}

impl ScheduleWorker {
    async fn start_if_due(&mut self) -> Result<Next, Refusal> {
        let (database, config, name) = (&self.parts.database, self.parts.config.get(), self.name.clone());
        let Some(schedule) = config.schedule.get(&name) else {
            database
                .write_all(vec![ScheduleWrite::Delete { name }.into(), ClusterWrite::Resign(self.lease()).into()])
                .await?;
            return Ok(Next::Done);
        };
        let stored = database.read(Store::schedules).await?.into_iter().find(|state| state.name == name);
        let now_us = database.clock().now_us();
        let state = match stored {
            Some(state) if !is_ahead(schedule, &state, now_us) => state,
            other => {
                let jid = other.and_then(|state| state.jid);
                database.write(ScheduleWrite::Set(ScheduleState { name, after_us: now_us, jid })).await?;
                return Ok(Next::Step);
            }
        };
        let (time_us, mut start_us) = due(schedule, &state).unwrap_or((i64::MAX, i64::MAX));
        let started_us = database.clock().ago_us(self.parts.started.elapsed());
        if state.after_us < started_us {
            // The minions need time to return to a master that has just started.
            start_us =
                start_us.max(started_us.saturating_add_unsigned(brine_proto::duration::micros(config.lost_after.0)));
        }
        if start_us > now_us {
            (self.config, self.stepped_us, self.start_us) = (config, now_us, start_us);
            return Ok(Next::Idle);
        }
        let is_next = |starts: &BTreeMap<String, i64>| starts.range(..name.clone()).all(|(_, at_us)| *at_us > now_us);
        drop(self.parts.next_starts.subscribe().wait_for(is_next).await);
        // However many times were missed, one run makes up for them all.
        let on_time = ScheduleState { after_us: time_us, ..state };
        let is_behind = due(schedule, &on_time).is_some_and(|(next_us, _)| next_us <= now_us);
        let state = if is_behind { ScheduleState { after_us: now_us, ..on_time } } else { on_time };
        match self.start_job(schedule, &state).await {
            Ok(()) => {}
            // The state stays as it was, so this time is made up for after the outage.
            Err(refusal) if refusal.is_outage() => return Err(refusal),
            Err(refusal) => {
                tracing::warn!(
                    "the schedule `{name}` starts nothing this time: {}",
                    one_line(&refusal.worded(self.parts.word_hint).to_string(), 300)
                );
                database.write(ScheduleWrite::Set(state)).await?;
            }
        }
        Ok(Next::Step)
    }

    /// Stores `state` with the job, so that each of the schedule's times starts exactly one.
    async fn start_job(&self, schedule: &Schedule, state: &ScheduleState) -> Result<(), Refusal> {
        // The job of a step may outlive its orchestration.
        let is_own = |spec: &JobSpec| {
            state.jid.as_ref().is_some_and(|jid| spec.jid == *jid || spec.parent.as_ref() == Some(jid))
        };
        if let Some(job) = self.parts.dispatch.open_jobs().iter().find(|job| is_own(&job.spec) && job.is_under_way()) {
            return Err(Refusal::unable(format!("its job {} has not ended", job.spec.jid)));
        }
        let Schedule { task, arguments, time_limit, .. } = schedule.clone();
        let start = match task {
            Task::Job { target, kind, function, rollout, subset } => {
                let plain = Submission::plain(TargetExpression { kind, text: target }, &function, arguments);
                Start::Job(Submission { time_limit, rollout, subset, ..plain })
            }
            Task::Orchestration(sls) => Start::Orchestration { sls, options: arguments.named, time_limit },
        };
        let (caller, state) = (Caller::unlimited(&format!("schedule:{}", self.name)), state.clone());
        let cause = Some(Cause::Schedule { name: self.name.clone(), due_us: state.after_us });
        let with_job = move |jid| ScheduleWrite::Set(ScheduleState { jid: Some(jid), ..state.clone() }).into();
        let options = SubmitOptions { cause, with_job: Some(Box::new(with_job)), ..SubmitOptions::default() };
        self.parts.submitter.start(&caller, start, options).await.map(drop)
    }
}

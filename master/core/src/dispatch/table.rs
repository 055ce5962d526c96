//! The open jobs, and the delivery of their orders.
//!
//! One lock covers the jobs and the connections, so a job and a connection that arrive together cannot miss each
//! other. It is taken before a job's own lock, and is never held across I/O.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use brine_proto::job::{Activity, Status};
use brine_proto::wire::{Order, OutputLines};
use brine_proto::{JobId, MinionId};
use brine_store::InitialState;
use brine_store::tables::jobs::{JobWrite, TargetStatus};
use brine_transport::quic::IDLE_TIMEOUT;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::live::{LiveJob, LiveTarget};
use super::presence::Presence;
use super::session::Session;
use crate::config::LiveConfig;
use crate::database::Database;

pub struct Dispatch {
    pub(super) table: Mutex<Table>,
    pub(super) database: Database,
    config: LiveConfig,
}

pub(super) struct Table {
    pub(super) presence: Presence,
    pub(super) jobs: BTreeMap<JobId, Arc<LiveJob>>,
    /// The jobs that this master is storing at the moment.
    being_stored: HashMap<JobId, Arc<LiveJob>>,
    subscribers: Vec<mpsc::UnboundedSender<Arc<LiveJob>>>,
}

/// Forgets a job that was announced with [`Dispatch::expect_job`] when it is dropped.
pub(crate) struct ExpectedJob<'a>(&'a Dispatch, &'a JobId);

impl Drop for ExpectedJob<'_> {
    fn drop(&mut self) {
        self.0.take_expected(self.1);
    }
}

impl Dispatch {
    /// The caller must still [open](Self::open) the jobs of `initial`.
    pub(crate) fn new(database: Database, config: LiveConfig, initial: &InitialState) -> Self {
        let (presence, (jobs, being_stored, subscribers)) =
            (Presence::new(database.clone(), initial), Default::default());
        Self { table: Mutex::new(Table { presence, jobs, being_stored, subscribers }), database, config }
    }

    /// This holds the lock of the whole table, so no other method may be called until it is dropped.
    pub(crate) fn presence(&self) -> MappedMutexGuard<'_, Presence> {
        MutexGuard::map(self.table.lock(), |table| &mut table.presence)
    }

    /// If the store accepts the job, this very value is opened. So its submitter misses none of its output.
    pub(crate) fn expect_job<'a>(&'a self, job: &'a Arc<LiveJob>) -> ExpectedJob<'a> {
        self.table.lock().being_stored.insert(job.spec.jid.clone(), job.clone());
        ExpectedJob(self, &job.spec.jid)
    }

    pub(crate) fn take_expected(&self, jid: &JobId) -> Option<Arc<LiveJob>> {
        self.table.lock().being_stored.remove(jid)
    }

    /// Sends a stored job to its minions here, and keeps it for those that connect later.
    pub(crate) fn open(&self, job: &Arc<LiveJob>) {
        let mut table = self.table.lock();
        let mut state = job.state.lock();
        let is_sent_to_minions = !job.spec.is_orchestration() && !job.spec.by_minion;
        for (minion, target) in &mut state.targets {
            match table.presence.session(minion) {
                // Whoever attends it may be at another master.
                _ if job.spec.over_ssh => target.away_since = (!self.database.is_shared()).then(Instant::now),
                Some(session) => self.deliver(job, minion, target, &**session),
                None if is_sent_to_minions && !table.presence.is_connected(minion) => {
                    target.away_since = Some(Instant::now())
                }
                None => {}
            }
        }
        if !state.targets.is_empty() {
            table.jobs.insert(job.spec.jid.clone(), job.clone());
            table.subscribers.retain(|subscriber| subscriber.send(job.clone()).is_ok());
        }
    }

    /// Gives each job that is open now, and then each job that opens, whichever master accepted it.
    pub fn opened_jobs(&self) -> mpsc::UnboundedReceiver<Arc<LiveJob>> {
        let (mut table, (subscriber, jobs)) = (self.table.lock(), mpsc::unbounded_channel());
        table.jobs.values().for_each(|job| drop(subscriber.send(job.clone())));
        table.subscribers.push(subscriber);
        jobs
    }

    pub(crate) fn lost_after(&self) -> Duration {
        self.config.get().lost_after.0
    }

    /// How long after its submission a job may still be sent. Without a time to live, this covers one lost connection.
    pub(super) fn delivery_window(&self, job: &LiveJob) -> Duration {
        job.spec.offline_ttl_us.map_or_else(|| IDLE_TIMEOUT + self.lost_after(), Duration::from_micros)
    }

    pub(super) fn deliver(&self, job: &LiveJob, minion: &MinionId, target: &mut LiveTarget, session: &dyn Session) {
        let jid = job.spec.jid.clone();
        let was_connected_at_submission = target.away_since.take().is_none() && target.status == Status::Queued;
        let in_time = if job.spec.rollout.is_gradual() {
            // A minion that was lost has given up its place in the batch.
            target.status == Status::Queued
        } else {
            was_connected_at_submission || job.spec.over_ssh || job.age() < self.delivery_window(job)
        };
        match &job.order {
            _ if target.status == Status::Waiting => {}
            _ if target.kill_requested => session.send(&Order::Kill { jid }),
            // The minion has started the job by itself, and reports without being asked.
            _ if job.spec.by_minion => {}
            Some(order) if in_time && !target.received => {
                session.deliver(order.clone(), job.size);
                self.set_status(job, minion, target, Status::Queued);
            }
            _ => session.send(&Order::Collect { jid }),
        }
    }

    /// Visits those of the minions that the job is open for, each with its session if it is connected here.
    pub(super) fn visit(
        &self,
        jid: &JobId,
        minions: &[MinionId],
        mut visit: impl FnMut(&LiveJob, &MinionId, &mut LiveTarget, Option<&dyn Session>),
    ) {
        let table = self.table.lock();
        let Some(job) = table.jobs.get(jid) else { return };
        let mut state = job.state.lock();
        for minion in minions {
            if let Some(target) = state.targets.get_mut(minion) {
                let session =
                    if job.spec.over_ssh { target.ssh.clone() } else { table.presence.session(minion).cloned() };
                visit(job, minion, target, session.as_deref());
            }
        }
    }

    /// The store has recorded that a rollout lets these minions have the job.
    pub(crate) fn released(&self, jid: &JobId, minions: &[MinionId]) {
        self.visit(jid, minions, |job, minion, target, session| {
            (target.status, target.reason) = (Status::Queued, None);
            if job.spec.over_ssh {
                target.heard_at = Instant::now();
                job.changed.send_replace(());
            }
            if let Some(session) = session {
                self.deliver(job, minion, target, session);
            }
        });
    }

    /// The status is stored in the background. Until then, views take it from memory.
    fn set_status(&self, job: &LiveJob, minion: &MinionId, target: &mut LiveTarget, status: Status) {
        if target.status != status {
            (target.status, target.reason) = (status, None);
            let (jid, minion, status) = (job.spec.jid.clone(), minion.clone(), TargetStatus::open(status));
            self.database
                .writer()
                .write_in_background("a job's status", vec![JobWrite::SetStatus { jid, minion, status }.into()]);
        }
    }

    pub fn job(&self, jid: &JobId) -> Option<Arc<LiveJob>> {
        self.table.lock().jobs.get(jid).cloned()
    }

    /// The job, if it is open for this minion.
    pub fn job_of(&self, minion: &MinionId, jid: &JobId) -> Option<Arc<LiveJob>> {
        self.job(jid).filter(|job| job.status_of(minion).is_some())
    }

    /// Whether the job is open, and is one that `minion call` started.
    pub fn is_call(&self, jid: &JobId) -> bool {
        self.job(jid).is_some_and(|job| job.spec.by_minion)
    }

    /// The oldest job comes first.
    pub fn open_jobs(&self) -> Vec<Arc<LiveJob>> {
        self.table.lock().jobs.values().cloned().collect()
    }

    /// A minion has shown that it is working on a job. That also brings back a minion that was lost.
    pub(crate) fn heard(
        &self,
        job: &LiveJob,
        minion: &MinionId,
        started: bool,
        activity: Option<Activity>,
        output: Vec<OutputLines>,
    ) {
        if let Some(target) = job.state.lock().targets.get_mut(minion)
            && (started || !target.status.is_active())
        {
            self.set_status(job, minion, target, if started { Status::Running } else { Status::Queued });
        }
        job.show(minion, activity, output);
    }
}

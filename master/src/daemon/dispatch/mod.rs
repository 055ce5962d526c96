//! Who is connected, which jobs are open, and what each minion must be told.
//!
//! One lock covers both, so a job and a connection that arrive together cannot miss each other. It is taken before
//! a job's own lock, and never held across I/O. Every master holds all open jobs, and gives orders to its own minions.

mod absences;
mod endings;
mod presence;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_proto::job::{Activity, Status};
use brine_proto::wire::{Order, OutputLines};
use brine_proto::{JobId, MinionId};
use brine_transport::quic::IDLE_TIMEOUT;
use parking_lot::Mutex;

pub(super) use self::absences::watch_absences;
use super::live::{LiveJob, LiveTarget};
use super::orders::{DELIVERIES, Session};
use crate::store::{MemberId, Sighting, Standing, World, Write, Writer};

#[derive(Default)]
struct Table {
    sessions: HashMap<MinionId, Session>,
    /// The minions that the store has at each other master.
    elsewhere: HashMap<MemberId, HashSet<MinionId>>,
    /// Those that a shared store has here. They differ from the sessions while a write is under way, or has failed.
    seated: HashSet<MinionId>,
    /// Those whose grains could not be stored.
    stale: HashSet<MinionId>,
    last_seen: HashMap<MinionId, Sighting>,
    /// Minions that should be back in a moment, and until when they are waited for.
    expected: HashMap<MinionId, Instant>,
    /// Where a second host with a minion's key was last seen, and when.
    clones: HashMap<MinionId, (String, Instant)>,
    /// When another master last said that a minion answers it.
    answered: HashMap<MinionId, Instant>,
    is_cut_off: bool,
    jobs: BTreeMap<JobId, Arc<LiveJob>>,
    /// Jobs that this master is storing.
    prepared: HashMap<JobId, Arc<LiveJob>>,
    latest: Option<JobId>,
}

pub(super) struct Dispatch {
    table: Mutex<Table>,
    writer: Arc<Writer>,
    member: MemberId,
    lost_after: Mutex<Duration>,
}

impl Dispatch {
    /// Its open jobs are still to be opened.
    pub(super) fn new(writer: Arc<Writer>, member: MemberId, lost_after: Duration, world: &mut World) -> Self {
        let mut table = Table { latest: world.latest_job.take(), ..Table::default() };
        table.recall(std::mem::take(&mut world.sightings), std::mem::take(&mut world.seats));
        Self { table: Mutex::new(table), writer, member, lost_after: Mutex::new(lost_after) }
    }

    pub(super) fn set_lost_after(&self, lost_after: Duration) {
        *self.lost_after.lock() = lost_after;
    }

    fn lost_after(&self) -> Duration {
        *self.lost_after.lock()
    }

    /// The id that a command line has proposed, if that keeps the ids in order; otherwise the next.
    pub(super) fn job_id_for(&self, proposed: Option<&JobId>) -> JobId {
        let latest = &mut self.table.lock().latest;
        let next = JobId::after(latest.as_ref(), jiff::Timestamp::now());
        let in_order = proposed.filter(|proposed| latest.as_ref() < Some(*proposed) && **proposed <= next);
        latest.insert(in_order.cloned().unwrap_or(next)).clone()
    }

    pub(super) fn next_job_id(&self) -> JobId {
        self.job_id_for(None)
    }

    /// Has this very job opened if the store takes it, so that its submitter misses nothing of it.
    pub(super) fn prepare(&self, job: &Arc<LiveJob>) {
        self.table.lock().prepared.insert(job.spec.jid.clone(), job.clone());
    }

    pub(super) fn take_prepared(&self, jid: &JobId) -> Option<Arc<LiveJob>> {
        self.table.lock().prepared.remove(jid)
    }

    /// Sends a stored job to its minions here, and keeps it for the others.
    pub(super) fn open(&self, job: &Arc<LiveJob>) {
        let mut table = self.table.lock();
        let mut state = job.state.lock();
        for (minion, target) in &mut state.targets {
            match table.sessions.get(minion) {
                Some(session) => self.deliver(job, minion, target, session),
                None if job.spec.is_orchestration() || job.spec.by_minion || table.is_present(minion) => {}
                None => target.away_since = Some(Instant::now()),
            }
        }
        table.latest = table.latest.take().max(Some(job.spec.jid.clone()));
        if !state.targets.is_empty() {
            table.jobs.insert(job.spec.jid.clone(), job.clone());
        }
    }

    /// How long after its submission a job may still be sent. Without a time to live, that covers one outage.
    fn delivery_window(&self, job: &LiveJob) -> Duration {
        job.spec.offline_ttl_us.map_or(IDLE_TIMEOUT + self.lost_after(), Duration::from_micros)
    }

    fn deliver(&self, job: &LiveJob, minion: &MinionId, target: &mut LiveTarget, session: &Session) {
        let jid = job.spec.jid.clone();
        let was_connected_at_submission = target.away_since.take().is_none() && target.status == Status::Queued;
        let in_time = if job.spec.rollout.is_gradual() {
            // One that was lost has given up its place in the batch.
            target.status == Status::Queued
        } else {
            was_connected_at_submission || job.age() < self.delivery_window(job)
        };
        match &job.order {
            _ if target.status == Status::Waiting => {}
            _ if target.kill_requested => session.send(&Order::Kill { jid }),
            // The minion has started it by itself, and reports without being asked.
            _ if job.spec.by_minion => {}
            Some(order) if in_time && !target.received => {
                session.deliver(order.clone(), job.breadth > DELIVERIES);
                self.set_status(job, minion, target, Status::Queued);
            }
            _ => session.send(&Order::Collect { jid }),
        }
    }

    /// Visits those of the minions that the job is open for, each with its session if that is here.
    fn visit(
        &self,
        jid: &JobId,
        minions: &[MinionId],
        mut visit: impl FnMut(&LiveJob, &MinionId, &mut LiveTarget, Option<&Session>),
    ) {
        let table = self.table.lock();
        let Some(job) = table.jobs.get(jid) else { return };
        let mut state = job.state.lock();
        for minion in minions {
            if let Some(target) = state.targets.get_mut(minion) {
                visit(job, minion, target, table.sessions.get(minion));
            }
        }
    }

    /// The store has given these minions their turn.
    pub(super) fn released(&self, jid: &JobId, minions: &[MinionId]) {
        self.visit(jid, minions, |job, minion, target, session| {
            (target.status, target.reason) = (Status::Queued, None);
            if let Some(session) = session {
                self.deliver(job, minion, target, session);
            }
        });
    }

    /// The store follows in its own time. Until it has, views take the status from here.
    fn set_status(&self, job: &LiveJob, minion: &MinionId, target: &mut LiveTarget, status: Status) {
        if target.status != status {
            (target.status, target.reason) = (status, None);
            let (jid, standing) = (job.spec.jid.clone(), Standing { status, reason: None, open: true });
            self.writer
                .write_in_background("a job's status", vec![Write::Standing { jid, minion: minion.clone(), standing }]);
        }
    }

    pub(super) fn job(&self, jid: &JobId) -> Option<Arc<LiveJob>> {
        self.table.lock().jobs.get(jid).cloned()
    }

    /// The job, if it is open for this minion.
    pub(super) fn job_of(&self, minion: &MinionId, jid: &JobId) -> Option<Arc<LiveJob>> {
        self.job(jid).filter(|job| job.state.lock().targets.contains_key(minion))
    }

    pub(super) fn open_jobs(&self) -> Vec<Arc<LiveJob>> {
        self.table.lock().jobs.values().cloned().collect()
    }

    /// A minion has shown that it is at work on a job, which also brings back one that was lost.
    pub(super) fn heard(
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

//! Who is connected, which jobs are open, and what each minion must be told.
//!
//! One lock covers both, so a job and a connection that arrive together cannot miss each other. It is taken before
//! a job's own lock, and never held across I/O.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_console::{count, utc_time};
use brine_proto::duration::{describe, micros};
use brine_proto::job::{Activity, Status};
use brine_proto::wire::{Order, OutputLines, Reply, Upkeep};
use brine_proto::{JobId, MinionId};
use brine_transport::quic::IDLE_TIMEOUT;
use parking_lot::Mutex;

use super::Master;
use super::live::{LiveJob, LiveTarget};
use super::orders::{DELIVERIES, Session};
use crate::control::MinionInfo;
use crate::now_us;
use crate::store::{self, AuditEntry, Happening, Sighting, Standing, Write, Writer};

const ABSENCE_CHECK: Duration = Duration::from_millis(200);
/// Time for a minion to notice that its master has restarted, and to connect.
const RETURN_PATIENCE: Duration = Duration::from_secs(5);
/// Longer than the time between a master's notes of who is connected.
const RECENTLY_SEEN: Duration = Duration::from_secs(120);
/// A clone that is refused tries again within seconds, so after this long it has gone.
const CLONE_MEMORY: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Table {
    sessions: HashMap<MinionId, Session>,
    last_seen: HashMap<MinionId, Sighting>,
    /// Minions that should be back in a moment, and until when they are waited for.
    expected: HashMap<MinionId, Instant>,
    /// Where a second host with a minion's key was last seen, and when.
    clones: HashMap<MinionId, (SocketAddr, Instant)>,
    jobs: BTreeMap<JobId, Arc<LiveJob>>,
    latest: Option<JobId>,
}

impl Table {
    fn clone_of(&self, minion: &MinionId) -> Option<String> {
        self.clones
            .get(minion)
            .filter(|(_, seen)| seen.elapsed() < CLONE_MEMORY)
            .map(|(address, _)| address.to_string())
    }
}

pub(super) struct Dispatch {
    table: Mutex<Table>,
    writer: Arc<Writer>,
    lost_after: Duration,
}

impl Dispatch {
    pub(super) fn new(
        writer: Arc<Writer>,
        lost_after: Duration,
        seen: Vec<(MinionId, Sighting)>,
        latest: Option<JobId>,
    ) -> Self {
        let recent =
            seen.iter().filter(|(_, sighting)| now_us() - sighting.at_us < micros(RECENTLY_SEEN).cast_signed());
        let expected = recent.map(|(minion, _)| (minion.clone(), Instant::now() + RETURN_PATIENCE)).collect();
        let table = Table { expected, last_seen: seen.into_iter().collect(), latest, ..Table::default() };
        Self { table: Mutex::new(table), writer, lost_after }
    }

    pub(super) fn next_job_id(&self) -> JobId {
        let latest = &mut self.table.lock().latest;
        latest.insert(JobId::after(latest.clone().as_ref(), jiff::Timestamp::now())).clone()
    }

    /// Just after the master's start or a rotation, a healthy minion must not be taken for offline and miss a job.
    pub(super) async fn await_expected(&self, minions: &[MinionId]) {
        let is_any_due = || {
            let expected = &mut self.table.lock().expected;
            let now = Instant::now();
            expected.retain(|_, until| now < *until);
            minions.iter().any(|minion| expected.contains_key(minion))
        };
        while is_any_due() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Where each minion stands with a job that is submitted now.
    pub(super) fn first_standings(&self, minions: &[MinionId], awaits_offline: bool) -> Vec<(MinionId, Standing)> {
        let table = self.table.lock();
        let standing = |minion| {
            if table.sessions.contains_key(minion) {
                return Standing { status: Status::Queued, reason: None, open: true };
            }
            let seen = table.last_seen.get(minion).map_or("it has never connected".to_owned(), last_seen);
            let plan = if awaits_offline { "; it gets the job if it returns in time" } else { "" };
            Standing {
                status: Status::Offline,
                reason: Some(format!("not connected; {seen}{plan}")),
                open: awaits_offline,
            }
        };
        minions.iter().map(|minion| (minion.clone(), standing(minion))).collect()
    }

    /// Sends a stored job to its connected minions, and keeps it for the others.
    pub(super) fn open(&self, job: &Arc<LiveJob>) {
        let mut table = self.table.lock();
        let mut state = job.state.lock();
        for (minion, target) in &mut state.targets {
            match table.sessions.get(minion) {
                Some(session) => self.deliver(job, minion, target, session),
                None if job.spec.is_orchestration() => {}
                None => target.away_since = Some(Instant::now()),
            }
        }
        if !state.targets.is_empty() {
            table.jobs.insert(job.spec.jid.clone(), job.clone());
        }
    }

    /// How long after its submission a job may still be sent. Without a time to live, that covers one outage.
    fn delivery_window(&self, job: &LiveJob) -> Duration {
        job.spec.offline_ttl_us.map_or(IDLE_TIMEOUT + self.lost_after, Duration::from_micros)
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
            Some(order) if in_time && !target.received => {
                session.deliver(order.clone(), job.breadth > DELIVERIES);
                self.set_status(job, minion, target, Status::Queued, None);
            }
            _ => session.send(&Order::Collect { jid }),
        }
    }

    /// Sends the job to minions that were waiting for their turn. The store knows first, so that a master that
    /// restarts never has more at work than it counts.
    pub(super) async fn release(&self, job: &LiveJob, minions: &[MinionId]) -> store::Result<()> {
        if minions.is_empty() {
            return Ok(());
        }
        let age_us = micros(job.age());
        let release = |minion: &MinionId| Write::Release { jid: job.spec.jid.clone(), minion: minion.clone(), age_us };
        self.writer.write(minions.iter().map(release).collect()).await?;
        let (table, mut state) = (self.table.lock(), job.state.lock());
        for minion in minions {
            let Some(target) = state.targets.get_mut(minion) else { continue };
            if target.status == Status::Waiting && !target.kill_requested {
                (target.status, target.reason) = (Status::Queued, None);
                if let Some(session) = table.sessions.get(minion) {
                    self.deliver(job, minion, target, session);
                }
            }
        }
        Ok(())
    }

    pub(super) fn is_connected(&self, minion: &MinionId) -> bool {
        self.table.lock().sessions.contains_key(minion)
    }

    /// The store follows in its own time. Until it has, views take the status from here.
    fn set_status(
        &self,
        job: &LiveJob,
        minion: &MinionId,
        target: &mut LiveTarget,
        status: Status,
        reason: Option<String>,
    ) {
        if target.status != status {
            (target.status, target.reason) = (status, reason.clone());
            let standing = Standing { status, reason, open: true };
            drop(self.writer.write(vec![Write::Standing {
                jid: job.spec.jid.clone(),
                minion: minion.clone(),
                standing,
            }]));
        }
    }

    /// Replaces any earlier session of the minion, which is most likely one that has not timed out yet.
    pub(super) fn connect(&self, minion: &MinionId, session: Session) {
        tracing::info!("{minion} connected from {}", session.connection.remote_address());
        let mut table = self.table.lock();
        for job in table.jobs.values() {
            let state = &mut *job.state.lock();
            if let Some(target) = state.targets.get_mut(minion) {
                target.away_since.get_or_insert_with(Instant::now);
                self.deliver(job, minion, target, &session);
            }
        }
        self.note_sighting(&mut table, minion, session.sighting(now_us()), Happening::MinionConnected);
        table.expected.remove(minion);
        table.sessions.insert(minion.clone(), session);
    }

    /// `silence` is how long before now the minion was last heard.
    pub(super) fn disconnect(&self, minion: &MinionId, connection: usize, silence: Duration) {
        let mut table = self.table.lock();
        let Some(session) = table.sessions.get(minion).filter(|session| session.connection.stable_id() == connection)
        else {
            return;
        };
        tracing::info!("{minion} disconnected");
        let sighting = session.sighting(now_us() - micros(silence).cast_signed());
        self.note_sighting(&mut table, minion, sighting, Happening::MinionDisconnected);
        table.sessions.remove(minion);
        for job in table.jobs.values() {
            if let Some(target) = job.state.lock().targets.get_mut(minion) {
                target.away_since = Some(Instant::now());
            }
        }
    }

    fn note_sighting(&self, table: &mut Table, minion: &MinionId, sighting: Sighting, happening: Happening) {
        let seen = Write::Seen { minion: minion.clone(), sighting: sighting.clone() };
        drop(self.writer.write(vec![seen, Write::Announce { minion: minion.clone(), happening }]));
        table.last_seen.insert(minion.clone(), sighting);
    }

    /// Tells those of them that are connected.
    pub(super) fn tell(&self, minions: &[MinionId], upkeep: Upkeep) {
        let Table { sessions, expected, .. } = &mut *self.table.lock();
        let (reconnects, order) = (upkeep == Upkeep::RotateKey, Order::Upkeep(upkeep));
        for (minion, session) in minions.iter().filter_map(|minion| sessions.get_key_value(minion)) {
            expected.extend(reconnects.then(|| (minion.clone(), Instant::now() + RETURN_PATIENCE)));
            session.send(&order);
        }
    }

    /// The address of the minion's session, and whether it still answers.
    pub(super) fn probe(&self, minion: &MinionId) -> Option<(SocketAddr, impl Future<Output = bool> + use<>)> {
        self.table.lock().sessions.get(minion).map(|session| (session.connection.remote_address(), session.probe()))
    }

    /// Returns whether that is news.
    pub(super) fn note_clone(&self, minion: &MinionId, address: SocketAddr) -> bool {
        let mut table = self.table.lock();
        table.clones.retain(|_, (_, seen)| seen.elapsed() < CLONE_MEMORY);
        table.clones.insert(minion.clone(), (address, Instant::now())).is_none()
    }

    pub(super) fn clones_among(&self, minions: &[MinionId]) -> Vec<(MinionId, String)> {
        let table = self.table.lock();
        minions.iter().filter_map(|minion| table.clone_of(minion).map(|address| (minion.clone(), address))).collect()
    }

    pub(super) fn presence(&self, minion: &MinionId) -> Reply {
        let table = self.table.lock();
        let daemon = table.sessions.get(minion).map(|session| session.connection.remote_address().to_string());
        Reply::Presence { daemon, clone: table.clone_of(minion) }
    }

    /// So that "last seen" is close even after the master has crashed.
    pub(super) fn sightings_now(&self) -> Vec<Write> {
        let (table, now) = (self.table.lock(), now_us());
        table
            .sessions
            .iter()
            .map(|(minion, session)| Write::Seen { minion: minion.clone(), sighting: session.sighting(now) })
            .collect()
    }

    pub(super) fn job(&self, jid: &JobId) -> Option<Arc<LiveJob>> {
        self.table.lock().jobs.get(jid).cloned()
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
        let state = &mut *job.state.lock();
        let Some(target) = state.targets.get_mut(minion) else { return };
        target.received = true;
        if started || !target.status.is_active() {
            self.set_status(job, minion, target, if started { Status::Running } else { Status::Queued }, None);
        }
        if let Some(activity) = activity {
            target.activity = Some(Box::new((activity, Instant::now())));
        }
        for (watchers, lines) in state.output.iter().cycle().zip(output) {
            let _ = watchers.send((minion.clone(), lines));
        }
    }

    /// A minion's last word on a job is stored.
    pub(super) fn close(&self, job: &LiveJob, minion: &MinionId) {
        let mut table = self.table.lock();
        let mut state = job.state.lock();
        if state.targets.remove(minion).is_some() {
            job.announce(&mut state, minion);
        }
        if state.targets.is_empty() {
            table.jobs.remove(&job.spec.jid);
        }
    }

    pub(super) fn forget(&self, jid: &JobId) {
        self.table.lock().jobs.remove(jid);
    }

    /// Ends the job on these minions. One that is away is told when it returns, even after a restart of the master.
    pub(super) async fn kill(&self, job: &LiveJob, minions: &[MinionId], user: &str) -> store::Result<()> {
        let jid = &job.spec.jid;
        let requests = minions.iter().map(|minion| Write::KillRequested { jid: jid.clone(), minion: minion.clone() });
        // A full disk must not keep a kill from the minions that can be reached.
        let audit = AuditEntry::now(user, "job killed", format!("{jid} on {}", count(minions.len(), "minion")));
        let stored = self.writer.write(requests.chain([Write::Audit(audit)]).collect());
        let (mut never_sent, mut waiting) = (Vec::new(), Vec::new());
        {
            let (table, mut state) = (self.table.lock(), job.state.lock());
            for minion in minions {
                let Some(target) = state.targets.get_mut(minion) else { continue };
                target.kill_requested = true;
                match table.sessions.get(minion) {
                    _ if target.status == Status::Waiting => waiting.push(minion.clone()),
                    Some(session) => session.send(&Order::Kill { jid: jid.clone() }),
                    None if target.status == Status::Offline => never_sent.push(minion.clone()),
                    None => {}
                }
            }
        }
        stored.await?;
        self.settle(job, waiting, &super::rollout::killed_before_turn()).await?;
        let standing =
            Standing { status: Status::Killed, reason: Some("killed before it was delivered".to_owned()), open: false };
        self.settle(job, never_sent, &standing).await
    }

    /// Closes every job for minions that have lost their keys, so that a later host with the same id gets none.
    pub(super) async fn abandon(&self, minions: &[MinionId]) -> store::Result<()> {
        for job in self.open_jobs() {
            let (mut sent, mut unsent) = (Vec::new(), Vec::new());
            for (minion, target) in minions.iter().filter_map(|id| Some((id, job.state.lock().targets.get(id)?.status)))
            {
                if matches!(target, Status::Offline | Status::Waiting) { &mut unsent } else { &mut sent }
                    .push(minion.clone());
            }
            for (minions, status) in [(sent, Status::Lost), (unsent, Status::Expired)] {
                let reason = Some("its key was rejected or deleted".to_owned());
                self.settle(&job, minions, &Standing { status, reason, open: false }).await?;
            }
        }
        Ok(())
    }

    /// Closes the job for minions that will never run it.
    pub(super) async fn settle(&self, job: &LiveJob, minions: Vec<MinionId>, standing: &Standing) -> store::Result<()> {
        if !minions.is_empty() {
            let write = |minion: &MinionId| Write::Standing {
                jid: job.spec.jid.clone(),
                minion: minion.clone(),
                standing: standing.clone(),
            };
            self.writer.write(minions.iter().map(write).collect()).await?;
            minions.iter().for_each(|minion| self.close(job, minion));
        }
        Ok(())
    }

    /// Marks the minions that have been away for too long as lost, and returns those whose time to live is over.
    fn check_absences(&self, job: &LiveJob) -> Vec<MinionId> {
        let (table, state) = (self.table.lock(), &mut *job.state.lock());
        let (mut lost, mut expired) = (Vec::new(), Vec::new());
        let too_late = job.age() >= self.delivery_window(job);
        for (minion, target) in &mut state.targets {
            let Some(since) = target.away_since else { continue };
            if target.status == Status::Offline && too_late {
                expired.push(minion.clone());
            } else if target.status.is_at_work() && since.elapsed() >= self.lost_after {
                let seen = table.last_seen.get(minion).map(last_seen).unwrap_or_default();
                let reason = format!("went away during the job; {seen}; its result still counts if it returns");
                self.set_status(job, minion, target, Status::Lost, Some(reason));
                lost.push(minion.clone());
            }
        }
        lost.iter().for_each(|minion| job.announce(state, minion));
        expired
    }

    pub(super) fn describe_minions(&self, accepted: Vec<MinionId>) -> Vec<MinionInfo> {
        let (table, now) = (self.table.lock(), now_us());
        let mut active: HashMap<MinionId, Vec<JobId>> = HashMap::new();
        for (jid, job) in &table.jobs {
            for (minion, _) in job.state.lock().targets.iter().filter(|(_, target)| target.status.is_at_work()) {
                active.entry(minion.clone()).or_default().push(jid.clone());
            }
        }
        let describe = |id: MinionId| {
            let session = table.sessions.get(&id);
            let sighting = session.map(|session| session.sighting(now)).or_else(|| table.last_seen.get(&id).cloned());
            MinionInfo {
                connected: session.is_some(),
                sighting,
                clone: table.clone_of(&id),
                active_jobs: active.remove(&id).unwrap_or_default(),
                last_run: None,
                convergence: None,
                id,
            }
        };
        accepted.into_iter().map(describe).collect()
    }
}

fn last_seen(sighting: &Sighting) -> String {
    let ago = Duration::from_micros((now_us() - sighting.at_us).max(0).cast_unsigned());
    format!("last seen {} ({} before)", utc_time(sighting.at_us), describe(ago))
}

pub(super) async fn watch_absences(master: Arc<Master>) {
    let dispatch = &master.dispatch;
    loop {
        tokio::time::sleep(ABSENCE_CHECK).await;
        for job in dispatch.open_jobs() {
            let expired = dispatch.check_absences(&job);
            let reason = format!(
                "did not connect within {}, so it will not get the job",
                describe(dispatch.delivery_window(&job))
            );
            // After a failure they are still open, and the next round tries again.
            let _ = dispatch
                .settle(&job, expired, &Standing { status: Status::Expired, reason: Some(reason), open: false })
                .await;
        }
    }
}

//! Which minions are connected, here or to another master.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use brine_console::utc_time;
use brine_proto::duration::{describe, micros};
use brine_proto::job::Status;
use brine_proto::wire::{Order, Reply, Upkeep};
use brine_proto::{JobId, MinionId};

use super::{Dispatch, Table};
use crate::control::MinionInfo;
use crate::daemon::orders::Session;
use crate::now_us;
use crate::store::{MemberId, Sighting, Standing, Write};

/// Time for a minion to notice that its master has restarted, and to connect.
const RETURN_PATIENCE: Duration = Duration::from_secs(5);
/// Time for all the minions of a master that has gone to find another.
const FAILOVER_PATIENCE: Duration = Duration::from_secs(10);
/// Longer than the time between a master's notes of who is connected.
const RECENTLY_SEEN: Duration = Duration::from_secs(120);
/// A clone that is refused tries again within seconds, so after this long it has gone.
const CLONE_MEMORY: Duration = Duration::from_secs(60);

pub(super) fn last_seen(sighting: &Sighting) -> String {
    let ago = Duration::from_micros((now_us() - sighting.at_us).max(0).cast_unsigned());
    format!("last seen {} ({} before)", utc_time(sighting.at_us), describe(ago))
}

impl Table {
    pub(super) fn recall(&mut self, sightings: Vec<(MinionId, Sighting)>, seats: Vec<(MemberId, MinionId)>) {
        for (member, minion) in seats {
            self.elsewhere.entry(member).or_default().insert(minion);
        }
        for (minion, sighting) in sightings {
            if now_us() - sighting.at_us < micros(RECENTLY_SEEN).cast_signed() && !self.is_present(&minion) {
                self.expected.insert(minion.clone(), Instant::now() + RETURN_PATIENCE);
            }
            self.last_seen.insert(minion, sighting);
        }
    }

    fn holders(&self, minion: &MinionId) -> impl Iterator<Item = MemberId> {
        self.elsewhere.iter().filter(|(_, minions)| minions.contains(minion)).map(|(member, _)| *member)
    }

    pub(super) fn is_present(&self, minion: &MinionId) -> bool {
        self.sessions.contains_key(minion) || self.holders(minion).next().is_some()
    }

    /// As of now, if it is connected.
    fn sighting(&self, minion: &MinionId) -> Option<Sighting> {
        let here = self.sessions.get(minion).map(|session| session.sighting(now_us()));
        let earlier = self.last_seen.get(minion);
        here.or_else(|| {
            earlier.map(|seen| Sighting {
                at_us: if self.is_present(minion) { now_us() } else { seen.at_us },
                ..seen.clone()
            })
        })
    }

    fn clone_of(&self, minion: &MinionId) -> Option<String> {
        self.clones.get(minion).filter(|(_, seen)| seen.elapsed() < CLONE_MEMORY).map(|(address, _)| address.clone())
    }

    /// Tells the open jobs whether the minion is connected anywhere.
    fn note_presence(&self, minion: &MinionId) {
        let is_present = self.is_present(minion);
        // A call does not depend on the daemon's connection.
        for job in self.jobs.values().filter(|job| !job.spec.by_minion) {
            if let Some(target) = job.state.lock().targets.get_mut(minion) {
                target.away_since = (!is_present).then(|| target.away_since.unwrap_or_else(Instant::now));
            }
        }
    }
}

impl Dispatch {
    /// Just after a master's start or end, or a rotation, a healthy minion must not be taken for offline and miss a job.
    pub(in crate::daemon) async fn await_expected(&self, minions: &[MinionId]) {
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
    pub(in crate::daemon) fn first_standings(
        &self,
        minions: &[MinionId],
        awaits_offline: bool,
    ) -> Vec<(MinionId, Standing)> {
        let table = self.table.lock();
        let standing = |minion| {
            if table.is_present(minion) {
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

    pub(in crate::daemon) fn is_connected(&self, minion: &MinionId) -> bool {
        self.table.lock().is_present(minion)
    }

    /// The other masters that have the minion.
    pub(in crate::daemon) fn holders(&self, minion: &MinionId) -> Vec<MemberId> {
        self.table.lock().holders(minion).collect()
    }

    pub(in crate::daemon) fn minions_at(&self, member: MemberId) -> usize {
        let table = self.table.lock();
        if member == self.member {
            table.sessions.len()
        } else {
            table.elsewhere.get(&member).map_or(0, std::collections::HashSet::len)
        }
    }

    /// Replaces any earlier session of the minion, which is most likely one that has not timed out yet.
    pub(in crate::daemon) fn connect(&self, minion: &MinionId, session: Session) {
        tracing::info!("{minion} connected from {}", session.connection.remote_address());
        let mut table = self.table.lock();
        self.note_seat(&mut table, minion, session.sighting(now_us()), true);
        for job in table.jobs.values() {
            let state = &mut *job.state.lock();
            if let Some(target) = state.targets.get_mut(minion) {
                target.away_since.get_or_insert_with(Instant::now);
                self.deliver(job, minion, target, &session);
            }
        }
        if table.is_cut_off {
            session.send(&Order::Upkeep(Upkeep::CutOff(true)));
        }
        table.expected.remove(minion);
        table.sessions.insert(minion.clone(), session);
    }

    /// `silence` is how long before now the minion was last heard.
    pub(in crate::daemon) fn disconnect(&self, minion: &MinionId, connection: usize, silence: Duration) {
        let mut table = self.table.lock();
        let Some(session) = table.sessions.get(minion).filter(|session| session.connection.stable_id() == connection)
        else {
            return;
        };
        tracing::info!("{minion} disconnected");
        let sighting = session.sighting(now_us() - micros(silence).cast_signed());
        self.note_seat(&mut table, minion, sighting, false);
        table.sessions.remove(minion);
        table.note_presence(minion);
    }

    fn note_seat(&self, table: &mut Table, minion: &MinionId, sighting: Sighting, taken: bool) {
        let seat = Write::Seat { minion: minion.clone(), sighting: sighting.clone(), taken };
        self.writer.write_in_background("that a minion has connected or left", vec![seat]);
        if taken || table.holders(minion).next().is_none() {
            table.last_seen.insert(minion.clone(), sighting);
        }
    }

    /// The store has a minion at a master, or no longer has.
    pub(in crate::daemon) fn seat(&self, member: MemberId, minion: &MinionId, sighting: Sighting, taken: bool) {
        let table = &mut *self.table.lock();
        let seats = if member == self.member { &mut table.seated } else { table.elsewhere.entry(member).or_default() };
        let _changed = if taken { seats.insert(minion.clone()) } else { seats.remove(minion) };
        if member == self.member {
            return;
        }
        if taken {
            table.expected.remove(minion);
        }
        if taken || !table.is_present(minion) {
            table.last_seen.insert(minion.clone(), sighting);
        }
        table.note_presence(minion);
    }

    /// A master has gone. Its minions are on their way to the others.
    pub(in crate::daemon) fn vacate(&self, member: MemberId) {
        let table = &mut *self.table.lock();
        for minion in table.elsewhere.remove(&member).unwrap_or_default() {
            if !table.is_present(&minion) {
                table.note_presence(&minion);
                table.last_seen.entry(minion.clone()).and_modify(|seen| seen.at_us = now_us());
                table.expected.insert(minion, Instant::now() + FAILOVER_PATIENCE);
            }
        }
    }

    /// The minions of which a shared store has the wrong idea whether they are here.
    pub(in crate::daemon) fn misplaced(&self) -> Vec<MinionId> {
        let Table { sessions, seated, .. } = &*self.table.lock();
        let unseated = sessions.keys().filter(|minion| !seated.contains(*minion));
        unseated.chain(seated.iter().filter(|minion| !sessions.contains_key(*minion))).cloned().collect()
    }

    /// Writes their seats again, where they are still wrong.
    pub(in crate::daemon) fn reseat(&self, minions: &[MinionId]) {
        let mut table = self.table.lock();
        for minion in minions {
            let is_here = table.sessions.contains_key(minion);
            if let Some(sighting) = table.sighting(minion).filter(|_| is_here != table.seated.contains(minion)) {
                self.note_seat(&mut table, minion, sighting, is_here);
            }
        }
    }

    /// The minions that are here and at another master too, each with that master.
    pub(in crate::daemon) fn doubles(&self) -> Vec<(MinionId, MemberId)> {
        let table = self.table.lock();
        table.sessions.keys().flat_map(|minion| table.holders(minion).map(|member| (minion.clone(), member))).collect()
    }

    pub(in crate::daemon) fn note_stale_grains(&self, minion: &MinionId) {
        self.table.lock().stale.insert(minion.clone());
    }

    /// A new session begins by comparing grains.
    pub(in crate::daemon) fn refresh_stale_grains(&self) {
        let Table { stale, sessions, expected, .. } = &mut *self.table.lock();
        for minion in stale.drain() {
            if let Some(session) = sessions.get(&minion) {
                session.connection.close(0_u8.into(), b"the database is back");
                expected.insert(minion, Instant::now() + RETURN_PATIENCE);
            }
        }
    }

    /// Tells the minions here whether this master has lost its database, so that they can look for one that has not.
    pub(in crate::daemon) fn set_cut_off(&self, is_cut_off: bool) {
        if std::mem::replace(&mut self.table.lock().is_cut_off, is_cut_off) != is_cut_off {
            self.tell_all(Upkeep::CutOff(is_cut_off));
        }
    }

    pub(in crate::daemon) fn tell_all(&self, upkeep: Upkeep) {
        let order = Order::Upkeep(upkeep);
        self.table.lock().sessions.values().for_each(|session| session.send(&order));
    }

    /// If it is connected, it is about to come back with a new key.
    pub(in crate::daemon) fn rotate_key(&self, minion: &MinionId) {
        let mut table = self.table.lock();
        if table.is_present(minion) {
            table.expected.insert(minion.clone(), Instant::now() + RETURN_PATIENCE);
        }
        if let Some(session) = table.sessions.get(minion) {
            session.send(&Order::Upkeep(Upkeep::RotateKey));
        }
    }

    /// The minion's connection here, and whether it still answers.
    pub(in crate::daemon) fn probe(
        &self,
        minion: &MinionId,
    ) -> Option<(quinn::Connection, impl Future<Output = bool> + use<>)> {
        self.table.lock().sessions.get(minion).map(|session| (session.connection.clone(), session.probe()))
    }

    pub(in crate::daemon) fn note_answer(&self, minion: MinionId) {
        let answered = &mut self.table.lock().answered;
        answered.retain(|_, at| at.elapsed() < CLONE_MEMORY);
        answered.insert(minion, Instant::now());
    }

    /// The minion's address, if it has answered another master since then.
    pub(in crate::daemon) fn answered_since(&self, minion: &MinionId, asked: Instant) -> Option<String> {
        let table = self.table.lock();
        table.answered.get(minion).filter(|at| **at >= asked)?;
        Some(table.last_seen.get(minion).map(|seen| seen.address.clone()).unwrap_or_default())
    }

    /// Returns whether that is news.
    pub(in crate::daemon) fn note_clone(&self, minion: &MinionId, address: String) -> bool {
        let mut table = self.table.lock();
        table.clones.retain(|_, (_, seen)| seen.elapsed() < CLONE_MEMORY);
        table.clones.insert(minion.clone(), (address, Instant::now())).is_none()
    }

    pub(in crate::daemon) fn clones_among(&self, minions: &[MinionId]) -> Vec<(MinionId, String)> {
        let table = self.table.lock();
        minions.iter().filter_map(|minion| table.clone_of(minion).map(|address| (minion.clone(), address))).collect()
    }

    pub(in crate::daemon) fn presence(&self, minion: &MinionId) -> Reply {
        let table = self.table.lock();
        let daemon = table.sighting(minion).filter(|_| table.is_present(minion)).map(|seen| seen.address);
        Reply::Presence { daemon, clone: table.clone_of(minion) }
    }

    /// So that "last seen" is close even after the master has crashed.
    pub(in crate::daemon) fn sightings_now(&self) -> Vec<Write> {
        let (table, now) = (self.table.lock(), now_us());
        table
            .sessions
            .iter()
            .map(|(minion, session)| Write::Seen { minion: minion.clone(), sighting: session.sighting(now) })
            .collect()
    }

    /// `names` are those of the masters of a shared store.
    pub(in crate::daemon) fn describe_minions(
        &self,
        accepted: Vec<MinionId>,
        names: &HashMap<MemberId, String>,
    ) -> Vec<MinionInfo> {
        let table = self.table.lock();
        let mut active: HashMap<MinionId, Vec<JobId>> = HashMap::new();
        for (jid, job) in &table.jobs {
            for (minion, _) in job.state.lock().targets.iter().filter(|(_, target)| target.status.is_at_work()) {
                active.entry(minion.clone()).or_default().push(jid.clone());
            }
        }
        let describe = |id: MinionId| {
            let holder = table.sessions.get(&id).map(|_| self.member).or_else(|| table.holders(&id).next());
            MinionInfo {
                connected: holder.is_some(),
                master: holder.and_then(|member| names.get(&member).cloned()),
                sighting: table.sighting(&id),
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

//! Which minions are connected, to this master or to another.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use brine_master_api::LastSeen;
use brine_proto::MinionId;
use brine_proto::duration::describe;
use brine_proto::text::utc_time;
use brine_proto::wire::{Order, Transport, Upkeep};
use brine_store::tables::cluster::ClusterWrite;
use brine_store::tables::minions::MinionWrite;
use brine_store::{InitialState, MemberId, Write};
use tokio::time::Instant;

use super::session::Session;
use crate::database::Database;

/// A minion needs about this long to notice that its connection has ended, and to connect again.
const RECONNECT_TIME: Duration = Duration::from_secs(5);
/// All the minions of a master that has gone need about this long to find another.
const FAILOVER_TIME: Duration = Duration::from_secs(10);
/// This is longer than the interval at which a master stores who is connected.
const RECENTLY_SEEN: Duration = Duration::from_secs(120);

pub(crate) struct Presence {
    database: Database,
    sessions: HashMap<MinionId, Arc<dyn Session>>,
    /// The minions that the store lists at each other master.
    elsewhere: HashMap<MemberId, HashSet<MinionId>>,
    /// The minions that a shared store lists here. They differ from `sessions` while a write is under way or has failed.
    stored_here: HashSet<MinionId>,
    /// The minions whose grains could not be stored.
    stale_grains: HashSet<MinionId>,
    last_seen: HashMap<MinionId, LastSeen>,
    /// The minions that should be back in a moment, and until when a new job waits for them.
    expected: HashMap<MinionId, Instant>,
    /// Whether this master has lost its database.
    is_cut_off: bool,
}

impl Presence {
    pub(super) fn new(database: Database, initial: &InitialState) -> Self {
        let (sessions, elsewhere, stored_here, stale_grains, last_seen, expected) = Default::default();
        let mut presence =
            Self { database, sessions, elsewhere, stored_here, stale_grains, last_seen, expected, is_cut_off: false };
        for (member, minion) in &initial.connections {
            presence.elsewhere.entry(*member).or_default().insert(minion.clone());
        }
        for (minion, seen) in initial.last_seen.iter().filter(|(_, seen)| seen.transport != Transport::Ssh) {
            if presence.database.clock().since(seen.at_us) < RECENTLY_SEEN && !presence.is_connected(minion) {
                presence.expect(minion, RECONNECT_TIME);
            }
            presence.last_seen.insert(minion.clone(), seen.clone());
        }
        presence
    }

    pub(crate) fn session(&self, minion: &MinionId) -> Option<&Arc<dyn Session>> {
        self.sessions.get(minion)
    }

    /// The other masters that the minion is connected to.
    pub(crate) fn other_masters(&self, minion: &MinionId) -> impl Iterator<Item = MemberId> {
        self.elsewhere.iter().filter(|(_, minions)| minions.contains(minion)).map(|(member, _)| *member)
    }

    /// The master that the minion is connected to, which may be this one.
    pub(crate) fn master_of(&self, minion: &MinionId) -> Option<MemberId> {
        self.sessions.get(minion).map(|_| self.database.member()).or_else(|| self.other_masters(minion).next())
    }

    pub(crate) fn is_connected(&self, minion: &MinionId) -> bool {
        self.master_of(minion).is_some()
    }

    pub(crate) fn minions_at(&self, member: MemberId) -> usize {
        if member == self.database.member() {
            self.sessions.len()
        } else {
            self.elsewhere.get(&member).map_or(0, HashSet::len)
        }
    }

    /// A minion that is connected was seen now.
    pub(crate) fn last_seen(&self, minion: &MinionId) -> Option<LastSeen> {
        let now_us = self.database.clock().now_us();
        if let Some(session) = self.sessions.get(minion) {
            return Some(session.seen_at(now_us));
        }
        let seen = self.last_seen.get(minion)?;
        Some(LastSeen { at_us: if self.is_connected(minion) { now_us } else { seen.at_us }, ..seen.clone() })
    }

    /// The address that the minion last connected from, to whichever master.
    pub(crate) fn stored_address(&self, minion: &MinionId) -> Option<String> {
        self.last_seen.get(minion).map(|seen| seen.address.clone())
    }

    /// Says when an absent minion was last seen, unless it never was.
    pub(super) fn describe_absence(&self, minion: &MinionId) -> Option<String> {
        let at_us = self.last_seen.get(minion)?.at_us;
        Some(format!("last seen {} ({} before)", utc_time(at_us), describe(self.database.clock().since(at_us))))
    }

    fn expect(&mut self, minion: &MinionId, within: Duration) {
        self.expected.insert(minion.clone(), Instant::now() + within);
    }

    pub(super) fn expects_any(&mut self, minions: &[MinionId]) -> bool {
        let now = Instant::now();
        self.expected.retain(|_, until| now < *until);
        minions.iter().any(|minion| self.expected.contains_key(minion))
    }

    /// Replaces any earlier session of the minion, which is most likely one that has not timed out yet.
    pub(super) fn add_session(&mut self, minion: &MinionId, session: Arc<dyn Session>) {
        if self.is_cut_off {
            session.send(&Order::Upkeep(Upkeep::CutOff(true)));
        }
        self.expected.remove(minion);
        self.sessions.insert(minion.clone(), session);
    }

    pub(super) fn remove_session(&mut self, minion: &MinionId) {
        self.sessions.remove(minion);
    }

    /// Tells the store, and through it the other masters, that the minion has connected here or has left.
    pub(super) fn store_connection(&mut self, minion: &MinionId, last_seen: LastSeen, is_connected: bool) {
        let write = ClusterWrite::Connection { minion: minion.clone(), last_seen: last_seen.clone(), is_connected };
        self.database.writer().write_in_background("that a minion has connected or left", vec![write.into()]);
        if is_connected || self.other_masters(minion).next().is_none() {
            self.last_seen.insert(minion.clone(), last_seen);
        }
    }

    /// The store now lists the minion at a master, or no longer does.
    pub(super) fn connection_stored(
        &mut self,
        member: MemberId,
        minion: &MinionId,
        seen: LastSeen,
        is_connected: bool,
    ) {
        let is_own = member == self.database.member();
        let listed = if is_own { &mut self.stored_here } else { self.elsewhere.entry(member).or_default() };
        let _changed = if is_connected { listed.insert(minion.clone()) } else { listed.remove(minion) };
        if is_own {
            return;
        }
        if is_connected {
            self.expected.remove(minion);
        }
        if is_connected || !self.is_connected(minion) {
            self.last_seen.insert(minion.clone(), seen);
        }
    }

    /// Returns the minions that are now connected nowhere. They are on their way to the remaining masters.
    pub(super) fn master_left(&mut self, member: MemberId) -> HashSet<MinionId> {
        let (mut minions, now_us) =
            (self.elsewhere.remove(&member).unwrap_or_default(), self.database.clock().now_us());
        minions.retain(|minion| !self.is_connected(minion));
        for minion in &minions {
            self.last_seen.entry(minion.clone()).and_modify(|seen| seen.at_us = now_us);
            self.expect(minion, FAILOVER_TIME);
        }
        minions
    }

    /// The minions that a shared store wrongly lists here, or wrongly does not.
    pub(crate) fn wrongly_stored(&self) -> Vec<MinionId> {
        let unlisted = self.sessions.keys().filter(|minion| !self.stored_here.contains(*minion));
        unlisted.chain(self.stored_here.iter().filter(|minion| !self.sessions.contains_key(*minion))).cloned().collect()
    }

    /// Stores the connections of these minions again, where the store is still wrong about them.
    pub(crate) fn correct_store(&mut self, minions: &[MinionId]) {
        for minion in minions {
            let is_here = self.sessions.contains_key(minion);
            if let Some(seen) = self.last_seen(minion).filter(|_| is_here != self.stored_here.contains(minion)) {
                self.store_connection(minion, seen, is_here);
            }
        }
    }

    /// The minions that are connected here and at another master too, each with that master.
    pub(crate) fn connected_twice(&self) -> Vec<(MinionId, MemberId)> {
        self.sessions
            .keys()
            .flat_map(|minion| self.other_masters(minion).map(|member| (minion.clone(), member)))
            .collect()
    }

    pub(crate) fn note_stale_grains(&mut self, minion: &MinionId) {
        self.stale_grains.insert(minion.clone());
    }

    /// Makes the minions with stale grains connect again, since a new session begins by comparing grains.
    pub(crate) fn refresh_stale_grains(&mut self) {
        for minion in std::mem::take(&mut self.stale_grains) {
            if let Some(session) = self.sessions.get(&minion) {
                session.close("the database is back");
                self.expect(&minion, RECONNECT_TIME);
            }
        }
    }

    /// Tells the minions here whether this master has lost its database, so that they can look for one that has not.
    pub(crate) fn set_cut_off(&mut self, is_cut_off: bool) {
        if std::mem::replace(&mut self.is_cut_off, is_cut_off) != is_cut_off {
            self.tell_all(Upkeep::CutOff(is_cut_off));
        }
    }

    pub(crate) fn tell_all(&self, upkeep: Upkeep) {
        let order = Order::Upkeep(upkeep);
        self.sessions.values().for_each(|session| session.send(&order));
    }

    /// A minion that is connected makes a new key, and comes back with it in a moment.
    pub(crate) fn order_key_rotation(&mut self, minion: &MinionId) {
        if self.is_connected(minion) {
            self.expect(minion, RECONNECT_TIME);
        }
        if let Some(session) = self.sessions.get(minion) {
            session.send(&Order::Upkeep(Upkeep::RotateKey));
        }
    }

    /// The writes that record all minions here as seen now.
    pub(super) fn seen_now(&self) -> Vec<Write> {
        let now_us = self.database.clock().now_us();
        let seen = |(minion, session): (&MinionId, &Arc<dyn Session>)| {
            MinionWrite::Seen { minion: minion.clone(), last_seen: session.seen_at(now_us) }.into()
        };
        self.sessions.iter().map(seen).collect()
    }
}

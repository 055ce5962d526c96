//! Who the other masters are, which leases each holds, and how to tell them something.

use std::collections::{HashMap, HashSet};

use brine_master_api::TreeHashes;
use brine_store::tables::cluster::{ClusterWrite, Lease};
use brine_store::{InitialState, MemberId, Notice};
use parking_lot::Mutex;

use crate::database::Database;

pub struct Cluster {
    /// The name that operators and other masters know this master by.
    name: String,
    pub(super) database: Database,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    names: HashMap<MemberId, String>,
    leases: HashMap<Lease, MemberId>,
    /// The members that have missed heartbeats and are not expelled yet.
    pub(super) silent: HashSet<MemberId>,
    pub(super) own_trees: TreeHashes,
    /// A sentence for each master whose trees have differed from this one's for longer than a deployment takes.
    pub(super) differences: Vec<String>,
}

impl Cluster {
    pub(crate) fn new(name: String, database: Database, initial: &InitialState) -> Self {
        let names = initial.members.iter().map(|member| (member.id, member.name.clone())).collect();
        let state = State { names, leases: initial.leases.iter().cloned().collect(), ..State::default() };
        Self { name, database, state: Mutex::new(state) }
    }

    pub fn own_name(&self) -> &str {
        &self.name
    }

    /// Takes the lease if no master has it, and returns whether this master holds it.
    pub(super) async fn claim(&self, lease: &Lease) -> bool {
        if self.database.is_shared()
            && self.holder(lease).is_none()
            && let Err(error) = self.database.write(ClusterWrite::Claim(lease.clone())).await
        {
            tracing::debug!("cannot take the lease `{}` yet: {error}", lease.name());
        }
        self.holds(lease)
    }

    /// This master may have been expelled without knowing it yet. The store then refuses all its writes.
    pub(super) fn holds(&self, lease: &Lease) -> bool {
        self.holder(lease).map_or(!self.database.is_shared(), |holder| holder == self.database.member())
    }

    fn holder(&self, lease: &Lease) -> Option<MemberId> {
        self.state.lock().leases.get(lease).copied()
    }

    /// Sends a notice to the other masters, if there are any.
    pub(crate) async fn tell_peers(&self, notice: impl FnOnce() -> Notice) {
        let has_peers = self.state.lock().names.len() > 1;
        // Losing a notice does no harm: it is either repeated, or its sender stops waiting for the answer.
        if has_peers
            && self.database.is_reachable()
            && let Err(error) = self.database.write(ClusterWrite::Tell(notice())).await
        {
            tracing::debug!("the other masters miss a notice: {error}");
        }
    }

    pub(crate) fn leases_of(&self, member: MemberId) -> Vec<String> {
        let state = self.state.lock();
        let held = state.leases.iter().filter(|(_, holder)| **holder == member);
        let mut names: Vec<_> = held.map(|(lease, _)| lease.name().to_owned()).collect();
        names.sort();
        names
    }

    /// This is empty unless the store is shared.
    pub(crate) fn names(&self) -> HashMap<MemberId, String> {
        self.state.lock().names.clone()
    }

    pub(crate) fn is_silent(&self, member: MemberId) -> bool {
        self.state.lock().silent.contains(&member)
    }

    pub(crate) fn differences(&self) -> Vec<String> {
        self.state.lock().differences.clone()
    }

    /// The next heartbeat shows these hashes to the other masters.
    pub(crate) fn set_own_trees(&self, trees: TreeHashes) {
        self.state.lock().own_trees = trees;
    }

    pub(crate) fn claimed(&self, lease: Lease, member: MemberId) {
        self.state.lock().leases.insert(lease, member);
    }

    pub(crate) fn resigned(&self, lease: &Lease) {
        self.state.lock().leases.remove(lease);
    }

    pub(crate) fn joined(&self, member: MemberId, name: String) {
        tracing::info!("the master {name} has joined");
        self.state.lock().names.insert(member, name);
    }

    pub(crate) fn left(&self, member: MemberId, by_itself: bool) {
        let mut state = self.state.lock();
        state.leases.retain(|_, holder| *holder != member);
        match state.names.remove(&member).filter(|_| member != self.database.member()) {
            Some(name) if by_itself => tracing::info!("the master {name} has stopped"),
            Some(name) => tracing::warn!("the master {name} has gone silent; the others take over its work"),
            None => {}
        }
    }
}

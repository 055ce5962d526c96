//! The masters that share a store, and which of them does what. With a store of its own, a master does everything.

mod heartbeat;
mod seats;
mod trees;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

pub(super) use self::seats::answer_probe;
pub(super) use self::trees::read_trees;
use super::Master;
use crate::store::{Duty, MemberId, Store, Trees, World, Write, Writer};

pub(super) struct Cluster {
    /// `None` unless the store is shared.
    member: Option<MemberId>,
    writer: Arc<Writer>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    names: HashMap<MemberId, String>,
    duties: HashMap<Duty, MemberId>,
    /// Those that have missed heartbeats, and are not expelled yet.
    silent: HashSet<MemberId>,
    own_trees: Trees,
    /// How other masters' trees have differed from this one's for longer than a deployment takes.
    differences: Vec<String>,
}

/// Begins the work of a member.
pub(super) fn start(master: &Arc<Master>) -> std::io::Result<()> {
    if master.store.is_shared() {
        let beating = master.clone();
        std::thread::Builder::new().name("heartbeat".to_owned()).spawn(move || heartbeat::run(&beating))?;
        tokio::spawn(seats::keep_true(master.clone()));
        tokio::spawn(trees::keep_fresh(master.clone()));
    }
    Ok(())
}

impl Cluster {
    pub(super) fn new(store: &Store, writer: Arc<Writer>, world: &World) -> Self {
        let names = world.members.iter().map(|member| (member.id, member.name.clone())).collect();
        let state = State { names, duties: world.duties.iter().cloned().collect(), ..State::default() };
        Self { member: store.is_shared().then(|| store.member()), writer, state: Mutex::new(state) }
    }

    /// Whether the duty is this master's, which takes it if it is nobody's. It may have been expelled since, but
    /// then nothing that it writes is stored.
    pub(super) async fn claim(&self, duty: &Duty) -> bool {
        if self.member.is_some()
            && self.holder(duty).is_none()
            && let Err(error) = self.writer.write(vec![Write::Claim(duty.clone())]).await
        {
            tracing::debug!("cannot take up the duty `{}` yet: {error}", duty.name());
        }
        self.holds(duty)
    }

    pub(super) fn holds(&self, duty: &Duty) -> bool {
        self.holder(duty) == self.member
    }

    fn holder(&self, duty: &Duty) -> Option<MemberId> {
        self.state.lock().duties.get(duty).copied()
    }

    pub(super) fn duties_of(&self, member: MemberId) -> Vec<String> {
        let state = self.state.lock();
        let held = state.duties.iter().filter(|(_, holder)| **holder == member);
        let mut names: Vec<_> = held.map(|(duty, _)| duty.name().to_owned()).collect();
        names.sort();
        names
    }

    pub(super) fn names(&self) -> HashMap<MemberId, String> {
        self.state.lock().names.clone()
    }

    pub(super) fn has_peers(&self) -> bool {
        self.state.lock().names.len() > 1
    }

    pub(super) fn is_silent(&self, member: MemberId) -> bool {
        self.state.lock().silent.contains(&member)
    }

    pub(super) fn differences(&self) -> Vec<String> {
        self.state.lock().differences.clone()
    }

    pub(super) fn claimed(&self, duty: Duty, member: MemberId) {
        self.state.lock().duties.insert(duty, member);
    }

    pub(super) fn resigned(&self, duty: &Duty) {
        self.state.lock().duties.remove(duty);
    }

    pub(super) fn joined(&self, member: MemberId, name: String) {
        tracing::info!("the master {name} has joined");
        self.state.lock().names.insert(member, name);
    }

    pub(super) fn left(&self, member: MemberId, by_itself: bool) {
        let mut state = self.state.lock();
        state.duties.retain(|_, holder| *holder != member);
        match state.names.remove(&member).filter(|_| Some(member) != self.member) {
            Some(name) if by_itself => tracing::info!("the master {name} has stopped"),
            Some(name) => tracing::warn!("the master {name} has gone silent; the others take over its work"),
            None => {}
        }
    }
}

//! Keeps each minion connected to one master, and refuses a second host that has its key.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use brine_proto::MinionId;
use brine_store::Notice;
use brine_store::tables::audit::AuditWrite;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::cluster::Cluster;
use crate::database::Database;
use crate::dispatch::{Dispatch, Session};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Another master needs this long to hear of a probe, make it, and answer.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const ANSWER_POLL: Duration = Duration::from_millis(50);
/// A clone that is refused tries again within seconds, so after this long it has gone.
const CLONE_MEMORY: Duration = Duration::from_secs(60);

pub(crate) struct Clones {
    database: Database,
    cluster: Arc<Cluster>,
    dispatch: Arc<Dispatch>,
    /// Where a second host with a minion's key was last seen, and when.
    seen: Mutex<HashMap<MinionId, (String, Instant)>>,
    /// When another master last said that a minion still answers there.
    answered: Mutex<HashMap<MinionId, Instant>>,
}

/// What a probe of a minion's session here found.
struct Probed {
    /// This is weak, so that a session which is replaced meanwhile still ends.
    session: Weak<dyn Session>,
    address: String,
    has_answered: bool,
}

impl Probed {
    fn close(&self) {
        self.session.upgrade().iter().for_each(|session| session.close("another connection has the same id and key"));
    }
}

impl Clones {
    pub(crate) fn new(database: Database, cluster: Arc<Cluster>, dispatch: Arc<Dispatch>) -> Self {
        Self { database, cluster, dispatch, seen: Mutex::default(), answered: Mutex::default() }
    }

    /// The address of a second host that has tried the minion's key recently.
    pub(crate) fn clone_of(&self, minion: &MinionId) -> Option<String> {
        self.seen.lock().get(minion).filter(|(_, at)| at.elapsed() < CLONE_MEMORY).map(|(address, _)| address.clone())
    }

    /// Returns whether this is the first sign of that clone.
    pub(crate) fn note_clone(&self, minion: &MinionId, address: String) -> bool {
        let mut seen = self.seen.lock();
        seen.retain(|_, (_, at)| at.elapsed() < CLONE_MEMORY);
        seen.insert(minion.clone(), (address, Instant::now())).is_none()
    }

    pub(crate) fn note_answer(&self, minion: MinionId) {
        let mut answered = self.answered.lock();
        answered.retain(|_, at| at.elapsed() < CLONE_MEMORY);
        answered.insert(minion, Instant::now());
    }

    /// An earlier session of a minion that connects has usually just not timed out yet. If that session still
    /// answers, there are two hosts, and the new one is refused.
    pub(super) async fn refuse_clone(&self, id: &MinionId, newcomer: &str) -> Result<(), String> {
        let here = self.probe_here(id).await.filter(|probed| probed.has_answered).map(|probed| probed.address);
        let Some(holder) = (if here.is_some() { here } else { self.probe_elsewhere(id).await }) else { return Ok(()) };
        let is_news = self.note_clone(id, newcomer.to_owned());
        self.cluster.tell_peers(|| Notice::Cloned { minion: id.clone(), address: newcomer.to_owned() }).await;
        if is_news {
            let finding = format!("{id} is connected from {holder}, and a second host at {newcomer} has its key");
            tracing::warn!("{finding}; that one is refused");
            let entry = AuditWrite::record(&format!("minion:{id}"), "key cloned", finding);
            self.database.writer().write_until_stored("an audit entry", move || vec![entry.clone().into()]);
        }
        Err(format!(
            "duplicate id: the host at {holder} is connected as {id} with this very key; if this host is a copy, \
             delete data_dir/pki/minion.key and give it an id of its own"
        ))
    }

    /// This is `None` if the minion has no session here.
    async fn probe_here(&self, minion: &MinionId) -> Option<Probed> {
        let (session, address, answer) = {
            let presence = self.dispatch.presence();
            let session = presence.session(minion)?;
            (Arc::downgrade(session), session.address(), session.probe())
        };
        Some(Probed { session, address, has_answered: answer.await })
    }

    /// Returns the minion's address, if it is connected to another master and still answers there.
    async fn probe_elsewhere(&self, minion: &MinionId) -> Option<String> {
        let is_elsewhere = || {
            let masters: Vec<_> = self.dispatch.presence().other_masters(minion).collect();
            self.database.is_reachable() && masters.into_iter().any(|master| !self.cluster.is_silent(master))
        };
        let asked = Instant::now();
        let answer = async {
            if is_elsewhere() {
                self.cluster.tell_peers(|| Notice::Probe(minion.clone())).await;
            }
            while is_elsewhere() {
                if self.answered.lock().get(minion).is_some_and(|at| *at >= asked) {
                    return Some(self.dispatch.presence().stored_address(minion).unwrap_or_default());
                }
                sleep(ANSWER_POLL).await;
            }
            None
        };
        tokio::time::timeout(PROBE_TIMEOUT, answer).await.ok().flatten()
    }

    /// Another master has a new connection with this minion's key, and asks whether the one here still answers.
    pub(crate) async fn answer_probe(self: Arc<Self>, minion: MinionId) {
        match self.probe_here(&minion).await {
            Some(probed) if probed.has_answered => self.cluster.tell_peers(|| Notice::Answered(minion)).await,
            Some(probed) => probed.close(),
            None => {}
        }
    }

    /// Keeps a shared store right about who is connected here. Writes fail during an outage, and two hosts with one
    /// key may reach two masters at the same moment.
    pub(crate) async fn reconcile_connections(self: Arc<Self>) {
        let mut connected_twice = HashSet::new();
        loop {
            sleep(CHECK_INTERVAL).await;
            let wrongly_stored = self.dispatch.presence().wrongly_stored();
            if !self.database.is_reachable() || self.database.catch_up().await.is_err() {
                connected_twice.clear();
                continue;
            }
            let mut now = {
                let mut presence = self.dispatch.presence();
                presence.correct_store(&wrongly_stored);
                presence.refresh_stale_grains();
                presence.connected_twice()
            };
            now.retain(|(_, other)| !self.cluster.is_silent(*other));
            let before = std::mem::replace(&mut connected_twice, now.into_iter().collect());
            for (minion, other) in connected_twice.intersection(&before).cloned() {
                tokio::spawn(self.clone().keep_one_session(minion, self.database.member() > other));
            }
        }
    }

    /// Both masters run this. If both sessions answer, one master yields, and its host is then refused as a clone.
    async fn keep_one_session(self: Arc<Self>, minion: MinionId, yields: bool) {
        let Some(probed) = self.probe_here(&minion).await else { return };
        if !probed.has_answered || (yields && self.probe_elsewhere(&minion).await.is_some()) {
            probed.close();
        }
    }
}

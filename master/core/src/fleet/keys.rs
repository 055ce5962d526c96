//! The minions' keys. Each session watches its own key, so a change takes effect at once.

use std::collections::BTreeMap;

use brine_master_api::{KeyInfo, Refusal};
use brine_pki::{KeyState, PublicKey, judge_new_key};
use brine_proto::text::one_line;
use brine_proto::{MinionId, glob};
use brine_store::tables::audit::AuditWrite;
use brine_store::tables::feed::{FeedEvent, FeedWrite};
use brine_store::tables::trust::{StoredKey, TrustWrite};
use brine_store::{Fault, Write};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::database::Database;

const MAX_KEYS_PER_ID: usize = 5;
/// A minion has one connection for its daemon, and one for each `minion call` under way.
const MAX_CONNECTIONS_PER_KEY: usize = 32;
/// A change is tried again only when someone else has changed the same id meanwhile.
pub(super) const TRIES: usize = 4;

/// A connection's view of its key's state. It closes when the key is deleted.
pub type KeyWatch = watch::Receiver<KeyState>;

/// A state of `None` deletes the key.
pub(super) type KeyChange = (MinionId, PublicKey, Option<KeyState>);

struct Entry {
    key: PublicKey,
    state: watch::Sender<KeyState>,
    since_us: i64,
    rotation_due: bool,
}

impl Entry {
    fn state(&self) -> KeyState {
        *self.state.borrow()
    }

    fn watch(&self) -> Result<KeyWatch, String> {
        if self.state.receiver_count() >= MAX_CONNECTIONS_PER_KEY {
            return Err(format!("this key already has {MAX_CONNECTIONS_PER_KEY} connections"));
        }
        Ok(self.state.subscribe())
    }
}

#[derive(Default)]
struct Table {
    by_id: BTreeMap<MinionId, Vec<Entry>>,
    /// How many keys no operator has decided on.
    undecided: usize,
    /// How many more such keys are on their way into the store.
    offered: usize,
}

fn is_undecided(state: KeyState) -> bool {
    matches!(state, KeyState::Pending | KeyState::Denied)
}

impl Table {
    fn of(&self, id: &MinionId) -> &[Entry] {
        self.by_id.get(id).map_or(&[], Vec::as_slice)
    }

    fn find(&self, id: &MinionId, key: PublicKey) -> Option<&Entry> {
        self.of(id).iter().find(|entry| entry.key == key)
    }

    fn states(&self, id: &MinionId) -> Vec<(PublicKey, KeyState)> {
        self.of(id).iter().map(|entry| (entry.key, entry.state())).collect()
    }

    fn entries(&self) -> impl Iterator<Item = (&MinionId, &Entry)> {
        self.by_id.iter().flat_map(|(id, entries)| entries.iter().map(move |entry| (id, entry)))
    }

    fn set(&mut self, id: &MinionId, key: PublicKey, state: Option<KeyState>, since_us: i64) {
        self.undecided += usize::from(state.is_some_and(is_undecided));
        self.undecided -= usize::from(self.find(id, key).is_some_and(|entry| is_undecided(entry.state())));
        let entries = self.by_id.entry(id.clone()).or_insert_with(|| Vec::with_capacity(1));
        match (entries.iter_mut().find(|entry| entry.key == key), state) {
            (Some(entry), Some(state)) => {
                entry.since_us = since_us;
                entry.state.send_replace(state);
            }
            (None, Some(state)) => {
                entries.push(Entry { key, state: watch::Sender::new(state), since_us, rotation_due: false });
            }
            (_, None) => entries.retain(|entry| entry.key != key),
        }
        if entries.is_empty() {
            self.by_id.remove(id);
        }
    }

    fn mark_for_rotation(&mut self, id: &MinionId) {
        let entries = self.by_id.get_mut(id).into_iter().flatten();
        entries.filter(|entry| !is_undecided(entry.state())).for_each(|entry| entry.rotation_due = true);
    }
}

/// A change without a `user` is a stranger's offer or its expiry. It is not audited, since anyone could fill the log
/// with those.
pub(super) fn writes_for((minion, key, state): KeyChange, user: Option<&str>) -> impl Iterator<Item = Write> + use<> {
    let fingerprint = key.fingerprint().to_string();
    let action = format!("key {}", state.map_or("deleted", KeyState::name));
    let audit = user.map(|user| AuditWrite::record(user, &action, format!("{minion} {fingerprint}")).into());
    let event = FeedEvent::KeyChanged { fingerprint, state, user: user.map(str::to_owned) };
    let change = TrustWrite::Key { minion: minion.clone(), key, state };
    [change.into(), FeedWrite::Append { minion, event }.into()].into_iter().chain(audit)
}

pub(super) fn log_changes(changes: Vec<KeyChange>, user: Option<&str>) {
    for (id, key, state) in changes {
        let (done, user) = (state.map_or("deleted", KeyState::name), user.unwrap_or("expiry"));
        tracing::info!("the key {} of {id} was {done} by {user}", key.fingerprint());
    }
}

/// The condition that these are still all the keys of the id.
pub(super) fn expect_keys(minion: &MinionId, keys: Vec<(PublicKey, KeyState)>) -> Write {
    TrustWrite::ExpectKeys { minion: minion.clone(), keys }.into()
}

pub struct Keys {
    table: Mutex<Table>,
    database: Database,
}

impl Keys {
    pub(crate) fn new(stored: &[StoredKey], database: Database) -> Self {
        let mut table = Table::default();
        for StoredKey { minion, key, state, since_us, rotation_due } in stored {
            table.set(minion, *key, Some(*state), *since_us);
            if *rotation_due {
                table.mark_for_rotation(minion);
            }
        }
        Self { table: Mutex::new(table), database }
    }

    /// The store has changed a key.
    pub(crate) fn changed(&self, id: &MinionId, key: PublicKey, state: Option<KeyState>, at_us: i64) {
        self.table.lock().set(id, key, state, at_us);
    }

    pub(crate) fn mark_for_rotation(&self, id: &MinionId) {
        self.table.lock().mark_for_rotation(id);
    }

    /// Records the key if it is new. Anyone who can reach the port can offer keys, so `max_undecided` limits them.
    pub(crate) async fn offer(
        &self,
        id: &MinionId,
        key: PublicKey,
        auto_accept: bool,
        max_undecided: usize,
    ) -> Result<KeyWatch, String> {
        for _ in 0..TRIES {
            let (state, keys) = {
                let mut table = self.table.lock();
                if let Some(known) = table.find(id, key) {
                    return known.watch();
                }
                let state = judge_new_key(table.of(id).iter().map(Entry::state), auto_accept);
                let is_full = table.undecided + table.offered >= max_undecided || table.of(id).len() >= MAX_KEYS_PER_ID;
                if is_undecided(state) && is_full {
                    return Err("too many keys are waiting for an operator; a join token still gets in".to_owned());
                }
                table.offered += usize::from(is_undecided(state));
                (state, table.states(id))
            };
            let user = (state == KeyState::Accepted).then_some("auto_accept");
            let writes = writes_for((id.clone(), key, Some(state)), user).chain([expect_keys(id, keys)]);
            let stored = self.database.write_all(writes.collect()).await;
            self.table.lock().offered -= usize::from(is_undecided(state));
            match stored {
                Ok(_) => tracing::info!("{id} offered the key {}, which is {}", key.fingerprint(), state.name()),
                Err(error) if error.fault == Fault::Conflict => {}
                Err(_) => break,
            }
        }
        Err("the master could not store the key".to_owned())
    }

    /// The keys are sorted by id.
    pub(super) fn list(&self) -> Vec<KeyInfo> {
        let describe =
            |(id, entry): (&MinionId, &Entry)| KeyInfo { id: id.clone(), key: entry.key.0, state: entry.state() };
        self.table.lock().entries().map(describe).collect()
    }

    pub(crate) fn has_accepted_key(&self, id: &MinionId) -> bool {
        self.table.lock().of(id).iter().any(|entry| entry.state() == KeyState::Accepted)
    }

    /// The ids that have an accepted key, sorted.
    pub fn accepted(&self) -> Vec<MinionId> {
        let table = self.table.lock();
        table.entries().filter(|(_, entry)| entry.state() == KeyState::Accepted).map(|(id, _)| id.clone()).collect()
    }

    /// The accepted ids, and those of the hosts that SSH has reached, sorted.
    pub(crate) async fn with_ssh_hosts(&self) -> brine_store::Result<Vec<MinionId>> {
        let mut known = self.database.read(brine_store::Store::ssh_hosts).await?;
        known.extend(self.accepted());
        known.sort();
        known.dedup();
        Ok(known)
    }

    /// The accepted ids that match a glob, of which there is at least one.
    pub(super) fn accepted_matching(&self, pattern: &str) -> Result<Vec<MinionId>, Refusal> {
        let mut minions = self.accepted();
        minions.retain(|minion| glob::matches(pattern, minion.as_str()));
        if minions.is_empty() {
            return Err(Refusal::invalid(format!("no accepted key matches `{}`", one_line(pattern, 200))));
        }
        Ok(minions)
    }

    /// The accepted key of a minion that has been asked to replace it.
    pub(super) fn due_for_rotation(&self, id: &MinionId) -> Option<PublicKey> {
        let is_due = |entry: &&Entry| entry.rotation_due && entry.state() == KeyState::Accepted;
        self.table.lock().of(id).iter().find(is_due).map(|entry| entry.key)
    }

    pub(super) fn keys_of(&self, id: &MinionId) -> Vec<(PublicKey, KeyState)> {
        self.table.lock().states(id)
    }

    /// Stores the changes together with `writes`, which should [expect](expect_keys) the keys that were decided on.
    pub(super) async fn change(
        &self,
        changes: Vec<KeyChange>,
        user: Option<&str>,
        mut writes: Vec<Write>,
    ) -> brine_store::Result<()> {
        writes.extend(changes.iter().flat_map(|change| writes_for(change.clone(), user)));
        self.database.write_all(writes).await?;
        log_changes(changes, user);
        Ok(())
    }

    /// Deletes the pending and denied keys from before a time, unless a minion is still waiting with one.
    pub async fn expire(&self, before_us: i64) -> brine_store::Result<()> {
        let (mut changes, mut expected) = (Vec::new(), Vec::new());
        {
            let table = self.table.lock();
            let is_stale = |entry: &Entry| {
                entry.since_us < before_us && is_undecided(entry.state()) && entry.state.receiver_count() == 0
            };
            for (id, entry) in table.entries().take_while(|_| table.undecided > 0).filter(|(_, entry)| is_stale(entry))
            {
                changes.push((id.clone(), entry.key, None));
                expected.push(expect_keys(id, table.states(id)));
            }
        }
        if changes.is_empty() { Ok(()) } else { self.change(changes, None, expected).await }
    }
}

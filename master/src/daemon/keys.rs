//! The minions' keys. Each session watches its own, so a change takes effect at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use brine_pki::{KeyState, PublicKey, judge_new_key};
use brine_proto::MinionId;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::allowance::Allowance;
use crate::control::{KeyInfo, Refusal};
use crate::store::{self, AuditEntry, Fault, Happening, StoredKey, Write, Writer};

const MAX_KEYS_PER_ID: usize = 5;
/// The daemon's, and one for each `minion call` under way.
const MAX_CONNECTIONS_PER_KEY: usize = 32;
/// Each try after the first follows a change that someone else made to the same id.
pub(super) const TRIES: usize = 4;

struct Entry {
    key: PublicKey,
    state: watch::Sender<KeyState>,
    since_us: i64,
    rotation_due: bool,
    allowance: Arc<Allowance>,
}

impl Entry {
    fn state(&self) -> KeyState {
        *self.state.borrow()
    }

    fn pass(&self) -> Result<Pass, String> {
        if self.state.receiver_count() >= MAX_CONNECTIONS_PER_KEY {
            return Err(format!("this key already has {MAX_CONNECTIONS_PER_KEY} connections"));
        }
        Ok(Pass { state: self.state.subscribe(), allowance: self.allowance.clone() })
    }
}

/// What a connection holds of its key.
pub(super) struct Pass {
    /// Closes when the key is deleted.
    pub(super) state: watch::Receiver<KeyState>,
    pub(super) allowance: Arc<Allowance>,
}

#[derive(Default)]
struct Table {
    by_id: BTreeMap<MinionId, Vec<Entry>>,
    unjudged: usize,
    /// Unjudged keys on their way into the store.
    offered: usize,
}

fn is_unjudged(state: KeyState) -> bool {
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
        self.unjudged += usize::from(state.is_some_and(is_unjudged));
        self.unjudged -= usize::from(self.find(id, key).is_some_and(|entry| is_unjudged(entry.state())));
        let entries = self.by_id.entry(id.clone()).or_insert_with(|| Vec::with_capacity(1));
        match (entries.iter_mut().find(|entry| entry.key == key), state) {
            (Some(entry), Some(state)) => {
                entry.since_us = since_us;
                entry.state.send_replace(state);
            }
            (None, Some(state)) => {
                let state = watch::Sender::new(state);
                entries.push(Entry { key, state, since_us, rotation_due: false, allowance: Arc::default() });
            }
            (_, None) => entries.retain(|entry| entry.key != key),
        }
        if entries.is_empty() {
            self.by_id.remove(id);
        }
    }

    fn mark_for_rotation(&mut self, id: &MinionId) {
        let entries = self.by_id.get_mut(id).into_iter().flatten();
        entries.filter(|entry| !is_unjudged(entry.state())).for_each(|entry| entry.rotation_due = true);
    }
}

/// `None` deletes the key.
pub(super) type Change = (MinionId, PublicKey, Option<KeyState>);

/// Without a `user`, it is a stranger's offer or its expiry, which anyone could fill the audit log with.
fn record((minion, key, state): Change, user: Option<&str>) -> impl Iterator<Item = Write> + use<> {
    let fingerprint = key.fingerprint().to_string();
    let action = format!("key {}", state.map_or("deleted", KeyState::name));
    let audit = user.map(|user| Write::Audit(AuditEntry::now(user, &action, format!("{minion} {fingerprint}"))));
    let happening = Happening::KeyChanged { fingerprint, state, user: user.map(str::to_owned) };
    [Write::Key { minion: minion.clone(), key, state }, Write::Announce { minion, happening }].into_iter().chain(audit)
}

pub(super) struct Keys {
    table: Mutex<Table>,
    writer: Arc<Writer>,
}

impl Keys {
    pub(super) fn new(stored: Vec<StoredKey>, writer: Arc<Writer>) -> Self {
        let mut table = Table::default();
        for StoredKey { minion, key, state, since_us, rotation_due } in stored {
            table.set(&minion, key, Some(state), since_us);
            if rotation_due {
                table.mark_for_rotation(&minion);
            }
        }
        Self { table: Mutex::new(table), writer }
    }

    /// The store has changed a key.
    pub(super) fn changed(&self, id: &MinionId, key: PublicKey, state: Option<KeyState>, at_us: i64) {
        self.table.lock().set(id, key, state, at_us);
    }

    pub(super) fn mark_for_rotation(&self, id: &MinionId) {
        self.table.lock().mark_for_rotation(id);
    }

    /// Records the key if it is new. Anyone who can reach the port can do this, hence `max_unjudged`.
    pub(super) async fn offer(
        &self,
        id: &MinionId,
        key: PublicKey,
        auto_accept: bool,
        max_unjudged: usize,
    ) -> Result<Pass, String> {
        for _ in 0..TRIES {
            let (state, keys) = {
                let mut table = self.table.lock();
                if let Some(known) = table.find(id, key) {
                    return known.pass();
                }
                let state = judge_new_key(table.of(id).iter().map(Entry::state), auto_accept);
                let is_full = table.unjudged + table.offered >= max_unjudged || table.of(id).len() >= MAX_KEYS_PER_ID;
                if is_unjudged(state) && is_full {
                    return Err("too many keys are waiting for an operator; a join token still gets in".to_owned());
                }
                table.offered += usize::from(is_unjudged(state));
                (state, table.states(id))
            };
            let user = (state == KeyState::Accepted).then_some("auto_accept");
            let writes =
                record((id.clone(), key, Some(state)), user).chain([Write::ExpectKeys { minion: id.clone(), keys }]);
            let stored = self.writer.write(writes.collect()).await;
            self.table.lock().offered -= usize::from(is_unjudged(state));
            match stored {
                Ok(_) => tracing::info!("{id} offered the key {}, which is {}", key.fingerprint(), state.name()),
                Err(error) if error.fault == Fault::Conflict => {}
                Err(_) => break,
            }
        }
        Err("the master could not store the key".to_owned())
    }

    pub(super) fn list(&self) -> Vec<KeyInfo> {
        let describe =
            |(id, entry): (&MinionId, &Entry)| KeyInfo { id: id.clone(), key: entry.key.0, state: entry.state() };
        self.table.lock().entries().map(describe).collect()
    }

    pub(super) fn has_accepted_key(&self, id: &MinionId) -> bool {
        self.table.lock().of(id).iter().any(|entry| entry.state() == KeyState::Accepted)
    }

    pub(super) fn accepted(&self) -> Vec<MinionId> {
        let table = self.table.lock();
        table.entries().filter(|(_, entry)| entry.state() == KeyState::Accepted).map(|(id, _)| id.clone()).collect()
    }

    /// The accepted key of a minion that has been asked to replace it.
    pub(super) fn due_for_rotation(&self, id: &MinionId) -> Option<PublicKey> {
        let is_due = |entry: &&Entry| entry.rotation_due && entry.state() == KeyState::Accepted;
        self.table.lock().of(id).iter().find(is_due).map(|entry| entry.key)
    }

    pub(super) fn is_accepted(&self, id: &MinionId, key: PublicKey) -> bool {
        self.table.lock().find(id, key).is_some_and(|entry| entry.state() == KeyState::Accepted)
    }

    pub(super) fn keys_of(&self, id: &MinionId) -> Vec<(PublicKey, KeyState)> {
        self.table.lock().states(id)
    }

    /// Stores the changes in one transaction with `writes`, which should expect the keys that they were decided on.
    pub(super) async fn change(
        &self,
        changes: Vec<Change>,
        user: Option<&str>,
        mut writes: Vec<Write>,
    ) -> store::Result<()> {
        writes.extend(changes.iter().flat_map(|change| record(change.clone(), user)));
        self.writer.write(writes).await?;
        for (id, key, state) in changes {
            let (done, user) = (state.map_or("deleted", KeyState::name), user.unwrap_or("expiry"));
            tracing::info!("the key {} of {id} was {done} by {user}", key.fingerprint());
        }
        Ok(())
    }

    /// Changes the keys that the operator was shown, provided that they are still as shown.
    pub(super) async fn set(&self, keys: &[KeyInfo], state: Option<KeyState>, user: &str) -> Result<(), Refusal> {
        let (mut changes, mut writes) = (Vec::new(), Vec::new());
        for shown in keys {
            let (minion, key) = (shown.id.clone(), PublicKey(shown.key));
            if shown.state == KeyState::Denied && state.is_some() {
                return Err(Refusal::usage(format!("a denied key of {minion} can only be deleted")));
            }
            let mut expected = self.keys_of(&minion);
            expected.retain(|(other, _)| *other != key);
            expected.push((key, shown.state));
            writes.push(Write::ExpectKeys { minion: minion.clone(), keys: expected });
            if state.is_none() && shown.state != KeyState::Denied {
                writes.push(Write::Forget { minion: minion.clone() });
            }
            changes.push((minion, key, state));
        }
        Ok(self.change(changes, Some(user), writes).await?)
    }

    /// Each of these minions is told to make a new key, now or when it is next connected.
    pub(super) async fn ask_for_rotation(&self, ids: &[MinionId], user: &str) -> store::Result<()> {
        let writes = ids.iter().flat_map(|id| {
            [Write::RotationDue { minion: id.clone() }, Write::Audit(AuditEntry::now(user, "key rotation asked", id))]
        });
        self.writer.write(writes.collect()).await.map(drop)
    }

    /// Forgets the pending and denied keys from before a time that no minion is waiting with.
    pub(super) async fn expire(&self, before_us: i64) -> store::Result<()> {
        let (mut changes, mut expected) = (Vec::new(), Vec::new());
        {
            let table = self.table.lock();
            let is_stale = |entry: &Entry| {
                entry.since_us < before_us && is_unjudged(entry.state()) && entry.state.receiver_count() == 0
            };
            for (id, entry) in table.entries().take_while(|_| table.unjudged > 0).filter(|(_, entry)| is_stale(entry)) {
                changes.push((id.clone(), entry.key, None));
                expected.push(Write::ExpectKeys { minion: id.clone(), keys: table.states(id) });
            }
        }
        if changes.is_empty() { Ok(()) } else { self.change(changes, None, expected).await }
    }
}

//! The minions' keys. Each session watches its own, so a change takes effect at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use brine_pki::{KeyState, PublicKey, judge_new_key};
use brine_proto::MinionId;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::control::{Ground, KeyInfo, Refusal};
use crate::store::{Happening, Write, Writer};

/// Anyone who can reach the port can offer a key, so those that no operator has judged are limited.
const MAX_UNJUDGED_KEYS: usize = 20_000;
const MAX_KEYS_PER_ID: usize = 5;

#[derive(Default)]
struct Table {
    by_id: BTreeMap<MinionId, Vec<(PublicKey, watch::Sender<KeyState>)>>,
    unjudged: usize,
}

fn is_unjudged(state: KeyState) -> bool {
    matches!(state, KeyState::Pending | KeyState::Denied)
}

fn change(minion: &MinionId, key: PublicKey, state: Option<KeyState>, user: Option<&str>) -> [Write; 2] {
    let happening =
        Happening::KeyChanged { fingerprint: key.fingerprint().to_string(), state, user: user.map(str::to_owned) };
    [Write::Key { minion: minion.clone(), key, state }, Write::Announce { minion: minion.clone(), happening }]
}

impl Table {
    fn of(&self, id: &MinionId) -> &[(PublicKey, watch::Sender<KeyState>)] {
        self.by_id.get(id).map_or(&[], Vec::as_slice)
    }

    fn find(&self, id: &MinionId, key: PublicKey) -> Option<&watch::Sender<KeyState>> {
        self.of(id).iter().find(|(known, _)| *known == key).map(|(_, state)| state)
    }

    fn set(&mut self, id: &MinionId, key: PublicKey, state: Option<KeyState>) {
        let before = self.find(id, key).map(|known| *known.borrow());
        self.unjudged += usize::from(state.is_some_and(is_unjudged));
        self.unjudged -= usize::from(before.is_some_and(is_unjudged));
        match (self.find(id, key), state) {
            (Some(known), Some(state)) => drop(known.send_replace(state)),
            (None, Some(state)) => self.by_id.entry(id.clone()).or_default().push((key, watch::Sender::new(state))),
            (_, None) => {
                self.by_id.entry(id.clone()).or_default().retain(|(known, _)| *known != key);
                if self.of(id).is_empty() {
                    self.by_id.remove(id);
                }
            }
        }
    }
}

pub(super) struct Keys {
    table: Mutex<Table>,
    writer: Arc<Writer>,
    /// Held by an operator's change from its check to its effect.
    changing: tokio::sync::Mutex<()>,
}

impl Keys {
    pub(super) fn new(stored: Vec<(MinionId, PublicKey, KeyState)>, writer: Arc<Writer>) -> Self {
        let mut table = Table::default();
        for (id, key, state) in stored {
            table.set(&id, key, Some(state));
        }
        Self { table: Mutex::new(table), writer, changing: tokio::sync::Mutex::default() }
    }

    /// The state of a key, which is recorded if it is new. The receiver closes when the key is deleted.
    pub(super) async fn offer(
        &self,
        id: &MinionId,
        key: PublicKey,
        auto_accept: bool,
    ) -> Result<watch::Receiver<KeyState>, String> {
        let (state, stored) = {
            let mut table = self.table.lock();
            if let Some(known) = table.find(id, key) {
                return Ok(known.subscribe());
            }
            let state = judge_new_key(table.of(id).iter().map(|(_, state)| *state.borrow()), auto_accept);
            if is_unjudged(state) && (table.unjudged >= MAX_UNJUDGED_KEYS || table.of(id).len() >= MAX_KEYS_PER_ID) {
                return Err("too many keys are waiting for an operator".to_owned());
            }
            table.set(id, key, Some(state));
            (state, self.writer.write(change(id, key, Some(state), None).into()))
        };
        if stored.await.is_err() {
            self.table.lock().set(id, key, None);
        } else {
            tracing::info!("{id} offered the key {}, which is {}", key.fingerprint(), state.name());
        }
        self.table
            .lock()
            .find(id, key)
            .map(watch::Sender::subscribe)
            .ok_or_else(|| "the master could not store the key".to_owned())
    }

    pub(super) fn list(&self) -> Vec<KeyInfo> {
        let table = self.table.lock();
        let all = table.by_id.iter().flat_map(|(id, keys)| keys.iter().map(move |key| (id, key)));
        all.map(|(id, (key, state))| KeyInfo { id: id.clone(), key: key.0, state: *state.borrow() }).collect()
    }

    pub(super) fn accepted(&self) -> Vec<MinionId> {
        self.list().into_iter().filter(|key| key.state == KeyState::Accepted).map(|key| key.id).collect()
    }

    /// Changes the keys that the operator was shown, provided that they are still as shown.
    pub(super) async fn set(&self, keys: &[KeyInfo], state: Option<KeyState>, user: &str) -> Result<(), Refusal> {
        let _alone = self.changing.lock().await;
        let mut writes = Vec::new();
        for shown in keys {
            let (minion, key) = (shown.id.clone(), PublicKey(shown.key));
            if self.table.lock().find(&minion, key).map(|known| *known.borrow()) != Some(shown.state) {
                return Err(Ground::Conflict
                    .refuse(format!("the key of {minion} has just changed, so nothing was done; try again")));
            }
            if shown.state == KeyState::Denied && state.is_some() {
                return Err(Refusal::usage(format!("a denied key of {minion} can only be deleted")));
            }
            if state.is_none() && shown.state != KeyState::Denied {
                writes.push(Write::Forget { minion: minion.clone() });
            }
            writes.extend(change(&minion, key, state, Some(user)));
        }
        self.writer.write(writes).await?;
        let mut table = self.table.lock();
        for shown in keys {
            table.set(&shown.id, PublicKey(shown.key), state);
            tracing::info!("{user} {} the key of {}", state.map_or("deleted", KeyState::name), shown.id);
        }
        Ok(())
    }
}

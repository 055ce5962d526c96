//! How a connecting minion's key comes to be accepted, and what happens when its session begins.

use std::sync::Arc;

use brine_master_api::{JoinTokenInfo, SshTarget};
use brine_pki::{Holder, JoinToken, KeyState, PublicKey};
use brine_proto::text::utc_time;
use brine_proto::wire::{Hello, Reply, Transport};
use brine_proto::{Map, MinionId, glob};
use brine_store::Fault;
use brine_store::tables::grains::GrainsWrite;
use brine_store::tables::machines::MachineWrite;
use brine_store::tables::minions::MinionWrite;
use brine_store::tables::trust::TrustWrite;

use super::clones::Clones;
use super::keys::{KeyWatch, Keys, TRIES, expect_keys};
use crate::config::LiveConfig;
use crate::database::Database;
use crate::dispatch::{Dispatch, Session};

/// The errors are text for the minion's log.
pub struct Enrolment {
    pub(crate) config: LiveConfig,
    pub(crate) database: Database,
    pub(crate) dispatch: Arc<Dispatch>,
    pub(crate) keys: Arc<Keys>,
    pub(crate) clones: Arc<Clones>,
}

impl Enrolment {
    /// Records the key that a greeting was made with. A rotation, a join token or `auto_accept` may accept it at once.
    pub async fn enrol(self: &Arc<Self>, hello: &Hello, key: PublicKey) -> Result<KeyWatch, String> {
        let (this, Hello { id, token, succession, standby, .. }) = (self.clone(), hello.clone());
        // This runs in a task of its own, so that a peer that hangs up cannot cut a change short.
        let enrolled = tokio::spawn(async move {
            if let Some(old) = succession.and_then(|link| Holder::Minion(&id).predecessor(&link, key)) {
                this.replace_key(&id, old, key).await?;
            }
            if let Some(secret) = token {
                this.redeem(&id, key, &secret, standby).await?;
            }
            let config = this.config.get();
            this.keys.offer(&id, key, config.auto_accept.0, config.max_pending_keys).await
        });
        enrolled.await.map_err(|error| error.to_string())?
    }

    /// Fails if another host is connected with the same key.
    pub async fn refuse_clone(&self, id: &MinionId, address: &str) -> Result<(), String> {
        self.clones.refuse_clone(id, address).await
    }

    /// The grains that a greeting's join token gives the minion.
    pub async fn fixed_grains(&self, hello: &Hello) -> Result<Map, String> {
        let Some(secret) = &hello.token else { return Ok(Map::new()) };
        Ok(self.find_token(secret).await?.map(|token| token.grains).unwrap_or_default())
    }

    /// Lets an accepted minion take jobs on this session.
    pub fn begin_session(&self, id: &MinionId, session: Arc<dyn Session>) {
        self.dispatch.connect(id, session);
        if self.keys.due_for_rotation(id).is_some() {
            self.dispatch.presence().order_key_rotation(id);
        }
    }

    /// Whether the id is that of a minion with an accepted key.
    pub fn is_installed(&self, id: &MinionId) -> bool {
        self.keys.has_accepted_key(id)
    }

    /// Gives a host that SSH has reached its job.
    pub fn begin_ssh_session(&self, target: &SshTarget, session: &Arc<dyn Session>) {
        if !self.is_installed(&target.minion) {
            let (minion, last_seen) = (target.minion.clone(), session.seen_at(self.database.clock().now_us()));
            let seen = MinionWrite::Seen { minion, last_seen };
            self.database.writer().write_in_background("that a host was reached", vec![seen.into()]);
        }
        self.dispatch.attach(target, session);
    }

    /// Tells `minion doctor` where the minion's daemon, and any clone of it, connects from.
    pub fn presence(&self, id: &MinionId) -> Reply {
        let clone = self.clones.clone_of(id);
        let presence = self.dispatch.presence();
        let daemon = presence.last_seen(id).filter(|_| presence.is_connected(id)).map(|seen| match seen.transport {
            Transport::Tcp => format!("{} over TCP", seen.address),
            _ => seen.address,
        });
        Reply::Presence { daemon, clone }
    }

    /// Only an accepted key may name its successor, and only when it was asked to.
    async fn replace_key(&self, id: &MinionId, old: PublicKey, new: PublicKey) -> Result<(), String> {
        let is_accepted = || self.keys.keys_of(id).contains(&(new, KeyState::Accepted));
        // Another master may have asked a moment ago, or may have accepted the new key already.
        if old == new || is_accepted() || self.database.catch_up().await.is_err() {
            return Ok(());
        }
        let expected = expect_keys(id, self.keys.keys_of(id));
        if self.keys.due_for_rotation(id) != Some(old) {
            return Ok(());
        }
        let changes = vec![(id.clone(), old, None), (id.clone(), new, Some(KeyState::Accepted))];
        match self.keys.change(changes, Some(&format!("minion:{id}")), vec![expected]).await {
            Err(error) if !is_accepted() => Err(error.to_string()),
            _ => Ok(()),
        }
    }

    /// A join token outranks a key that is merely pending, but never an operator's decision.
    async fn redeem(&self, id: &MinionId, key: PublicKey, secret: &str, is_standby: bool) -> Result<(), String> {
        for _ in 0..TRIES {
            let keys = self.keys.keys_of(id);
            if keys.contains(&(key, KeyState::Accepted)) {
                return Ok(());
            }
            let token = self.find_token(secret).await?.ok_or("the token is unknown, or has been revoked")?;
            self.check_token(&token, id)?;
            let mut changes = Vec::new();
            for &(other, state) in &keys {
                match state {
                    KeyState::Rejected => {
                        return Err(format!(
                            "an operator rejected a key of {id}; `master key delete {id}` undoes that"
                        ));
                    }
                    KeyState::Accepted => {
                        return Err(format!(
                            "duplicate id: {id} has another key; choose an --id, or run `master key delete {id}`"
                        ));
                    }
                    KeyState::Pending if other != key => changes.push((id.clone(), other, Some(KeyState::Denied))),
                    _ => {}
                }
            }
            changes.push((id.clone(), key, Some(KeyState::Accepted)));
            let user = format!("join token {} of {}", token.id(), token.creator);
            let mut writes = vec![
                GrainsWrite::fix(id, &token.grains).into(),
                expect_keys(id, keys),
                TrustWrite::SpendJoinToken { digest: token.digest }.into(),
                MachineWrite::Enrolled { minion: id.clone(), token: token.digest }.into(),
            ];
            writes.extend(is_standby.then(|| GrainsWrite::Standby { minion: id.clone() }.into()));
            match self.keys.change(changes, Some(&user), writes).await {
                Err(error) if error.fault == Fault::Conflict => {}
                stored => return stored.map_err(|error| error.to_string()),
            }
        }
        Err(format!("the keys of {id} keep changing; try again"))
    }

    async fn find_token(&self, secret: &str) -> Result<Option<JoinTokenInfo>, String> {
        let digest = JoinToken::digest(secret);
        self.database.read(move |store| store.join_token(digest)).await.map_err(|error| error.to_string())
    }

    fn check_token(&self, token: &JoinTokenInfo, id: &MinionId) -> Result<(), String> {
        if token.expires_us <= self.database.clock().now_us() {
            Err(format!("the token expired at {}", utc_time(token.expires_us)))
        } else if token.uses_left == 0 {
            Err("the token is used up".to_owned())
        } else if !glob::matches(&token.ids, id.as_str()) {
            Err(format!("the token is for ids that match `{}`, and this one is {id}", token.ids))
        } else {
            Ok(())
        }
    }
}

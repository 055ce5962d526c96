//! How a greeting's key comes to be accepted without an operator at hand, and when an accepted one is turned away.

use std::net::SocketAddr;
use std::sync::Arc;

use brine_console::utc_time;
use brine_pki::{Holder, JoinToken, KeyState, PublicKey};
use brine_proto::wire::Hello;
use brine_proto::{Map, MinionId, Value, glob};

use super::Master;
use super::keys::{Pass, TRIES};
use crate::now_us;
use crate::store::{ApprovalChange, AuditEntry, Fault, GrainAction, GrainEdit, Invitation, Notice, Write};

impl Master {
    pub(super) async fn enrol(self: &Arc<Self>, hello: &Hello, key: PublicKey) -> Result<Pass, String> {
        let (master, hello) = (self.clone(), hello.clone());
        // A task of its own, so that a peer that hangs up cannot cut a change short.
        let enrolled = tokio::spawn(async move {
            let Hello { id, token, succession, .. } = hello;
            if let Some(old) = succession.and_then(|link| Holder::Minion(&id).predecessor(&link, key)) {
                master.replace_key(&id, old, key).await?;
            }
            if let Some(secret) = token {
                master.redeem(&id, key, &secret).await?;
            }
            let config = master.config();
            master.keys.offer(&id, key, config.auto_accept.0, config.max_pending_keys).await
        });
        enrolled.await.map_err(|error| error.to_string())?
    }

    /// Only an accepted key has a say in its successor, and only when it was asked.
    async fn replace_key(&self, id: &MinionId, old: PublicKey, new: PublicKey) -> Result<(), String> {
        let keys = self.keys.keys_of(id);
        // Another master may have asked a moment ago, or have taken the new key already.
        if old == new || keys.contains(&(new, KeyState::Accepted)) || self.catch_up().await.is_err() {
            return Ok(());
        }
        let expected = Write::ExpectKeys { minion: id.clone(), keys: self.keys.keys_of(id) };
        if self.keys.due_for_rotation(id) != Some(old) {
            return Ok(());
        }
        let changes = vec![(id.clone(), old, None), (id.clone(), new, Some(KeyState::Accepted))];
        match self.keys.change(changes, Some(&format!("minion:{id}")), vec![expected]).await {
            Err(error) if !self.keys.is_accepted(id, new) => Err(error.to_string()),
            _ => Ok(()),
        }
    }

    /// A token outranks a key that is merely pending, but never an operator's decision.
    async fn redeem(&self, id: &MinionId, key: PublicKey, secret: &str) -> Result<(), String> {
        for _ in 0..TRIES {
            let keys = self.keys.keys_of(id);
            if keys.contains(&(key, KeyState::Accepted)) {
                return Ok(());
            }
            let invitation = self.invitation_for(id, secret).await?;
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
            let user = format!("join token {} of {}", invitation.id(), invitation.creator);
            let fix = |(name, value): (&Value, &Value)| GrainEdit {
                path: vec![name.to_string()],
                action: GrainAction::Set(value.clone()),
            };
            let change = Box::new(ApprovalChange::Edit(invitation.grains.iter().map(fix).collect()));
            let writes = vec![
                Write::Approval { minion: id.clone(), change },
                Write::ExpectKeys { minion: id.clone(), keys },
                Write::SpendInvitation { digest: invitation.digest },
            ];
            match self.keys.change(changes, Some(&user), writes).await {
                Err(error) if error.fault == Fault::Conflict => {}
                stored => return stored.map_err(|error| error.to_string()),
            }
        }
        Err(format!("the keys of {id} keep changing; try again"))
    }

    /// The grains that a greeting's token fixes.
    pub(super) async fn fixed_grains(&self, hello: &Hello) -> Result<Map, String> {
        let Some(digest) = hello.token.as_deref().map(JoinToken::digest) else { return Ok(Map::new()) };
        let found = self.read(move |store| store.invitation(digest)).await.map_err(|error| error.to_string())?;
        Ok(found.map(|invitation| invitation.grains).unwrap_or_default())
    }

    async fn invitation_for(&self, id: &MinionId, secret: &str) -> Result<Invitation, String> {
        let digest = JoinToken::digest(secret);
        let found = self.read(move |store| store.invitation(digest)).await.map_err(|error| error.to_string())?;
        let invitation = found.ok_or("the token is unknown, or has been revoked")?;
        check(&invitation, id).map(|()| invitation)
    }

    /// The earlier session is most often one that has not timed out yet. If it answers, there are two hosts.
    pub(super) async fn refuse_clone(&self, id: &MinionId, newcomer: SocketAddr) -> Result<(), String> {
        let here = match self.dispatch.probe(id) {
            Some((connection, answers)) => answers.await.then(|| connection.remote_address().to_string()),
            None => None,
        };
        let Some(holder) = (if here.is_some() { here } else { self.probe_elsewhere(id).await }) else { return Ok(()) };
        let is_news = self.dispatch.note_clone(id, newcomer.to_string());
        self.tell_peers(|| Notice::Cloned { minion: id.clone(), address: newcomer.to_string() }).await;
        if is_news {
            let finding = format!("{id} is connected from {holder}, and a second host at {newcomer} has its key");
            tracing::warn!("{finding}; that one is refused");
            let entry = AuditEntry::now(&format!("minion:{id}"), "key cloned", finding);
            self.writer.write_until_stored("an audit entry", move || vec![Write::Audit(entry.clone())]);
        }
        Err(format!(
            "duplicate id: the host at {holder} is connected as {id} with this very key; if this host is a copy, \
             delete data_dir/pki/minion.key and give it an id of its own"
        ))
    }
}

fn check(invitation: &Invitation, id: &MinionId) -> Result<(), String> {
    if invitation.expires_us <= now_us() {
        Err(format!("the token expired at {}", utc_time(invitation.expires_us)))
    } else if invitation.uses_left == 0 {
        Err("the token is used up".to_owned())
    } else if !glob::matches(&invitation.ids, id.as_str()) {
        Err(format!("the token is for ids that match `{}`, and this one is {id}", invitation.ids))
    } else {
        Ok(())
    }
}

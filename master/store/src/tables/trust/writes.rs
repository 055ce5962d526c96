//! Each write that takes a right away leaves a [`Revocation`], from which it can be made again.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use brine_master_api::{JoinTokenInfo, Token};
use brine_pki::{KeyState, PublicKey};
use brine_proto::{Digest, MinionId, frame};

use super::reads::{self, SELECT_KEYS};
use super::types::{Revocation, Revoked};
use crate::change::Change;
use crate::commit::{Commit, Condition, Subject};
use crate::error::Result;
use crate::sql::Sql;
use crate::sql::cell::{Encoded, cells};
use crate::sql::put::Put;

const KEYS: Put = Put::new("keys", &["minion", "public_key"], "state, since_us");
const JOIN_TOKENS: Put = Put::new("invitations", &["digest"], "ids, uses_left, expires_us, creator, grains");
const TOKENS: Put = Put::new("tokens", &["name"], "hash, token");
const REVOCATIONS: Put = Put::new("revocations", &[], "serial, id, revocation");

#[derive(Debug)]
pub enum TrustWrite {
    /// A `state` of `None` deletes the key.
    Key {
        minion: MinionId,
        key: PublicKey,
        state: Option<KeyState>,
    },
    /// This writes nothing. Condition: these are all the keys of the id.
    ExpectKeys {
        minion: MinionId,
        keys: Vec<(PublicKey, KeyState)>,
    },
    /// Marks the minion's accepted key as due for replacement.
    RotationDue {
        minion: MinionId,
    },
    AddJoinToken(Box<JoinTokenInfo>),
    /// Condition: the token has a use left.
    SpendJoinToken {
        digest: Digest,
    },
    DeleteJoinToken {
        digest: Digest,
    },
    PruneJoinTokens {
        expired_before_us: i64,
    },
    /// Condition: no unexpired token has the name.
    AddToken {
        hash: Digest,
        token: Box<Token>,
    },
    DeleteToken {
        name: String,
    },
    /// Makes a revocation again that the store has lost.
    Repeat(Revocation),
}

/// The keys of the ids that a condition names. A whole fleet may enrol in one commit.
type KeysById = HashMap<MinionId, HashMap<PublicKey, KeyState>>;

impl Subject for TrustWrite {
    const TABLES_OF_MINION: &[&str] = &[];
    const TABLES_OF_JOB: &[&str] = &[];
    type Cache = KeysById;

    fn load(db: &mut dyn Sql, writes: &[&Self]) -> Result<KeysById> {
        let named = writes
            .iter()
            .filter_map(|write| if let Self::ExpectKeys { minion, .. } = write { Some(minion) } else { None });
        let mut keys: KeysById = named.clone().map(|id| (id.clone(), HashMap::new())).collect();
        let ids: Vec<&str> = named.map(MinionId::as_str).collect();
        db.each_of(&|id| format!("{SELECT_KEYS} WHERE minion = {id}"), &[], &ids, &mut |row| {
            let stored = reads::key(row)?;
            keys.entry(stored.minion).or_default().insert(stored.key, stored.state);
            Ok(())
        })?;
        Ok(keys)
    }

    fn check(&self, commit: &mut Commit<'_>, known: &KeysById) -> Result<Condition> {
        Ok(match self {
            Self::ExpectKeys { minion, keys } => {
                Condition::fails_if(known.get(minion) != Some(&keys.iter().copied().collect()), || {
                    format!("the key of {minion} has just changed, so nothing was done; try again")
                })
            }
            Self::SpendJoinToken { digest } => {
                let sql = "SELECT uses_left FROM invitations WHERE digest = $1 AND uses_left > 0";
                let has_a_use = commit.db.exists(sql, &cells![*digest])?;
                Condition::fails_if(!has_a_use, || "the token is used up, or has been revoked".to_owned())
            }
            Self::AddToken { token: new, .. } => {
                let old = commit.db.value("SELECT token FROM tokens WHERE name = $1", &cells![&new.name])?;
                let is_taken = old.is_some_and(|Encoded::<Token>(old)| old.expires_us > new.created_us);
                Condition::fails_if(is_taken, || format!("there is already a token `{}`", new.name))
            }
            Self::Key { .. }
            | Self::RotationDue { .. }
            | Self::AddJoinToken(_)
            | Self::DeleteJoinToken { .. }
            | Self::PruneJoinTokens { .. }
            | Self::DeleteToken { .. }
            | Self::Repeat(_) => Condition::Holds,
        })
    }

    fn apply(&self, commit: &mut Commit<'_>, known: &mut KeysById) -> Result<()> {
        match self {
            Self::Key { minion, key, state } => change_key(commit, known, minion, *key, *state),
            Self::ExpectKeys { .. } => Ok(()),
            Self::RotationDue { minion } => {
                commit.changes.push(Change::RotationDue(minion.clone()));
                let sql = "UPDATE keys SET rotation_due = 1 WHERE minion = $1 AND state = 'accepted'";
                commit.execute(sql, &cells![minion])
            }
            Self::AddJoinToken(token) => {
                let JoinTokenInfo { digest, ids, uses_left, expires_us, creator, grains } = &**token;
                commit
                    .put(&JOIN_TOKENS, cells![*digest, ids, *uses_left, *expires_us, creator, frame::to_bytes(grains)])
            }
            Self::SpendJoinToken { digest } => revoke(commit, known, Revoked::JoinTokenUse(*digest)),
            Self::DeleteJoinToken { digest } => revoke(commit, known, Revoked::JoinToken(*digest)),
            Self::PruneJoinTokens { expired_before_us } => {
                commit.execute("DELETE FROM invitations WHERE expires_us < $1", &cells![*expired_before_us])
            }
            Self::AddToken { hash, token } => commit.put(&TOKENS, cells![&token.name, *hash, frame::to_bytes(token)]),
            Self::DeleteToken { name } => {
                let hash = commit.db.value("SELECT hash FROM tokens WHERE name = $1", &cells![name])?;
                hash.map_or(Ok(()), |hash| revoke(commit, known, Revoked::Token(hash)))
            }
            Self::Repeat(revocation) => {
                // Several masters that start together may each have found it missing.
                let sql = "SELECT serial FROM revocations WHERE id = $1";
                if commit.db.exists(sql, &cells![revocation.id])? {
                    Ok(())
                } else {
                    carry_out(commit, known, revocation)
                }
            }
        }
    }
}

fn change_key(
    commit: &mut Commit<'_>,
    known: &mut KeysById,
    minion: &MinionId,
    key: PublicKey,
    state: Option<KeyState>,
) -> Result<()> {
    // Strangers can make any number of pending keys come and go, so deleting one of those is no revocation.
    let was_decided =
        "SELECT minion FROM keys WHERE minion = $1 AND public_key = $2 AND state IN ('accepted', 'rejected')";
    if state == Some(KeyState::Rejected) {
        revoke(commit, known, Revoked::RejectedKey { minion: minion.clone(), key: key.0 })
    } else if state.is_none() && commit.db.exists(was_decided, &cells![minion, &key.0[..]])? {
        revoke(commit, known, Revoked::DeletedKey { minion: minion.clone(), key: key.0 })
    } else {
        set_key(commit, known, minion, key, state)
    }
}

fn set_key(
    commit: &mut Commit<'_>,
    known: &mut KeysById,
    minion: &MinionId,
    key: PublicKey,
    state: Option<KeyState>,
) -> Result<()> {
    commit.changes.push(Change::Key { minion: minion.clone(), key: key.0, state, at_us: commit.now_us });
    if let Some(keys) = known.get_mut(minion) {
        keys.remove(&key);
        keys.extend(state.map(|state| (key, state)));
    }
    match state {
        Some(state) => commit.put(&KEYS, cells![minion, &key.0[..], state.name(), commit.now_us]),
        None => commit.execute("DELETE FROM keys WHERE minion = $1 AND public_key = $2", &cells![minion, &key.0[..]]),
    }
}

fn revoke(commit: &mut Commit<'_>, known: &mut KeysById, revoked: Revoked) -> Result<()> {
    let id = RandomState::new().hash_one(commit.now_us);
    carry_out(commit, known, &Revocation { id, revoked })
}

fn carry_out(commit: &mut Commit<'_>, known: &mut KeysById, revocation: &Revocation) -> Result<()> {
    match &revocation.revoked {
        Revoked::RejectedKey { minion, key } => {
            set_key(commit, known, minion, PublicKey(*key), Some(KeyState::Rejected))
        }
        Revoked::DeletedKey { minion, key } => set_key(commit, known, minion, PublicKey(*key), None),
        Revoked::Token(hash) => commit.execute("DELETE FROM tokens WHERE hash = $1", &cells![*hash]),
        Revoked::JoinToken(digest) => commit.execute("DELETE FROM invitations WHERE digest = $1", &cells![*digest]),
        Revoked::JoinTokenUse(digest) => commit.execute(
            "UPDATE invitations SET uses_left = uses_left - 1 WHERE digest = $1 AND uses_left > 0",
            &cells![*digest],
        ),
    }?;
    commit.changes.push(Change::Revoked(revocation.clone()));
    let serial = commit.next_serial();
    commit.put(&REVOCATIONS, cells![serial, revocation.id, frame::to_bytes(revocation)])
}

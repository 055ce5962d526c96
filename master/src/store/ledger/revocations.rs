//! The writes that take a right away. Each leaves a [`Revocation`], from which it can be made again.

use std::hash::{BuildHasher, RandomState};

use brine_pki::{KeyState, PublicKey};
use brine_proto::{MinionId, frame};

use super::Ledger;
use crate::store::sql::{Put, cells};
use crate::store::{Change, Result, Revocation, Revoked};

const REVOCATIONS: Put = Put::new("revocations", &[], "serial, id, revocation");

impl Ledger<'_> {
    pub(super) fn change_key(&mut self, minion: &MinionId, key: PublicKey, state: Option<KeyState>) -> Result<()> {
        // Strangers can have any number of pending keys come and go.
        let judged =
            "SELECT minion FROM keys WHERE minion = ?1 AND public_key = ?2 AND state IN ('accepted', 'rejected')";
        match state {
            Some(KeyState::Rejected) => self.revoke(Revoked::RejectedKey { minion: minion.clone(), key: key.0 }),
            None if self.db.exists(judged, &cells![minion, &key.0[..]])? => {
                self.revoke(Revoked::DeletedKey { minion: minion.clone(), key: key.0 })
            }
            _ => self.set_key(minion, key, state),
        }
    }

    pub(super) fn delete_token(&mut self, name: &str) -> Result<()> {
        let hashes = self.db.rows("SELECT hash FROM tokens WHERE name = ?1", &cells![name], |row| row.parsed(0))?;
        hashes.into_iter().try_for_each(|hash| self.revoke(Revoked::Token(hash)))
    }

    pub(super) fn revoke(&mut self, revoked: Revoked) -> Result<()> {
        self.enter_revocation(&Revocation { id: RandomState::new().hash_one(self.now_us), revoked })
    }

    /// Each of the masters that start together may have found it missing.
    pub(super) fn repeat_revocation(&mut self, revocation: &Revocation) -> Result<()> {
        let known = self.db.exists("SELECT serial FROM revocations WHERE id = ?1", &cells![revocation.id])?;
        if known { Ok(()) } else { self.enter_revocation(revocation) }
    }

    fn enter_revocation(&mut self, revocation: &Revocation) -> Result<()> {
        match &revocation.revoked {
            Revoked::RejectedKey { minion, key } => self.set_key(minion, PublicKey(*key), Some(KeyState::Rejected)),
            Revoked::DeletedKey { minion, key } => self.set_key(minion, PublicKey(*key), None),
            Revoked::Token(hash) => self.execute("DELETE FROM tokens WHERE hash = ?1", &cells![*hash]),
            Revoked::Invitation(digest) => self.execute("DELETE FROM invitations WHERE digest = ?1", &cells![*digest]),
            Revoked::InvitationUse(digest) => self.execute(
                "UPDATE invitations SET uses_left = uses_left - 1 WHERE digest = ?1 AND uses_left > 0",
                &cells![*digest],
            ),
        }?;
        self.changes.push(Change::Revoked(revocation.clone()));
        let serial = self.next_serial();
        self.put(&REVOCATIONS, cells![serial, revocation.id, frame::to_bytes(revocation)])
    }
}

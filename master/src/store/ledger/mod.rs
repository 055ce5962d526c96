//! Turns the writes of one commit into rows and [`Change`]s.
//!
//! No other commit is under way, so it reads the rows that it needs beforehand, a few queries for the whole group,
//! and decides in memory.

mod conditions;
mod drift;
mod jobs;
mod members;
mod revocations;
mod sharing;

use std::collections::HashMap;

use brine_pki::{KeyState, PublicKey};
use brine_proto::{Digest, JobId, MinionId, frame};

use self::jobs::Job;
use super::log::Head;
use super::sql::{Cell, Put, Sql, cells};
use super::{
    AuditEntry, Change, Debt, Fault, Happening, Invitation, MemberId, Receipt, Result, Revoked, SENT_EVENTS_KEPT,
    ScheduleMark, Sighting, Write,
};

const FEED: Put = Put::new("feed", &[], "position, at_us, jid, minion, happening, sent");
const AUDIT: Put = Put::new("audit", &[], "serial, at_us, actor, action, subject");
const KEYS: Put = Put::new("keys", &["minion", "public_key"], "state, since_us");
const INVITATIONS: Put = Put::new("invitations", &["digest"], "ids, uses_left, expires_us, creator, grains");
const TOKENS: Put = Put::new("tokens", &["name"], "hash, token");
const SIGHTINGS: Put = Put::new("sightings", &["minion"], "at_us, address, release");
const GRAINS: Put = Put::new("grains", &["minion"], "digest, grains");
const SCHEDULES: Put = Put::new("schedules", &["name"], "after_us, jid");
const DEBTS: Put = Put::new("debts", &["name"], "jid, since_us, cause");
const CURSORS: Put = Put::new("cursors", &["name"], "position, wanted_us");
const PROBES: Put = Put::new("probes", &[], "bytes");
const IDEMPOTENCY_KEYS: Put = Put::new("idempotency_keys", &[], "key, request, jid");
const CHECKPOINTS: Put = Put::new("checkpoints", &[], "jid, serial, checkpoint");

/// Of each minion.
const AUDITED_CALLS_KEPT: u32 = 1000;

pub(super) struct Ledger<'a> {
    db: &'a mut dyn Sql,
    head: Head,
    /// `None` in a store that is not shared.
    member: Option<MemberId>,
    now_us: i64,
    changes: Vec<Change>,
    jobs: HashMap<JobId, Job>,
    /// Of the ids that a condition names.
    keys: HashMap<MinionId, HashMap<PublicKey, KeyState>>,
    has_deleted_jobs: bool,
}

impl<'a> Ledger<'a> {
    pub(super) fn open(
        db: &'a mut dyn Sql,
        head: Head,
        member: Option<MemberId>,
        submissions: &[&[Write]],
    ) -> Result<Self> {
        let writes = || submissions.iter().copied().flatten();
        let (jobs, keys) = (jobs::load(db, writes())?, conditions::load_keys(db, writes())?);
        Ok(Self { db, head, member, now_us: crate::now_us(), changes: Vec::new(), jobs, keys, has_deleted_jobs: false })
    }

    /// The outer error ends the commit. The inner one is a condition that failed, and left nothing behind.
    pub(super) fn enter(&mut self, writes: &[Write]) -> Result<Result<Receipt>> {
        for write in writes {
            if let Write::Once { minion, id } = write
                && self.has_request(minion, *id)?
            {
                return Ok(Ok(Receipt::default()));
            }
        }
        for write in writes {
            if let Some(objection) = self.objection(write)? {
                return Ok(Err(Fault::Conflict.because(objection)));
            }
        }
        writes.iter().try_fold(Receipt::default(), |_, write| self.apply(write)).map(Ok)
    }

    pub(super) fn close(mut self) -> Result<(Head, Vec<Change>)> {
        self.save_tallies()?;
        self.changes.push(Change::Stamped(self.now_us));
        if self.has_deleted_jobs {
            self.db.shrink()?;
        }
        Ok((self.head, self.changes))
    }

    fn put<const N: usize>(&mut self, put: &Put, row: [Cell<'_>; N]) -> Result<()> {
        self.db.put(put, row.into())
    }

    fn execute(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<()> {
        self.db.execute(sql, parameters).map(drop)
    }

    fn next_serial(&mut self) -> i64 {
        self.head.serial += 1;
        self.head.serial
    }

    fn announce(&mut self, jid: Option<&JobId>, minion: Option<&MinionId>, happening: &Happening) -> Result<()> {
        self.head.feed += 1;
        let is_sent = matches!(happening, Happening::Sent { .. });
        self.put(&FEED, cells![self.head.feed, self.now_us, jid, minion, frame::to_bytes(happening), is_sent])?;
        if is_sent {
            let sql = "DELETE FROM feed WHERE sent = 1 AND minion = ?1 AND position <= (
                           SELECT position FROM feed WHERE sent = 1 AND minion = ?1 ORDER BY position DESC LIMIT 1 OFFSET ?2)";
            self.execute(sql, &cells![minion, SENT_EVENTS_KEPT])?;
        }
        Ok(())
    }

    fn audit(&mut self, AuditEntry { at_us, user, action, subject }: &AuditEntry) -> Result<()> {
        let serial = self.next_serial();
        self.put(&AUDIT, cells![serial, *at_us, user, action, subject])?;
        if action == AuditEntry::CALLED {
            let sql = "DELETE FROM audit WHERE action = 'job called' AND actor = ?1 AND serial <= (
                           SELECT serial FROM audit WHERE action = 'job called' AND actor = ?1
                           ORDER BY serial DESC LIMIT 1 OFFSET ?2)";
            self.execute(sql, &cells![user, AUDITED_CALLS_KEPT])?;
        }
        Ok(())
    }

    /// The bytes are random, since a database skips a write that changes nothing, and compresses one that it can.
    fn probe(&mut self, length: usize) -> Result<()> {
        let mut bytes = vec![0; length];
        fastrand::Rng::new().fill(&mut bytes);
        self.execute("DELETE FROM probes", &[])?;
        self.put(&PROBES, cells![bytes])
    }

    fn see(&mut self, minion: &MinionId, Sighting { at_us, address, release }: &Sighting) -> Result<()> {
        self.put(&SIGHTINGS, cells![minion, *at_us, address, release])
    }

    fn set_key(&mut self, minion: &MinionId, key: PublicKey, state: Option<KeyState>) -> Result<()> {
        self.changes.push(Change::Key { minion: minion.clone(), key: key.0, state, at_us: self.now_us });
        if let Some(known) = self.keys.get_mut(minion) {
            known.remove(&key);
            known.extend(state.map(|state| (key, state)));
        }
        match state {
            Some(state) => self.put(&KEYS, cells![minion, &key.0[..], state.name(), self.now_us]),
            None => self.execute("DELETE FROM keys WHERE minion = ?1 AND public_key = ?2", &cells![minion, &key.0[..]]),
        }
    }

    fn apply(&mut self, write: &Write) -> Result<Receipt> {
        match write {
            Write::Report { jid, minion, first, events, ending } => {
                return self.report(jid, minion, *first, events, ending.as_deref());
            }
            Write::Job { spec, sealed, targets, follow } => self.open_job(spec, sealed.as_deref(), targets, *follow),
            Write::Standing { jid, minion, standing } => self.set_standing(jid, minion, standing),
            Write::Release { jid, minion, age_us } => self.release(jid, minion, *age_us),
            Write::KillRequested { jid, minion } => self.request_kill(jid, minion),
            Write::DeleteJob { jid } => self.delete_job(jid),
            Write::Note { jid, minion, note } => self.execute(
                "UPDATE targets SET note = ?1 WHERE jid = ?2 AND minion = ?3 AND ending IS NULL",
                &cells![note, jid, minion],
            ),
            Write::IdempotencyKey { key, request, jid } => self.put(&IDEMPOTENCY_KEYS, cells![*key, *request, jid]),
            Write::Checkpoint { jid, checkpoint } => {
                let serial = self.next_serial();
                self.put(&CHECKPOINTS, cells![jid, serial, frame::to_bytes(checkpoint)])
            }
            Write::Key { minion, key, state } => self.change_key(minion, *key, *state),
            Write::ExpectKeys { .. } => Ok(()),
            Write::RotationDue { minion } => {
                self.changes.push(Change::RotationDue(minion.clone()));
                self.execute(
                    "UPDATE keys SET rotation_due = 1 WHERE minion = ?1 AND state = 'accepted'",
                    &cells![minion],
                )
            }
            Write::Invitation(invitation) => {
                let Invitation { digest, ids, uses_left, expires_us, creator, grains } = &**invitation;
                self.put(&INVITATIONS, cells![*digest, ids, *uses_left, *expires_us, creator, frame::to_bytes(grains)])
            }
            Write::SpendInvitation { digest } => self.revoke(Revoked::InvitationUse(*digest)),
            Write::DeleteInvitation { digest } => self.revoke(Revoked::Invitation(*digest)),
            Write::Token { hash, token } => self.put(&TOKENS, cells![&token.name, *hash, frame::to_bytes(token)]),
            Write::DeleteToken { name } => self.delete_token(name),
            Write::Audit(entry) => self.audit(entry),
            Write::PruneAudit { before_us } => {
                self.execute("DELETE FROM audit WHERE at_us < ?1", &cells![*before_us])?;
                self.execute("DELETE FROM invitations WHERE expires_us < ?1", &cells![*before_us])
            }
            Write::Seen { minion, sighting } => self.see(minion, sighting),
            Write::Grains { minion, encoded } => {
                super::approvals::note_settings(self.db, minion, encoded)?;
                self.put(&GRAINS, cells![minion, Digest::of(encoded), encoded])
            }
            Write::Approval { minion, change } => super::approvals::write(self.db, minion, change),
            Write::Forget { minion } => ["grains", "approvals", "sightings", "last_runs", "convergence", "mine"]
                .iter()
                .try_for_each(|table| self.execute(&format!("DELETE FROM {table} WHERE minion = ?1"), &cells![minion])),
            Write::Publish { minion, entries, clear } => self.publish(minion, entries, *clear),
            Write::Withdraw { minion, name } => {
                self.execute("DELETE FROM mine WHERE minion = ?1 AND name = ?2", &cells![minion, name])
            }
            Write::Schedule(ScheduleMark { name, after_us, jid }) => {
                self.put(&SCHEDULES, cells![name, *after_us, jid.as_ref()])
            }
            Write::DeleteSchedule { name } => self.execute("DELETE FROM schedules WHERE name = ?1", &cells![name]),
            Write::Debt(Debt { name, jid, since_us, cause }) => self.put(&DEBTS, cells![name, jid, *since_us, cause]),
            Write::DeleteDebt { name } => self.execute("DELETE FROM debts WHERE name = ?1", &cells![name]),
            Write::PruneDebts { before_us } => {
                self.execute("DELETE FROM debts WHERE since_us < ?1", &cells![*before_us])
            }
            Write::Cursor { name, position } => self.put(&CURSORS, cells![name, *position, self.now_us]),
            Write::WantCursor { name } => {
                self.execute("UPDATE cursors SET wanted_us = ?1 WHERE name = ?2", &cells![self.now_us, name])
            }
            Write::Once { minion, id } => self.note_request(minion, *id),
            Write::Watch { watcher, jid } => self.watch(*watcher, jid.as_ref()),
            Write::Revoke(revocation) => self.repeat_revocation(revocation),
            Write::Probe { bytes } => self.probe(*bytes),
            Write::Announce { minion, happening } => self.announce(None, Some(minion), happening),
            Write::PruneFeed { before_us, keep } => self.execute(
                "DELETE FROM feed WHERE jid IS NULL AND (at_us < ?1 OR position <= (
                     SELECT position FROM feed WHERE jid IS NULL ORDER BY position DESC LIMIT 1 OFFSET ?2))",
                &cells![*before_us, *keep],
            ),
            Write::Seat { minion, sighting, taken } => self.set_seat(minion, sighting, *taken),
            Write::Claim(duty) => self.claim(duty),
            Write::Resign(duty) => self.resign(duty),
            Write::Expel { member, beat } => self.expel(*member, *beat),
            Write::OwnKey { fingerprint, sealed, .. } => self.set_own_key(fingerprint, sealed),
            Write::Tell(notice) => {
                self.changes.push(Change::Notice(notice.clone()));
                Ok(())
            }
        }
        .map(|()| Receipt::default())
    }
}

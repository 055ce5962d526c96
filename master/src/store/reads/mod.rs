//! What can be read of keys, tokens, minions and the feed.

mod jobs;

use brine_pki::{KeyState, PublicKey};
use brine_proto::{Digest, JobId, Map, MinionId};

pub(super) use self::jobs::open_jobs;
use super::error::damaged;
use super::log::Head;
use super::sql::{Access, Cell, Row, Sql, cells};
use super::{
    AuditEntry, AuditFilter, Convergence, Debt, FeedEntry, Invitation, LastRun, Result, Revocation, ScheduleMark,
    Sighting, Store, StoredKey, Token, Verdict,
};

pub(super) const KEYS: &str = "SELECT minion, public_key, state, since_us, rotation_due FROM keys";
const INVITATIONS: &str = "SELECT digest, ids, uses_left, expires_us, creator, grains FROM invitations";

pub(super) fn key(row: &Row<'_>) -> Result<StoredKey> {
    Ok(StoredKey {
        minion: row.parsed(0)?,
        key: PublicKey(row.bytes(1)?.try_into().map_err(damaged)?),
        state: row.named(2, &KeyState::ALL, KeyState::name)?,
        since_us: row.number(3)?,
        rotation_due: row.flag(4)?,
    })
}

pub(super) fn keys(db: &mut dyn Sql) -> Result<Vec<StoredKey>> {
    db.rows(KEYS, &[], key)
}

pub(super) fn sightings(db: &mut dyn Sql) -> Result<Vec<(MinionId, Sighting)>> {
    db.rows("SELECT minion, at_us, address, release FROM sightings", &[], |row| {
        Ok((row.parsed(0)?, Sighting { at_us: row.number(1)?, address: row.parsed(2)?, release: row.parsed(3)? }))
    })
}

fn invitation(row: &Row<'_>) -> Result<Invitation> {
    let (ids, uses_left, expires_us, creator) = (row.parsed(1)?, row.number(2)? as u32, row.number(3)?, row.parsed(4)?);
    let grains = row.maybe(5, Row::decoded)?.unwrap_or_default();
    Ok(Invitation { digest: row.parsed(0)?, ids, uses_left, expires_us, creator, grains })
}

impl Store {
    fn all<T>(&self, sql: &str, parameters: &[Cell<'_>], read: impl FnMut(&Row<'_>) -> Result<T>) -> Result<Vec<T>> {
        self.transact(Access::Glance, |db| db.rows(sql, parameters, read))
    }

    fn one<T>(&self, sql: &str, parameters: &[Cell<'_>], read: impl FnMut(&Row<'_>) -> Result<T>) -> Result<Option<T>> {
        Ok(self.all(sql, parameters, read)?.pop())
    }

    pub fn has_accepted_keys(&self) -> Result<bool> {
        self.transact(Access::Glance, |db| db.exists("SELECT minion FROM keys WHERE state = 'accepted' LIMIT 1", &[]))
    }

    /// The fingerprint of the masters' key, and that key encrypted.
    pub fn own_key(&self) -> Result<Option<(String, Vec<u8>)>> {
        self.one("SELECT fingerprint, sealed FROM own_key", &[], |row| Ok((row.parsed(0)?, row.bytes(1)?.to_vec())))
    }

    /// With those that are spent, until they are pruned.
    pub fn invitations(&self) -> Result<Vec<Invitation>> {
        self.all(&format!("{INVITATIONS} ORDER BY expires_us"), &[], invitation)
    }

    pub fn invitation(&self, digest: Digest) -> Result<Option<Invitation>> {
        self.one(&format!("{INVITATIONS} WHERE digest = ?1"), &cells![digest], invitation)
    }

    /// By name, with those that have expired.
    pub fn tokens(&self) -> Result<Vec<Token>> {
        self.all("SELECT token FROM tokens ORDER BY name", &[], |row| row.decoded(0))
    }

    pub fn token(&self, hash: Digest) -> Result<Option<Token>> {
        self.one("SELECT token FROM tokens WHERE hash = ?1", &cells![hash], |row| row.decoded(0))
    }

    /// Newest first.
    pub fn audit(&self, filter: &AuditFilter) -> Result<Vec<AuditEntry>> {
        let sql = "SELECT at_us, actor, action, subject FROM audit WHERE (?1 IS NULL OR actor = ?1) AND at_us >= ?2
                   ORDER BY serial DESC LIMIT ?3";
        self.all(sql, &cells![filter.user.as_ref(), filter.since_us.unwrap_or(0), filter.limit], |row| {
            Ok(AuditEntry {
                at_us: row.number(0)?,
                user: row.parsed(1)?,
                action: row.parsed(2)?,
                subject: row.parsed(3)?,
            })
        })
    }

    /// Oldest first.
    pub fn revocations(&self) -> Result<Vec<Revocation>> {
        self.all("SELECT revocation FROM revocations ORDER BY serial", &[], |row| row.decoded(0))
    }

    /// The hash of a minion's encoded grains.
    pub fn grains_digest(&self, minion: &MinionId) -> Result<Option<Digest>> {
        self.one("SELECT digest FROM grains WHERE minion = ?1", &cells![minion], |row| row.parsed(0))
    }

    pub fn grains(&self, minion: &MinionId) -> Result<Option<Map>> {
        self.one("SELECT grains FROM grains WHERE minion = ?1", &cells![minion], |row| row.decoded(0))
    }

    /// What happened after a position, in order.
    pub fn feed(&self, after: u64, limit: usize) -> Result<Vec<FeedEntry>> {
        let sql =
            "SELECT position, at_us, jid, minion, happening FROM feed WHERE position > ?1 ORDER BY position LIMIT ?2";
        self.all(sql, &cells![after, limit as u64], |row| {
            Ok(FeedEntry {
                position: row.unsigned(0)?,
                at_us: row.number(1)?,
                jid: row.maybe(2, Row::parsed)?,
                minion: row.maybe(3, Row::parsed)?,
                happening: row.decoded(4)?,
            })
        })
    }

    /// The position of the latest entry that the feed has had.
    pub fn feed_end(&self) -> Result<u64> {
        Ok(self.transact(Access::Glance, Head::read)?.feed.cast_unsigned())
    }

    /// How far a reader of the feed has got.
    pub fn cursor(&self, name: &str) -> Result<Option<u64>> {
        self.one("SELECT position FROM cursors WHERE name = ?1", &cells![name], |row| row.unsigned(0))
    }

    /// Each minion's latest state run that it has ended.
    pub fn last_runs(&self) -> Result<Vec<(MinionId, LastRun)>> {
        let sql = "SELECT last.minion, last.jid, function, created_us, status, wall_us
                   FROM last_runs AS last CROSS JOIN targets CROSS JOIN jobs
                   WHERE targets.jid = last.jid AND targets.minion = last.minion AND jobs.jid = last.jid";
        self.all(sql, &[], |row| {
            let (jid, function, created_us) = (row.parsed(1)?, row.parsed(2)?, row.number(3)?);
            Ok((
                row.parsed(0)?,
                LastRun { jid, function, created_us, status: row.parsed(4)?, wall_us: row.unsigned(5)? },
            ))
        })
    }

    /// Of each minion that has ended a highstate.
    pub fn convergence(&self) -> Result<Vec<(MinionId, Convergence)>> {
        self.all("SELECT minion, jid, verdict, checked_us, converged_us FROM convergence", &[], |row| {
            let (jid, verdict) = (row.parsed(1)?, row.named(2, &Verdict::ALL, Verdict::name)?);
            let (checked_us, converged_us) = (row.number(3)?, row.maybe(4, Row::number)?);
            Ok((row.parsed(0)?, Convergence { verdict, jid, checked_us, converged_us }))
        })
    }

    pub fn schedules(&self) -> Result<Vec<ScheduleMark>> {
        self.all("SELECT name, after_us, jid FROM schedules", &[], |row| {
            Ok(ScheduleMark { name: row.parsed(0)?, after_us: row.number(1)?, jid: row.maybe(2, Row::parsed)? })
        })
    }

    /// The job's own, and those of jobs that have ended.
    pub fn debts_for(&self, jid: &JobId) -> Result<Vec<Debt>> {
        let sql = "SELECT name, jid, since_us, cause FROM debts WHERE jid = ?1 OR NOT EXISTS (
                       SELECT 1 FROM tallies WHERE tallies.jid = debts.jid AND open > 0)";
        self.all(sql, &cells![jid], |row| {
            Ok(Debt {
                name: row.parsed(0)?,
                jid: row.parsed(1)?,
                since_us: row.number(2)?,
                cause: row.bytes(3)?.into(),
            })
        })
    }

    /// The minions that have this name in the mine, by id.
    pub fn mine_holders(&self, name: &str) -> Result<Vec<MinionId>> {
        self.all("SELECT minion FROM mine WHERE name = ?1 ORDER BY minion", &cells![name], |row| row.parsed(0))
    }

    /// Still encoded.
    pub fn mine_value(&self, minion: &MinionId, name: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT value FROM mine WHERE minion = ?1 AND name = ?2";
        self.one(sql, &cells![minion, name], |row| row.bytes(0).map(<[u8]>::to_vec))
    }

    /// The bytes in use. PostgreSQL's files do not shrink when rows go, so there it is what the jobs hold.
    pub fn size(&self) -> Result<u64> {
        let sql = if self.is_shared() {
            "SELECT job_bytes FROM head"
        } else {
            "SELECT (page_count - freelist_count) * page_size
             FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        };
        Ok(self.one(sql, &[], |row| row.unsigned(0))?.unwrap_or(0))
    }
}

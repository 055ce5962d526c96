//! The masters that share a store: `members`, their minions in `seats`, their leases in `duties`, the jobs that their
//! operators watch in `watchers`, and their common key in `own_key`. These stay empty in a store that is not shared.

pub(crate) mod lease;

use brine_master_api::{LastSeen, TreeHashes};
use brine_proto::{JobId, MinionId};

pub use self::lease::Lease;
use super::feed::{self, FeedEvent};
use super::minions;
use crate::change::{Change, Notice};
use crate::commit::{Commit, Condition, Subject};
use crate::error::Result;
use crate::member::MemberId;
use crate::sql::cell::cells;
use crate::sql::put::Put;
use crate::sql::{Access, Sql};
use crate::store::Store;

const CONNECTIONS: Put = Put::new("seats", &["member", "minion"], "taken");
const WATCHERS: Put = Put::new("watchers", &["member", "watcher"], "jid");

#[derive(Clone, Debug)]
pub struct Member {
    pub id: MemberId,
    pub name: String,
    pub release: String,
    pub joined_us: i64,
    /// How many heartbeats the master has had.
    pub beat: i64,
    pub trees: TreeHashes,
}

/// The masters' private key, encrypted with their common secret.
#[derive(Debug)]
pub struct SealedKey {
    pub fingerprint: String,
    pub sealed: Vec<u8>,
}

#[derive(Debug)]
pub enum ClusterWrite {
    /// A minion has connected to this master, or has left it.
    Connection {
        minion: MinionId,
        last_seen: LastSeen,
        is_connected: bool,
    },
    /// Gives this master the lease, unless another master has it.
    Claim(Lease),
    Resign(Lease),
    /// Ends a membership, with its connections and leases. With `beat`, it does so only if the member has had no later
    /// heartbeat.
    Expel {
        member: MemberId,
        beat: Option<i64>,
    },
    /// Condition: the stored key has the fingerprint `old`.
    MasterKey {
        old: Option<String>,
        new: SealedKey,
    },
    /// Keeps a job from being deleted while this master is a member. A `jid` of `None` ends that.
    Watch {
        watcher: u64,
        jid: Option<JobId>,
    },
    Tell(Notice),
}

impl Subject for ClusterWrite {
    const TABLES_OF_MINION: &[&str] = &[];
    const TABLES_OF_JOB: &[&str] = &[];
    type Cache = ();

    fn check(&self, commit: &mut Commit<'_>, (): &()) -> Result<Condition> {
        Ok(match self {
            Self::MasterKey { old, .. } => {
                let stored = commit.db.value("SELECT fingerprint FROM own_key", &[])?;
                Condition::fails_if(stored != *old, || "another master has just changed the masters' key".to_owned())
            }
            Self::Connection { .. }
            | Self::Claim(_)
            | Self::Resign(_)
            | Self::Expel { .. }
            | Self::Watch { .. }
            | Self::Tell(_) => Condition::Holds,
        })
    }

    fn apply(&self, commit: &mut Commit<'_>, (): &mut ()) -> Result<()> {
        match self {
            Self::Connection { minion, last_seen, is_connected } => {
                set_connection(commit, minion, last_seen, *is_connected)
            }
            Self::Claim(lease) => claim(commit, lease),
            Self::Resign(lease) => {
                let sql = "DELETE FROM duties WHERE duty = $1 AND member = $2";
                if commit.db.execute(sql, &cells![lease.name(), commit.member])? > 0 {
                    commit.changes.push(Change::Resigned(lease.clone()));
                }
                Ok(())
            }
            Self::Expel { member, beat } => expel(commit, *member, *beat),
            Self::MasterKey { new, .. } => {
                commit.changes.push(Change::MasterKey(new.sealed.clone()));
                set_master_key(commit.db, new)
            }
            Self::Watch { watcher, jid } => match (commit.member, jid) {
                (None, _) => Ok(()),
                (Some(member), Some(jid)) => commit.put(&WATCHERS, cells![member, *watcher, jid]),
                (Some(member), None) => {
                    commit.execute("DELETE FROM watchers WHERE member = $1 AND watcher = $2", &cells![member, *watcher])
                }
            },
            Self::Tell(notice) => {
                commit.changes.push(Change::Notice(notice.clone()));
                Ok(())
            }
        }
    }
}

fn set_connection(commit: &mut Commit<'_>, minion: &MinionId, last_seen: &LastSeen, is_connected: bool) -> Result<()> {
    if let Some(member) = commit.member {
        commit.put(&CONNECTIONS, cells![member, minion, is_connected])?;
        commit.changes.push(Change::Connection { minion: minion.clone(), last_seen: last_seen.clone(), is_connected });
    }
    minions::set_last_seen(commit, minion, last_seen)?;
    let event = if is_connected { FeedEvent::MinionConnected } else { FeedEvent::MinionDisconnected };
    feed::append(commit, None, Some(minion), &event)
}

fn claim(commit: &mut Commit<'_>, lease: &Lease) -> Result<()> {
    let Some(member) = commit.member else { return Ok(()) };
    let sql = "INSERT INTO duties VALUES ($1, $2) ON CONFLICT DO NOTHING";
    if commit.db.execute(sql, &cells![lease.name(), member])? > 0 {
        commit.changes.push(Change::Claimed(lease.clone()));
    }
    Ok(())
}

/// Ends a lease, whichever master holds it.
pub(super) fn end_lease(commit: &mut Commit<'_>, lease: Lease) -> Result<()> {
    if commit.member.is_some() && commit.db.execute("DELETE FROM duties WHERE duty = $1", &cells![lease.name()])? > 0 {
        commit.changes.push(Change::Resigned(lease));
    }
    Ok(())
}

/// Whether an operator at any master is watching the job.
pub(super) fn is_watched(commit: &mut Commit<'_>, jid: &JobId) -> Result<bool> {
    Ok(commit.member.is_some() && commit.db.exists("SELECT watcher FROM watchers WHERE jid = $1", &cells![jid])?)
}

fn expel(commit: &mut Commit<'_>, member: MemberId, beat: Option<i64>) -> Result<()> {
    let sql = "DELETE FROM members WHERE member = $1 AND beat <= coalesce($2, beat)";
    if commit.db.execute(sql, &cells![member, beat])? == 0 {
        return Ok(());
    }
    let sql = "SELECT minion FROM seats WHERE member = $1 AND taken = 1
               EXCEPT SELECT minion FROM seats WHERE member != $1 AND taken = 1";
    for minion in commit.db.values::<MinionId>(sql, &cells![member])? {
        feed::append(commit, None, Some(&minion), &FeedEvent::MinionDisconnected)?;
    }
    commit.delete_from(&[&["seats", "duties", "watchers"]], "member", &cells![member])?;
    commit.changes.push(Change::Left(member));
    Ok(())
}

pub(crate) fn set_master_key(db: &mut dyn Sql, key: &SealedKey) -> Result<()> {
    db.execute("DELETE FROM own_key", &[])?;
    db.execute("INSERT INTO own_key VALUES ($1, $2)", &cells![&key.fingerprint, &key.sealed]).map(drop)
}

/// `position` is how far the new member has read the log of changes.
pub(crate) fn add_member(db: &mut dyn Sql, member: MemberId, name: &str, now_us: i64, position: i64) -> Result<()> {
    let row = cells![member, name, env!("CARGO_PKG_VERSION"), now_us, position];
    db.execute("INSERT INTO members VALUES ($1, $2, $3, $4, 0, $5)", &row).map(drop)
}

pub(crate) fn members(db: &mut dyn Sql) -> Result<Vec<Member>> {
    let sql = "SELECT member, name, release, joined_us, beat, tree, pillar FROM members ORDER BY name, joined_us";
    db.rows(sql, &[], |row| {
        Ok(Member {
            id: row.get("member")?,
            name: row.get("name")?,
            release: row.get("release")?,
            joined_us: row.get("joined_us")?,
            beat: row.get("beat")?,
            trees: TreeHashes { states: row.get("tree")?, pillar: row.get("pillar")? },
        })
    })
}

pub(crate) fn connections(db: &mut dyn Sql) -> Result<Vec<(MemberId, MinionId)>> {
    db.rows("SELECT member, minion FROM seats WHERE taken = 1", &[], |row| Ok((row.get("member")?, row.get("minion")?)))
}

pub(crate) fn leases(db: &mut dyn Sql) -> Result<Vec<(Lease, MemberId)>> {
    db.rows("SELECT duty, member FROM duties", &[], |row| Ok((Lease(row.get("duty")?), row.get("member")?)))
}

impl Store {
    /// The members are sorted by name.
    pub fn members(&self) -> Result<Vec<Member>> {
        self.transact(Access::Autocommit, members)
    }

    pub fn master_key(&self) -> Result<Option<SealedKey>> {
        let found = self.rows("SELECT fingerprint, sealed FROM own_key", &[], |row| {
            Ok(SealedKey { fingerprint: row.get("fingerprint")?, sealed: row.get("sealed")? })
        });
        Ok(found?.pop())
    }
}

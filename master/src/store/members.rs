//! The masters that share a store: joining them, and showing that one is still alive.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use brine_proto::{Digest, JobId, MinionId};

use super::log::{self, Head};
use super::postgres::Pulse;
use super::sql::{Access, Cell, IntoCell, Row, Sql, cells};
use super::stalls::Stalls;
use super::{Backend, Change, Duty, Fault, OpenJob, Result, Sighting, Store, StoreError, StoredKey, reads};

/// One master from its start to its stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct MemberId(pub(super) i64);

impl MemberId {
    pub(super) fn random() -> Self {
        // Its keys come from the kernel's randomness, so masters that start in step still differ.
        Self(RandomState::new().hash_one(std::process::id()).cast_signed() & i64::MAX)
    }
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<'a> IntoCell<'a> for MemberId {
    const NULL: Cell<'static> = Cell::Number(None);

    fn into_cell(self) -> Cell<'a> {
        self.0.into_cell()
    }
}

#[derive(Clone, Debug)]
pub struct Member {
    pub id: MemberId,
    pub name: String,
    pub release: String,
    pub joined_us: i64,
    /// How many heartbeats it has had.
    pub beat: i64,
    pub trees: Trees,
}

/// The hashes of a master's file roots and pillar roots, once it has read them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Trees {
    pub states: Option<Digest>,
    pub pillar: Option<Digest>,
}

/// What a master holds in memory, as of one commit. [`Change`]s go on from there.
#[derive(Debug, Default)]
pub struct World {
    pub keys: Vec<StoredKey>,
    pub sightings: Vec<(MinionId, Sighting)>,
    /// Oldest first.
    pub open_jobs: Vec<OpenJob>,
    pub latest_job: Option<JobId>,
    pub members: Vec<Member>,
    pub seats: Vec<(MemberId, MinionId)>,
    pub duties: Vec<(Duty, MemberId)>,
}

fn members(db: &mut dyn Sql) -> Result<Vec<Member>> {
    let sql = "SELECT member, name, release, joined_us, beat, tree, pillar FROM members ORDER BY name, joined_us";
    db.rows(sql, &[], |row| {
        Ok(Member {
            id: MemberId(row.number(0)?),
            name: row.parsed(1)?,
            release: row.parsed(2)?,
            joined_us: row.number(3)?,
            beat: row.number(4)?,
            trees: Trees { states: row.maybe(5, Row::parsed)?, pillar: row.maybe(6, Row::parsed)? },
        })
    })
}

/// A minion's latest run counts although its job may be gone, since only a higher id replaces it.
fn latest_job(db: &mut dyn Sql) -> Result<Option<JobId>> {
    let sql = "SELECT max(jid) FROM jobs UNION ALL SELECT max(jid) FROM last_runs";
    Ok(db.rows(sql, &[], |row| row.maybe(0, Row::parsed))?.into_iter().flatten().max())
}

fn world(db: &mut dyn Sql) -> Result<World> {
    Ok(World {
        keys: reads::keys(db)?,
        sightings: reads::sightings(db)?,
        open_jobs: reads::open_jobs(db)?,
        latest_job: latest_job(db)?,
        members: members(db)?,
        seats: db.rows("SELECT member, minion FROM seats WHERE taken = 1", &[], |row| {
            Ok((MemberId(row.number(0)?), row.parsed(1)?))
        })?,
        duties: db
            .rows("SELECT duty, member FROM duties", &[], |row| Ok((Duty(row.parsed(0)?), MemberId(row.number(1)?))))?,
    })
}

impl Store {
    /// In a shared store, heartbeats must begin at once.
    pub fn join(&self, name: &str) -> Result<World> {
        if !self.is_shared() {
            return self.transact(Access::Read, world);
        }
        let (world, place) = self.transact(Access::Write, |db| {
            let mut head = Head::lock(db)?;
            log::append(db, self.member, &mut head, &[Change::Joined { name: name.to_owned() }])?;
            let row = cells![self.member, name, env!("CARGO_PKG_VERSION"), crate::now_us(), head.place.position];
            db.execute("INSERT INTO members VALUES (?1, ?2, ?3, ?4, 0, ?5)", &row)?;
            head.save(db)?;
            Ok((world(db)?, head.place))
        })?;
        *self.place.lock() = place;
        Ok(world)
    }

    /// By name.
    pub fn members(&self) -> Result<Vec<Member>> {
        self.transact(Access::Glance, members)
    }

    /// `None` unless the store is shared. `wake` is called when another master has committed.
    pub fn heartbeat(&self, wake: impl Fn() + Send + Sync + 'static) -> Option<Heartbeat<'_>> {
        let Backend::Shared(postgres) = &self.backend else { return None };
        Some(Heartbeat { store: self, pulse: postgres.pulse(wake), stalls: Stalls::default() })
    }
}

/// It has a connection of its own and waits for no commit, so a master that is merely busy stays a member.
pub struct Heartbeat<'a> {
    store: &'a Store,
    pulse: Pulse<'a>,
    stalls: Stalls,
}

impl Heartbeat<'_> {
    /// Returns all members, and why commits stand still if they do. While either goes wrong, everything else that
    /// needs the database fails at once.
    pub fn beat(&mut self, trees: Trees) -> Result<(Vec<Member>, Option<StoreError>)> {
        let (member, position) = (self.store.member, self.store.place.lock().position);
        let (began, stalls) = (Instant::now(), &mut self.stalls);
        let (members, stall) = self.pulse.run(|db| {
            let sql = "UPDATE members SET beat = beat + 1, position = ?2, tree = ?3, pillar = ?4 WHERE member = ?1";
            if db.execute(sql, &cells![member, position, trees.states, trees.pillar])? == 0 {
                return Err(Fault::OutOfStep.because("the others have taken it for dead"));
            }
            Ok((members(db)?, stalls.look(db, member, position)?))
        })?;
        if stall.is_none() {
            self.pulse.note_health(began);
        }
        Ok((members, stall.map(|cause| self.pulse.note_outage(cause))))
    }

    /// Drops the changes that every member has read.
    pub fn prune_changes(&mut self) -> Result<()> {
        let sql = "DELETE FROM changes WHERE position IN (
                       SELECT position FROM changes WHERE position <= (SELECT min(position) FROM members)
                       ORDER BY position LIMIT 10000 FOR UPDATE SKIP LOCKED)";
        self.pulse.run(|db| db.execute(sql, &[]).map(drop))
    }

    /// Ends the connections of a silent member, which may be holding the lock that its expulsion needs.
    pub fn disconnect(&mut self, member: MemberId) -> Result<()> {
        let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = ?1";
        self.pulse.run(|db| db.execute(sql, &cells![&super::postgres::application_name(member)]).map(drop))
    }

    /// Listens for other masters' commits.
    pub fn rest(&mut self, duration: Duration) {
        self.pulse.rest(duration);
    }
}

impl Trees {
    /// What differs, of what both have read.
    pub fn difference(self, other: Self) -> Option<&'static str> {
        let differs = |one: Option<Digest>, other| one.zip(other).is_some_and(|(one, other)| one != other);
        match (differs(self.states, other.states), differs(self.pillar, other.pillar)) {
            (true, true) => Some("state and pillar files"),
            (true, false) => Some("state files"),
            (false, true) => Some("pillar files"),
            (false, false) => None,
        }
    }
}

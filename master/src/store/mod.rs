//! Everything that a master remembers, in SQLite or in PostgreSQL. Calls block, so the daemon makes them off its runtime.
//!
//! Both databases have the same tables and run the same statements. Commits happen one at a time, and each yields
//! the [`Change`]s that a master applies to what it holds in memory. Masters that share a store also get each other's,
//! in the same order.

mod approvals;
mod change;
mod content;
mod copy;
mod error;
mod feed;
mod fleet;
mod jobs;
mod ledger;
mod log;
mod members;
mod pattern;
mod postgres;
mod pruning;
mod reads;
mod schema;
mod sql;
mod sqlite;
mod stalls;
mod trust;
mod write;
mod writer;

use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

pub use self::approvals::{Approval, ApprovalChange, GrainAction, GrainEdit, PillarClaim, pillarenv_of};
pub use self::change::{Change, Duty, Entry, Notice};
pub use self::copy::{Copied, copy};
pub use self::error::{Fault, Result, StoreError};
pub use self::feed::{FeedEntry, Happening, SENT_EVENTS_KEPT};
pub use self::fleet::{Convergence, LastRun, ScheduleMark, Sighting, Turn, Verdict};
pub use self::jobs::{Checkpoint, Debt, JobFilter, JobSummary, OpenJob, OpenTarget, Standing, StoredRecord};
use self::ledger::Ledger;
use self::log::Place;
pub use self::members::{Heartbeat, Member, MemberId, Trees, World};
pub use self::postgres::Address;
use self::postgres::Postgres;
pub use self::pruning::PruneCandidate;
use self::sql::{Access, Database, Sql};
use self::sqlite::Sqlite;
pub use self::sqlite::back_up;
pub use self::trust::{AuditEntry, AuditFilter, Invitation, Revocation, Revoked, StoredKey, Token};
pub use self::write::{Receipt, Write};
pub(crate) use self::writer::Writer;
pub use crate::scope::{Grant, Scope};

/// In `data_dir`.
pub const SQLITE_FILE: &str = "store.sqlite";

pub struct Store {
    backend: Backend,
    member: MemberId,
    /// How far this master has read the changes of a shared store.
    place: Mutex<Place>,
    /// The head's [progress](log::Head::progress) at this master's latest commit.
    progress: AtomicI64,
}

enum Backend {
    Own(Sqlite),
    Shared(Box<Postgres>),
}

#[derive(Debug, Default)]
pub struct Committed {
    /// For each submission, the receipt of its last write or the condition that failed.
    pub receipts: Vec<Result<Receipt>>,
    /// Those of other masters that this one had not read, then its own.
    pub entries: Vec<Entry>,
}

impl Store {
    pub fn sqlite(path: &Path) -> Result<Self> {
        Self::migrated(Backend::Own(Sqlite::open(path)?), MemberId::random()).map_err(|error| error.at(path.display()))
    }

    /// It can be read at once, and written once this master has [joined](Self::join).
    pub fn postgres(address: &Address) -> Result<Self> {
        let member = MemberId::random();
        let backend = Backend::Shared(Box::new(Postgres::new(address.clone(), member)));
        Self::migrated(backend, member).map_err(|error| error.at(address))
    }

    fn migrated(backend: Backend, member: MemberId) -> Result<Self> {
        let store = Self { backend, member, place: Mutex::default(), progress: AtomicI64::new(0) };
        schema::migrate(store.database())?;
        Ok(store)
    }

    /// What this master goes by in the store, until it stops.
    pub fn member(&self) -> MemberId {
        self.member
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.backend, Backend::Shared(_))
    }

    /// Whether the database answered the latest heartbeat, and that was a moment ago.
    pub fn is_in_touch(&self) -> bool {
        match &self.backend {
            Backend::Own(_) => true,
            Backend::Shared(postgres) => postgres.is_in_touch(),
        }
    }

    /// Whether the database has dropped this master within that time, if only between two heartbeats.
    pub fn was_interrupted_within(&self, time: Duration) -> bool {
        matches!(&self.backend, Backend::Shared(postgres) if postgres.last_break().is_some_and(|at| at.elapsed() < time))
    }

    fn database(&self) -> &dyn Database {
        match &self.backend {
            Backend::Own(sqlite) => sqlite,
            Backend::Shared(postgres) => &**postgres,
        }
    }

    fn transact<T>(&self, access: Access, work: impl FnOnce(&mut dyn Sql) -> Result<T>) -> Result<T> {
        let mut transaction = self.database().begin(access)?;
        let result = work(&mut *transaction)?;
        transaction.commit().map(|()| result)
    }

    /// Makes the submissions durable in one transaction, but for those whose conditions fail.
    pub fn commit(&self, submissions: &[&[Write]]) -> Result<Committed> {
        let from = *self.place.lock();
        let (committed, head) = self.transact(Access::Write, |db| {
            let head = log::Head::lock(db)?;
            // This also notices a SQLite file that is restored in place, where there are no changes to follow.
            if head.progress() < self.progress.load(Ordering::Relaxed) {
                return Err(Fault::OutOfStep.because(log::LOST_COMMITS));
            }
            let mut entries = if self.is_shared() { log::read(db, self.member, from, &head)? } else { Vec::new() };
            let mut ledger = Ledger::open(db, head, self.is_shared().then_some(self.member), submissions)?;
            let receipts = submissions.iter().map(|writes| ledger.enter(writes)).collect::<Result<_>>()?;
            let (mut head, changes) = ledger.close()?;
            if self.is_shared() {
                log::append(db, self.member, &mut head, &changes)?;
            }
            head.save(db)?;
            entries.push(Entry { member: self.member, lag_us: 0, changes });
            Ok((Committed { receipts, entries }, head))
        })?;
        *self.place.lock() = head.place;
        self.progress.store(head.progress(), Ordering::Relaxed);
        Ok(committed)
    }

    /// What other masters have committed since the last call of this or of [`Self::commit`].
    pub fn catch_up(&self) -> Result<Vec<Entry>> {
        if !self.is_shared() {
            return Ok(Vec::new());
        }
        let from = *self.place.lock();
        let (entries, place) = self.transact(Access::Read, |db| {
            let head = log::Head::read(db)?;
            Ok((log::read(db, self.member, from, &head)?, head.place))
        })?;
        *self.place.lock() = place;
        Ok(entries)
    }
}

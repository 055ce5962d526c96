//! Opens a store, and runs transactions on whichever database it is in.

use std::path::Path;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::clock::Clock;
use crate::error::Result;
use crate::head::LogPosition;
use crate::member::MemberId;
use crate::postgres::address::Address;
use crate::postgres::pool::Postgres;
use crate::schema;
use crate::sql::cell::{Cell, Encoded, FromCell, Row};
use crate::sql::{Access, Database, Sql};
use crate::sqlite::Sqlite;
use crate::tables::jobs::policy::JobPolicy;

/// The name of the SQLite file in `data_dir`.
pub const SQLITE_FILE: &str = "store.sqlite";

pub struct Store {
    pub(crate) backend: Backend,
    pub(crate) clock: Clock,
    pub(crate) policy: &'static dyn JobPolicy,
    member: MemberId,
    /// How far this master has read the changes of a shared store.
    pub(crate) read_up_to: Mutex<LogPosition>,
    /// The head's [progress](crate::head::Head::progress) at this master's latest commit.
    pub(crate) progress: AtomicI64,
}

pub(crate) enum Backend {
    Sqlite(Sqlite),
    Postgres(Box<Postgres>),
}

impl Store {
    pub fn sqlite(path: &Path, clock: Clock, policy: &'static dyn JobPolicy) -> Result<Self> {
        let backend = Backend::Sqlite(Sqlite::open(path)?);
        Self::migrated(backend, MemberId::random(), clock, policy).map_err(|error| error.at(path.display()))
    }

    /// The store can be read at once. It can be written once this master has [joined](Self::join).
    pub fn postgres(address: &Address, clock: Clock, policy: &'static dyn JobPolicy) -> Result<Self> {
        let member = MemberId::random();
        let backend = Backend::Postgres(Box::new(Postgres::new(address.clone(), member)));
        Self::migrated(backend, member, clock, policy).map_err(|error| error.at(address))
    }

    fn migrated(backend: Backend, member: MemberId, clock: Clock, policy: &'static dyn JobPolicy) -> Result<Self> {
        let store = Self { backend, clock, policy, member, read_up_to: Mutex::default(), progress: AtomicI64::new(0) };
        schema::migrate(store.database())?;
        Ok(store)
    }

    /// The id that this master has in the store until it stops.
    pub fn member(&self) -> MemberId {
        self.member
    }

    /// Whether other masters can use the store too.
    pub fn is_shared(&self) -> bool {
        matches!(self.backend, Backend::Postgres(_))
    }

    /// Whether the database answered the latest heartbeat, and that was a moment ago.
    pub fn is_reachable(&self) -> bool {
        match &self.backend {
            Backend::Sqlite(_) => true,
            Backend::Postgres(postgres) => postgres.is_reachable(),
        }
    }

    /// Whether the database has dropped this master's connection within that time, if only between two heartbeats.
    pub fn was_interrupted_within(&self, time: Duration) -> bool {
        matches!(&self.backend, Backend::Postgres(postgres) if postgres.was_interrupted_within(time))
    }

    /// The bytes that count against `max_store_size`.
    pub fn size(&self) -> Result<u64> {
        self.transact(Access::Autocommit, |db| db.bytes_used())
    }

    fn database(&self) -> &dyn Database {
        match &self.backend {
            Backend::Sqlite(sqlite) => sqlite,
            Backend::Postgres(postgres) => &**postgres,
        }
    }

    pub(crate) fn transact<T>(&self, access: Access, work: impl FnOnce(&mut dyn Sql) -> Result<T>) -> Result<T> {
        let mut transaction = self.database().begin(access)?;
        let result = work(&mut *transaction)?;
        transaction.commit().map(|()| result)
    }

    /// This and the methods below run one query outside any transaction.
    pub(crate) fn rows<T>(
        &self,
        sql: &str,
        parameters: &[Cell<'_>],
        read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.transact(Access::Autocommit, |db| db.rows(sql, parameters, read))
    }

    pub(crate) fn values<T: FromCell>(&self, sql: &str, parameters: &[Cell<'_>]) -> Result<Vec<T>> {
        self.transact(Access::Autocommit, |db| db.values(sql, parameters))
    }

    pub(crate) fn value<T: FromCell>(&self, sql: &str, parameters: &[Cell<'_>]) -> Result<Option<T>> {
        Ok(self.values(sql, parameters)?.pop())
    }

    pub(crate) fn decoded<T: DeserializeOwned>(&self, sql: &str, parameters: &[Cell<'_>]) -> Result<Vec<T>> {
        self.rows(sql, parameters, |row| row.only().map(|Encoded(value)| value))
    }
}

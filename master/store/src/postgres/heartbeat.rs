//! Shows that this master is alive, and finds out whether the database is.

use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_master_api::TreeHashes;

use super::connection::{Connection, Timeout, application_name};
use super::log;
use super::pool::Postgres;
use super::stalls::Stalls;
use super::transaction::Transaction;
use crate::error::{Fault, Result, StoreError};
use crate::member::MemberId;
use crate::sql::cell::cells;
use crate::sql::{Access, Sql};
use crate::store::{Backend, Store};
use crate::tables::cluster::{self, Member};

const BEAT_TIMEOUT: Duration = Duration::from_secs(5);

/// The heartbeat has a connection of its own and waits for no commit, so a master that is merely busy stays a member.
/// That connection also hears of other masters' commits.
pub struct Heartbeat<'a> {
    store: &'a Store,
    postgres: &'a Postgres,
    connection: Option<Connection>,
    on_commit: Arc<dyn Fn() + Send + Sync>,
    stalls: Stalls,
}

impl Store {
    /// Only a shared store has a heartbeat. `on_commit` is called when another master has committed.
    pub fn heartbeat(&self, on_commit: impl Fn() + Send + Sync + 'static) -> Option<Heartbeat<'_>> {
        let Backend::Postgres(postgres) = &self.backend else { return None };
        let on_commit = Arc::new(on_commit);
        Some(Heartbeat { store: self, postgres, connection: None, on_commit, stalls: Stalls::default() })
    }
}

impl Heartbeat<'_> {
    /// Returns all members, and the reason if commits are stalled. After an error or a stall, every other use of the
    /// database fails at once until a beat succeeds.
    pub fn beat(&mut self, trees: TreeHashes) -> Result<(Vec<Member>, Option<StoreError>)> {
        let (member, position) = (self.store.member(), self.store.read_up_to.lock().position);
        let (began, mut stalls) = (Instant::now(), std::mem::take(&mut self.stalls));
        let found = self.run(|db| {
            let sql = "UPDATE members SET beat = beat + 1, position = $2, tree = $3, pillar = $4 WHERE member = $1";
            if db.execute(sql, &cells![member, position, trees.states, trees.pillar])? == 0 {
                return Err(Fault::OutOfStep.because(log::EXPELLED));
            }
            Ok((cluster::members(db)?, stalls.look(db, member, position)?))
        });
        self.stalls = stalls;
        let (members, stall) = found?;
        if stall.is_none() {
            self.postgres.note_health(began);
        }
        Ok((members, stall.map(|cause| self.postgres.note_outage(cause))))
    }

    /// Deletes the changes that every member has read.
    pub fn prune_changes(&mut self) -> Result<()> {
        let sql = "DELETE FROM changes WHERE position IN (
                       SELECT position FROM changes WHERE position <= (SELECT min(position) FROM members)
                       ORDER BY position LIMIT 10000 FOR UPDATE SKIP LOCKED)";
        self.run(|db| db.execute(sql, &[]).map(drop))
    }

    /// Ends the connections of a silent member, which may be holding the lock that its expulsion needs.
    pub fn disconnect(&mut self, member: MemberId) -> Result<()> {
        let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1";
        self.run(|db| db.execute(sql, &cells![&application_name(member)]).map(drop))
    }

    /// Waits, and listens for other masters' commits meanwhile.
    pub fn listen_for(&mut self, duration: Duration) {
        match &self.connection {
            Some(connection) => connection.listen_for(duration),
            None => std::thread::sleep(duration),
        }
    }

    /// Each statement is a transaction of its own, so a master that freezes holds no lock here.
    fn run<T>(&mut self, work: impl FnOnce(&mut dyn Sql) -> Result<T>) -> Result<T> {
        let result =
            self.connect().and_then(|connection| work(&mut Transaction::begin(connection, Access::Autocommit)?));
        if let Err(error) = &result {
            if error.fault == Fault::Unreachable {
                self.connection = None;
            }
            // If the server answers during an outage, this error is the outage's cause from now on.
            if self.connection.is_none() || self.postgres.is_in_outage() {
                self.postgres.note_outage(&error.cause);
            }
        }
        result
    }

    fn connect(&mut self) -> Result<&mut Connection> {
        if self.connection.take_if(|connection| !connection.is_open()).is_some() {
            self.postgres.note_interruption();
        }
        let connection = self.connection.take().map_or_else(|| self.open(), Ok)?;
        Ok(self.connection.insert(connection))
    }

    fn open(&self) -> Result<Connection> {
        let (member, timeout) = (self.store.member(), Timeout { limit: BEAT_TIMEOUT, outage: None });
        let (on_commit, own) = (self.on_commit.clone(), member.to_string());
        let mut connection = Connection::open(&self.postgres.address, member, timeout, move |sender| {
            if sender != own {
                on_commit();
            }
        })?;
        // A heartbeat that a crash undoes is no loss, so it need not wait for a slow disk.
        connection.script(&format!("SET synchronous_commit = off; LISTEN {}", log::CHANNEL))?;
        Ok(connection)
    }
}

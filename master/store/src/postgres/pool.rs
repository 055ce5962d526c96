//! A pool of connections, which fails at once while the heartbeat reports an outage.

use std::borrow::{Borrow, BorrowMut};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use super::address::Address;
use super::connection::{Connection, Timeout};
use super::transaction::Transaction;
use crate::error::{Fault, Result, StoreError};
use crate::member::MemberId;
use crate::sql::{Access, Database, Sql};

/// A master uses this many of the server's connections, plus one for commits and one for its heartbeat.
const POOLED: usize = 10;
/// This is longer than the server lets a statement run.
const POOL_TIMEOUT: Duration = Duration::from_secs(150);
/// A master that has had no heartbeat for this long may be about to be expelled.
const HEARTBEAT_LIFE: Duration = Duration::from_secs(3);

pub(crate) struct Postgres {
    pub(super) address: Address,
    member: MemberId,
    pool: Mutex<Pool>,
    returned: Condvar,
    /// Why the latest heartbeat failed, if it did.
    outage: watch::Sender<Option<String>>,
    last_beat: Mutex<Instant>,
    /// When the heartbeat last found its connection closed. That is all it sees of a short outage.
    last_interruption: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Pool {
    idle: Vec<Connection>,
    in_use: usize,
}

impl Postgres {
    pub(crate) fn new(address: Address, member: MemberId) -> Self {
        let (pool, returned, outage, last_interruption) = Default::default();
        Self { address, member, pool, returned, outage, last_beat: Mutex::new(Instant::now()), last_interruption }
    }

    pub(crate) fn is_reachable(&self) -> bool {
        !self.is_in_outage() && self.last_beat.lock().elapsed() < HEARTBEAT_LIFE
    }

    pub(crate) fn was_interrupted_within(&self, time: Duration) -> bool {
        self.last_interruption.lock().is_some_and(|at| at.elapsed() < time)
    }

    pub(super) fn is_in_outage(&self) -> bool {
        self.outage.borrow().is_some()
    }

    /// Records that a heartbeat which began at this time found all well.
    pub(super) fn note_health(&self, at: Instant) {
        *self.last_beat.lock() = at;
        self.outage.send_if_modified(|outage| outage.take().is_some());
    }

    /// Records an outage, which ends every wait on a pooled connection.
    pub(super) fn note_outage(&self, cause: &str) -> StoreError {
        let error = Fault::Unreachable.because(cause).at(&self.address);
        self.outage.send_replace(Some(error.cause.clone()));
        self.pool.lock().idle.clear();
        error
    }

    pub(super) fn note_interruption(&self) {
        *self.last_interruption.lock() = Some(Instant::now());
    }
}

/// A connection that goes back into the pool when this is dropped.
struct Pooled<'a> {
    postgres: &'a Postgres,
    connection: Option<Connection>,
}

impl Drop for Pooled<'_> {
    fn drop(&mut self) {
        let mut pool = self.postgres.pool.lock();
        pool.in_use -= 1;
        pool.idle.extend(self.connection.take().filter(|connection| !connection.is_broken));
        self.postgres.returned.notify_all();
    }
}

impl Borrow<Connection> for Pooled<'_> {
    fn borrow(&self) -> &Connection {
        self.connection.as_ref().expect("a transaction begins only once there is a connection")
    }
}

impl BorrowMut<Connection> for Pooled<'_> {
    fn borrow_mut(&mut self) -> &mut Connection {
        self.connection.as_mut().expect("a transaction begins only once there is a connection")
    }
}

impl Database for Postgres {
    fn begin(&self, access: Access) -> Result<Box<dyn Sql + '_>> {
        if let Some(cause) = &*self.outage.borrow() {
            return Err(Fault::Unreachable.because(cause));
        }
        let mut pool = self.pool.lock();
        // Readers leave room for a commit.
        self.returned.wait_while(&mut pool, |pool| pool.in_use >= POOLED + usize::from(access == Access::Write));
        pool.in_use += 1;
        let idle = pool.idle.pop();
        drop(pool);
        let mut pooled = Pooled { postgres: self, connection: idle.filter(Connection::is_open) };
        if let Some(connection) = &mut pooled.connection {
            connection.timeout.limit = POOL_TIMEOUT;
        } else {
            let timeout = Timeout { limit: POOL_TIMEOUT, outage: Some(self.outage.subscribe()) };
            pooled.connection = Some(Connection::open(&self.address, self.member, timeout, |_| {})?);
        }
        Ok(Box::new(Transaction::begin(pooled, access)?))
    }
}

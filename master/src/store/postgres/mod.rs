//! The database that several masters share: a pool of connections, and the heartbeat that says whether they work.

mod address;
mod link;
mod tls;
mod transaction;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

pub use self::address::Address;
use self::link::{Link, Patience};
use self::transaction::Transaction;
use super::sql::{Access, Database, Sql};
use super::{Fault, MemberId, Result, StoreError, log};

/// With the heartbeat's and the writer's, what one master may take of the server's `max_connections`.
const POOLED: usize = 10;
const BEAT_PATIENCE: Duration = Duration::from_secs(5);
/// Longer than the server lets a statement run.
const POOL_PATIENCE: Duration = Duration::from_secs(150);
/// With no heartbeat for this long, a master may be about to be expelled.
const TOUCH: Duration = Duration::from_secs(3);

pub(super) fn application_name(member: MemberId) -> String {
    format!("brine-master {member}")
}

pub(super) struct Postgres {
    address: Address,
    member: MemberId,
    pool: Mutex<Pool>,
    returned: Condvar,
    /// Why the latest heartbeat failed, if it did.
    outage: watch::Sender<Option<String>>,
    last_beat: Mutex<Instant>,
    /// When the heartbeat last found its connection closed, which is all that it sees of a short outage.
    last_break: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Pool {
    idle: Vec<Link>,
    lent: usize,
}

impl Postgres {
    pub(super) fn new(address: Address, member: MemberId) -> Self {
        let (pool, returned, outage, last_break) = Default::default();
        Self { address, member, pool, returned, outage, last_beat: Mutex::new(Instant::now()), last_break }
    }

    pub(super) fn is_in_touch(&self) -> bool {
        self.outage.borrow().is_none() && self.last_beat.lock().elapsed() < TOUCH
    }

    pub(super) fn last_break(&self) -> Option<Instant> {
        *self.last_break.lock()
    }

    pub(super) fn pulse(&self, wake: impl Fn() + Send + Sync + 'static) -> Pulse<'_> {
        Pulse { postgres: self, link: None, wake: Arc::new(wake) }
    }
}

/// A connection out of the pool.
struct Loan<'a> {
    postgres: &'a Postgres,
    link: Option<Link>,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let mut pool = self.postgres.pool.lock();
        pool.lent -= 1;
        pool.idle.extend(self.link.take().filter(|link| !link.is_broken));
        self.postgres.returned.notify_all();
    }
}

impl std::borrow::Borrow<Link> for Loan<'_> {
    fn borrow(&self) -> &Link {
        self.link.as_ref().expect("a loan is used only once it has a connection")
    }
}

impl std::borrow::BorrowMut<Link> for Loan<'_> {
    fn borrow_mut(&mut self) -> &mut Link {
        self.link.as_mut().expect("a loan is used only once it has a connection")
    }
}

impl Database for Postgres {
    fn begin(&self, access: Access) -> Result<Box<dyn Sql + '_>> {
        if let Some(cause) = &*self.outage.borrow() {
            return Err(Fault::Unreachable.because(cause));
        }
        let mut pool = self.pool.lock();
        // Readers leave room for a commit.
        self.returned.wait_while(&mut pool, |pool| pool.lent >= POOLED + usize::from(access == Access::Write));
        pool.lent += 1;
        let idle = pool.idle.pop();
        drop(pool);
        let mut loan = Loan { postgres: self, link: idle.filter(Link::is_open) };
        if let Some(link) = &mut loan.link {
            link.patience.limit = POOL_PATIENCE;
        } else {
            let patience = Patience { limit: POOL_PATIENCE, outage: Some(self.outage.subscribe()) };
            loan.link = Some(Link::open(&self.address, self.member, patience, |_| {})?);
        }
        Ok(Box::new(Transaction::begin(loan, access)?))
    }
}

/// The heartbeat's connection, which also hears of other masters' commits.
pub(super) struct Pulse<'a> {
    postgres: &'a Postgres,
    link: Option<Link>,
    wake: Arc<dyn Fn() + Send + Sync>,
}

impl Pulse<'_> {
    /// Each statement is a transaction of its own, so a master that freezes holds no lock here.
    pub(super) fn run<T>(&mut self, work: impl FnOnce(&mut dyn Sql) -> Result<T>) -> Result<T> {
        let result = self.connect().and_then(|link| work(&mut Transaction::begin(link, Access::Glance)?));
        if let Some(error) =
            result.as_ref().err().filter(|error| error.fault == Fault::Unreachable || self.link.is_none())
        {
            self.link = None;
            self.note_outage(&error.cause);
        } else if let Some(error) = result.as_ref().err().filter(|_| self.postgres.outage.borrow().is_some()) {
            // The server is back, and the outage has another cause now.
            self.note_outage(&error.cause);
        }
        result
    }

    /// All was well at that time.
    pub(super) fn note_health(&self, at: Instant) {
        *self.postgres.last_beat.lock() = at;
        self.postgres.outage.send_if_modified(|outage| outage.take().is_some());
    }

    /// Ends every wait on a pooled connection.
    pub(super) fn note_outage(&self, cause: &str) -> StoreError {
        let error = Fault::Unreachable.because(cause).at(&self.postgres.address);
        self.postgres.outage.send_replace(Some(error.cause.clone()));
        self.postgres.pool.lock().idle.clear();
        error
    }

    fn connect(&mut self) -> Result<&mut Link> {
        if self.link.take_if(|link| !link.is_open()).is_some() {
            *self.postgres.last_break.lock() = Some(Instant::now());
        }
        let link = if let Some(link) = self.link.take() {
            link
        } else {
            let Postgres { address, member, .. } = self.postgres;
            let (wake, own) = (self.wake.clone(), member.to_string());
            let mut link =
                Link::open(address, *member, Patience { limit: BEAT_PATIENCE, outage: None }, move |sender| {
                    if sender != own {
                        wake();
                    }
                })?;
            // A heartbeat that a crash undoes is no loss, and must not wait for a slow disk.
            link.script(&format!("SET synchronous_commit = off; LISTEN {}", log::CHANNEL))?;
            link
        };
        Ok(self.link.insert(link))
    }

    pub(super) fn rest(&mut self, duration: Duration) {
        match &self.link {
            Some(link) => link.listen_for(duration),
            None => std::thread::sleep(duration),
        }
    }
}

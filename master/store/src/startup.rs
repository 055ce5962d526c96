//! What a master reads when it starts, and how it joins the masters of a shared store.

use brine_master_api::LastSeen;
use brine_proto::{JobId, MinionId};

use crate::change::Change;
use crate::error::Result;
use crate::head::Head;
use crate::member::MemberId;
use crate::postgres::log;
use crate::sql::{Access, Sql};
use crate::store::Store;
use crate::tables::cluster::{self, Lease, Member};
use crate::tables::jobs::{self, OpenJob};
use crate::tables::minions;
use crate::tables::trust::{self, StoredKey};

/// What a master holds in memory, as of one commit. Each [`Change`] after that commit updates it.
#[derive(Debug, Default)]
pub struct InitialState {
    pub keys: Vec<StoredKey>,
    pub last_seen: Vec<(MinionId, LastSeen)>,
    /// The oldest job comes first.
    pub open_jobs: Vec<OpenJob>,
    pub latest_job: Option<JobId>,
    pub members: Vec<Member>,
    pub connections: Vec<(MemberId, MinionId)>,
    pub leases: Vec<(Lease, MemberId)>,
}

fn read(db: &mut dyn Sql) -> Result<InitialState> {
    Ok(InitialState {
        keys: trust::all_keys(db)?,
        last_seen: minions::all_last_seen(db)?,
        open_jobs: jobs::open_jobs(db)?,
        latest_job: jobs::latest_job(db)?,
        members: cluster::members(db)?,
        connections: cluster::connections(db)?,
        leases: cluster::leases(db)?,
    })
}

impl Store {
    /// In a shared store, the master must begin its heartbeats as soon as this returns.
    pub fn join(&self, name: &str) -> Result<InitialState> {
        if !self.is_shared() {
            return self.transact(Access::Read, read);
        }
        let (state, position) = self.transact(Access::Write, |db| {
            let mut head = Head::lock(db)?;
            log::append(db, self.member(), &mut head, &[Change::Joined { name: name.to_owned() }])?;
            cluster::add_member(db, self.member(), name, self.clock.now_us(), head.log.position)?;
            head.save(db)?;
            Ok((read(db)?, head.log))
        })?;
        *self.read_up_to.lock() = position;
        Ok(state)
    }
}

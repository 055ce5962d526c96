//! When each minion was last seen, in `sightings`, and the ids of its latest requests, in `requests`.

use crate::store::Store;
use brine_master_api::LastSeen;
use brine_proto::wire::Transport;
use brine_proto::{Digest, MinionId};

use crate::commit::{Commit, Condition, Subject};
use crate::error::Result;
use crate::sql::Sql;
use crate::sql::cell::cells;
use crate::sql::put::Put;

const LAST_SEEN: Put = Put::new("sightings", &["minion"], "at_us, address, release, transport");
const REQUESTS: Put = Put::new("requests", &[], "minion, id, serial");
/// A minion repeats a request as soon as its connection is back, so only its latest requests matter.
const REQUESTS_KEPT_PER_MINION: u32 = 1000;

#[derive(Debug)]
pub enum MinionWrite {
    Seen {
        minion: MinionId,
        last_seen: LastSeen,
    },
    /// If the minion's request with this id is stored already, the whole submission succeeds without effect.
    Once {
        minion: MinionId,
        id: Digest,
    },
    /// Deletes all that is known of a minion, except for its keys and its part in jobs.
    Forget {
        minion: MinionId,
    },
}

impl Subject for MinionWrite {
    const TABLES_OF_MINION: &[&str] = &["sightings"];
    const TABLES_OF_JOB: &[&str] = &[];
    type Cache = ();

    fn check(&self, commit: &mut Commit<'_>, (): &()) -> Result<Condition> {
        match self {
            Self::Once { minion, id } => {
                let sql = "SELECT serial FROM requests WHERE minion = $1 AND id = $2";
                Ok(if commit.db.exists(sql, &cells![minion, *id])? {
                    Condition::AlreadyStored
                } else {
                    Condition::Holds
                })
            }
            Self::Seen { .. } | Self::Forget { .. } => Ok(Condition::Holds),
        }
    }

    fn apply(&self, commit: &mut Commit<'_>, (): &mut ()) -> Result<()> {
        match self {
            Self::Seen { minion, last_seen } => set_last_seen(commit, minion, last_seen),
            Self::Once { minion, id } => {
                let serial = commit.next_serial();
                commit.put(&REQUESTS, cells![minion, *id, serial])?;
                let sql = "DELETE FROM requests WHERE minion = $1 AND serial <= (
                               SELECT serial FROM requests WHERE minion = $1 ORDER BY serial DESC LIMIT 1 OFFSET $2)";
                commit.execute(sql, &cells![minion, REQUESTS_KEPT_PER_MINION])
            }
            Self::Forget { minion } => commit.delete_from(commit.tables_of_minion, "minion", &cells![minion]),
        }
    }
}

pub(super) fn set_last_seen(commit: &mut Commit<'_>, minion: &MinionId, seen: &LastSeen) -> Result<()> {
    commit.put(&LAST_SEEN, cells![minion, seen.at_us, &seen.address, &seen.release, seen.transport.name()])
}

pub(crate) fn all_last_seen(db: &mut dyn Sql) -> Result<Vec<(MinionId, LastSeen)>> {
    db.rows("SELECT minion, at_us, address, release, transport FROM sightings", &[], |row| {
        let name: String = row.get("transport")?;
        let transport = Transport::ALL.into_iter().find(|known| known.name() == name).unwrap_or_default();
        let seen = LastSeen {
            at_us: row.get("at_us")?,
            address: row.get("address")?,
            release: row.get("release")?,
            transport,
        };
        Ok((row.get("minion")?, seen))
    })
}

impl Store {
    /// The hosts that were last reached over SSH, sorted by id.
    pub fn ssh_hosts(&self) -> Result<Vec<MinionId>> {
        self.values("SELECT minion FROM sightings WHERE transport = 'ssh' ORDER BY minion", &[])
    }
}

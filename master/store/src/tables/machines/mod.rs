//! The cloud machines that the master has asked for, in `machines`, and the token that each minion joined with, in
//! `enrolments`.

use brine_proto::{Digest, MinionId};

use crate::commit::{Commit, Condition, Subject};
use crate::error::Result;
use crate::sql::cell::{Row, cells};
use crate::sql::put::Put;
use crate::store::Store;

const MACHINES: Put = Put::new("machines", &["name"], "serial, token, booted_us, sealed");
const ENROLMENTS: Put = Put::new("enrolments", &["minion"], "token");
const SELECT: &str = "SELECT name, booted_us, sealed FROM machines";

pub struct StoredMachine {
    pub name: MinionId,
    /// When it first fetched the minion.
    pub booted_us: Option<i64>,
    pub sealed: Vec<u8>,
}

#[derive(Debug)]
pub enum MachineWrite {
    /// Condition: the stored serial is the one before this, so that two jobs cannot both send a request.
    Set { name: MinionId, serial: i64, token: Digest, sealed: Vec<u8> },
    /// The machine with this join token has fetched the minion.
    Booted { token: Digest },
    /// The minion's key was accepted for this join token. That holds through rotations, until the key is deleted.
    Enrolled { minion: MinionId, token: Digest },
}

impl Subject for MachineWrite {
    const TABLES_OF_MINION: &[&str] = &["enrolments"];
    const TABLES_OF_JOB: &[&str] = &[];
    type Cache = ();

    fn check(&self, commit: &mut Commit<'_>, (): &()) -> Result<Condition> {
        match self {
            Self::Set { name, serial, .. } => {
                let stored: Option<i64> =
                    commit.db.value("SELECT serial FROM machines WHERE name = $1", &cells![name])?;
                Ok(Condition::fails_if(stored.unwrap_or(0) + 1 != *serial, || {
                    format!("another job has just changed the record of {name}")
                }))
            }
            Self::Booted { .. } | Self::Enrolled { .. } => Ok(Condition::Holds),
        }
    }

    fn apply(&self, commit: &mut Commit<'_>, (): &mut ()) -> Result<()> {
        match self {
            Self::Set { name, serial, token, sealed } => {
                let sql = "SELECT booted_us FROM machines WHERE name = $1 AND token = $2";
                let booted_us: Option<i64> = commit.db.value(sql, &cells![name, *token])?;
                commit.put(&MACHINES, cells![name, *serial, *token, booted_us.unwrap_or(0), &sealed[..]])
            }
            Self::Booted { token } => {
                let (sql, now_us) =
                    ("UPDATE machines SET booted_us = $2 WHERE token = $1 AND booted_us = 0", commit.now_us);
                commit.execute(sql, &cells![*token, now_us])
            }
            Self::Enrolled { minion, token } => commit.put(&ENROLMENTS, cells![minion, *token]),
        }
    }
}

fn stored(row: &Row<'_>) -> Result<StoredMachine> {
    let booted_us = Some(row.get("booted_us")?).filter(|at_us| *at_us != 0);
    Ok(StoredMachine { name: row.get("name")?, booted_us, sealed: row.get("sealed")? })
}

impl Store {
    /// They are sorted by name.
    pub fn machines(&self) -> Result<Vec<StoredMachine>> {
        self.rows(&format!("{SELECT} ORDER BY name"), &[], stored)
    }

    pub fn machine(&self, name: &MinionId) -> Result<Option<StoredMachine>> {
        Ok(self.rows(&format!("{SELECT} WHERE name = $1"), &cells![name], stored)?.pop())
    }

    /// The machine whose token this minion joined with.
    pub fn machine_of(&self, minion: &MinionId) -> Result<Option<StoredMachine>> {
        let sql = format!("{SELECT} WHERE token = (SELECT token FROM enrolments WHERE minion = $1)");
        Ok(self.rows(&sql, &cells![minion], stored)?.pop())
    }

    /// The hash of the token that the minion joined with.
    pub fn enrolment(&self, minion: &MinionId) -> Result<Option<Digest>> {
        self.value("SELECT token FROM enrolments WHERE minion = $1", &cells![minion])
    }
}

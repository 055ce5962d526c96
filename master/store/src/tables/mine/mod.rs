//! The values that minions share with each other, in the table `mine`.

use std::collections::BTreeSet;

use brine_proto::MinionId;
use brine_proto::wire::MAX_MINE_NAMES;

use crate::commit::{Commit, Condition, Subject};
use crate::error::Result;
use crate::sql::cell::cells;
use crate::sql::put::Put;
use crate::store::Store;

const MINE: Put = Put::new("mine", &["minion", "name"], "value");

#[derive(Debug)]
pub enum MineWrite {
    /// Sets encoded values. With `clear`, it also removes the minion's other values.
    /// Condition: the minion then has at most [`MAX_MINE_NAMES`] names.
    Publish {
        minion: MinionId,
        entries: Vec<(String, Vec<u8>)>,
        clear: bool,
    },
    Withdraw {
        minion: MinionId,
        name: String,
    },
}

impl Subject for MineWrite {
    const TABLES_OF_MINION: &[&str] = &["mine"];
    const TABLES_OF_JOB: &[&str] = &[];
    type Cache = ();

    fn check(&self, commit: &mut Commit<'_>, (): &()) -> Result<Condition> {
        match self {
            Self::Publish { minion, entries, clear } => {
                let mut names: BTreeSet<String> = entries.iter().map(|(name, _)| name.clone()).collect();
                if !clear {
                    names.extend(
                        commit.db.values::<String>("SELECT name FROM mine WHERE minion = $1", &cells![minion])?,
                    );
                }
                let too_many = || format!("a minion may have {MAX_MINE_NAMES} names in the mine");
                Ok(Condition::fails_if(names.len() > MAX_MINE_NAMES, too_many))
            }
            Self::Withdraw { .. } => Ok(Condition::Holds),
        }
    }

    fn apply(&self, commit: &mut Commit<'_>, (): &mut ()) -> Result<()> {
        match self {
            Self::Publish { minion, entries, clear } => {
                if *clear {
                    commit.execute("DELETE FROM mine WHERE minion = $1", &cells![minion])?;
                }
                entries.iter().try_for_each(|(name, value)| commit.put(&MINE, cells![minion, name, value]))
            }
            Self::Withdraw { minion, name } => {
                commit.execute("DELETE FROM mine WHERE minion = $1 AND name = $2", &cells![minion, name])
            }
        }
    }
}

impl Store {
    /// The minions that have this name in the mine, sorted by id.
    pub fn mine_holders(&self, name: &str) -> Result<Vec<MinionId>> {
        self.values("SELECT minion FROM mine WHERE name = $1 ORDER BY minion", &cells![name])
    }

    /// The value is still encoded.
    pub fn mine_value(&self, minion: &MinionId, name: &str) -> Result<Option<Vec<u8>>> {
        self.value("SELECT value FROM mine WHERE minion = $1 AND name = $2", &cells![minion, name])
    }
}

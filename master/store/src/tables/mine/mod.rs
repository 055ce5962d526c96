//! The values that minions share with each other, in the table `mine`.

use std::collections::BTreeSet;

use brine_proto::wire::{MAX_MINE_NAMES, Readers};
use brine_proto::{MinionId, frame};

use crate::commit::{Commit, Condition, Subject};
use crate::error::Result;
use crate::sql::cell::cells;
use crate::sql::put::Put;
use crate::store::Store;

const MINE: Put = Put::new("mine", &["minion", "name"], "value, readers");

#[derive(Debug)]
pub struct MineEntry {
    pub name: String,
    /// The value is encoded.
    pub value: Vec<u8>,
    pub readers: Option<Readers>,
}

#[derive(Debug)]
pub enum MineWrite {
    /// Sets values. With `clear`, it also removes the minion's other values.
    /// Condition: the minion then has at most [`MAX_MINE_NAMES`] names.
    Publish {
        minion: MinionId,
        entries: Vec<MineEntry>,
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
                let mut names: BTreeSet<String> = entries.iter().map(|entry| entry.name.clone()).collect();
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
                entries.iter().try_for_each(|MineEntry { name, value, readers }| {
                    let readers = readers.as_ref().map(frame::to_bytes);
                    commit.put(&MINE, cells![minion, name, value, readers.as_ref()])
                })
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

    pub fn mine_names(&self, minion: &MinionId) -> Result<Vec<String>> {
        self.values("SELECT name FROM mine WHERE minion = $1 ORDER BY name", &cells![minion])
    }

    pub fn mine_entry(&self, minion: &MinionId, name: &str) -> Result<Option<MineEntry>> {
        let sql = "SELECT value, readers FROM mine WHERE minion = $1 AND name = $2";
        let found = self.rows(sql, &cells![minion, name], |row| {
            let is_restricted = row.get::<Option<Vec<u8>>>("readers")?.is_some();
            let readers = is_restricted.then(|| row.decoded("readers")).transpose()?;
            Ok(MineEntry { name: name.to_owned(), value: row.get("value")?, readers })
        });
        Ok(found?.pop())
    }
}

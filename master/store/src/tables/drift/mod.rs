//! The states that no longer hold on each minion, in the table `drift`. A minion without any has no row.

use brine_proto::drift::Drift;
use brine_proto::{MinionId, frame};

use crate::commit::{Commit, Condition, Subject};
use crate::error::Result;
use crate::sql::cell::cells;
use crate::sql::put::Put;
use crate::store::Store;

const DRIFT: Put = Put::new("drift", &["minion"], "report");

#[derive(Debug)]
pub enum DriftWrite {
    Set { minion: MinionId, drift: Drift },
}

impl Subject for DriftWrite {
    const TABLES_OF_MINION: &[&str] = &["drift"];
    const TABLES_OF_JOB: &[&str] = &[];
    type Cache = ();

    fn check(&self, _: &mut Commit<'_>, (): &()) -> Result<Condition> {
        match self {
            Self::Set { .. } => Ok(Condition::Holds),
        }
    }

    fn apply(&self, commit: &mut Commit<'_>, (): &mut ()) -> Result<()> {
        match self {
            Self::Set { minion, drift } if drift.count == 0 => {
                commit.execute("DELETE FROM drift WHERE minion = $1", &cells![minion])
            }
            Self::Set { minion, drift } => commit.put(&DRIFT, cells![minion, frame::to_bytes(drift)]),
        }
    }
}

impl Store {
    pub fn all_drift(&self) -> Result<Vec<(MinionId, Drift)>> {
        self.rows("SELECT minion, report FROM drift", &[], |row| Ok((row.get("minion")?, row.decoded("report")?)))
    }

    pub fn drift(&self, minion: &MinionId) -> Result<Drift> {
        let found =
            self.rows("SELECT report FROM drift WHERE minion = $1", &cells![minion], |row| row.decoded("report"));
        Ok(found?.pop().unwrap_or_default())
    }
}

//! Finds what has followed a job: its retries, its applications, and other runs on its minions.

use brine_proto::job::JobSpec;
use brine_proto::{JobId, MinionId};

use crate::error::Result;
use crate::sql::cell::{Cell, IntoCell, cells};
use crate::sql::{Access, Sql};
use crate::store::Store;

/// A job that retries or applies another, with its minions sorted by id.
type Repeat = (JobSpec, Vec<MinionId>);

/// `function` is that of the later jobs. Ids rise whatever the clock does, so each of them has a higher one.
pub(super) fn repeats(db: &mut dyn Sql, first: &JobId, function: &str) -> Result<Vec<Repeat>> {
    let sql = "SELECT spec FROM jobs WHERE jid > $1 AND function = $2 ORDER BY jid";
    let later = db.rows(sql, &cells![first, function], |row| {
        Ok(Some(row.decoded::<JobSpec>("spec")?).filter(|spec| spec.origin() == Some(first)))
    })?;
    let with_minions = |spec: JobSpec| {
        let minions = db.values("SELECT minion FROM targets WHERE jid = $1 ORDER BY minion", &cells![&spec.jid])?;
        Ok((spec, minions))
    };
    later.into_iter().flatten().map(with_minions).collect()
}

impl Store {
    /// The retries of the job and, for a dry run, the jobs that apply it.
    pub fn repeats(&self, job: &JobSpec) -> Result<Vec<Repeat>> {
        self.transact(Access::Read, |db| {
            let mut found = repeats(db, &job.jid, &job.function)?;
            if job.applying_function() != job.function {
                found.extend(repeats(db, &job.jid, job.applying_function())?);
            }
            Ok(found)
        })
    }

    /// The other jobs that have reported changes on any of these minions, and ended there after this one was submitted.
    pub fn changes_since(&self, jid: &JobId, minions: &[MinionId]) -> Result<Vec<JobSpec>> {
        self.transact(Access::Read, |db| {
            let sql = format!(
                "SELECT spec FROM jobs WHERE jid <> $1 AND jid IN (
                     SELECT targets.jid FROM feed JOIN targets ON targets.jid = feed.jid AND targets.minion = feed.minion
                     WHERE position > (SELECT min(position) FROM feed WHERE jid = $1) AND changed <> 0 AND {})",
                db.is_in_list("targets.minion", "$2")
            );
            let ids = Cell::List(minions.iter().map(MinionId::to_string).collect());
            db.rows(&sql, &[jid.into_cell(), ids], |row| row.decoded("spec"))
        })
    }
}

//! What the writes of one commit share, and what each subject must provide to take part in it.

use crate::change::Change;
use crate::error::Result;
use crate::head::Head;
use crate::member::MemberId;
use crate::sql::Sql;
use crate::sql::cell::Cell;
use crate::sql::put::Put;
use crate::tables::jobs::policy::JobPolicy;

/// Implemented by the enum of one subject's writes.
///
/// The tables deny wildcard match arms, so a new write does not compile until `check` says what its condition is.
pub(crate) trait Subject: Sized {
    /// The subject's tables whose rows are deleted when the minion in their `minion` column is forgotten.
    const TABLES_OF_MINION: &[&str];
    /// The subject's tables whose rows are deleted with the job in their `jid` column.
    const TABLES_OF_JOB: &[&str];

    /// Rows that a busy subject reads once for the whole commit, and then keeps up to date in memory.
    type Cache: Default;

    fn load(_db: &mut dyn Sql, _writes: &[&Self]) -> Result<Self::Cache> {
        Ok(Self::Cache::default())
    }

    /// Tests the write's condition. Another master or another request may have come first.
    fn check(&self, commit: &mut Commit<'_>, cache: &Self::Cache) -> Result<Condition>;

    fn apply(&self, commit: &mut Commit<'_>, cache: &mut Self::Cache) -> Result<()>;

    /// Runs once, after all the writes of the commit.
    fn finish(_commit: &mut Commit<'_>, _cache: Self::Cache) -> Result<()> {
        Ok(())
    }
}

pub(crate) enum Condition {
    Holds,
    /// The whole submission is refused, with this cause.
    Fails(String),
    /// The submission was stored before, so it succeeds without any effect.
    AlreadyStored,
}

impl Condition {
    pub(crate) fn fails_if(fails: bool, cause: impl FnOnce() -> String) -> Self {
        if fails { Self::Fails(cause()) } else { Self::Holds }
    }
}

/// What is stored of a job on a minion, after a submission with a report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    pub events: u64,
    /// This is also true for a job that the minion has no part in.
    pub ended: bool,
}

/// A commit that is under way. It holds the head's lock, so no other commit is.
pub(crate) struct Commit<'a> {
    pub(crate) db: &'a mut dyn Sql,
    pub(crate) head: Head,
    /// This is `None` in a store that is not shared.
    pub(crate) member: Option<MemberId>,
    pub(crate) now_us: i64,
    pub(crate) policy: &'a dyn JobPolicy,
    pub(crate) changes: Vec<Change>,
    /// The receipt of the submission that is being applied.
    pub(crate) receipt: Receipt,
    /// [`Subject::TABLES_OF_MINION`] of every subject.
    pub(crate) tables_of_minion: &'static [&'static [&'static str]],
    /// [`Subject::TABLES_OF_JOB`] of every subject.
    pub(crate) tables_of_job: &'static [&'static [&'static str]],
}

impl Commit<'_> {
    pub(crate) fn put<const N: usize>(&mut self, put: &Put, row: [Cell<'_>; N]) -> Result<()> {
        self.db.put(put, row.into())
    }

    pub(crate) fn execute(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<()> {
        self.db.execute(sql, parameters).map(drop)
    }

    pub(crate) fn delete_from(&mut self, tables: &[&[&str]], column: &str, value: &[Cell<'_>; 1]) -> Result<()> {
        let mut tables = tables.iter().copied().flatten();
        tables.try_for_each(|table| self.execute(&format!("DELETE FROM {table} WHERE {column} = $1"), value))
    }

    pub(crate) fn next_serial(&mut self) -> i64 {
        self.head.serial += 1;
        self.head.serial
    }
}

//! What the store needs of a database.
//!
//! Statements use only what SQLite and PostgreSQL have in common, and their parameters are `$1`, `$2` and so on. For
//! the few conditions that the two spell differently, [`Sql`] has a method that gives the database's own words.

pub(crate) mod cell;
pub(crate) mod glob;
pub(crate) mod put;

use self::cell::{Cell, FromCell, Row};
use self::put::Put;
use crate::error::Result;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// Each statement stands alone.
    Autocommit,
    /// All statements see the database as of one moment.
    Read,
    Write,
}

pub(crate) trait Database {
    fn begin(&self, access: Access) -> Result<Box<dyn Sql + '_>>;
}

pub(crate) type Visit<'a> = &'a mut dyn FnMut(&Row<'_>) -> Result<()>;

/// Writes a query around the expression that stands for one key.
pub(crate) type KeyedQuery<'a> = &'a dyn Fn(&str) -> String;

/// A transaction, which is rolled back if it is dropped.
pub(crate) trait Sql {
    fn each(&mut self, sql: &str, parameters: &[Cell<'_>], visit: Visit<'_>) -> Result<()>;

    /// Runs the query once for each key. That keeps a planner from reading a whole job to find a few of its minions.
    fn each_of(&mut self, sql: KeyedQuery<'_>, parameters: &[Cell<'_>], keys: &[&str], visit: Visit<'_>) -> Result<()>;

    /// Returns how many rows the statement changed.
    fn execute(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<u64>;

    /// The row may be held back to go with others, but it is written before the next statement runs.
    fn put(&mut self, put: &Put, row: Vec<Cell<'_>>) -> Result<()>;

    /// The condition that a column is in the [`Cell::List`] of a parameter.
    fn is_in_list(&self, column: &str, parameter: &str) -> String;

    /// The condition that a column matches a shell-style pattern, and the value that `parameter` must have for it.
    fn matches_glob(&self, column: &str, parameter: &str, glob: &str) -> (String, String);

    /// The bytes that count against `max_store_size`.
    fn bytes_used(&mut self) -> Result<u64>;

    /// Gives the space of deleted rows back, if the database does not do that by itself.
    fn shrink(&mut self) -> Result<()>;

    /// The store's format, which is 0 for an empty database.
    fn format(&mut self) -> Result<usize>;

    /// Waits for any other migration, and makes the next one wait for this transaction.
    fn lock_format(&mut self) -> Result<()>;

    /// Runs the migration that leads to this format from the one before.
    fn migrate_to(&mut self, format: usize) -> Result<()>;

    fn commit(self: Box<Self>) -> Result<()>;
}

impl dyn Sql + '_ {
    pub(crate) fn rows<T>(
        &mut self,
        sql: &str,
        parameters: &[Cell<'_>],
        mut read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.each(sql, parameters, &mut |row| read(row).map(|row| rows.push(row)))?;
        Ok(rows)
    }

    /// Reads a query that has one column.
    pub(crate) fn values<T: FromCell>(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<Vec<T>> {
        #[expect(clippy::redundant_closure_for_method_calls, reason = "the method is tied to one lifetime")]
        self.rows(sql, parameters, |row| row.only())
    }

    /// Reads a query that has one column and at most one row.
    pub(crate) fn value<T: FromCell>(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<Option<T>> {
        Ok(self.values(sql, parameters)?.pop())
    }

    pub(crate) fn exists(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<bool> {
        Ok(!self.rows(sql, parameters, |_| Ok(()))?.is_empty())
    }
}

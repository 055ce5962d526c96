//! What the store needs of a database. Statements are written once, and each database rewrites its own few words:
//! parameters are `?1`, a list is `= ANY(?1)`, and a pattern is `GLOB ?1`.

use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;

use brine_proto::{Digest, JobId, MinionId, frame};
use serde::de::DeserializeOwned;

use super::Result;
use super::error::damaged;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    /// For one statement.
    Glance,
    /// All statements see the same moment.
    Read,
    Write,
}

pub(super) trait Database {
    fn begin(&self, access: Access) -> Result<Box<dyn Sql + '_>>;
}

pub(super) type Visit<'a> = &'a mut dyn FnMut(&Row<'_>) -> Result<()>;

/// A transaction. It is rolled back if it is dropped.
pub(super) trait Sql {
    fn each(&mut self, sql: &str, parameters: &[Cell<'_>], visit: Visit<'_>) -> Result<()>;

    /// Runs the query once for each key, which it names `?KEY`. That keeps a planner from reading a whole job to
    /// find some of its minions.
    fn each_of(&mut self, sql: &str, parameters: &[Cell<'_>], keys: &[&str], visit: Visit<'_>) -> Result<()>;

    /// Returns how many rows it changed.
    fn execute(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<u64>;

    /// The row may wait for others like it, but not past the next statement.
    fn put(&mut self, put: &Put, row: Vec<Cell<'_>>) -> Result<()>;

    /// The parameter for `GLOB` that means this shell-style pattern.
    fn pattern(&self, glob: &str) -> String;

    /// The store's format, which is 0 for an empty database.
    fn format(&mut self) -> Result<usize>;

    /// Waits for any other migration, and makes the next wait for this transaction.
    fn lock_format(&mut self) -> Result<()>;

    fn migrate(&mut self, script: &str, format: usize) -> Result<()>;

    /// Returns the room of deleted rows, where the database does not by itself.
    fn shrink(&mut self) -> Result<()>;

    fn commit(self: Box<Self>) -> Result<()>;
}

impl dyn Sql + '_ {
    pub(super) fn rows<T>(
        &mut self,
        sql: &str,
        parameters: &[Cell<'_>],
        mut read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.each(sql, parameters, &mut |row| read(row).map(|row| rows.push(row)))?;
        Ok(rows)
    }

    pub(super) fn exists(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<bool> {
        Ok(!self.rows(sql, parameters, |_| Ok(()))?.is_empty())
    }
}

/// Adds a row, or updates the one with the same key. A row has the columns of `key`, then those of `rest`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Put {
    pub(super) table: Cow<'static, str>,
    /// Empty where rows are always new.
    pub(super) key: &'static [&'static str],
    pub(super) rest: Cow<'static, str>,
    /// A condition on the update.
    pub(super) only_if: &'static str,
}

impl Put {
    pub(super) const fn new(table: &'static str, key: &'static [&'static str], rest: &'static str) -> Self {
        Self { table: Cow::Borrowed(table), key, rest: Cow::Borrowed(rest), only_if: "" }
    }

    pub(super) const fn only_if(mut self, condition: &'static str) -> Self {
        self.only_if = condition;
        self
    }

    /// `rows` is what gives the rows, such as `VALUES (?1, ?2)`.
    pub(super) fn statement(&self, rows: &str) -> String {
        let Self { table, rest, only_if, .. } = self;
        if self.key.is_empty() {
            return format!("INSERT INTO {table} ({rest}) {rows}");
        }
        let key = self.key.join(", ");
        let updates: Vec<_> = rest.split(',').map(|column| format!("{0} = excluded.{0}", column.trim())).collect();
        let condition = if only_if.is_empty() { String::new() } else { format!(" WHERE {only_if}") };
        let updates = updates.join(", ");
        format!("INSERT INTO {table} ({key}, {rest}) {rows} ON CONFLICT ({key}) DO UPDATE SET {updates}{condition}")
    }
}

/// A parameter, or a value that was read. A flag is a number.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Cell<'a> {
    Number(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Bytes(Option<Cow<'a, [u8]>>),
    List(Vec<String>),
}

pub(super) trait IntoCell<'a> {
    const NULL: Cell<'static>;

    fn into_cell(self) -> Cell<'a>;
}

macro_rules! into_cell {
    ($kind:ident: $($type:ty => |$value:ident| $cell:expr),+) => {$(
        impl<'a> IntoCell<'a> for $type {
            const NULL: Cell<'static> = Cell::$kind(None);

            fn into_cell(self) -> Cell<'a> {
                let $value = self;
                Cell::$kind(Some($cell))
            }
        }
    )+};
}

into_cell!(Number: i64 => |n| n, u64 => |n| n.cast_signed(), u32 => |n| n.into(), bool => |flag| flag.into());
into_cell!(Bytes: &'a [u8] => |bytes| bytes.into(), &'a Vec<u8> => |bytes| bytes.into(), Vec<u8> => |bytes| bytes.into());
into_cell!(Text:
    &'a str => |text| without_nul(text),
    &'a String => |text| without_nul(text),
    &'a MinionId => |id| id.as_str().into(),
    &'a JobId => |id| id.as_str().into(),
    Digest => |digest| digest.to_string().into()
);

/// PostgreSQL's text cannot hold it.
fn without_nul(text: &str) -> Cow<'_, str> {
    if text.contains('\0') { text.replace('\0', "\u{fffd}").into() } else { text.into() }
}

impl<'a, T: IntoCell<'a>> IntoCell<'a> for Option<T> {
    const NULL: Cell<'static> = T::NULL;

    fn into_cell(self) -> Cell<'a> {
        self.map_or(T::NULL, T::into_cell)
    }
}

macro_rules! cells {
    ($($value:expr),* $(,)?) => { [$($crate::store::sql::IntoCell::into_cell($value)),*] };
}
pub(super) use cells;

pub(super) struct Row<'a>(pub(super) Vec<Cell<'a>>);

impl Row<'_> {
    fn cell(&self, column: usize) -> Option<&Cell<'_>> {
        self.0.get(column).filter(|cell| !matches!(cell, Cell::Number(None) | Cell::Text(None) | Cell::Bytes(None)))
    }

    /// `None` where the column is null.
    pub(super) fn maybe<'r, T>(
        &'r self,
        column: usize,
        read: impl FnOnce(&'r Self, usize) -> Result<T>,
    ) -> Result<Option<T>> {
        self.cell(column).map(|_| read(self, column)).transpose()
    }

    pub(super) fn number(&self, column: usize) -> Result<i64> {
        match self.cell(column) {
            Some(Cell::Number(Some(number))) => Ok(*number),
            _ => Err(damaged("a number is missing")),
        }
    }

    pub(super) fn unsigned(&self, column: usize) -> Result<u64> {
        self.number(column).map(i64::cast_unsigned)
    }

    pub(super) fn flag(&self, column: usize) -> Result<bool> {
        self.number(column).map(|number| number != 0)
    }

    pub(super) fn parsed<T: FromStr<Err: Display>>(&self, column: usize) -> Result<T> {
        match self.cell(column) {
            Some(Cell::Text(Some(text))) => text.parse().map_err(damaged),
            _ => Err(damaged("a text is missing")),
        }
    }

    /// The one of `all` that has the name in the column.
    pub(super) fn named<T: Copy>(&self, column: usize, all: &[T], name_of: fn(T) -> &'static str) -> Result<T> {
        let name: String = self.parsed(column)?;
        all.iter().copied().find(|known| name_of(*known) == name).ok_or_else(|| damaged(&name))
    }

    pub(super) fn bytes(&self, column: usize) -> Result<&[u8]> {
        match self.cell(column) {
            Some(Cell::Bytes(Some(bytes))) => Ok(bytes),
            _ => Err(damaged("a value is missing")),
        }
    }

    pub(super) fn decoded<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        frame::from_bytes(self.bytes(column)?).map_err(damaged)
    }
}

//! Moves a master's SQLite store into PostgreSQL.

use brine_proto::{Digest, frame};

use crate::error::{Fault, Result, damaged};
use crate::head::Head;
use crate::sql::cell::{Cell, Row};
use crate::sql::put::Put;
use crate::sql::{Access, Sql};
use crate::sqlite;
use crate::store::Store;
use crate::tables::cluster::{self, SealedKey};

/// These tables describe the database that they are in, so they are not copied.
const NOT_COPIED: [&str; 3] = ["head", "changes", "probes"];
/// An earlier try may have left content, and a master that only started and stopped leaves its key.
const MAY_HAVE_ROWS: [&str; 3] = ["own_key", "contents", "content_parts"];

#[derive(Debug)]
pub struct Copied {
    pub table: String,
    pub rows: u64,
}

/// The number of rows and the sum of their hashes, which does not depend on their order.
#[derive(Default, PartialEq)]
struct Checksum(u64, u64);

impl Checksum {
    fn add(&mut self, row: &[Cell<'_>]) {
        let hash_of = |cell: &Cell<'_>| match cell {
            Cell::Number(Some(number)) => Some(Digest::of(&number.to_le_bytes())),
            Cell::Text(Some(text)) => Some(Digest::of(text.as_bytes())),
            Cell::Bytes(Some(bytes)) => Some(Digest::of(bytes)),
            _ => None,
        };
        let hash = Digest::of(&frame::to_bytes(&row.iter().map(hash_of).collect::<Vec<_>>()));
        *self = Self(self.0 + 1, self.1.wrapping_add(hash.prefix()));
    }
}

/// Copies every table in one transaction, which commits only once the copy has been read back and found equal.
/// A database that is in use gives [`Fault::Conflict`].
pub fn copy(from: &Store, to: &Store, master_key: &SealedKey) -> Result<Vec<Copied>> {
    from.transact(Access::Read, |from| {
        to.transact(Access::Write, |to| {
            to.lock_format()?;
            let log = Head::lock(to)?.log;
            let mut tables = sqlite::table_names(from)?;
            tables.retain(|table| !NOT_COPIED.contains(&table.as_str()));
            for table in tables.iter().filter(|table| !MAY_HAVE_ROWS.contains(&table.as_str())) {
                if to.exists(&format!("SELECT 1 FROM {table} LIMIT 1"), &[])? {
                    return Err(
                        Fault::Conflict.because(format!("the database is in use: its table `{table}` has rows"))
                    );
                }
            }
            to.execute("DELETE FROM own_key", &[])?;
            let copied = tables.into_iter().map(|table| copy_table(from, to, table)).collect::<Result<_>>()?;
            cluster::set_master_key(to, master_key)?;
            Head { log, ..Head::read(from)? }.save(to)?;
            Ok(copied)
        })
    })
}

/// SQLite's nulls have no type, so each becomes the null of its column.
fn cells_of<'r>(row: &'r Row<'_>, columns: &[(String, Cell<'static>)]) -> Result<Vec<Cell<'r>>> {
    let typed = |(name, null): &(String, Cell<'static>)| {
        row.cell(name).map(|cell| if cell == Cell::Number(None) { null.clone() } else { cell })
    };
    columns.iter().map(typed).collect()
}

fn copy_table(from: &mut dyn Sql, to: &mut dyn Sql, table: String) -> Result<Copied> {
    let columns = sqlite::columns(from, &table)?;
    let names = columns.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
    let select = format!("SELECT {names} FROM {table}");
    let put = Put { table: table.clone().into(), key: &[], rest: names.into(), only_if: "" };
    let (mut written, mut found) = (Checksum::default(), Checksum::default());
    from.each(&select, &[], &mut |row| {
        let cells = cells_of(row, &columns)?;
        written.add(&cells);
        to.put(&put, cells)
    })?;
    if written.0 > 0 {
        to.each(&select, &[], &mut |row| cells_of(row, &columns).map(|cells| found.add(&cells)))?;
    }
    if found != written {
        return Err(damaged(format!("the copy of `{table}` differs from the original")));
    }
    Ok(Copied { table, rows: written.0 })
}

//! Moves a master's own store into a shared one.

use brine_proto::{Digest, frame};

use super::error::damaged;
use super::log::Head;
use super::sql::{Access, Cell, Put, Row, Sql, cells};
use super::{Fault, Result, Store};

#[derive(Debug)]
pub struct Copied {
    pub table: String,
    pub rows: u64,
}

/// How many rows there are, and a sum of their hashes, which does not depend on their order.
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

/// Copies every table in one transaction, which ends only once the copy has been read back and found equal.
/// `own_key` is as [`Store::own_key`] gives it.
pub fn copy(own: &Store, shared: &Store, own_key: &(String, Vec<u8>)) -> Result<Vec<Copied>> {
    own.transact(Access::Read, |from| {
        shared.transact(Access::Write, |to| {
            to.lock_format()?;
            let place = Head::lock(to)?.place;
            let sql =
                "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT IN ('head', 'changes', 'probes') ORDER BY name";
            let tables: Vec<String> = from.rows(sql, &[], |row| row.parsed(0))?;
            refuse_used(to, &tables)?;
            to.execute("DELETE FROM own_key", &[])?;
            let copied = tables.into_iter().map(|table| copy_table(from, to, table)).collect::<Result<_>>()?;
            to.execute("INSERT INTO own_key VALUES (?1, ?2)", &cells![&own_key.0, &own_key.1])?;
            Head { place, ..Head::read(from)? }.save(to)?;
            Ok(copied)
        })
    })
}

/// Content may be there from an earlier try, and a key from a master that only started and stopped.
fn refuse_used(to: &mut dyn Sql, tables: &[String]) -> Result<()> {
    for table in tables.iter().filter(|table| !["own_key", "contents", "content_parts"].contains(&table.as_str())) {
        if to.exists(&format!("SELECT 1::bigint FROM {table} LIMIT 1"), &[])? {
            return Err(Fault::Conflict.because(format!("the database is in use: its table `{table}` has rows\nhint: if nothing in it matters, stop its masters, and drop and create it")));
        }
    }
    Ok(())
}

fn copy_table(from: &mut dyn Sql, to: &mut dyn Sql, table: String) -> Result<Copied> {
    let columns: Vec<(String, String)> =
        from.rows("SELECT name, type FROM pragma_table_info(?1)", &cells![&table], |row| {
            Ok((row.parsed(0)?, row.parsed(1)?))
        })?;
    let names = columns.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
    let select = format!("SELECT {names} FROM {table}");
    let put = Put { table: table.clone().into(), key: &[], rest: names.into(), only_if: "" };
    let (mut written, mut found) = (Checksum::default(), Checksum::default());
    from.each(&select, &[], &mut |Row(row)| {
        written.add(row);
        let typed = row.iter().zip(&columns).map(|(cell, (_, kind))| match (cell, kind.as_str()) {
            (Cell::Number(None), "TEXT") => Cell::Text(None),
            (Cell::Number(None), "BLOB") => Cell::Bytes(None),
            _ => cell.clone(),
        });
        to.put(&put, typed.collect())
    })?;
    if written.0 > 0 {
        to.each(&select, &[], &mut |Row(row)| {
            found.add(row);
            Ok(())
        })?;
    }
    if found != written {
        return Err(damaged(format!("the copy of `{table}` differs from the original")));
    }
    Ok(Copied { table, rows: written.0 })
}

//! The default database: one SQLite file in write-ahead mode, with one writer and a pool of readers.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_proto::glob::{self, Piece};
use parking_lot::{Mutex, MutexGuard};
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{CachedStatement, Connection, OpenFlags, ToSql, params_from_iter};

use crate::error::{Fault, Result, StoreError, damaged};
use crate::schema;
use crate::sql::cell::{Cell, Columns, IntoCell, Row, cells};
use crate::sql::glob::class;
use crate::sql::put::Put;
use crate::sql::{Access, Database, KeyedQuery, Sql, Visit};

const MIGRATIONS: [&str; schema::FORMAT] = [include_str!("migrations/1.sql"), include_str!("migrations/2.sql")];
const IDLE_READERS: usize = 4;

pub(crate) struct Sqlite {
    path: PathBuf,
    writer: Mutex<Handle>,
    readers: Mutex<Vec<Handle>>,
}

struct Handle {
    connection: Connection,
    /// The statement of each kind of put, so that it is formatted once.
    puts: Vec<(Put, String)>,
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Fault::Failed.because(error)
    }
}

impl Sqlite {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let open = || {
            // SQLite gives its other files the mode of this one.
            let private = File::options().append(true).create(true).mode(0o600).open(path);
            private.map(drop).map_err(|error| Fault::Failed.because(error))?;
            let writer = connect(path)?;
            schema::refuse_newer(format_of(&writer.connection)?)?;
            writer.connection.execute_batch(
                "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
                 PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = FAST;",
            )?;
            Ok(Self { path: path.to_owned(), writer: Mutex::new(writer), readers: Mutex::default() })
        };
        open().map_err(|error: StoreError| error.at(path.display()))
    }
}

fn connect(path: &Path) -> Result<Handle> {
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    connection.set_prepared_statement_cache_capacity(96);
    Ok(Handle { connection, puts: Vec::new() })
}

fn format_of(connection: &Connection) -> Result<usize> {
    Ok(connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? as usize)
}

/// Writes the store as it is at one moment into the empty file `to`, and checks the copy. A master may be serving.
pub fn back_up(store: &Path, to: &Path) -> Result<()> {
    let name = to.to_str().ok_or_else(|| Fault::Failed.because(format!("{} is not UTF-8", to.display())))?;
    connect(store).map_err(|error| error.at(store.display()))?.connection.execute("VACUUM INTO ?", [name])?;
    let verdict: String = connect(to)?.connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    if verdict == "ok" { Ok(()) } else { Err(damaged(verdict)) }
}

impl Database for Sqlite {
    fn begin(&self, access: Access) -> Result<Box<dyn Sql + '_>> {
        let (held, begin) = if access == Access::Write {
            (Held::Writer(self.writer.lock()), "BEGIN IMMEDIATE")
        } else {
            let idle = self.readers.lock().pop();
            (Held::Reader(Some(idle.map_or_else(|| connect(&self.path), Ok)?), &self.readers), "BEGIN")
        };
        let mut transaction = Transaction(held);
        transaction.execute(begin, &[])?;
        Ok(Box::new(transaction))
    }
}

enum Held<'a> {
    Writer(MutexGuard<'a, Handle>),
    Reader(Option<Handle>, &'a Mutex<Vec<Handle>>),
}

struct Transaction<'a>(Held<'a>);

impl Transaction<'_> {
    fn handle(&mut self) -> &mut Handle {
        match &mut self.0 {
            Held::Writer(handle) => handle,
            Held::Reader(handle, _) => handle.as_mut().expect("only `drop` takes it"),
        }
    }

    fn prepare(&mut self, sql: &str) -> Result<CachedStatement<'_>> {
        Ok(self.handle().connection.prepare_cached(sql)?)
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        let connection = &self.handle().connection;
        let is_clean = connection.is_autocommit() || connection.execute_batch("ROLLBACK").is_ok();
        if let Held::Reader(handle, idle) = &mut self.0 {
            let mut idle = idle.lock();
            if is_clean && idle.len() < IDLE_READERS {
                idle.extend(handle.take());
            }
        }
    }
}

impl ToSql for Cell<'_> {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Number(Some(number)) => ValueRef::Integer(*number),
            Self::Text(Some(text)) => ValueRef::Text(text.as_bytes()),
            Self::Bytes(Some(bytes)) => ValueRef::Blob(bytes),
            Self::List(items) => return serde_json::Value::from(&items[..]).to_string().to_sql(parameter),
            Self::Number(None) | Self::Text(None) | Self::Bytes(None) => ValueRef::Null,
        }
        .to_sql(parameter)
    }
}

impl Columns for rusqlite::Row<'_> {
    fn index_of(&self, name: &str) -> Option<usize> {
        self.as_ref().column_index(name).ok()
    }

    fn cell(&self, index: usize) -> Result<Cell<'_>> {
        match self.get_ref(index)? {
            ValueRef::Null => Ok(Cell::Number(None)),
            ValueRef::Integer(number) => Ok(Cell::Number(Some(number))),
            ValueRef::Text(text) => Ok(Cell::Text(Some(String::from_utf8_lossy(text)))),
            ValueRef::Blob(bytes) => Ok(Cell::Bytes(Some(bytes.into()))),
            ValueRef::Real(number) => Err(damaged(number)),
        }
    }
}

/// SQLite takes `$2` for a name, and numbers parameters in the order of their first use. So each is bound by its name.
fn bind<'c>(statement: &mut CachedStatement<'_>, parameter: impl Fn(usize) -> Option<&'c Cell<'c>>) -> Result<()> {
    for index in 1..=statement.parameter_count() {
        let number = statement.parameter_name(index).and_then(|name| name.strip_prefix('$')?.parse::<usize>().ok());
        let value = number.and_then(|number| parameter(number.checked_sub(1)?));
        statement
            .raw_bind_parameter(index, value.ok_or_else(|| Fault::Failed.because("a statement lacks a parameter"))?)?;
    }
    Ok(())
}

fn visit_rows(statement: &mut CachedStatement<'_>, visit: Visit<'_>) -> Result<()> {
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next()? {
        visit(&Row(row))?;
    }
    Ok(())
}

/// The names of all tables, sorted.
pub(crate) fn table_names(db: &mut dyn Sql) -> Result<Vec<String>> {
    db.values("SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY name", &[])
}

/// The name of each column of a table, with the null of the column's type.
pub(crate) fn columns(db: &mut dyn Sql, table: &str) -> Result<Vec<(String, Cell<'static>)>> {
    db.rows("SELECT name, type FROM pragma_table_info($1)", &cells![table], |row| {
        let null = match row.get::<String>("type")?.as_str() {
            "TEXT" => Cell::Text(None),
            "BLOB" => Cell::Bytes(None),
            _ => Cell::Number(None),
        };
        Ok((row.get("name")?, null))
    })
}

impl Sql for Transaction<'_> {
    fn each(&mut self, sql: &str, parameters: &[Cell<'_>], visit: Visit<'_>) -> Result<()> {
        let mut statement = self.prepare(sql)?;
        bind(&mut statement, |index| parameters.get(index))?;
        visit_rows(&mut statement, visit)
    }

    fn each_of(&mut self, sql: KeyedQuery<'_>, parameters: &[Cell<'_>], keys: &[&str], visit: Visit<'_>) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let mut statement = self.prepare(&sql(&format!("${}", parameters.len() + 1)))?;
        keys.iter().try_for_each(|key| {
            let key = key.into_cell();
            bind(&mut statement, |index| parameters.get(index).or((index == parameters.len()).then_some(&key)))?;
            visit_rows(&mut statement, visit)
        })
    }

    fn execute(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<u64> {
        let mut statement = self.prepare(sql)?;
        bind(&mut statement, |index| parameters.get(index))?;
        Ok(statement.raw_execute()? as u64)
    }

    fn put(&mut self, put: &Put, row: Vec<Cell<'_>>) -> Result<()> {
        let Handle { connection, puts } = self.handle();
        let index = puts.iter().position(|(known, _)| known == put).unwrap_or_else(|| {
            puts.push((put.clone(), put.statement(&format!("VALUES ({})", vec!["?"; row.len()].join(", ")))));
            puts.len() - 1
        });
        connection.prepare_cached(&puts[index].1)?.execute(params_from_iter(row))?;
        Ok(())
    }

    fn is_in_list(&self, column: &str, parameter: &str) -> String {
        format!("{column} IN (SELECT value FROM json_each({parameter}))")
    }

    fn matches_glob(&self, column: &str, parameter: &str, glob: &str) -> (String, String) {
        let piece = |piece| match piece {
            Piece::Star => "*".to_owned(),
            Piece::Any => "?".to_owned(),
            Piece::Literal('[') => "[[]".to_owned(),
            Piece::Literal(character) => character.to_string(),
            Piece::Class { negated, ranges } => class(negated, &ranges, String::from),
        };
        (format!("{column} GLOB {parameter}"), glob::pieces(glob).map(piece).collect())
    }

    fn bytes_used(&mut self) -> Result<u64> {
        let sql = "SELECT (page_count - freelist_count) * page_size
                   FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        Ok((self as &mut dyn Sql).value(sql, &[])?.unwrap_or(0))
    }

    fn format(&mut self) -> Result<usize> {
        format_of(&self.handle().connection)
    }

    /// A writing transaction already locks the whole file.
    fn lock_format(&mut self) -> Result<()> {
        Ok(())
    }

    fn migrate_to(&mut self, format: usize) -> Result<()> {
        let script = MIGRATIONS[format - 1];
        Ok(self.handle().connection.execute_batch(&format!("{script}; PRAGMA user_version = {format}"))?)
    }

    fn shrink(&mut self) -> Result<()> {
        self.each("PRAGMA incremental_vacuum", &[], &mut |_| Ok(()))
    }

    fn commit(mut self: Box<Self>) -> Result<()> {
        self.execute("COMMIT", &[]).map(drop)
    }
}

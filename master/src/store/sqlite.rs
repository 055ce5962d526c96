//! The default database: one SQLite file in write-ahead mode, with one writer and a pool of readers.

use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{CachedStatement, Connection, OpenFlags, ToSql, params_from_iter};

use super::error::damaged;
use super::sql::{Access, Cell, Database, IntoCell, Put, Row, Sql, Visit};
use super::{Fault, Result, StoreError, schema};

const IDLE_READERS: usize = 4;

pub(super) struct Sqlite {
    path: PathBuf,
    writer: Mutex<Link>,
    readers: Mutex<Vec<Link>>,
}

struct Link {
    connection: Connection,
    puts: Vec<(Put, String)>,
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Fault::Failed.because(error)
    }
}

impl Sqlite {
    pub(super) fn open(path: &Path) -> Result<Self> {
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

fn connect(path: &Path) -> Result<Link> {
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    connection.set_prepared_statement_cache_capacity(96);
    Ok(Link { connection, puts: Vec::new() })
}

fn format_of(connection: &Connection) -> Result<usize> {
    Ok(connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? as usize)
}

/// Writes the store as it is at one moment into the empty file `to`, and checks that. A master may be serving.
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
    Writer(MutexGuard<'a, Link>),
    Reader(Option<Link>, &'a Mutex<Vec<Link>>),
}

struct Transaction<'a>(Held<'a>);

impl Transaction<'_> {
    fn link(&mut self) -> &mut Link {
        match &mut self.0 {
            Held::Writer(link) => link,
            Held::Reader(link, _) => link.as_mut().expect("it is taken only when dropped"),
        }
    }

    fn prepare(&mut self, sql: &str) -> Result<CachedStatement<'_>> {
        let mut sql = Cow::from(sql);
        while let Some((before, (parameter, after))) =
            sql.split_once("= ANY(").and_then(|(before, rest)| Some((before, rest.split_once(')')?)))
        {
            sql = format!("{before}IN (SELECT value FROM json_each({parameter})){after}").into();
        }
        Ok(self.link().connection.prepare_cached(&sql)?)
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        let connection = &self.link().connection;
        let is_clean = connection.is_autocommit() || connection.execute_batch("ROLLBACK").is_ok();
        if let Held::Reader(link, idle) = &mut self.0 {
            let mut idle = idle.lock();
            if is_clean && idle.len() < IDLE_READERS {
                idle.extend(link.take());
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

fn visit_rows<'c>(
    statement: &mut CachedStatement<'_>,
    parameters: impl Iterator<Item = &'c Cell<'c>>,
    visit: Visit<'_>,
) -> Result<()> {
    let columns = statement.column_count();
    let mut rows = statement.query(params_from_iter(parameters))?;
    while let Some(row) = rows.next()? {
        let cell = |column| match row.get_ref(column)? {
            ValueRef::Null => Ok(Cell::Number(None)),
            ValueRef::Integer(number) => Ok(Cell::Number(Some(number))),
            ValueRef::Text(text) => Ok(Cell::Text(Some(String::from_utf8_lossy(text)))),
            ValueRef::Blob(bytes) => Ok(Cell::Bytes(Some(bytes.into()))),
            ValueRef::Real(number) => Err(damaged(number)),
        };
        visit(&Row((0..columns).map(cell).collect::<Result<_>>()?))?;
    }
    Ok(())
}

impl Sql for Transaction<'_> {
    fn each(&mut self, sql: &str, parameters: &[Cell<'_>], visit: Visit<'_>) -> Result<()> {
        visit_rows(&mut self.prepare(sql)?, parameters.iter(), visit)
    }

    fn each_of(&mut self, sql: &str, parameters: &[Cell<'_>], keys: &[&str], visit: Visit<'_>) -> Result<()> {
        let mut statement = self.prepare(&sql.replace("?KEY", &format!("?{}", parameters.len() + 1)))?;
        keys.iter().try_for_each(|key| visit_rows(&mut statement, parameters.iter().chain([&key.into_cell()]), visit))
    }

    fn execute(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<u64> {
        Ok(self.prepare(sql)?.execute(params_from_iter(parameters))? as u64)
    }

    fn put(&mut self, put: &Put, row: Vec<Cell<'_>>) -> Result<()> {
        let Link { connection, puts } = self.link();
        let place = puts.iter().position(|(known, _)| known == put).unwrap_or_else(|| {
            puts.push((put.clone(), put.statement(&format!("VALUES ({})", vec!["?"; row.len()].join(", ")))));
            puts.len() - 1
        });
        connection.prepare_cached(&puts[place].1)?.execute(params_from_iter(row))?;
        Ok(())
    }

    fn pattern(&self, glob: &str) -> String {
        super::pattern::for_sqlite(glob)
    }

    fn format(&mut self) -> Result<usize> {
        format_of(&self.link().connection)
    }

    /// A writing transaction has the whole file.
    fn lock_format(&mut self) -> Result<()> {
        Ok(())
    }

    fn migrate(&mut self, script: &str, format: usize) -> Result<()> {
        Ok(self.link().connection.execute_batch(&format!("{script}; PRAGMA user_version = {format}"))?)
    }

    fn shrink(&mut self) -> Result<()> {
        self.each("PRAGMA incremental_vacuum", &[], &mut |_| Ok(()))
    }

    fn commit(mut self: Box<Self>) -> Result<()> {
        self.execute("COMMIT", &[]).map(drop)
    }
}

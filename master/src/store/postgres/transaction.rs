//! The store's statements in PostgreSQL's words. Rows that are put go out together, a statement for each table.

use std::borrow::{BorrowMut, Cow};
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::pin::pin;

use futures_util::TryStreamExt;
use tokio_postgres::Statement;
use tokio_postgres::types::{ToSql, Type};

use super::link::Link;
use crate::store::error::damaged;
use crate::store::sql::{Access, Cell, Put, Row, Sql, Visit, cells};
use crate::store::{Fault, Result, schema};

/// Rows wait for others until there is this much of them.
const WAITING_BYTES: usize = 8 << 20;
/// "brine", for the lock on the format.
const FORMAT_LOCK: i64 = 0x62_72_69_6e_65;

type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

pub(super) struct Transaction<L: BorrowMut<Link>> {
    link: L,
    access: Access,
    is_open: bool,
    waiting: Waiting,
}

#[derive(Default)]
struct Waiting {
    batches: Vec<(Put, Vec<Column>)>,
    /// Hashes of tables and keys, since one statement may not touch a row twice.
    keys: HashSet<u64>,
    hasher: RandomState,
    bytes: usize,
}

enum Column {
    Numbers(Vec<Option<i64>>),
    Texts(Vec<Option<String>>),
    Bytes(Vec<Option<Vec<u8>>>),
}

impl Column {
    fn for_cell(cell: &Cell<'_>) -> Self {
        match cell {
            Cell::Number(_) => Self::Numbers(Vec::new()),
            Cell::Bytes(_) => Self::Bytes(Vec::new()),
            Cell::Text(_) | Cell::List(_) => Self::Texts(Vec::new()),
        }
    }

    /// Returns about how many bytes it adds.
    fn push(&mut self, cell: Cell<'_>) -> Result<usize> {
        Ok(16
            + match (self, cell) {
                (Self::Numbers(numbers), Cell::Number(number)) => {
                    numbers.push(number);
                    0
                }
                (Self::Texts(texts), Cell::Text(text)) => {
                    texts.push_mut(text.map(Cow::into_owned)).as_ref().map_or(0, String::len)
                }
                (Self::Bytes(all), Cell::Bytes(bytes)) => {
                    all.push_mut(bytes.map(Cow::into_owned)).as_ref().map_or(0, Vec::len)
                }
                _ => return Err(damaged("a column holds values of different types")),
            })
    }

    fn parameter(&self) -> Parameter<'_> {
        match self {
            Self::Numbers(numbers) => (numbers, Type::INT8_ARRAY),
            Self::Texts(texts) => (texts, Type::TEXT_ARRAY),
            Self::Bytes(bytes) => (bytes, Type::BYTEA_ARRAY),
        }
    }
}

fn parameter<'a>(cell: &'a Cell<'_>) -> Parameter<'a> {
    match cell {
        Cell::Number(number) => (number, Type::INT8),
        Cell::Text(text) => (text, Type::TEXT),
        Cell::Bytes(bytes) => (bytes, Type::BYTEA),
        Cell::List(items) => (items, Type::TEXT_ARRAY),
    }
}

fn cells_of(row: &tokio_postgres::Row) -> Result<Row<'_>> {
    let cell = |(index, column): (usize, &tokio_postgres::Column)| match *column.type_() {
        Type::INT8 => row.try_get(index).map(Cell::Number),
        Type::BYTEA => row.try_get(index).map(|bytes: Option<&[u8]>| Cell::Bytes(bytes.map(Cow::from))),
        _ => row.try_get(index).map(|text: Option<&str>| Cell::Text(text.map(Cow::from))),
    };
    Ok(Row(row.columns().iter().enumerate().map(cell).collect::<std::result::Result<_, _>>()?))
}

impl<L: BorrowMut<Link>> Transaction<L> {
    pub(super) fn begin(link: L, access: Access) -> Result<Self> {
        let mut transaction = Self { link, access, is_open: access != Access::Glance, waiting: Waiting::default() };
        match access {
            Access::Glance => {}
            Access::Read => transaction.link().script("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?,
            Access::Write => transaction.link().script("BEGIN")?,
        }
        Ok(transaction)
    }

    fn link(&mut self) -> &mut Link {
        self.link.borrow_mut()
    }

    fn prepare(&mut self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Statement> {
        if let Some(statement) = self.link().statements.get(sql) {
            return Ok(statement.clone());
        }
        let own_words = sql.replace('?', "$").replace(" GLOB ", " ~ ");
        let types: Vec<Type> = parameters.iter().map(|(_, kind)| kind.clone()).collect();
        let statement = self.link().run(async |client| Ok(client.prepare_typed(&own_words, &types).await?))?;
        self.link().statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    fn run(&mut self, sql: &str, parameters: &[Parameter<'_>]) -> Result<u64> {
        let statement = self.prepare(sql, parameters)?;
        self.link()
            .run(async |client| Ok(client.execute_raw(&statement, parameters.iter().map(|(value, _)| *value)).await?))
    }

    fn query(&mut self, sql: &str, parameters: &[Parameter<'_>], visit: Visit<'_>) -> Result<()> {
        self.flush()?;
        let statement = self.prepare(sql, parameters)?;
        self.link().run(async |client| {
            let mut rows = pin!(client.query_raw(&statement, parameters.iter().map(|(value, _)| *value)).await?);
            while let Some(row) = rows.try_next().await? {
                visit(&cells_of(&row)?)?;
            }
            Ok(())
        })
    }

    fn flush(&mut self) -> Result<()> {
        self.waiting.keys.clear();
        self.waiting.bytes = 0;
        for (put, columns) in std::mem::take(&mut self.waiting.batches) {
            let arrays: Vec<_> = (1..=columns.len()).map(|number| format!("?{number}")).collect();
            let sql = put.statement(&format!("SELECT * FROM unnest({})", arrays.join(", ")));
            self.run(&sql, &columns.iter().map(Column::parameter).collect::<Vec<_>>())?;
        }
        Ok(())
    }
}

impl<L: BorrowMut<Link>> Drop for Transaction<L> {
    fn drop(&mut self) {
        // Closing a connection rolls back too.
        if self.is_open && !self.link().is_broken && self.link().script("ROLLBACK").is_err() {
            self.link().is_broken = true;
        }
    }
}

impl<L: BorrowMut<Link>> Sql for Transaction<L> {
    fn each(&mut self, sql: &str, parameters: &[Cell<'_>], visit: Visit<'_>) -> Result<()> {
        self.query(sql, &parameters.iter().map(parameter).collect::<Vec<_>>(), visit)
    }

    fn each_of(&mut self, sql: &str, parameters: &[Cell<'_>], keys: &[&str], visit: Visit<'_>) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        // `OFFSET 0` keeps the inner query apart.
        let (inner, last) = (sql.replace("?KEY", "wanted.key"), parameters.len() + 1);
        let sql = format!("SELECT found.* FROM unnest(?{last}) AS wanted (key), LATERAL ({inner} OFFSET 0) AS found");
        let keys: Parameter<'_> = (&keys, Type::TEXT_ARRAY);
        self.query(&sql, &parameters.iter().map(parameter).chain([keys]).collect::<Vec<_>>(), visit)
    }

    fn execute(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<u64> {
        self.flush()?;
        self.run(sql, &parameters.iter().map(parameter).collect::<Vec<_>>())
    }

    fn put(&mut self, put: &Put, row: Vec<Cell<'_>>) -> Result<()> {
        let key = (!put.key.is_empty()).then(|| self.waiting.hasher.hash_one((&put.table, &row[..put.key.len()])));
        if self.waiting.bytes > WAITING_BYTES || key.is_some_and(|key| self.waiting.keys.contains(&key)) {
            self.flush()?;
        }
        let Waiting { batches, keys, bytes, .. } = &mut self.waiting;
        keys.extend(key);
        let place = batches.iter().position(|(known, _)| known == put).unwrap_or_else(|| {
            batches.push((put.clone(), row.iter().map(Column::for_cell).collect()));
            batches.len() - 1
        });
        for (column, cell) in batches[place].1.iter_mut().zip(row) {
            *bytes += column.push(cell)?;
        }
        Ok(())
    }

    fn pattern(&self, glob: &str) -> String {
        crate::store::pattern::for_postgres(glob)
    }

    fn format(&mut self) -> Result<usize> {
        let db: &mut dyn Sql = self;
        // The catalogue is asked directly, since its cache may be from before another master's migration.
        let sql = "SELECT 1::bigint FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'format'";
        if !db.exists(sql, &[])? {
            return Ok(0);
        }
        // A dump makes the keys after it has brought all the rows.
        let keyed = "SELECT 1::bigint FROM pg_indexes WHERE schemaname = current_schema() AND tablename = 'tokens'";
        match db.rows("SELECT version FROM format", &[], |row| row.unsigned(0))?.pop() {
            Some(format) if format as usize > schema::FORMAT || db.exists(keyed, &[])? => Ok(format as usize),
            _ => Err(Fault::Unreachable.because("a restore of it has not finished")),
        }
    }

    fn lock_format(&mut self) -> Result<()> {
        self.link().patience.limit = std::time::Duration::MAX;
        self.link().script("SET LOCAL statement_timeout = 0")?;
        self.execute("SELECT pg_advisory_xact_lock(?1)", &cells![FORMAT_LOCK]).map(drop)
    }

    fn migrate(&mut self, script: &str, format: usize) -> Result<()> {
        let mut script = script.to_owned();
        for (word, own) in
            [(" INTEGER", " BIGINT"), (" BLOB", " BYTEA"), (" TEXT", " TEXT COLLATE \"C\""), (" WITHOUT ROWID", "")]
        {
            script = script.replace(word, own);
        }
        // Masters of the earlier format are kept from committing meanwhile, and stop when they see the new one.
        let first = if format == 1 {
            "CREATE TABLE format (version BIGINT NOT NULL); INSERT INTO format VALUES (0)"
        } else {
            "UPDATE head SET tag = tag"
        };
        self.link().script(&format!("{first}; {script}; UPDATE format SET version = {format}"))
    }

    fn shrink(&mut self) -> Result<()> {
        Ok(())
    }

    fn commit(mut self: Box<Self>) -> Result<()> {
        self.flush()?;
        if !std::mem::take(&mut self.is_open) {
            return Ok(());
        }
        self.link().script("COMMIT").map_err(|error| match (self.access, error.fault) {
            (Access::Write, Fault::Unreachable) => Fault::Doubtful.because(error.cause),
            _ => error,
        })
    }
}

//! A transaction on PostgreSQL. Rows that are put are sent in batches, with one statement for each table.

use std::borrow::{BorrowMut, Cow};
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::pin::pin;

use brine_proto::glob::{self, Piece};
use futures_util::TryStreamExt;
use tokio_postgres::Statement;
use tokio_postgres::types::{ToSql, Type};

use super::connection::Connection;
use crate::error::{Fault, Result, damaged};
use crate::schema;
use crate::sql::cell::{Cell, Columns, Row, cells};
use crate::sql::glob::class;
use crate::sql::put::Put;
use crate::sql::{Access, KeyedQuery, Sql, Visit};

const MIGRATIONS: [&str; schema::FORMAT] = [include_str!("migrations/1.sql"), include_str!("migrations/2.sql")];
/// Rows are held back until there is this much of them.
const BATCH_BYTES: usize = 8 << 20;
/// The id of the advisory lock on the format, which spells "brine".
const FORMAT_LOCK: i64 = 0x62_72_69_6e_65;

type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

pub(super) struct Transaction<L: BorrowMut<Connection>> {
    connection: L,
    access: Access,
    is_open: bool,
    held: Batches,
}

#[derive(Default)]
struct Batches {
    tables: Vec<(Put, Vec<Column>)>,
    /// The hash of each held row's table and key, since one statement may not touch a row twice.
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

impl Columns for tokio_postgres::Row {
    fn index_of(&self, name: &str) -> Option<usize> {
        self.columns().iter().position(|column| column.name() == name)
    }

    fn cell(&self, index: usize) -> Result<Cell<'_>> {
        Ok(match self.columns().get(index).map(tokio_postgres::Column::type_) {
            Some(&Type::INT8) => Cell::Number(self.try_get(index)?),
            Some(&Type::BYTEA) => Cell::Bytes(self.try_get::<_, Option<&[u8]>>(index)?.map(Cow::from)),
            _ => Cell::Text(self.try_get::<_, Option<&str>>(index)?.map(Cow::from)),
        })
    }
}

impl<L: BorrowMut<Connection>> Transaction<L> {
    pub(super) fn begin(connection: L, access: Access) -> Result<Self> {
        let mut transaction =
            Self { connection, access, is_open: access != Access::Autocommit, held: Batches::default() };
        match access {
            Access::Autocommit => {}
            Access::Read => transaction.connection().script("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?,
            Access::Write => transaction.connection().script("BEGIN")?,
        }
        Ok(transaction)
    }

    fn connection(&mut self) -> &mut Connection {
        self.connection.borrow_mut()
    }

    fn prepare(&mut self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Statement> {
        if let Some(statement) = self.connection().statements.get(sql) {
            return Ok(statement.clone());
        }
        let types: Vec<Type> = parameters.iter().map(|(_, kind)| kind.clone()).collect();
        let statement = self.connection().run(async |client| Ok(client.prepare_typed(sql, &types).await?))?;
        self.connection().statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    fn run(&mut self, sql: &str, parameters: &[Parameter<'_>]) -> Result<u64> {
        let statement = self.prepare(sql, parameters)?;
        self.connection()
            .run(async |client| Ok(client.execute_raw(&statement, parameters.iter().map(|(value, _)| *value)).await?))
    }

    fn query(&mut self, sql: &str, parameters: &[Parameter<'_>], visit: Visit<'_>) -> Result<()> {
        self.flush()?;
        let statement = self.prepare(sql, parameters)?;
        self.connection().run(async |client| {
            let mut rows = pin!(client.query_raw(&statement, parameters.iter().map(|(value, _)| *value)).await?);
            while let Some(row) = rows.try_next().await? {
                visit(&Row(&row))?;
            }
            Ok(())
        })
    }

    fn flush(&mut self) -> Result<()> {
        self.held.keys.clear();
        self.held.bytes = 0;
        for (put, columns) in std::mem::take(&mut self.held.tables) {
            let arrays: Vec<_> = (1..=columns.len()).map(|number| format!("${number}")).collect();
            let sql = put.statement(&format!("SELECT * FROM unnest({})", arrays.join(", ")));
            self.run(&sql, &columns.iter().map(Column::parameter).collect::<Vec<_>>())?;
        }
        Ok(())
    }
}

impl<L: BorrowMut<Connection>> Drop for Transaction<L> {
    fn drop(&mut self) {
        // Closing a connection rolls back too.
        if self.is_open && !self.connection().is_broken && self.connection().script("ROLLBACK").is_err() {
            self.connection().is_broken = true;
        }
    }
}

impl<L: BorrowMut<Connection>> Sql for Transaction<L> {
    fn each(&mut self, sql: &str, parameters: &[Cell<'_>], visit: Visit<'_>) -> Result<()> {
        self.query(sql, &parameters.iter().map(parameter).collect::<Vec<_>>(), visit)
    }

    fn each_of(&mut self, sql: KeyedQuery<'_>, parameters: &[Cell<'_>], keys: &[&str], visit: Visit<'_>) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        // `OFFSET 0` keeps the planner from merging the inner query into a join.
        let (inner, last) = (sql("wanted.key"), parameters.len() + 1);
        let sql = format!("SELECT found.* FROM unnest(${last}) AS wanted (key), LATERAL ({inner} OFFSET 0) AS found");
        let keys: Parameter<'_> = (&keys, Type::TEXT_ARRAY);
        self.query(&sql, &parameters.iter().map(parameter).chain([keys]).collect::<Vec<_>>(), visit)
    }

    fn execute(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<u64> {
        self.flush()?;
        self.run(sql, &parameters.iter().map(parameter).collect::<Vec<_>>())
    }

    fn put(&mut self, put: &Put, row: Vec<Cell<'_>>) -> Result<()> {
        let key = (!put.key.is_empty()).then(|| self.held.hasher.hash_one((&put.table, &row[..put.key.len()])));
        if self.held.bytes > BATCH_BYTES || key.is_some_and(|key| self.held.keys.contains(&key)) {
            self.flush()?;
        }
        let Batches { tables, keys, bytes, .. } = &mut self.held;
        keys.extend(key);
        let index = tables.iter().position(|(known, _)| known == put).unwrap_or_else(|| {
            tables.push((put.clone(), row.iter().map(Column::for_cell).collect()));
            tables.len() - 1
        });
        for (column, cell) in tables[index].1.iter_mut().zip(row) {
            *bytes += column.push(cell)?;
        }
        Ok(())
    }

    fn is_in_list(&self, column: &str, parameter: &str) -> String {
        format!("{column} = ANY({parameter})")
    }

    fn matches_glob(&self, column: &str, parameter: &str, glob: &str) -> (String, String) {
        let escaped = |c: char| if c.is_ascii_punctuation() { format!("\\{c}") } else { c.into() };
        let piece = |piece| match piece {
            Piece::Star => ".*".to_owned(),
            Piece::Any => ".".to_owned(),
            Piece::Literal(character) => escaped(character),
            Piece::Class { negated, ranges } => class(negated, &ranges, escaped),
        };
        (format!("{column} ~ {parameter}"), format!("^{}$", glob::pieces(glob).map(piece).collect::<String>()))
    }

    /// PostgreSQL's files do not shrink when rows are deleted, so this counts what the jobs hold.
    fn bytes_used(&mut self) -> Result<u64> {
        Ok((self as &mut dyn Sql).value("SELECT job_bytes FROM head", &[])?.unwrap_or(0))
    }

    fn format(&mut self) -> Result<usize> {
        let db: &mut dyn Sql = self;
        // The catalogue is asked directly, since its cache may be from before another master's migration.
        let sql = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'format'";
        if !db.exists(sql, &[])? {
            return Ok(0);
        }
        // A restore of a dump creates the indexes last.
        let keyed = "SELECT 1 FROM pg_indexes WHERE schemaname = current_schema() AND tablename = 'tokens'";
        match db.value::<u64>("SELECT version FROM format", &[])? {
            Some(format) if format as usize > schema::FORMAT || db.exists(keyed, &[])? => Ok(format as usize),
            _ => Err(Fault::Unreachable.because("a restore of it has not finished")),
        }
    }

    fn lock_format(&mut self) -> Result<()> {
        self.connection().timeout.limit = std::time::Duration::MAX;
        self.connection().script("SET LOCAL statement_timeout = 0")?;
        self.execute("SELECT pg_advisory_xact_lock($1)", &cells![FORMAT_LOCK]).map(drop)
    }

    fn migrate_to(&mut self, format: usize) -> Result<()> {
        if format > 1 {
            // This keeps masters of the earlier format from committing. They stop when they see the new one.
            self.connection().script("UPDATE head SET tag = tag")?;
        }
        self.connection().script(&format!("{}; UPDATE format SET version = {format}", MIGRATIONS[format - 1]))
    }

    fn shrink(&mut self) -> Result<()> {
        Ok(())
    }

    fn commit(mut self: Box<Self>) -> Result<()> {
        self.flush()?;
        if !std::mem::take(&mut self.is_open) {
            return Ok(());
        }
        self.connection().script("COMMIT").map_err(|error| match (self.access, error.fault) {
            (Access::Write, Fault::Unreachable) => Fault::Unconfirmed.because(error.cause),
            _ => error,
        })
    }
}

//! The tables, and the migrations that lead to them. A released migration is never edited.

use super::sql::{Access, Database};
use super::{Fault, Result};

/// Written for SQLite; PostgreSQL puts its own names for the types. Blobs are MessagePack with field names, but for
/// keys, what is sealed, and content.
const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql"), include_str!("migrations/2.sql")];

pub(super) const FORMAT: usize = MIGRATIONS.len();

pub(super) fn refuse_newer(format: usize) -> Result<usize> {
    if format > FORMAT {
        return Err(
            Fault::Failed.because(format!("it has format {format}, from a newer release; this one knows {FORMAT}"))
        );
    }
    Ok(format)
}

/// Of masters that start together, one migrates and the others find that done.
pub(super) fn migrate(database: &dyn Database) -> Result<()> {
    if refuse_newer(database.begin(Access::Read)?.format()?)? == FORMAT {
        return Ok(());
    }
    let mut transaction = database.begin(Access::Write)?;
    transaction.lock_format()?;
    for (format, migration) in (1..).zip(MIGRATIONS).skip(refuse_newer(transaction.format()?)?) {
        transaction.migrate(migration, format)?;
    }
    transaction.commit()
}

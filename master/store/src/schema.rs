//! The store's format, and the order of migrations.
//!
//! Each database has its own script for each format, and a released script is never edited. Blobs are MessagePack
//! with field names, except for keys, sealed data and content.

use crate::error::{Fault, Result};
use crate::sql::{Access, Database};

pub(crate) const FORMAT: usize = 2;

pub(crate) fn refuse_newer(format: usize) -> Result<usize> {
    if format > FORMAT {
        return Err(
            Fault::Failed.because(format!("it has format {format}, from a newer release; this one knows {FORMAT}"))
        );
    }
    Ok(format)
}

/// When several masters start together, one migrates and the others find that done.
pub(crate) fn migrate(database: &dyn Database) -> Result<()> {
    if refuse_newer(database.begin(Access::Read)?.format()?)? == FORMAT {
        return Ok(());
    }
    let mut transaction = database.begin(Access::Write)?;
    transaction.lock_format()?;
    for format in refuse_newer(transaction.format()?)? + 1..=FORMAT {
        transaction.migrate_to(format)?;
    }
    transaction.commit()
}

//! The one row of `head`. Every commit locks it, which puts commits in order.

use crate::error::{Result, damaged};
use crate::sql::Sql;
use crate::sql::cell::cells;

pub(crate) const LOST_COMMITS: &str = "it has lost commits that it had confirmed, as after a restore";

/// A point in the log of changes. The tag is random, so a master notices a database that was restored and then
/// written up to the same position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LogPosition {
    pub(crate) position: i64,
    pub(crate) tag: i64,
}

pub(crate) struct Head {
    /// The position of the feed's latest entry.
    pub(crate) feed: i64,
    /// The latest number given to a row that only needs an order.
    pub(crate) serial: i64,
    pub(crate) job_bytes: i64,
    pub(crate) log: LogPosition,
}

impl Head {
    pub(crate) fn read(db: &mut dyn Sql) -> Result<Self> {
        Self::get(db, "SELECT feed, serial, job_bytes, changes, tag FROM head")
    }

    /// Waits for the commit that is under way, and holds up the next one.
    pub(crate) fn lock(db: &mut dyn Sql) -> Result<Self> {
        Self::get(db, "UPDATE head SET tag = tag RETURNING feed, serial, job_bytes, changes, tag")
    }

    fn get(db: &mut dyn Sql, sql: &str) -> Result<Self> {
        let head = db.rows(sql, &[], |row| {
            let log = LogPosition { position: row.get("changes")?, tag: row.get("tag")? };
            Ok(Self { feed: row.get("feed")?, serial: row.get("serial")?, job_bytes: row.get("job_bytes")?, log })
        });
        head?.pop().ok_or_else(|| damaged("the table `head` is empty"))
    }

    /// A number that never falls, and that every revocation raises.
    pub(crate) fn progress(&self) -> i64 {
        self.feed + self.serial
    }

    pub(crate) fn save(&self, db: &mut dyn Sql) -> Result<()> {
        let row = cells![self.feed, self.serial, self.job_bytes, self.log.position, self.log.tag];
        db.execute("UPDATE head SET feed = $1, serial = $2, job_bytes = $3, changes = $4, tag = $5", &row).map(drop)
    }
}

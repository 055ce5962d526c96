//! The order of commits, and the changes that masters which share a store read from each other.

use brine_proto::frame;

use super::sql::{Sql, cells};
use super::{Change, Entry, Fault, MemberId, Result, schema};

/// On which a commit wakes the other masters, with the id of its own as the payload.
pub(super) const CHANNEL: &str = "brine_changes";
pub(super) const LOST_COMMITS: &str = "it has lost commits that it had confirmed, as after a restore";
const NOW_US: &str = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint";

/// A point in the changes. The tag is random, so that a database that has gone back and on again is noticed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) position: i64,
    tag: i64,
}

pub(super) struct Head {
    /// The position of the feed's latest entry.
    pub(super) feed: i64,
    /// The latest number given to a row that only needs an order.
    pub(super) serial: i64,
    pub(super) job_bytes: i64,
    pub(super) place: Place,
}

impl Head {
    pub(super) fn read(db: &mut dyn Sql) -> Result<Self> {
        Self::get(db, "SELECT feed, serial, job_bytes, changes, tag FROM head")
    }

    /// Waits for the commit under way, and holds up the next.
    pub(super) fn lock(db: &mut dyn Sql) -> Result<Self> {
        Self::get(db, "UPDATE head SET tag = tag RETURNING feed, serial, job_bytes, changes, tag")
    }

    fn get(db: &mut dyn Sql, sql: &str) -> Result<Self> {
        let head = db.rows(sql, &[], |row| {
            let place = Place { position: row.number(3)?, tag: row.number(4)? };
            Ok(Self { feed: row.number(0)?, serial: row.number(1)?, job_bytes: row.number(2)?, place })
        });
        head?.pop().ok_or_else(|| super::error::damaged("the table `head` is empty"))
    }

    /// It never falls, and every revocation raises it.
    pub(super) fn progress(&self) -> i64 {
        self.feed + self.serial
    }

    pub(super) fn save(&self, db: &mut dyn Sql) -> Result<()> {
        let row = cells![self.feed, self.serial, self.job_bytes, self.place.position, self.place.tag];
        db.execute("UPDATE head SET feed = ?1, serial = ?2, job_bytes = ?3, changes = ?4, tag = ?5", &row).map(drop)
    }
}

/// The commits after `from`. Under the head's lock this is also the fence: one that is no member gets no further.
pub(super) fn read(db: &mut dyn Sql, member: MemberId, from: Place, head: &Head) -> Result<Vec<Entry>> {
    let format =
        db.rows("SELECT version FROM format, members WHERE member = ?1", &cells![member], |row| row.number(0))?;
    let format = format.first().ok_or_else(|| Fault::OutOfStep.because("the others have taken it for dead"))?;
    schema::refuse_newer(*format as usize).map_err(|error| Fault::OutOfStep.because(error.cause))?;
    if from == head.place {
        return Ok(Vec::new());
    }
    let sql = format!(
        "SELECT position, after_tag, member, greatest({NOW_US} - at_us, 0), changes FROM changes
         WHERE position > ?1 ORDER BY position"
    );
    let mut follows = None;
    let entries = db.rows(&sql, &cells![from.position], |row| {
        follows.get_or_insert(Place { position: row.number(0)? - 1, tag: row.number(1)? });
        let changes = row.decoded(4).map_err(|error| Fault::OutOfStep.because(error.cause))?;
        Ok(Entry { member: MemberId(row.number(2)?), lag_us: row.unsigned(3)?, changes })
    })?;
    if follows != Some(from) {
        return Err(Fault::OutOfStep.because(LOST_COMMITS));
    }
    Ok(entries)
}

pub(super) fn append(db: &mut dyn Sql, member: MemberId, head: &mut Head, changes: &[Change]) -> Result<()> {
    let sql = format!(
        "WITH added AS (INSERT INTO changes VALUES (?1, ?2, ?3, {NOW_US}, ?4))
         SELECT pg_notify('{CHANNEL}', ?3::text)"
    );
    let next = Place { position: head.place.position + 1, tag: fastrand::i64(..) };
    db.execute(&sql, &cells![next.position, head.place.tag, member, frame::to_bytes(&changes)])?;
    head.place = next;
    Ok(())
}

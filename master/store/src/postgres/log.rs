//! The log of changes, from which masters that share a store learn of each other's commits.

use brine_proto::frame;

use crate::change::{Change, Entry};
use crate::error::{Fault, Result};
use crate::head::{Head, LOST_COMMITS, LogPosition};
use crate::member::MemberId;
use crate::schema;
use crate::sql::Sql;
use crate::sql::cell::cells;

/// A commit wakes the other masters on this channel, with the id of its own master as the payload.
pub(crate) const CHANNEL: &str = "brine_changes";
pub(crate) const EXPELLED: &str = "the others have taken it for dead";
const NOW_US: &str = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint";

/// Reads the commits after `from`. Under the head's lock this is also the fence: it fails for a master that is no
/// longer a member, so that master can store nothing.
pub(crate) fn read(db: &mut dyn Sql, member: MemberId, from: LogPosition, head: &Head) -> Result<Vec<Entry>> {
    let format: Option<u64> = db.value("SELECT version FROM format, members WHERE member = $1", &cells![member])?;
    let format = format.ok_or_else(|| Fault::OutOfStep.because(EXPELLED))?;
    schema::refuse_newer(format as usize).map_err(|error| Fault::OutOfStep.because(error.cause))?;
    if from == head.log {
        return Ok(Vec::new());
    }
    let sql = format!(
        "SELECT position, after_tag, member, greatest({NOW_US} - at_us, 0) AS lag_us, changes FROM changes
         WHERE position > $1 ORDER BY position"
    );
    let mut follows = None;
    let entries = db.rows(&sql, &cells![from.position], |row| {
        follows.get_or_insert(LogPosition { position: row.get::<i64>("position")? - 1, tag: row.get("after_tag")? });
        let changes = row.decoded("changes").map_err(|error| Fault::OutOfStep.because(error.cause))?;
        Ok(Entry { member: row.get("member")?, lag_us: row.get("lag_us")?, changes })
    })?;
    if follows != Some(from) {
        return Err(Fault::OutOfStep.because(LOST_COMMITS));
    }
    Ok(entries)
}

pub(crate) fn append(db: &mut dyn Sql, member: MemberId, head: &mut Head, changes: &[Change]) -> Result<()> {
    let sql = format!(
        "WITH added AS (INSERT INTO changes VALUES ($1, $2, $3, {NOW_US}, $4))
         SELECT pg_notify('{CHANNEL}', $3::text)"
    );
    let next = LogPosition { position: head.log.position + 1, tag: fastrand::i64(..) };
    db.execute(&sql, &cells![next.position, head.log.tag, member, frame::to_bytes(&changes)])?;
    head.log = next;
    Ok(())
}

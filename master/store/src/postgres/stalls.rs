//! Notices a database that answers heartbeats while commits are stalled, or this master cannot read them.

use super::connection::application_name;
use crate::error::Result;
use crate::member::MemberId;
use crate::sql::Sql;
use crate::sql::cell::cells;

const BEATS_BEHIND: u32 = 5;
const BEATS_FOR_A_STANDBY: u32 = 5;
/// This is longer than it takes to expel a master that froze inside a commit.
const BEATS_FOR_ANOTHER: u32 = 15;
/// Giving up on a commit that is merely large would only make it start again.
const BEATS_FOR_OWN: u32 = 120;

#[derive(Default)]
pub(super) struct Stalls {
    /// The transaction that holds the head's lock, and for how many beats it has held it.
    holder: Option<(String, u32)>,
    /// This master's position in the log, and for how many beats it has not moved although nothing blocked it.
    behind: (i64, u32),
}

impl Stalls {
    /// Call this once a beat. It returns what is wrong, if anything is.
    pub(super) fn look(&mut self, db: &mut dyn Sql, member: MemberId, position: i64) -> Result<Option<&'static str>> {
        let sql =
            "SELECT changes, backend_xid::text AS holder, (application_name = $1)::int::bigint AS is_own, wait_event
                   FROM head LEFT JOIN pg_stat_activity ON backend_xid = head.xmax";
        let found = db.rows(sql, &cells![&application_name(member)], |row| {
            let (latest, holder): (i64, Option<String>) = (row.get("changes")?, row.get("holder")?);
            let (is_own, wait): (Option<bool>, Option<String>) = (row.get("is_own")?, row.get("wait_event")?);
            Ok((latest, holder, is_own == Some(true), wait.as_deref() == Some("SyncRep")))
        });
        let (latest, holder, is_own, awaits_standby) = found?.pop().unwrap_or_default();
        let held = self
            .holder
            .take()
            .filter(|(earlier, _)| Some(earlier) == holder.as_ref())
            .map_or(0, |(_, beats)| beats + 1);
        self.holder = holder.map(|holder| (holder, held));
        let is_stuck = position < latest && position == self.behind.0 && held == 0 && self.behind.1 < BEATS_BEHIND;
        self.behind = (position, if is_stuck { self.behind.1 + 1 } else { 0 });
        Ok(if awaits_standby && held >= BEATS_FOR_A_STANDBY {
            Some("its commits are waiting for a synchronous standby")
        } else if held >= if is_own { BEATS_FOR_OWN } else { BEATS_FOR_ANOTHER } {
            Some("one transaction is holding up all commits")
        } else {
            (self.behind.1 == BEATS_BEHIND).then_some("a connection to it has stalled")
        })
    }
}

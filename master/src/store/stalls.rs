//! Notices a database that answers heartbeats while commits, or this master's reading of them, stand still.

use super::sql::{Row, Sql, cells};
use super::{MemberId, Result, postgres};

const BEATS_BEHIND: u32 = 5;
const BEATS_FOR_A_STANDBY: u32 = 5;
/// Longer than it takes to expel a master that froze inside a commit.
const BEATS_FOR_ANOTHER: u32 = 15;
/// Giving up on a commit that is merely large would only make it start again.
const BEATS_FOR_OWN: u32 = 120;

#[derive(Default)]
pub(super) struct Stalls {
    /// The transaction that holds the head's lock, and for how many beats it has.
    holder: Option<(String, u32)>,
    /// This master's position, and for how many beats nothing has kept it from reading on.
    behind: (i64, u32),
}

impl Stalls {
    /// Call this once a beat. It returns what is wrong, if anything is.
    pub(super) fn look(&mut self, db: &mut dyn Sql, member: MemberId, position: i64) -> Result<Option<&'static str>> {
        let sql = "SELECT changes, backend_xid::text, (application_name = ?1)::int::bigint, wait_event
                   FROM head LEFT JOIN pg_stat_activity ON backend_xid = head.xmax";
        let found = db.rows(sql, &cells![&postgres::application_name(member)], |row| {
            let (holder, wait): (Option<String>, Option<String>) =
                (row.maybe(1, Row::parsed)?, row.maybe(3, Row::parsed)?);
            Ok((row.number(0)?, holder, row.maybe(2, Row::flag)? == Some(true), wait.as_deref() == Some("SyncRep")))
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

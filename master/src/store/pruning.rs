//! The reads that choose which jobs to remove.

use brine_proto::MinionId;
use brine_proto::job::JobSpec;

use super::sql::{Access, Cell, Row, cells};
use super::{Result, Store};

const CANDIDATES: &str = "
    SELECT spec, bytes, awaited, (SELECT max(position + 0) FROM feed WHERE feed.jid = jobs.jid)
    FROM jobs JOIN tallies USING (jid) WHERE NOT EXISTS (SELECT 1 FROM watchers WHERE watchers.jid = jobs.jid)";

/// A job that no operator at another master is watching.
#[derive(Debug)]
pub struct PruneCandidate {
    pub spec: JobSpec,
    pub bytes: u64,
    /// Whether a minion is running it, or is still to be sent it.
    pub is_awaited: bool,
    /// The position of its latest entry in the feed.
    pub feed_end: u64,
}

impl Store {
    fn candidates(&self, rest: &str, parameters: &[Cell<'_>]) -> Result<Vec<PruneCandidate>> {
        self.transact(Access::Glance, |db| {
            db.rows(&format!("{CANDIDATES} {rest}"), parameters, |row| {
                let feed_end = row.maybe(3, Row::unsigned)?.unwrap_or(0);
                Ok(PruneCandidate {
                    spec: row.decoded(0)?,
                    bytes: row.unsigned(1)?,
                    is_awaited: row.flag(2)?,
                    feed_end,
                })
            })
        })
    }

    /// The oldest jobs that are not awaited.
    pub fn oldest_idle_jobs(&self, limit: u32) -> Result<Vec<PruneCandidate>> {
        self.candidates("AND awaited = 0 ORDER BY jid LIMIT ?1", &cells![limit])
    }

    /// The same, of those that were created before a time.
    pub fn idle_jobs_before(&self, before_us: i64, limit: u32) -> Result<Vec<PruneCandidate>> {
        self.candidates("AND awaited = 0 AND created_us < ?1 ORDER BY created_us LIMIT ?2", &cells![before_us, limit])
    }

    /// A minion's oldest calls, also those that are running.
    pub fn oldest_calls(&self, minion: &MinionId, limit: u32) -> Result<Vec<PruneCandidate>> {
        let rest = "AND jid IN (SELECT jid FROM calls WHERE minion = ?1) ORDER BY jid LIMIT ?2";
        self.candidates(rest, &cells![minion, limit])
    }

    /// The room that each minion's calls take.
    pub fn call_bytes(&self) -> Result<Vec<(MinionId, u64)>> {
        let sql = "SELECT minion, CAST(sum(bytes) AS BIGINT) FROM calls JOIN tallies USING (jid) GROUP BY minion";
        self.transact(Access::Glance, |db| db.rows(sql, &[], |row| Ok((row.parsed(0)?, row.unsigned(1)?))))
    }

    /// Each sink's name and position in the feed, and when a master last had it configured.
    pub fn cursors(&self) -> Result<Vec<(String, u64, i64)>> {
        self.transact(Access::Glance, |db| {
            let sql = "SELECT name, position, wanted_us FROM cursors";
            db.rows(sql, &[], |row| Ok((row.parsed(0)?, row.unsigned(1)?, row.number(2)?)))
        })
    }
}

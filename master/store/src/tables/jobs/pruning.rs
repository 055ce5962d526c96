//! The reads that choose which jobs to remove.

use brine_proto::MinionId;
use brine_proto::job::JobSpec;

use crate::error::Result;
use crate::sql::cell::{Cell, cells};
use crate::store::Store;

const CANDIDATES: &str = "
    SELECT spec, bytes, awaited, (SELECT coalesce(max(position + 0), 0) FROM feed WHERE feed.jid = jobs.jid) AS feed_end
    FROM jobs JOIN tallies USING (jid) WHERE NOT EXISTS (SELECT 1 FROM watchers WHERE watchers.jid = jobs.jid)";

/// A job that no operator at another master is watching.
#[derive(Debug)]
pub struct PruneCandidate {
    pub spec: JobSpec,
    pub bytes: u64,
    /// Whether a minion is running the job, or is still to be sent it.
    pub is_awaited: bool,
    /// The position of the job's latest entry in the feed.
    pub feed_end: u64,
}

impl Store {
    fn candidates(&self, rest: &str, parameters: &[Cell<'_>]) -> Result<Vec<PruneCandidate>> {
        self.rows(&format!("{CANDIDATES} {rest}"), parameters, |row| {
            Ok(PruneCandidate {
                spec: row.decoded("spec")?,
                bytes: row.get("bytes")?,
                is_awaited: row.get("awaited")?,
                feed_end: row.get("feed_end")?,
            })
        })
    }

    /// The oldest jobs for which no minion is awaited.
    pub fn oldest_idle_jobs(&self, limit: u32) -> Result<Vec<PruneCandidate>> {
        self.candidates("AND awaited = 0 ORDER BY jid LIMIT $1", &cells![limit])
    }

    /// The oldest jobs from before a time for which no minion is awaited.
    pub fn idle_jobs_before(&self, before_us: i64, limit: u32) -> Result<Vec<PruneCandidate>> {
        self.candidates("AND awaited = 0 AND created_us < $1 ORDER BY created_us LIMIT $2", &cells![before_us, limit])
    }

    /// A minion's oldest calls, including those that are still running.
    pub fn oldest_calls(&self, minion: &MinionId, limit: u32) -> Result<Vec<PruneCandidate>> {
        let rest = "AND jid IN (SELECT jid FROM calls WHERE minion = $1) ORDER BY jid LIMIT $2";
        self.candidates(rest, &cells![minion, limit])
    }

    /// The space that each minion's calls take.
    pub fn call_bytes(&self) -> Result<Vec<(MinionId, u64)>> {
        let sql =
            "SELECT minion, CAST(sum(bytes) AS BIGINT) AS bytes FROM calls JOIN tallies USING (jid) GROUP BY minion";
        self.rows(sql, &[], |row| Ok((row.get("minion")?, row.get("bytes")?)))
    }
}

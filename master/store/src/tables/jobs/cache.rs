//! The rows of the jobs that one commit writes to. They are read in a few queries and then changed in memory, since
//! thousands of minions may report in one commit.

use std::collections::HashMap;

use brine_proto::job::{JobSpec, Status};
use brine_proto::{JobId, MinionId};

use crate::change::Change;
use crate::commit::Commit;
use crate::error::Result;
use crate::sql::Sql;
use crate::sql::cell::{Row, cells};
use crate::sql::put::Put;
use crate::tables::cluster::{self, Lease};

const COUNTERS: Put = Put::new("tallies", &["jid"], "open, awaited, bytes");
const TARGETS: Put = Put::new(
    "targets",
    &["jid", "minion"],
    "status, open, reason, kill_requested, event_count, event_bytes, would_change, changed, released_us, wall_us, ending",
);

#[derive(Default)]
pub(crate) struct JobCache {
    pub(super) jobs: HashMap<JobId, JobRow>,
    pub(super) has_deleted_jobs: bool,
}

pub(super) struct JobRow {
    pub(super) jid: JobId,
    pub(super) function: String,
    /// The job's spec, if the job is a highstate.
    pub(super) highstate: Option<Box<JobSpec>>,
    /// How many targets the job is open for.
    open: i64,
    /// How many of those are not lost.
    pub(super) awaited: i64,
    pub(super) bytes: i64,
    /// Only the targets that this commit names are here.
    pub(super) targets: HashMap<MinionId, TargetRow>,
}

#[derive(Clone, Default)]
pub(super) struct TargetRow {
    pub(super) status: Status,
    pub(super) open: bool,
    pub(super) reason: Option<String>,
    pub(super) kill_requested: bool,
    pub(super) event_count: u64,
    pub(super) event_bytes: u64,
    pub(super) would_change: bool,
    /// How many states changed or would change. It is negative for a job that was never counted.
    pub(super) changed: i64,
    pub(super) released_us: Option<u64>,
    /// This is set once the minion's own ending is stored. After that the row never changes.
    pub(super) wall_us: Option<u64>,
}

impl TargetRow {
    fn is_awaited(&self) -> bool {
        self.open && self.status != Status::Lost
    }

    fn read(row: &Row<'_>) -> Result<Self> {
        Ok(Self {
            status: row.get("status")?,
            open: row.get("open")?,
            reason: row.get("reason")?,
            kill_requested: row.get("kill_requested")?,
            event_count: row.get("event_count")?,
            event_bytes: row.get("event_bytes")?,
            would_change: row.get("would_change")?,
            changed: row.get("changed")?,
            released_us: row.get("released_us")?,
            wall_us: row.get("wall_us")?,
        })
    }
}

impl JobCache {
    /// Reads these jobs, each with these of its targets.
    pub(super) fn load(db: &mut dyn Sql, wanted: &HashMap<&JobId, Vec<&str>>) -> Result<Self> {
        let mut jobs = HashMap::new();
        let sql = |jid: &str| {
            format!(
                "SELECT jid, function, CASE WHEN highstate = 1 THEN spec END AS highstate, open, awaited, bytes
                 FROM jobs JOIN tallies USING (jid) WHERE jid = {jid}"
            )
        };
        db.each_of(&sql, &[], &wanted.keys().map(|jid| jid.as_str()).collect::<Vec<_>>(), &mut |row| {
            let job = JobRow {
                jid: row.get("jid")?,
                function: row.get("function")?,
                highstate: row.maybe_decoded("highstate")?,
                open: row.get("open")?,
                awaited: row.get("awaited")?,
                bytes: row.get("bytes")?,
                targets: HashMap::new(),
            };
            jobs.insert(job.jid.clone(), job);
            Ok(())
        })?;
        let sql = |minion: &str| {
            format!(
                "SELECT minion, status, open, reason, kill_requested, event_count, event_bytes, would_change,
                        changed, released_us, wall_us
                 FROM targets WHERE jid = $1 AND minion = {minion}"
            )
        };
        for (jid, job) in &mut jobs {
            db.each_of(&sql, &cells![jid], &wanted[jid], &mut |row| {
                job.targets.insert(row.get("minion")?, TargetRow::read(row)?);
                Ok(())
            })?;
        }
        Ok(Self { jobs, has_deleted_jobs: false })
    }

    /// Returns the job and a copy of the target's row, unless the minion has no part in the job.
    pub(super) fn target(&mut self, jid: &JobId, minion: &MinionId) -> Option<(&mut JobRow, TargetRow)> {
        let job = self.jobs.get_mut(jid)?;
        let target = job.targets.get(minion)?.clone();
        Some((job, target))
    }

    pub(super) fn save(self, commit: &mut Commit<'_>) -> Result<()> {
        for (jid, job) in self.jobs {
            commit.put(&COUNTERS, cells![&jid, job.open, job.awaited, job.bytes])?;
            if job.open == 0 {
                cluster::end_lease(commit, Lease::job(&jid))?;
            }
        }
        if self.has_deleted_jobs { commit.db.shrink() } else { Ok(()) }
    }
}

impl JobRow {
    pub(super) fn new(spec: &JobSpec) -> Self {
        let (jid, function) = (spec.jid.clone(), spec.function.clone());
        let highstate = spec.is_highstate().then(|| Box::new(spec.clone()));
        Self { jid, function, highstate, open: 0, awaited: 0, bytes: 0, targets: HashMap::new() }
    }

    /// Writes a target's row, and keeps the job's counters in step with it.
    pub(super) fn save_target(
        &mut self,
        commit: &mut Commit<'_>,
        minion: &MinionId,
        target: TargetRow,
        ending: Option<Vec<u8>>,
    ) -> Result<()> {
        let row = cells![
            &self.jid,
            minion,
            target.status.name(),
            target.open,
            target.reason.as_ref(),
            target.kill_requested,
            target.event_count,
            target.event_bytes,
            target.would_change,
            target.changed,
            target.released_us,
            target.wall_us,
            ending
        ];
        commit.put(&TARGETS, row)?;
        let (open, awaited) = (target.open, target.is_awaited());
        let old = self.targets.insert(minion.clone(), target).unwrap_or_default();
        self.open += i64::from(open) - i64::from(old.open);
        self.awaited += i64::from(awaited) - i64::from(old.is_awaited());
        if old.open && !open {
            match commit.changes.last_mut() {
                Some(Change::Closed(last, minions)) if *last == self.jid => minions.push(minion.clone()),
                _ => commit.changes.push(Change::Closed(self.jid.clone(), vec![minion.clone()])),
            }
        }
        Ok(())
    }

    pub(super) fn add_bytes(&mut self, commit: &mut Commit<'_>, bytes: usize) {
        self.bytes += bytes as i64;
        commit.head.job_bytes += bytes as i64;
    }
}

//! Reads one job, or the jobs that are open.

use std::collections::HashMap;

use brine_proto::job::{Ending, Event, JobSpec, MinionRecord, Transit};
use brine_proto::{Digest, JobId, MinionId, Value};

use super::types::{OpenJob, OpenTarget, StoredRecord, TargetProgress};
use crate::error::Result;
use crate::sql::cell::{Row, cells};
use crate::sql::{Access, Sql};
use crate::store::Store;

/// The oldest job comes first.
pub(crate) fn open_jobs(db: &mut dyn Sql) -> Result<Vec<OpenJob>> {
    let sql = "SELECT spec, sealed FROM tallies JOIN jobs USING (jid) LEFT JOIN sealed_arguments USING (jid)
               WHERE open > 0 ORDER BY jid";
    let mut jobs = db.rows(sql, &[], |row| {
        Ok(OpenJob { spec: row.decoded("spec")?, sealed: row.get("sealed")?, targets: Vec::new() })
    })?;
    for job in &mut jobs {
        let sql = "SELECT minion, status, reason, event_count, kill_requested FROM targets WHERE jid = $1 AND open = 1";
        job.targets = db.rows(sql, &cells![&job.spec.jid], |row| {
            Ok(OpenTarget {
                minion: row.get("minion")?,
                status: row.get("status")?,
                reason: row.get("reason")?,
                has_events: row.get("event_count")?,
                kill_requested: row.get("kill_requested")?,
            })
        })?;
    }
    Ok(jobs)
}

/// The highest job id so far. A minion's last run counts even if its job is gone, since only a higher id replaces it.
pub(crate) fn latest_job(db: &mut dyn Sql) -> Result<Option<JobId>> {
    let sql = "SELECT max(jid) FROM jobs UNION ALL SELECT max(jid) FROM last_runs";
    Ok(db.values::<Option<JobId>>(sql, &[])?.into_iter().flatten().max())
}

/// A record whose ending and note are added after its events.
struct Unfinished {
    record: MinionRecord,
    ending: Option<(Ending, Transit)>,
    note: Option<String>,
}

impl Unfinished {
    fn read(row: &Row<'_>) -> Result<Self> {
        let mut record =
            MinionRecord { status: row.get("status")?, error: row.get("reason")?, ..MinionRecord::default() };
        record.transit.held_us = row.get::<Option<u64>>("released_us")?.unwrap_or(0);
        Ok(Self { record, ending: row.maybe_decoded("ending")?, note: row.get("note")? })
    }

    fn finish(self) -> StoredRecord {
        let Self { mut record, ending, note } = self;
        let ended = ending.is_some();
        if let Some((ending, transit)) = ending {
            record.end(ending);
            record.transit = Transit { held_us: record.transit.held_us, ..transit };
        }
        match (note, &mut record.value) {
            (Some(note), Some(Value::List(errors))) if record.status.is_failure() => errors.push(note.into()),
            (note, _) => record.warnings.extend(note),
        }
        StoredRecord { record, ended }
    }
}

impl Store {
    pub fn job(&self, jid: &JobId) -> Result<Option<JobSpec>> {
        Ok(self.decoded("SELECT spec FROM jobs WHERE jid = $1", &cells![jid])?.pop())
    }

    /// The job's minions, sorted by id.
    pub fn targets(&self, jid: &JobId) -> Result<Vec<MinionId>> {
        self.values("SELECT minion FROM targets WHERE jid = $1 ORDER BY minion", &cells![jid])
    }

    /// Every minion that is part of a job that is kept.
    pub fn all_targets(&self) -> Result<Vec<MinionId>> {
        self.values("SELECT DISTINCT minion FROM targets", &[])
    }

    /// The minions that have reported on the job, sorted by id. `only_changed` leaves out those where no state changed.
    pub fn started_on(&self, jid: &JobId, only_changed: bool) -> Result<Vec<MinionId>> {
        let changed = if only_changed { "AND changed <> 0" } else { "" };
        self.values(
            &format!("SELECT minion FROM targets WHERE jid = $1 AND event_count > 0 {changed} ORDER BY minion"),
            &cells![jid],
        )
    }

    /// The records come in the order of `minions`.
    pub fn records(&self, jid: &JobId, minions: &[MinionId]) -> Result<Vec<(MinionId, StoredRecord)>> {
        let mut found = HashMap::with_capacity(minions.len());
        self.transact(Access::Read, |db| {
            let sql = |minion: &str| {
                format!(
                    "SELECT minion, status, reason, note, ending, event_count, released_us FROM targets
                     WHERE jid = $1 AND minion = {minion}"
                )
            };
            let mut with_events = Vec::new();
            db.each_of(&sql, &cells![jid], &minions.iter().map(MinionId::as_str).collect::<Vec<_>>(), &mut |row| {
                let minion: MinionId = row.get("minion")?;
                if found.insert(minion.clone(), Unfinished::read(row)?).is_none() && row.get("event_count")? {
                    with_events.push(minion);
                }
                Ok(())
            })?;
            let sql = |minion: &str| {
                format!("SELECT minion, events FROM events WHERE jid = $1 AND minion = {minion} ORDER BY first")
            };
            db.each_of(&sql, &cells![jid], &with_events.iter().map(MinionId::as_str).collect::<Vec<_>>(), &mut |row| {
                // One unreadable row must not hide the rest of a job.
                let events = row.decoded("events").unwrap_or_else(|error| vec![Event::Warning(error.to_string())]);
                if let Some(Unfinished { record, .. }) = found.get_mut(&row.get::<MinionId>("minion")?) {
                    events.into_iter().for_each(|event| record.apply(event));
                }
                Ok(())
            })
        })?;
        let records = minions.iter().filter_map(|minion| found.remove_entry(minion));
        Ok(records.map(|(minion, record)| (minion, record.finish())).collect())
    }

    /// How many events of the job on this minion are stored.
    pub fn event_count(&self, jid: &JobId, minion: &MinionId) -> Result<u64> {
        let sql = "SELECT event_count FROM targets WHERE jid = $1 AND minion = $2";
        Ok(self.value(sql, &cells![jid, minion])?.unwrap_or(0))
    }

    /// The snapshots of all jobs.
    pub fn snapshots(&self) -> Result<Vec<Digest>> {
        self.values("SELECT DISTINCT snapshot FROM jobs WHERE snapshot IS NOT NULL", &[])
    }

    /// The job that was submitted under an idempotency key, and the hash of its request.
    pub fn job_with_key(&self, key: Digest) -> Result<Option<(JobId, Digest)>> {
        let sql = "SELECT jid, request FROM idempotency_keys WHERE key = $1";
        Ok(self.rows(sql, &cells![key], |row| Ok((row.get("jid")?, row.get("request")?)))?.pop())
    }

    /// How far each minion of a job has come, sorted by id.
    pub fn progress(&self, jid: &JobId) -> Result<Vec<TargetProgress>> {
        // An ending that holds only `False` is short, so the long ones need not be read.
        let sql = "SELECT minion, status, released_us, wall_us, kill_requested,
                          CASE WHEN length(ending) < 256 THEN ending END AS short_ending
                   FROM targets WHERE jid = $1 ORDER BY minion";
        self.rows(sql, &cells![jid], |row| {
            let ending: Option<(Ending, Transit)> = row.maybe_decoded("short_ending")?;
            Ok(TargetProgress {
                minion: row.get("minion")?,
                status: row.get("status")?,
                released: row.get::<Option<u64>>("released_us")?.is_some(),
                ended_us: row.get("wall_us")?,
                kill_requested: row.get("kill_requested")?,
                returned_false: ending.is_some_and(|(ending, _)| ending.value == Some(false.into())),
            })
        })
    }

    /// The job's real arguments, encrypted, if its spec hides any and they are still kept.
    pub fn sealed(&self, jid: &JobId) -> Result<Option<Vec<u8>>> {
        self.value("SELECT sealed FROM sealed_arguments WHERE jid = $1", &cells![jid])
    }
}

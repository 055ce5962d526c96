//! What can be read of jobs.

use std::collections::HashMap;

use brine_proto::job::{Ending, Event, JobSpec, MinionRecord, Status, Transit};
use brine_proto::{Digest, JobId, MinionId, Value};

use crate::store::sql::{Access, Cell, IntoCell, Row, Sql, cells};
use crate::store::{Checkpoint, JobFilter, JobSummary, OpenJob, OpenTarget, Result, Store, StoredRecord, Turn};

/// The jobs that some minion may still run or report on, oldest first.
pub(in crate::store) fn open_jobs(db: &mut dyn Sql) -> Result<Vec<OpenJob>> {
    let sql = "SELECT spec, sealed FROM tallies JOIN jobs USING (jid) LEFT JOIN sealed_arguments USING (jid)
               WHERE open > 0 ORDER BY jid";
    let mut jobs = db.rows(sql, &[], |row| {
        Ok(OpenJob {
            spec: row.decoded(0)?,
            sealed: row.maybe(1, Row::bytes)?.map(<[u8]>::to_vec),
            targets: Vec::new(),
        })
    })?;
    for job in &mut jobs {
        let sql = "SELECT minion, status, reason, event_count, kill_requested FROM targets WHERE jid = ?1 AND open = 1";
        job.targets = db.rows(sql, &cells![&job.spec.jid], |row| {
            let (minion, status, reason) = (row.parsed(0)?, row.parsed(1)?, row.maybe(2, Row::parsed)?);
            Ok(OpenTarget { minion, status, reason, has_events: row.flag(3)?, kill_requested: row.flag(4)? })
        })?;
    }
    Ok(jobs)
}

/// Gathers the parameters of a statement that is put together.
#[derive(Default)]
struct Parameters<'a>(Vec<Cell<'a>>);

impl<'a> Parameters<'a> {
    fn add(&mut self, value: Cell<'a>) -> String {
        self.0.push(value);
        format!("?{}", self.0.len())
    }

    fn add_pattern(&mut self, db: &dyn Sql, glob: &str) -> String {
        self.add(Cell::Text(Some(db.pattern(&glob.replace('\0', "\u{fffd}")).into())))
    }
}

fn list(minions: &[MinionId]) -> Cell<'static> {
    Cell::List(minions.iter().map(MinionId::to_string).collect())
}

fn matching_specs(db: &mut dyn Sql, filter: &JobFilter) -> Result<Vec<JobSpec>> {
    let (mut parameters, mut of_job, mut of_target) = (Parameters::default(), String::new(), String::new());
    for (condition, value) in [
        ("jid <", filter.before.as_ref().map(IntoCell::into_cell)),
        ("jid >", filter.after.as_ref().map(IntoCell::into_cell)),
        ("jid =", filter.jid.as_ref().map(IntoCell::into_cell)),
        ("actor =", filter.user.as_ref().map(IntoCell::into_cell)),
        ("created_us >=", filter.since_us.map(IntoCell::into_cell)),
    ] {
        of_job.extend(value.map(|value| format!(" AND {condition} {}", parameters.add(value))));
    }
    for globs in filter.function.iter().map(std::slice::from_ref).chain(filter.functions.as_deref()) {
        let any = globs.iter().map(|glob| format!(" OR function GLOB {}", parameters.add_pattern(db, glob)));
        of_job += &format!(" AND (1 = 0{})", any.collect::<Vec<_>>().concat());
    }
    of_target.extend(filter.within.as_ref().map(|ids| format!(" AND minion = ANY({})", parameters.add(list(ids)))));
    of_target
        .extend(filter.minion.as_ref().map(|glob| format!(" AND minion GLOB {}", parameters.add_pattern(db, glob))));
    of_target
        .extend(filter.status.map(|status| format!(" AND status = {}", parameters.add(status.name().into_cell()))));
    if !of_target.is_empty() {
        of_job += &format!(" AND (SELECT 1 FROM targets WHERE targets.jid = jobs.jid{of_target} LIMIT 1) = 1");
    }
    let limit = parameters.add(filter.limit.into_cell());
    let sql = format!("SELECT spec FROM jobs WHERE 1 = 1{of_job} ORDER BY jid DESC LIMIT {limit}");
    db.rows(&sql, &parameters.0, |row| row.decoded(0))
}

/// A record whose ending and note go in once its events have.
struct Unfinished {
    record: MinionRecord,
    ending: Option<(Ending, Transit)>,
    note: Option<String>,
}

impl Unfinished {
    fn read(row: &Row<'_>) -> Result<Self> {
        let mut record =
            MinionRecord { status: row.parsed(1)?, error: row.maybe(2, Row::parsed)?, ..MinionRecord::default() };
        record.transit.held_us = row.maybe(6, Row::unsigned)?.unwrap_or(0);
        Ok(Self { record, ending: row.maybe(4, Row::decoded)?, note: row.maybe(3, Row::parsed)? })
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
        self.one("SELECT spec FROM jobs WHERE jid = ?1", &cells![jid], |row| row.decoded(0))
    }

    /// Newest first.
    pub fn jobs(&self, filter: &JobFilter) -> Result<Vec<JobSummary>> {
        self.transact(Access::Read, |db| {
            let specs = matching_specs(db, filter)?;
            let within = Vec::from_iter(filter.within.as_deref().map(list));
            let among = if within.is_empty() { "" } else { "AND minion = ANY(?1)" };
            let sql = format!(
                "SELECT jid, status, count(*), max(wall_us) FROM targets WHERE jid = ?KEY {among} GROUP BY jid, status"
            );
            let mut tallies: HashMap<JobId, (Vec<_>, _)> = HashMap::new();
            db.each_of(&sql, &within, &specs.iter().map(|spec| spec.jid.as_str()).collect::<Vec<_>>(), &mut |row| {
                let (counts, wall_us) = tallies.entry(row.parsed(0)?).or_default();
                counts.push((row.parsed::<Status>(1)?, row.unsigned(2)? as usize));
                *wall_us = row.maybe(3, Row::unsigned)?.max(*wall_us);
                Ok(())
            })?;
            let summary = |spec: JobSpec| {
                let (mut counts, wall_us) = tallies.remove(&spec.jid).unwrap_or_default();
                counts.sort_by_key(|(status, _)| status.name());
                JobSummary { spec, counts, wall_us }
            };
            Ok(specs.into_iter().map(summary).collect())
        })
    }

    /// The job's minions, by id.
    pub fn targets(&self, jid: &JobId) -> Result<Vec<MinionId>> {
        self.all("SELECT minion FROM targets WHERE jid = ?1 ORDER BY minion", &cells![jid], |row| row.parsed(0))
    }

    /// In the order asked for.
    pub fn records(&self, jid: &JobId, minions: &[MinionId]) -> Result<Vec<(MinionId, StoredRecord)>> {
        let mut found = HashMap::with_capacity(minions.len());
        self.transact(Access::Read, |db| {
            let sql = "SELECT minion, status, reason, note, ending, event_count, released_us FROM targets
                       WHERE jid = ?1 AND minion = ?KEY";
            let mut with_events = Vec::new();
            db.each_of(sql, &cells![jid], &minions.iter().map(MinionId::as_str).collect::<Vec<_>>(), &mut |row| {
                let minion: MinionId = row.parsed(0)?;
                let has_events = row.flag(5)?;
                if found.insert(minion.clone(), Unfinished::read(row)?).is_none() && has_events {
                    with_events.push(minion);
                }
                Ok(())
            })?;
            let sql = "SELECT minion, events FROM events WHERE jid = ?1 AND minion = ?KEY ORDER BY first";
            db.each_of(sql, &cells![jid], &with_events.iter().map(MinionId::as_str).collect::<Vec<_>>(), &mut |row| {
                // One unreadable row must not hide the rest of a job.
                let events = row.decoded(1).unwrap_or_else(|error| vec![Event::Warning(error.to_string())]);
                if let Some(Unfinished { record, .. }) = found.get_mut(&row.parsed::<MinionId>(0)?) {
                    events.into_iter().for_each(|event| record.apply(event));
                }
                Ok(())
            })
        })?;
        let records = minions.iter().filter_map(|minion| found.remove_entry(minion));
        Ok(records.map(|(minion, record)| (minion, record.finish())).collect())
    }

    /// How many events are stored of the job on a minion.
    pub fn event_count(&self, jid: &JobId, minion: &MinionId) -> Result<u64> {
        let sql = "SELECT event_count FROM targets WHERE jid = ?1 AND minion = ?2";
        Ok(self.one(sql, &cells![jid, minion], |row| row.unsigned(0))?.unwrap_or(0))
    }

    /// The position in the feed of the job's submission.
    pub fn submitted_at(&self, jid: &JobId) -> Result<Option<u64>> {
        let sql = "SELECT min(position + 0) FROM feed WHERE jid = ?1";
        Ok(self.one(sql, &cells![jid], |row| row.maybe(0, Row::unsigned))?.flatten())
    }

    /// In the order written.
    pub fn checkpoints(&self, jid: &JobId) -> Result<Vec<Checkpoint>> {
        self.all("SELECT checkpoint FROM checkpoints WHERE jid = ?1 ORDER BY serial", &cells![jid], |row| {
            row.decoded(0)
        })
    }

    /// The snapshots of all jobs.
    pub fn snapshots(&self) -> Result<Vec<Digest>> {
        self.all("SELECT DISTINCT snapshot FROM jobs WHERE snapshot IS NOT NULL", &[], |row| row.parsed(0))
    }

    /// The job that was submitted under an idempotency key, and the hash of its request.
    pub fn job_with_key(&self, key: Digest) -> Result<Option<(JobId, Digest)>> {
        let sql = "SELECT jid, request FROM idempotency_keys WHERE key = ?1";
        self.one(sql, &cells![key], |row| Ok((row.parsed(0)?, row.parsed(1)?)))
    }

    /// Where each minion of a job stands, by id.
    pub fn turns(&self, jid: &JobId) -> Result<Vec<Turn>> {
        // An ending that holds only `False` is short.
        let sql = "SELECT minion, status, released_us, wall_us, kill_requested,
                          CASE WHEN length(ending) < 256 THEN ending END
                   FROM targets WHERE jid = ?1 ORDER BY minion";
        self.all(sql, &cells![jid], |row| {
            let ending: Option<(Ending, Transit)> = row.maybe(5, Row::decoded)?;
            Ok(Turn {
                minion: row.parsed(0)?,
                status: row.parsed(1)?,
                released: row.maybe(2, Row::number)?.is_some(),
                ended_us: row.maybe(3, Row::unsigned)?,
                kill_requested: row.flag(4)?,
                returned_false: ending.is_some_and(|(ending, _)| ending.value == Some(false.into())),
            })
        })
    }

    /// See [`Write::Job`](crate::store::Write::Job).
    pub fn sealed(&self, jid: &JobId) -> Result<Option<Vec<u8>>> {
        self.one("SELECT sealed FROM sealed_arguments WHERE jid = ?1", &cells![jid], |row| {
            row.bytes(0).map(<[u8]>::to_vec)
        })
    }
}

//! The writes about jobs, their conditions, and the creation and deletion of a job.

use std::collections::HashMap;

use brine_proto::{Digest, JobId, MinionId, frame};

use super::cache::{JobCache, JobRow, TargetRow};
use super::repeats::repeats;
use super::types::{NewJob, OpenJob, Report, TargetStatus};
use super::updates;
use crate::change::Change;
use crate::commit::{Commit, Condition, Receipt, Subject};
use crate::error::Result;
use crate::sql::Sql;
use crate::sql::cell::cells;
use crate::sql::put::Put;
use crate::tables::cluster::{self, Lease};
use crate::tables::feed::{self, FeedEvent};

const JOBS: Put = Put::new("jobs", &[], "jid, created_us, function, actor, snapshot, spec, highstate");
const SEALED: Put = Put::new("sealed_arguments", &[], "jid, sealed");
const CALLS: Put = Put::new("calls", &[], "jid, minion");
const IDEMPOTENCY_KEYS: Put = Put::new("idempotency_keys", &[], "key, request, jid");
/// A target's row, its entry in the feed and their indexes take about this much.
const TARGET_BYTES: usize = 400;

#[derive(Debug)]
pub enum JobWrite {
    /// Condition: the id is new, and no other retry of the same job, or application of the same dry run, has any of these minions.
    Create(Box<NewJob>),
    /// The key is kept for as long as the job. Condition: the key is new.
    IdempotencyKey {
        key: Digest,
        request: Digest,
        jid: JobId,
    },
    /// This has no effect once the job is closed for the minion.
    SetStatus {
        jid: JobId,
        minion: MinionId,
        status: TargetStatus,
    },
    /// A rollout lets a waiting minion have the job, when the job has this age.
    Release {
        jid: JobId,
        minion: MinionId,
        age_us: u64,
    },
    RequestKill {
        jid: JobId,
        minion: MinionId,
    },
    /// Events that are stored already are skipped, and nothing is stored after a gap or after an ending.
    Report {
        jid: JobId,
        minion: MinionId,
        report: Report,
    },
    /// Records what the master knows about a failure and does not tell the minion.
    Note {
        jid: JobId,
        minion: MinionId,
        note: String,
    },
    /// This has no effect while an operator at any master is watching the job.
    Delete {
        jid: JobId,
    },
}

impl Subject for JobWrite {
    const TABLES_OF_MINION: &[&str] = &["last_runs", "convergence"];
    const TABLES_OF_JOB: &[&str] =
        &["events", "targets", "sealed_arguments", "idempotency_keys", "calls", "tallies", "jobs"];
    type Cache = JobCache;

    fn load(db: &mut dyn Sql, writes: &[&Self]) -> Result<JobCache> {
        let mut wanted: HashMap<&JobId, Vec<&str>> = HashMap::new();
        for write in writes {
            match write {
                Self::SetStatus { jid, minion, .. }
                | Self::Release { jid, minion, .. }
                | Self::RequestKill { jid, minion }
                | Self::Report { jid, minion, .. } => wanted.entry(jid).or_default().push(minion.as_str()),
                Self::Delete { jid } => drop(wanted.entry(jid).or_default()),
                Self::Create(_) | Self::IdempotencyKey { .. } | Self::Note { .. } => {}
            }
        }
        JobCache::load(db, &wanted)
    }

    fn check(&self, commit: &mut Commit<'_>, _: &JobCache) -> Result<Condition> {
        match self {
            Self::Create(job) => check_new(commit.db, job),
            Self::IdempotencyKey { key, .. } => {
                let is_taken = commit.db.exists("SELECT jid FROM idempotency_keys WHERE key = $1", &cells![*key])?;
                Ok(Condition::fails_if(is_taken, || "this idempotency key has just started another job".to_owned()))
            }
            Self::SetStatus { .. }
            | Self::Release { .. }
            | Self::RequestKill { .. }
            | Self::Report { .. }
            | Self::Note { .. }
            | Self::Delete { .. } => Ok(Condition::Holds),
        }
    }

    fn apply(&self, commit: &mut Commit<'_>, cache: &mut JobCache) -> Result<()> {
        match self {
            Self::Create(job) => create(commit, job).map(|row| drop(cache.jobs.insert(job.spec.jid.clone(), row))),
            Self::IdempotencyKey { key, request, jid } => commit.put(&IDEMPOTENCY_KEYS, cells![*key, *request, jid]),
            Self::SetStatus { jid, minion, status } => cache
                .target(jid, minion)
                .map_or(Ok(()), |(job, target)| updates::set_status(commit, job, minion, &target, status)),
            Self::Release { jid, minion, age_us } => cache
                .target(jid, minion)
                .map_or(Ok(()), |(job, target)| updates::release(commit, job, minion, &target, *age_us)),
            Self::RequestKill { jid, minion } => cache
                .target(jid, minion)
                .map_or(Ok(()), |(job, target)| updates::request_kill(commit, job, minion, &target)),
            Self::Report { jid, minion, report } => {
                commit.receipt = match cache.target(jid, minion) {
                    Some((job, target)) => updates::report(commit, job, minion, target, report)?,
                    None => Receipt { events: 0, ended: true },
                };
                Ok(())
            }
            Self::Note { jid, minion, note } => commit.execute(
                "UPDATE targets SET note = $1 WHERE jid = $2 AND minion = $3 AND ending IS NULL",
                &cells![note, jid, minion],
            ),
            Self::Delete { jid } => delete(commit, cache, jid),
        }
    }

    fn finish(commit: &mut Commit<'_>, cache: JobCache) -> Result<()> {
        cache.save(commit)
    }
}

fn check_new(db: &mut dyn Sql, NewJob { spec, targets, .. }: &NewJob) -> Result<Condition> {
    if db.exists("SELECT jid FROM jobs WHERE jid = $1", &cells![&spec.jid])? {
        return Ok(Condition::Fails(format!("there is already a job {}", spec.jid)));
    }
    let Some(first) = spec.origin() else { return Ok(Condition::Holds) };
    for (later, taken) in repeats(db, first, &spec.function)? {
        let has_overlap = targets.iter().any(|(minion, _)| taken.binary_search(minion).is_ok());
        if has_overlap && later.retry_of == spec.retry_of {
            let done = if spec.retry_of.is_some() { "retried" } else { "applied" };
            return Ok(Condition::Fails(format!("job {first} has been {done}, as job {}", later.jid)));
        }
    }
    Ok(Condition::Holds)
}

fn create(commit: &mut Commit<'_>, new: &NewJob) -> Result<JobRow> {
    let NewJob { spec, sealed, targets, follow } = new;
    let (jid, encoded, mut job) = (&spec.jid, frame::to_bytes(spec), JobRow::new(spec));
    job.add_bytes(commit, encoded.len() + sealed.as_ref().map_or(0, Vec::len) + TARGET_BYTES * (1 + targets.len()));
    let is_highstate = job.highstate.is_some();
    commit
        .put(&JOBS, cells![jid, spec.created_us, &spec.function, &spec.user, spec.snapshot, encoded, is_highstate])?;
    if let Some(sealed) = sealed {
        commit.put(&SEALED, cells![jid, sealed])?;
    }
    feed::append(commit, Some(jid), None, &FeedEvent::JobSubmitted)?;
    for (minion, target) in targets {
        if spec.by_minion {
            commit.put(&CALLS, cells![jid, minion])?;
        }
        let TargetStatus { status, reason, open } = target.clone();
        job.save_target(commit, minion, TargetRow { status, open, reason, ..TargetRow::default() }, None)?;
        if !open {
            feed::append(commit, Some(jid), Some(minion), &FeedEvent::MinionEnded { status })?;
        }
    }
    let opened = Box::new(OpenJob { spec: spec.clone(), sealed: sealed.clone(), targets: new.open_targets() });
    let age_us = (commit.now_us - spec.created_us).max(0).cast_unsigned();
    commit.changes.push(Change::Opened { job: opened, age_us, follow: *follow });
    updates::end_job_if_over(commit, &job).map(|()| job)
}

fn delete(commit: &mut Commit<'_>, cache: &mut JobCache, jid: &JobId) -> Result<()> {
    if cluster::is_watched(commit, jid)? {
        return Ok(());
    }
    let Some(job) = cache.jobs.remove(jid) else { return Ok(()) };
    commit.head.job_bytes -= job.bytes;
    cache.has_deleted_jobs = true;
    commit.delete_from(commit.tables_of_job, "jid", &cells![jid])?;
    commit.changes.push(Change::Deleted(jid.clone()));
    cluster::end_lease(commit, Lease::job(jid))
}

//! The steps by which one minion's part in a job moves on, up to the end of the job.

use brine_proto::job::{Ending, Event, Exit, Status, Transit};
use brine_proto::wire::MAX_JOB_BYTES;
use brine_proto::{MinionId, frame};

use super::cache::{JobRow, TargetRow};
use super::latest;
use super::types::{Report, TargetStatus};
use crate::change::Change;
use crate::commit::{Commit, Receipt};
use crate::error::Result;
use crate::sql::cell::{Encoded, cells};
use crate::sql::put::Put;
use crate::tables::feed::{self, FeedEvent};
use crate::tables::grains::{self, ApprovalChange};

const EVENTS: Put = Put::new("events", &[], "jid, minion, first, events");

fn announce_status(commit: &mut Commit<'_>, job: &JobRow, minion: &MinionId, target: &TargetRow) {
    let (jid, minion) = (job.jid.clone(), minion.clone());
    commit.changes.push(Change::Status { jid, minion, status: target.status, reason: target.reason.clone() });
}

pub(super) fn set_status(
    commit: &mut Commit<'_>,
    job: &mut JobRow,
    minion: &MinionId,
    old: &TargetRow,
    new: &TargetStatus,
) -> Result<()> {
    let TargetStatus { status, reason, open } = new.clone();
    // Several masters may notice the same thing.
    if !old.open || (old.status == status && open) {
        return Ok(());
    }
    // A rollout may have released the minion since an operator chose to stop it.
    if status == Status::Skipped && old.status != Status::Waiting {
        return Ok(());
    }
    let target = TargetRow { status, open, reason, ..old.clone() };
    if open {
        announce_status(commit, job, minion, &target);
    }
    job.save_target(commit, minion, target, None)?;
    if open && status != Status::Lost {
        return Ok(());
    }
    let event = if open { FeedEvent::MinionLost } else { FeedEvent::MinionEnded { status } };
    feed::append(commit, Some(&job.jid), Some(minion), &event)?;
    end_job_if_over(commit, job)
}

/// Approves the grains that the job sets, now that the minion has it.
fn note_sent(commit: &mut Commit<'_>, job: &JobRow, minion: &MinionId) -> Result<()> {
    if !commit.policy.may_set_grains(&job.function) {
        return Ok(());
    }
    grains::change_approval(commit.db, minion, &ApprovalChange::Sent(job.jid.clone()))
}

pub(super) fn release(
    commit: &mut Commit<'_>,
    job: &mut JobRow,
    minion: &MinionId,
    old: &TargetRow,
    age_us: u64,
) -> Result<()> {
    if old.status != Status::Waiting || old.kill_requested {
        return Ok(());
    }
    note_sent(commit, job, minion)?;
    match commit.changes.last_mut() {
        Some(Change::Released(last, minions)) if *last == job.jid => minions.push(minion.clone()),
        _ => commit.changes.push(Change::Released(job.jid.clone(), vec![minion.clone()])),
    }
    let target = TargetRow { status: Status::Queued, reason: None, released_us: Some(age_us), ..old.clone() };
    job.save_target(commit, minion, target, None)
}

pub(super) fn request_kill(
    commit: &mut Commit<'_>,
    job: &mut JobRow,
    minion: &MinionId,
    old: &TargetRow,
) -> Result<()> {
    if !old.open {
        return Ok(());
    }
    match commit.changes.last_mut() {
        Some(Change::KillRequested(last, minions)) if *last == job.jid => minions.push(minion.clone()),
        _ => commit.changes.push(Change::KillRequested(job.jid.clone(), vec![minion.clone()])),
    }
    job.save_target(commit, minion, TargetRow { kill_requested: true, ..old.clone() }, None)
}

pub(super) fn report(
    commit: &mut Commit<'_>,
    job: &mut JobRow,
    minion: &MinionId,
    mut target: TargetRow,
    Report { first, events, ending }: &Report,
) -> Result<Receipt> {
    let stored = Receipt { events: target.event_count, ended: target.wall_us.is_some() };
    if stored.ended || *first > stored.events {
        return Ok(stored);
    }
    if stored.events == 0 && target.open && target.status != Status::Waiting && !target.kill_requested {
        note_sent(commit, job, minion)?;
    }
    let (fresh, status) = (events.get((stored.events - first) as usize..).unwrap_or_default(), target.status);
    if !fresh.is_empty() {
        let body = frame::to_bytes(&fresh);
        target.event_bytes += frame::weight(&body);
        // A minion keeps to the limit by itself, so only a faulty one gets this far.
        if target.event_bytes > 2 * MAX_JOB_BYTES {
            let ending = Ending::aborted(Status::Failed, "the minion sent more results than one job may have");
            return end(commit, job, minion, target, &(ending, Transit::default()));
        }
        job.add_bytes(commit, body.len());
        commit.put(&EVENTS, cells![&job.jid, minion, stored.events, body])?;
        target.event_count += fresh.len() as u64;
        target.would_change |= fresh.iter().any(|event| matches!(event, Event::State(state) if state.result.is_none()));
        if target.changed >= 0 {
            let is_change =
                |event: &&Event| matches!(event, Event::State(state) if state.has_changes() || state.result.is_none());
            target.changed += fresh.iter().filter(is_change).count() as i64;
        }
        if target.open && fresh.contains(&Event::Started) {
            (target.status, target.reason) = (Status::Running, None);
        }
    }
    if let Some(ending) = ending {
        return end(commit, job, minion, target, ending);
    }
    if target.status != status {
        announce_status(commit, job, minion, &target);
    }
    let receipt = Receipt { events: target.event_count, ended: false };
    job.save_target(commit, minion, target, None).map(|()| receipt)
}

fn end(
    commit: &mut Commit<'_>,
    job: &mut JobRow,
    minion: &MinionId,
    mut target: TargetRow,
    ended: &(Ending, Transit),
) -> Result<Receipt> {
    let ((ending, transit), encoded) = (ended, frame::to_bytes(ended));
    let (status, receipt) = (ending.status, Receipt { events: target.event_count, ended: true });
    let wall_us = ending.elapsed_us.saturating_add(transit.delivery_us).saturating_add(transit.return_us);
    (target.status, target.open, target.reason) = (status, false, None);
    target.wall_us = Some(wall_us.min(i64::MAX.cast_unsigned()));
    latest::record(commit, job, minion, &target, transit)?;
    job.add_bytes(commit, encoded.len());
    job.save_target(commit, minion, target, Some(encoded))?;
    feed::append(commit, Some(&job.jid), Some(minion), &FeedEvent::MinionEnded { status })?;
    end_job_if_over(commit, job).map(|()| receipt)
}

/// The job's outcome is known once no minion is awaited.
pub(super) fn end_job_if_over(commit: &mut Commit<'_>, job: &JobRow) -> Result<()> {
    if job.awaited > 0 {
        return Ok(());
    }
    let jid = &job.jid;
    let exit = Exit::of(commit.db.values("SELECT DISTINCT status FROM targets WHERE jid = $1", &cells![jid])?);
    let sql = "SELECT spec FROM jobs JOIN sealed_arguments USING (jid) WHERE jid = $1";
    if commit.db.value(sql, &cells![jid])?.is_some_and(|Encoded(spec)| !commit.policy.keeps_secrets(&spec, exit)) {
        commit.execute("DELETE FROM sealed_arguments WHERE jid = $1", &cells![jid])?;
    }
    feed::append(commit, Some(jid), None, &FeedEvent::JobEnded { exit })
}

use brine_proto::job::{Ending, Event, Exit, JobSpec, Status, Transit};
use brine_proto::wire::MAX_JOB_BYTES;
use brine_proto::{Digest, JobId, MinionId, frame};
use rusqlite::{Connection, OptionalExtension, Params, params};

use super::{parsed, rows};
use crate::store::{
    AuditEntry, Happening, Invitation, Receipt, Result, SENT_EVENTS_KEPT, ScheduleMark, Standing, Verdict, Write,
};

fn execute(connection: &Connection, sql: &str, parameters: impl Params) -> Result<()> {
    connection.prepare_cached(sql)?.execute(parameters)?;
    Ok(())
}

fn announce(db: &Connection, jid: Option<&JobId>, minion: Option<&MinionId>, happening: &Happening) -> Result<()> {
    let row = (crate::now_us(), jid.map(JobId::as_str), minion.map(MinionId::as_str), frame::to_bytes(happening));
    execute(db, "INSERT INTO feed (at_us, jid, minion, happening) VALUES (?, ?, ?, ?)", row)
}

#[expect(clippy::too_many_lines, reason = "one short arm for each kind of write")]
pub(super) fn apply(db: &Connection, write: &Write) -> Result<Receipt> {
    match write {
        Write::Key { minion, key, state: Some(state) } => {
            let row = (minion.as_str(), key.0, state.name(), crate::now_us());
            execute(
                db,
                "INSERT INTO keys VALUES (?, ?, ?3, ?4, 0) ON CONFLICT DO UPDATE SET state = ?3, since_us = ?4",
                row,
            )?;
        }
        Write::RotationDue { minion } => {
            execute(db, "UPDATE keys SET rotation_due = 1 WHERE minion = ? AND state = 'accepted'", [minion.as_str()])?;
        }
        Write::Invitation(invitation) => {
            let Invitation { digest, ids, uses_left, expires_us, creator } = &**invitation;
            let row = (digest.to_string(), ids, uses_left, expires_us, creator);
            execute(db, "REPLACE INTO invitations VALUES (?, ?, ?, ?, ?)", row)?;
        }
        Write::DeleteInvitation { digest } => {
            execute(db, "DELETE FROM invitations WHERE digest = ?", [digest.to_string()])?;
        }
        Write::Audit(AuditEntry { at_us, user, action, subject }) => {
            execute(db, "INSERT INTO audit VALUES (?, ?, ?, ?)", (at_us, user, action, subject))?;
        }
        Write::PruneAudit { before_us } => {
            execute(db, "DELETE FROM audit WHERE at_us < ?", [before_us])?;
            execute(db, "DELETE FROM invitations WHERE expires_us < ?", [before_us])?;
        }
        Write::Key { minion, key, state: None } => {
            execute(db, "DELETE FROM keys WHERE minion = ? AND public_key = ?", (minion.as_str(), key.0))?;
        }
        Write::Seen { minion, sighting } => {
            let row = (minion.as_str(), sighting.at_us, &sighting.address, &sighting.release);
            execute(db, "REPLACE INTO sightings VALUES (?, ?, ?, ?)", row)?;
        }
        Write::Grains { minion, encoded } => {
            execute(
                db,
                "REPLACE INTO grains VALUES (?, ?, ?)",
                (minion.as_str(), Digest::of(encoded).to_string(), encoded),
            )?;
        }
        Write::Forget { minion } => {
            for table in ["grains", "sightings", "last_runs", "convergence", "mine"] {
                execute(db, &format!("DELETE FROM {table} WHERE minion = ?"), [minion.as_str()])?;
            }
        }
        Write::Job { spec, sealed, targets } => insert_job(db, spec, sealed.as_deref(), targets)?,
        Write::Standing { jid, minion, standing } => {
            let sql = "UPDATE targets SET status = ?, open = ?, reason = ? WHERE jid = ? AND minion = ? AND open";
            execute(db, sql, (standing.status.name(), standing.open, &standing.reason, jid.as_str(), minion.as_str()))?;
            if !standing.open && db.changes() > 0 {
                announce(db, Some(jid), Some(minion), &Happening::MinionEnded { status: standing.status })?;
                close_if_over(db, jid)?;
            } else if standing.status == Status::Lost && db.changes() > 0 {
                announce(db, Some(jid), Some(minion), &Happening::MinionLost)?;
                close_if_over(db, jid)?;
            }
        }
        Write::Release { jid, minion, age_us } => {
            let sql = "UPDATE targets SET status = 'queued', reason = NULL, released_us = ?
                       WHERE jid = ? AND minion = ? AND status = 'waiting' AND NOT kill_requested";
            execute(db, sql, (age_us.cast_signed(), jid.as_str(), minion.as_str()))?;
        }
        Write::Mine { minion, name, value: Some(value) } => {
            execute(db, "REPLACE INTO mine VALUES (?, ?, ?)", (minion.as_str(), name, value))?;
        }
        Write::Mine { minion, name, value: None } => {
            execute(db, "DELETE FROM mine WHERE minion = ? AND name = ?", (minion.as_str(), name))?;
        }
        Write::Schedule(ScheduleMark { name, after_us, jid }) => {
            execute(db, "REPLACE INTO schedules VALUES (?, ?, ?)", (name, after_us, jid.as_ref().map(JobId::as_str)))?;
        }
        Write::DeleteSchedule { name } => execute(db, "DELETE FROM schedules WHERE name = ?", [name])?,
        Write::KillRequested { jid, minion } => {
            let sql = "UPDATE targets SET kill_requested = 1 WHERE jid = ? AND minion = ?";
            execute(db, sql, (jid.as_str(), minion.as_str()))?;
        }
        Write::Note { jid, minion, note } => {
            let sql = "UPDATE targets SET note = ? WHERE jid = ? AND minion = ? AND ending IS NULL";
            execute(db, sql, (note, jid.as_str(), minion.as_str()))?;
        }
        Write::Report { jid, minion, first, events, ending } => {
            return report(db, jid, minion, *first, events, ending.as_deref());
        }
        Write::Cursor { name, position } => {
            execute(db, "REPLACE INTO cursors VALUES (?, ?)", (name, position.cast_signed()))?
        }
        Write::Announce { minion, happening: happening @ Happening::Sent { .. } } => {
            let row = (crate::now_us(), minion.as_str(), frame::to_bytes(happening));
            execute(db, "INSERT INTO feed (at_us, minion, happening, sent) VALUES (?, ?, ?, 1)", row)?;
            let sql = "DELETE FROM feed WHERE sent AND minion = ?1 AND position <= (
                           SELECT position FROM feed WHERE sent AND minion = ?1 ORDER BY position DESC LIMIT 1 OFFSET ?2)";
            execute(db, sql, (minion.as_str(), SENT_EVENTS_KEPT))?;
        }
        Write::Announce { minion, happening } => announce(db, None, Some(minion), happening)?,
        Write::PruneFeed { before_us, keep } => {
            let sql = "DELETE FROM feed WHERE jid IS NULL AND (at_us < ? OR position <= (
                           SELECT position FROM feed WHERE jid IS NULL ORDER BY position DESC LIMIT 1 OFFSET ?))";
            execute(db, sql, (before_us, keep))?;
        }
        Write::Token { hash, token } => {
            execute(
                db,
                "INSERT INTO tokens VALUES (?, ?, ?)",
                (&token.name, hash.to_string(), frame::to_bytes(token)),
            )?;
        }
        Write::DeleteToken { name } => execute(db, "DELETE FROM tokens WHERE name = ?", [name])?,
        Write::IdempotencyKey { key, request, jid } => {
            let row = (key.to_string(), request.to_string(), jid.as_str());
            execute(db, "INSERT INTO idempotency_keys VALUES (?, ?, ?)", row)?;
        }
        Write::DeleteJob { jid } => {
            execute(db, "DELETE FROM events WHERE target IN (SELECT id FROM targets WHERE jid = ?)", [jid.as_str()])?;
            for table in ["feed", "targets", "sealed_arguments", "idempotency_keys", "jobs"] {
                execute(db, &format!("DELETE FROM {table} WHERE jid = ?"), [jid.as_str()])?;
            }
        }
    }
    Ok(Receipt::default())
}

fn insert_job(db: &Connection, spec: &JobSpec, sealed: Option<&[u8]>, targets: &[(MinionId, Standing)]) -> Result<()> {
    let (jid, snapshot) = (spec.jid.as_str(), spec.snapshot.map(|digest| digest.to_string()));
    let row = (jid, spec.created_us, &spec.function, &spec.user, snapshot, frame::to_bytes(spec), spec.is_highstate());
    execute(db, "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?)", row)?;
    if let Some(sealed) = sealed.filter(|_| !spec.is_orchestration()) {
        execute(db, "INSERT INTO sealed_arguments VALUES (?, ?)", (jid, sealed))?;
    }
    announce(db, Some(&spec.jid), None, &Happening::JobSubmitted)?;
    for (minion, standing) in targets {
        if !standing.open {
            announce(db, Some(&spec.jid), Some(minion), &Happening::MinionEnded { status: standing.status })?;
        }
        let row = (jid, minion.as_str(), standing.status.name(), standing.open, &standing.reason);
        execute(db, "INSERT INTO targets (jid, minion, status, open, reason) VALUES (?, ?, ?, ?, ?)", row)?;
    }
    close_if_over(db, &spec.jid)
}

fn report(
    db: &Connection,
    jid: &JobId,
    minion: &MinionId,
    first: u64,
    events: &[Event],
    ending: Option<&(Ending, Transit)>,
) -> Result<Receipt> {
    let sql = "SELECT id, event_count, event_bytes, ending IS NOT NULL FROM targets WHERE jid = ? AND minion = ?";
    let row = db.prepare_cached(sql)?.query_row((jid.as_str(), minion.as_str()), |row| row.try_into()).optional()?;
    let (target, stored, stored_bytes, ended): (i64, i64, i64, bool) = row.unwrap_or((0, 0, 0, true));
    let mut receipt = Receipt { events: stored as u64, ended };
    if ended || first > receipt.events {
        return Ok(receipt);
    }

    let fresh = events.get((receipt.events - first) as usize..).unwrap_or_default();
    if !fresh.is_empty() {
        let body = frame::to_bytes(&fresh);
        let bytes = stored_bytes + frame::weight(&body) as i64;
        // A minion keeps to the limit by itself, so only a faulty one gets this far.
        if bytes as u64 > 2 * MAX_JOB_BYTES {
            let ending = Ending::aborted(Status::Failed, "the minion sent more results than one job may have");
            return end(db, jid, minion, target, &(ending, Transit::default()))
                .map(|()| Receipt { ended: true, ..receipt });
        }
        execute(db, "INSERT INTO events VALUES (?, ?, ?)", (target, stored, body))?;
        receipt.events += fresh.len() as u64;
        let sql = "UPDATE targets SET event_count = ?, event_bytes = ?, open = 1, reason = NULL,
                   would_change = would_change OR ?, status = CASE WHEN ? THEN 'running' ELSE status END WHERE id = ?";
        let would_change = fresh.iter().any(|event| matches!(event, Event::State(state) if state.result.is_none()));
        execute(db, sql, params![receipt.events as i64, bytes, would_change, fresh.contains(&Event::Started), target])?;
    }
    if let Some(ending) = ending {
        end(db, jid, minion, target, ending)?;
        receipt.ended = true;
    }
    Ok(receipt)
}

fn end(db: &Connection, jid: &JobId, minion: &MinionId, target: i64, ended: &(Ending, Transit)) -> Result<()> {
    let (ending, transit) = ended;
    let wall_us = ending.elapsed_us.saturating_add(transit.delivery_us).saturating_add(transit.return_us);
    let sql = "UPDATE targets SET status = ?, open = 0, reason = NULL, wall_us = ?, ending = ? WHERE id = ?";
    execute(db, sql, (ending.status.name(), wall_us.cast_signed().max(0), frame::to_bytes(ended), target))?;
    announce(db, Some(jid), Some(minion), &Happening::MinionEnded { status: ending.status })?;
    let sql = "INSERT INTO last_runs
               SELECT ?, jid FROM jobs WHERE jid = ? AND function IN ('state.apply', 'state.highstate', 'state.sls',
                   'state.sls_id', 'state.single', 'state.high', 'state.top', 'state.test')
               ON CONFLICT DO UPDATE SET jid = max(jid, excluded.jid)";
    execute(db, sql, (minion.as_str(), jid.as_str()))?;
    if db.changes() > 0 {
        note_convergence(db, jid, minion, target, ending.status)?;
    }
    close_if_over(db, jid)
}

/// A late result of an older highstate does not replace that of a newer one.
fn note_convergence(db: &Connection, jid: &JobId, minion: &MinionId, target: i64, status: Status) -> Result<()> {
    let sql = "SELECT would_change FROM targets CROSS JOIN jobs USING (jid) WHERE id = ? AND highstate";
    let would_change = rows(db, sql, [target], |row| Ok(row.get::<_, bool>(0)?))?.pop();
    let Some(verdict) = would_change.and_then(|would_change| Verdict::of(status, would_change)) else { return Ok(()) };
    let sql = "INSERT INTO convergence VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE
               SET jid = ?2, verdict = ?3, checked_us = ?4, converged_us = coalesce(?5, converged_us) WHERE jid < ?2";
    let now = crate::now_us();
    execute(
        db,
        sql,
        (minion.as_str(), jid.as_str(), verdict.name(), now, (verdict == Verdict::Converged).then_some(now)),
    )
}

/// Once no minion is awaited, the job's outcome is known. Its secret is kept while a retry could need it.
fn close_if_over(db: &Connection, jid: &JobId) -> Result<()> {
    let sql = "SELECT 1 FROM targets INDEXED BY open_targets WHERE jid = ? AND open AND status != 'lost'";
    if db.prepare_cached(sql)?.exists([jid.as_str()])? {
        return Ok(());
    }
    let statuses = rows(db, "SELECT DISTINCT status FROM targets WHERE jid = ?", [jid.as_str()], |row| parsed(row, 0))?;
    let exit = Exit::of(statuses);
    if exit == Exit::Success {
        execute(db, "DELETE FROM sealed_arguments WHERE jid = ?", [jid.as_str()])?;
    }
    announce(db, Some(jid), None, &Happening::JobEnded { exit })
}

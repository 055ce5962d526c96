use brine_proto::job::{Ending, Event, Status, Transit};
use brine_proto::wire::MAX_JOB_BYTES;
use brine_proto::{Digest, JobId, MinionId, frame};
use rusqlite::{Connection, OptionalExtension, Params, params};

use crate::store::{Happening, Receipt, Result, Write};

fn execute(connection: &Connection, sql: &str, parameters: impl Params) -> Result<()> {
    connection.prepare_cached(sql)?.execute(parameters)?;
    Ok(())
}

fn announce(db: &Connection, jid: Option<&JobId>, minion: Option<&MinionId>, happening: &Happening) -> Result<()> {
    let row = (crate::now_us(), jid.map(JobId::as_str), minion.map(MinionId::as_str), frame::to_bytes(happening));
    execute(db, "INSERT INTO feed (at_us, jid, minion, happening) VALUES (?, ?, ?, ?)", row)
}

pub(super) fn apply(db: &Connection, write: &Write) -> Result<Receipt> {
    match write {
        Write::Key { minion, key, state: Some(state) } => {
            execute(db, "REPLACE INTO keys VALUES (?, ?, ?)", (minion.as_str(), key.0, state.name()))?;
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
            execute(db, "DELETE FROM grains WHERE minion = ?", [minion.as_str()])?;
            execute(db, "DELETE FROM sightings WHERE minion = ?", [minion.as_str()])?;
        }
        Write::Job { spec, sealed, targets } => {
            let (jid, snapshot) = (spec.jid.as_str(), spec.snapshot.map(|digest| digest.to_string()));
            let row = (jid, spec.created_us, &spec.function, &spec.user, snapshot, frame::to_bytes(spec));
            execute(db, "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?)", row)?;
            if let Some(sealed) = sealed.as_ref().filter(|_| targets.iter().any(|(_, standing)| standing.open)) {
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
        }
        Write::Standing { jid, minion, standing } => {
            let sql =
                "UPDATE targets SET status = ?, open = ?, reason = ? WHERE jid = ? AND minion = ? AND ending IS NULL";
            execute(db, sql, (standing.status.name(), standing.open, &standing.reason, jid.as_str(), minion.as_str()))?;
            if !standing.open && db.changes() > 0 {
                announce(db, Some(jid), Some(minion), &Happening::MinionEnded { status: standing.status })?;
                drop_unneeded_secret(db, jid)?;
            }
        }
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
        Write::DeleteJob { jid } => {
            execute(db, "DELETE FROM events WHERE target IN (SELECT id FROM targets WHERE jid = ?)", [jid.as_str()])?;
            for table in ["feed", "targets", "sealed_arguments", "jobs"] {
                execute(db, &format!("DELETE FROM {table} WHERE jid = ?"), [jid.as_str()])?;
            }
        }
    }
    Ok(Receipt::default())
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
        let bytes = stored_bytes + body.len() as i64;
        // A minion keeps to the limit by itself, so only a faulty one gets this far.
        if bytes as u64 > 2 * MAX_JOB_BYTES {
            let ending = Ending::aborted(Status::Failed, "the minion sent more results than one job may have");
            return end(db, jid, minion, target, &(ending, Transit::default()))
                .map(|()| Receipt { ended: true, ..receipt });
        }
        execute(db, "INSERT INTO events VALUES (?, ?, ?)", (target, stored, body))?;
        receipt.events += fresh.len() as u64;
        let sql = "UPDATE targets SET event_count = ?, event_bytes = ?, open = 1, reason = NULL,
                   status = CASE WHEN ? THEN 'running' ELSE status END WHERE id = ?";
        execute(db, sql, params![receipt.events as i64, bytes, fresh.contains(&Event::Started), target])?;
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
    drop_unneeded_secret(db, jid)
}

fn drop_unneeded_secret(db: &Connection, jid: &JobId) -> Result<()> {
    let sql = "DELETE FROM sealed_arguments WHERE jid = ?1
               AND NOT EXISTS (SELECT 1 FROM targets INDEXED BY open_targets WHERE jid = ?1 AND open)";
    execute(db, sql, [jid.as_str()])
}

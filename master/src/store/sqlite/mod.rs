//! The default store: one SQLite file in write-ahead mode, with one writer and a pool of readers.

mod schema;
mod writes;

use std::fmt::Display;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use brine_pki::{KeyState, PublicKey};
use brine_proto::job::{Ending, Event, JobSpec, MinionRecord, Transit};
use brine_proto::{Digest, JobId, Map, MinionId, Value, frame};
use parking_lot::Mutex;
use rusqlite::{Connection, Params, Row, TransactionBehavior, named_params};
use serde::de::DeserializeOwned;

use super::{
    AuditEntry, AuditFilter, Convergence, FeedEntry, Invitation, JobFilter, JobSummary, LastRun, OpenJob, OpenTarget,
    Receipt, Result, ScheduleMark, Sighting, Store, StoreError, StoredKey, StoredRecord, Token, Turn, Verdict, Write,
};

const IDLE_READERS: usize = 4;

pub struct SqliteStore {
    path: PathBuf,
    writer: Mutex<Connection>,
    readers: Mutex<Vec<Connection>>,
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self(error.to_string())
    }
}

impl SqliteStore {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            // SQLite gives its other files the mode of this one.
            let private = std::fs::OpenOptions::new().append(true).create(true).mode(0o600).open(path);
            private.map(drop).map_err(|error| StoreError(error.to_string()))?;
            let mut writer = connect(path)?;
            schema::check_version(&writer)?;
            writer.execute_batch(
                "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
                 PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = FAST;",
            )?;
            schema::migrate(&mut writer)?;
            Ok(Self { path: path.to_owned(), writer: Mutex::new(writer), readers: Mutex::default() })
        };
        open().map_err(|StoreError(cause)| StoreError(format!("{}: {cause}", path.display())))
    }

    /// Runs `read` on one consistent view.
    fn read<T>(&self, read: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let idle = self.readers.lock().pop();
        let mut connection = idle.map_or_else(|| connect(&self.path), Ok)?;
        let result = read(&*connection.transaction()?);
        let mut readers = self.readers.lock();
        if readers.len() < IDLE_READERS {
            readers.push(connection);
        }
        result
    }

    fn query<T>(&self, sql: &str, parameters: impl Params, each: impl FnMut(&Row<'_>) -> Result<T>) -> Result<Vec<T>> {
        self.read(|db| rows(db, sql, parameters, each))
    }
}

fn connect(path: &Path) -> Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    connection.set_prepared_statement_cache_capacity(96);
    Ok(connection)
}

fn rows<T>(
    db: &Connection,
    sql: &str,
    parameters: impl Params,
    each: impl FnMut(&Row<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    db.prepare_cached(sql)?.query_and_then(parameters, each)?.collect()
}

fn damaged(cause: impl Display) -> StoreError {
    StoreError(format!("a stored row is damaged: {cause}"))
}

fn parsed<T: FromStr<Err: Display>>(row: &Row<'_>, column: usize) -> Result<T> {
    row.get_ref(column)?.as_str().map_err(damaged)?.parse().map_err(damaged)
}

fn decoded<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<Option<T>> {
    let bytes = row.get_ref(column)?.as_blob_or_null().map_err(damaged)?;
    bytes.map(frame::from_bytes).transpose().map_err(damaged)
}

fn json_list(items: impl Iterator<Item = String>) -> String {
    items.collect::<serde_json::Value>().to_string()
}

fn unsigned(row: &Row<'_>) -> Result<u64> {
    Ok(row.get::<_, i64>(0)?.cast_unsigned())
}

fn spec(row: &Row<'_>) -> Result<JobSpec> {
    decoded(row, 0)?.ok_or_else(|| damaged("a job is empty"))
}

fn token(row: &Row<'_>) -> Result<Token> {
    decoded(row, 0)?.ok_or_else(|| damaged("a token is empty"))
}

fn invitation(row: &Row<'_>) -> Result<Invitation> {
    let (ids, uses_left, expires_us, creator) = (row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?);
    Ok(Invitation { digest: parsed(row, 0)?, ids, uses_left, expires_us, creator })
}

impl Store for SqliteStore {
    fn commit(&self, writes: &[Write]) -> Result<Vec<Receipt>> {
        let mut writer = self.writer.lock();
        let transaction = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let receipts = writes.iter().map(|write| writes::apply(&transaction, write)).collect::<Result<_>>()?;
        if writes.iter().any(|write| matches!(write, Write::DeleteJob { .. })) {
            rows(&transaction, "PRAGMA incremental_vacuum", [], |_| Ok(()))?;
        }
        transaction.commit()?;
        Ok(receipts)
    }

    fn keys(&self) -> Result<Vec<StoredKey>> {
        self.query("SELECT minion, public_key, state, since_us, rotation_due FROM keys", [], |row| {
            let name: String = row.get(2)?;
            let state = KeyState::ALL.into_iter().find(|state| state.name() == name).ok_or_else(|| damaged(&name))?;
            let (since_us, rotation_due) = (row.get(3)?, row.get(4)?);
            Ok(StoredKey { minion: parsed(row, 0)?, key: PublicKey(row.get(1)?), state, since_us, rotation_due })
        })
    }

    fn invitations(&self) -> Result<Vec<Invitation>> {
        self.query("SELECT * FROM invitations ORDER BY expires_us", [], invitation)
    }

    fn invitation(&self, digest: Digest) -> Result<Option<Invitation>> {
        Ok(self.query("SELECT * FROM invitations WHERE digest = ?", [digest.to_string()], invitation)?.pop())
    }

    fn audit(&self, filter: &AuditFilter) -> Result<Vec<AuditEntry>> {
        let sql = "SELECT at_us, user, action, subject FROM audit WHERE (?1 IS NULL OR user = ?1) AND at_us >= ?2
                   ORDER BY at_us DESC, rowid DESC LIMIT ?3";
        self.query(sql, (&filter.user, filter.since_us.unwrap_or(0), filter.limit), |row| {
            Ok(AuditEntry { at_us: row.get(0)?, user: row.get(1)?, action: row.get(2)?, subject: row.get(3)? })
        })
    }

    fn sightings(&self) -> Result<Vec<(MinionId, Sighting)>> {
        self.query("SELECT minion, at_us, address, release FROM sightings", [], |row| {
            Ok((parsed(row, 0)?, Sighting { at_us: row.get(1)?, address: row.get(2)?, release: row.get(3)? }))
        })
    }

    fn grains_digest(&self, minion: &MinionId) -> Result<Option<Digest>> {
        Ok(self.query("SELECT digest FROM grains WHERE minion = ?", [minion.as_str()], |row| parsed(row, 0))?.pop())
    }

    fn grains(&self, minion: &MinionId) -> Result<Option<Map>> {
        let sql = "SELECT grains FROM grains WHERE minion = ?";
        Ok(self.query(sql, [minion.as_str()], |row| decoded(row, 0))?.pop().flatten())
    }

    fn job(&self, jid: &JobId) -> Result<Option<JobSpec>> {
        Ok(self.query("SELECT spec FROM jobs WHERE jid = ?", [jid.as_str()], spec)?.pop())
    }

    fn jobs(&self, filter: &JobFilter) -> Result<Vec<JobSummary>> {
        let sql = "SELECT spec FROM jobs
            WHERE jid < coalesce(:before, 'z') AND jid BETWEEN coalesce(:jid, '') AND coalesce(:jid, 'z')
              AND (:function IS NULL OR function GLOB :function)
              AND (:user IS NULL OR user = :user)
              AND (:since IS NULL OR created_us >= :since)
              AND (:functions IS NULL OR EXISTS (SELECT 1 FROM json_each(:functions) WHERE function GLOB value))
              AND (coalesce(:minion, :status, :within) IS NULL OR EXISTS (
                  SELECT 1 FROM targets WHERE targets.jid = jobs.jid
                     AND (:within IS NULL OR minion IN (SELECT value FROM json_each(:within)))
                     AND (:minion IS NULL OR minion GLOB :minion) AND (:status IS NULL OR status = :status)))
            ORDER BY jid DESC LIMIT :limit";
        let sqlite_glob = |glob: &String| glob.replace("[!", "[^");
        let functions = filter.functions.as_ref().map(|globs| json_list(globs.iter().map(sqlite_glob)));
        let within = filter.within.as_ref().map(|minions| json_list(minions.iter().map(MinionId::to_string)));
        let parameters = named_params! {
            ":before": filter.before.as_ref().map(JobId::as_str),
            ":function": filter.function.as_ref().map(sqlite_glob),
            ":jid": filter.jid.as_ref().map(JobId::as_str),
            ":functions": functions,
            ":within": within,
            ":user": filter.user,
            ":since": filter.since_us,
            ":minion": filter.minion.as_ref().map(sqlite_glob),
            ":status": filter.status.map(brine_proto::job::Status::name),
            ":limit": filter.limit,
        };
        self.read(|db| {
            rows(db, sql, parameters, |row| {
                let (spec, mut wall_us) = (spec(row)?, None);
                let sql = "SELECT status, count(*), max(wall_us) FROM targets
                           WHERE jid = ?1 AND (?2 IS NULL OR minion IN (SELECT value FROM json_each(?2)))
                           GROUP BY status";
                let counts = rows(db, sql, (spec.jid.as_str(), &within), |row| {
                    wall_us = wall_us.max(row.get::<_, Option<i64>>(2)?.map(i64::cast_unsigned));
                    Ok((parsed(row, 0)?, row.get::<_, u32>(1)? as usize))
                })?;
                Ok(JobSummary { spec, counts, wall_us })
            })
        })
    }

    fn targets(&self, jid: &JobId) -> Result<Vec<MinionId>> {
        self.query("SELECT minion FROM targets WHERE jid = ? ORDER BY minion", [jid.as_str()], |row| parsed(row, 0))
    }

    fn records(&self, jid: &JobId, minions: &[MinionId]) -> Result<Vec<(MinionId, StoredRecord)>> {
        let sql = "SELECT id, status, reason, note, ending, event_count > 0, released_us FROM targets
                   WHERE jid = ? AND minion = ?";
        self.read(|db| {
            let mut records = Vec::with_capacity(minions.len());
            for minion in minions {
                let found = rows(db, sql, (jid.as_str(), minion.as_str()), |row| read_record(db, row))?;
                records.extend(found.into_iter().map(|record| (minion.clone(), record)));
            }
            Ok(records)
        })
    }

    fn open_jobs(&self) -> Result<Vec<OpenJob>> {
        let jobs = "SELECT spec, sealed FROM jobs LEFT JOIN sealed_arguments USING (jid)
                    WHERE jid IN (SELECT jid FROM targets WHERE open) ORDER BY jid";
        let targets =
            "SELECT minion, status, reason, event_count > 0, kill_requested FROM targets WHERE jid = ? AND open";
        self.read(|db| {
            rows(db, jobs, [], |row| {
                let spec = spec(row)?;
                let targets = rows(db, targets, [spec.jid.as_str()], |row| {
                    let (reason, has_events, kill_requested) = (row.get(2)?, row.get(3)?, row.get(4)?);
                    Ok(OpenTarget {
                        minion: parsed(row, 0)?,
                        status: parsed(row, 1)?,
                        reason,
                        has_events,
                        kill_requested,
                    })
                })?;
                Ok(OpenJob { spec, sealed: row.get(1)?, targets })
            })
        })
    }

    fn oldest_idle_jobs(&self, limit: usize) -> Result<Vec<(JobId, i64)>> {
        let sql = "SELECT jid, created_us FROM jobs
                   WHERE jid NOT IN (SELECT jid FROM targets WHERE open AND status != 'lost') ORDER BY jid LIMIT ?";
        self.query(sql, [limit as i64], |row| Ok((parsed(row, 0)?, row.get(1)?)))
    }

    fn snapshots(&self) -> Result<Vec<Digest>> {
        self.query("SELECT DISTINCT snapshot FROM jobs WHERE snapshot IS NOT NULL", [], |row| parsed(row, 0))
    }

    fn feed(&self, after: u64, limit: usize) -> Result<Vec<FeedEntry>> {
        let sql =
            "SELECT position, at_us, jid, minion, happening FROM feed WHERE position > ? ORDER BY position LIMIT ?";
        self.query(sql, [after.cast_signed(), limit as i64], |row| {
            let text = |column| row.get::<_, Option<String>>(column);
            Ok(FeedEntry {
                position: row.get::<_, i64>(0)?.cast_unsigned(),
                at_us: row.get(1)?,
                jid: text(2)?.map(JobId::try_from).transpose().map_err(damaged)?,
                minion: text(3)?.map(MinionId::try_from).transpose().map_err(damaged)?,
                happening: decoded(row, 4)?.ok_or_else(|| damaged("an entry of the feed is empty"))?,
            })
        })
    }

    fn feed_end(&self) -> Result<u64> {
        Ok(self.query("SELECT seq FROM sqlite_sequence WHERE name = 'feed'", [], unsigned)?.pop().unwrap_or(0))
    }

    fn cursor(&self, name: &str) -> Result<Option<u64>> {
        Ok(self.query("SELECT position FROM cursors WHERE name = ?", [name], unsigned)?.pop())
    }

    fn last_runs(&self) -> Result<Vec<(MinionId, LastRun)>> {
        let sql = "SELECT minion, jid, function, created_us, status, wall_us
                   FROM last_runs CROSS JOIN targets USING (jid, minion) CROSS JOIN jobs USING (jid)";
        self.query(sql, [], |row| {
            let (function, created_us, wall_us) = (row.get(2)?, row.get(3)?, row.get::<_, i64>(5)?.cast_unsigned());
            Ok((
                parsed(row, 0)?,
                LastRun { jid: parsed(row, 1)?, function, created_us, status: parsed(row, 4)?, wall_us },
            ))
        })
    }

    fn tokens(&self) -> Result<Vec<Token>> {
        self.query("SELECT token FROM tokens ORDER BY name", [], token)
    }

    fn token(&self, hash: Digest) -> Result<Option<Token>> {
        Ok(self.query("SELECT token FROM tokens WHERE hash = ?", [hash.to_string()], token)?.pop())
    }

    fn job_with_key(&self, key: Digest) -> Result<Option<(JobId, Digest)>> {
        let sql = "SELECT jid, request FROM idempotency_keys WHERE key = ?";
        Ok(self.query(sql, [key.to_string()], |row| Ok((parsed(row, 0)?, parsed(row, 1)?)))?.pop())
    }

    fn turns(&self, jid: &JobId) -> Result<Vec<Turn>> {
        let sql = "SELECT minion, status, released_us IS NOT NULL, wall_us, kill_requested,
                          CASE WHEN length(ending) < 256 THEN ending END
                   FROM targets WHERE jid = ? ORDER BY minion";
        self.query(sql, [jid.as_str()], |row| {
            let ended_us = row.get::<_, Option<i64>>(3)?.map(i64::cast_unsigned);
            let (released, kill_requested) = (row.get(2)?, row.get(4)?);
            // An ending that holds only `False` is short.
            let ending: Option<(Ending, Transit)> = decoded(row, 5)?;
            let returned_false = ending.is_some_and(|(ending, _)| ending.value == Some(false.into()));
            Ok(Turn {
                minion: parsed(row, 0)?,
                status: parsed(row, 1)?,
                released,
                ended_us,
                kill_requested,
                returned_false,
            })
        })
    }

    fn sealed(&self, jid: &JobId) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT sealed FROM sealed_arguments WHERE jid = ?";
        Ok(self.query(sql, [jid.as_str()], |row| Ok(row.get::<_, Vec<u8>>(0)?))?.pop())
    }

    fn convergence(&self) -> Result<Vec<(MinionId, Convergence)>> {
        self.query("SELECT minion, jid, verdict, checked_us, converged_us FROM convergence", [], |row| {
            let name: String = row.get(2)?;
            let verdict = Verdict::ALL.into_iter().find(|known| known.name() == name).ok_or_else(|| damaged(&name))?;
            let (checked_us, converged_us) = (row.get(3)?, row.get(4)?);
            Ok((parsed(row, 0)?, Convergence { verdict, jid: parsed(row, 1)?, checked_us, converged_us }))
        })
    }

    fn schedules(&self) -> Result<Vec<ScheduleMark>> {
        self.query("SELECT name, after_us, jid FROM schedules", [], |row| {
            let jid = row.get::<_, Option<String>>(2)?.map(JobId::try_from).transpose().map_err(damaged)?;
            Ok(ScheduleMark { name: row.get(0)?, after_us: row.get(1)?, jid })
        })
    }

    fn mine_holders(&self, name: &str) -> Result<Vec<MinionId>> {
        self.query("SELECT minion FROM mine WHERE name = ? ORDER BY minion", [name], |row| parsed(row, 0))
    }

    fn mine_names(&self, minion: &MinionId) -> Result<Vec<String>> {
        self.query("SELECT name FROM mine WHERE minion = ?", [minion.as_str()], |row| Ok(row.get(0)?))
    }

    fn mine_value(&self, minion: &MinionId, name: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT value FROM mine WHERE minion = ? AND name = ?";
        Ok(self.query(sql, [minion.as_str(), name], |row| Ok(row.get::<_, Vec<u8>>(0)?))?.pop())
    }

    fn size(&self) -> Result<u64> {
        let sql = "SELECT (page_count - freelist_count) * page_size
                   FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        Ok(self.query(sql, [], unsigned)?.pop().unwrap_or(0))
    }
}

fn read_record(db: &Connection, row: &Row<'_>) -> Result<StoredRecord> {
    let mut record = MinionRecord { status: parsed(row, 1)?, error: row.get(2)?, ..MinionRecord::default() };
    if row.get(5)? {
        rows(db, "SELECT events FROM events WHERE target = ? ORDER BY first", [row.get::<_, i64>(0)?], |row| {
            // One unreadable row must not hide the rest of a job.
            let events = decoded(row, 0).unwrap_or_else(|error| Some(vec![Event::Warning(error.to_string())]));
            events.into_iter().flatten().for_each(|event| record.apply(event));
            Ok(())
        })?;
    }
    let ending: Option<(Ending, Transit)> = decoded(row, 4)?;
    let ended = ending.is_some();
    if let Some((ending, transit)) = ending {
        record.end(ending);
        record.transit = transit;
    }
    record.transit.held_us = row.get::<_, Option<i64>>(6)?.map_or(0, i64::cast_unsigned);
    match (row.get::<_, Option<String>>(3)?, &mut record.value) {
        (Some(note), Some(Value::List(errors))) if record.status.is_failure() => errors.push(note.into()),
        (note, _) => record.warnings.extend(note),
    }
    Ok(StoredRecord { record, ended })
}

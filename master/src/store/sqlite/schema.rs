//! The tables, and the migrations that lead to them. A released migration is never edited.

use rusqlite::{Connection, TransactionBehavior};

use crate::store::{Result, StoreError};

/// Blobs named `spec`, `ending`, `grains`, `events`, `happening`, `value` and `token` are MessagePack with field names.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE keys (
        minion TEXT NOT NULL,
        public_key BLOB NOT NULL,
        state TEXT NOT NULL,
        since_us INTEGER NOT NULL,
        rotation_due INTEGER NOT NULL,
        PRIMARY KEY (minion, public_key)
    ) WITHOUT ROWID;

    CREATE TABLE invitations (
        digest TEXT PRIMARY KEY,
        ids TEXT NOT NULL,
        uses_left INTEGER NOT NULL,
        expires_us INTEGER NOT NULL,
        creator TEXT NOT NULL
    ) WITHOUT ROWID;

    CREATE TABLE audit (
        at_us INTEGER NOT NULL,
        user TEXT NOT NULL,
        action TEXT NOT NULL,
        subject TEXT NOT NULL
    );
    CREATE INDEX audit_by_time ON audit (at_us);

    CREATE TABLE sightings (
        minion TEXT PRIMARY KEY,
        at_us INTEGER NOT NULL,
        address TEXT NOT NULL,
        release TEXT NOT NULL
    ) WITHOUT ROWID;

    CREATE TABLE grains (
        minion TEXT PRIMARY KEY,
        digest TEXT NOT NULL,
        grains BLOB NOT NULL
    );

    CREATE TABLE jobs (
        jid TEXT PRIMARY KEY,
        created_us INTEGER NOT NULL,
        function TEXT NOT NULL,
        user TEXT NOT NULL,
        snapshot TEXT,
        spec BLOB NOT NULL,
        highstate INTEGER NOT NULL
    );

    CREATE TABLE sealed_arguments (
        jid TEXT PRIMARY KEY,
        sealed BLOB NOT NULL
    );

    CREATE TABLE targets (
        id INTEGER PRIMARY KEY,
        jid TEXT NOT NULL,
        minion TEXT NOT NULL,
        status TEXT NOT NULL,
        open INTEGER NOT NULL,
        reason TEXT,
        note TEXT,
        kill_requested INTEGER NOT NULL DEFAULT 0,
        event_count INTEGER NOT NULL DEFAULT 0,
        event_bytes INTEGER NOT NULL DEFAULT 0,
        would_change INTEGER NOT NULL DEFAULT 0,
        released_us INTEGER,
        wall_us INTEGER,
        ending BLOB,
        UNIQUE (jid, minion)
    );
    CREATE INDEX open_targets ON targets (jid) WHERE open;

    CREATE TABLE feed (
        position INTEGER PRIMARY KEY AUTOINCREMENT,
        at_us INTEGER NOT NULL,
        jid TEXT,
        minion TEXT,
        happening BLOB NOT NULL,
        sent INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX sent_events ON feed (minion, position) WHERE sent;
    CREATE INDEX feed_of_job ON feed (jid);

    CREATE TABLE last_runs (
        minion TEXT PRIMARY KEY,
        jid TEXT NOT NULL
    ) WITHOUT ROWID;

    CREATE TABLE convergence (
        minion TEXT PRIMARY KEY,
        jid TEXT NOT NULL,
        verdict TEXT NOT NULL,
        checked_us INTEGER NOT NULL,
        converged_us INTEGER
    ) WITHOUT ROWID;

    CREATE TABLE schedules (
        name TEXT PRIMARY KEY,
        after_us INTEGER NOT NULL,
        jid TEXT
    ) WITHOUT ROWID;

    CREATE TABLE mine (
        minion TEXT NOT NULL,
        name TEXT NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (minion, name)
    );
    CREATE INDEX mine_by_name ON mine (name, minion);

    CREATE TABLE tokens (
        name TEXT PRIMARY KEY,
        hash TEXT NOT NULL UNIQUE,
        token BLOB NOT NULL
    );

    CREATE TABLE idempotency_keys (
        key TEXT PRIMARY KEY,
        request TEXT NOT NULL,
        jid TEXT NOT NULL UNIQUE
    ) WITHOUT ROWID;

    CREATE TABLE cursors (
        name TEXT PRIMARY KEY,
        position INTEGER NOT NULL
    ) WITHOUT ROWID;

    CREATE TABLE events (
        target INTEGER NOT NULL,
        first INTEGER NOT NULL,
        events BLOB NOT NULL,
        PRIMARY KEY (target, first)
    );
"];

/// Refuses a store from a newer release before anything is written to it.
pub(super) fn check_version(connection: &Connection) -> Result<usize> {
    let version = connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? as usize;
    if version > MIGRATIONS.len() {
        let known = MIGRATIONS.len();
        return Err(StoreError(format!("it has format {version}, from a newer release; this one knows {known}")));
    }
    Ok(version)
}

pub(super) fn migrate(connection: &mut Connection) -> Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for (version, migration) in (1_u32..).zip(MIGRATIONS).skip(check_version(&transaction)?) {
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", version)?;
    }
    Ok(transaction.commit()?)
}

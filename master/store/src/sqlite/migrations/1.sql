-- Every commit locks the one row of this table, so positions have no gaps and appear in order.
CREATE TABLE head (
    feed INTEGER NOT NULL,
    serial INTEGER NOT NULL,
    job_bytes INTEGER NOT NULL,
    changes INTEGER NOT NULL,
    tag INTEGER NOT NULL
);
INSERT INTO head VALUES (0, 0, 0, 0, 0);

CREATE TABLE keys (
    minion TEXT NOT NULL,
    public_key BLOB NOT NULL,
    state TEXT NOT NULL,
    since_us INTEGER NOT NULL,
    rotation_due INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (minion, public_key)
) WITHOUT ROWID;

CREATE TABLE invitations (
    digest TEXT PRIMARY KEY,
    ids TEXT NOT NULL,
    uses_left INTEGER NOT NULL,
    expires_us INTEGER NOT NULL,
    creator TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE tokens (
    name TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    token BLOB NOT NULL
);

CREATE TABLE audit (
    serial INTEGER PRIMARY KEY,
    at_us INTEGER NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    subject TEXT NOT NULL
);
CREATE INDEX audit_by_time ON audit (at_us, serial);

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

CREATE TABLE mine (
    minion TEXT NOT NULL,
    name TEXT NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (minion, name)
);
CREATE INDEX mine_by_name ON mine (name, minion);

CREATE TABLE jobs (
    jid TEXT PRIMARY KEY,
    created_us INTEGER NOT NULL,
    function TEXT NOT NULL,
    actor TEXT NOT NULL,
    snapshot TEXT,
    spec BLOB NOT NULL,
    highstate INTEGER NOT NULL
);

-- How many targets a job is open for, how many of those are not lost, and about how much room it takes.
CREATE TABLE tallies (
    jid TEXT PRIMARY KEY,
    open INTEGER NOT NULL,
    awaited INTEGER NOT NULL,
    bytes INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE sealed_arguments (
    jid TEXT PRIMARY KEY,
    sealed BLOB NOT NULL
);

CREATE TABLE idempotency_keys (
    key TEXT PRIMARY KEY,
    request TEXT NOT NULL,
    jid TEXT NOT NULL UNIQUE
) WITHOUT ROWID;

CREATE TABLE targets (
    jid TEXT NOT NULL,
    minion TEXT NOT NULL,
    status TEXT NOT NULL,
    open INTEGER NOT NULL,
    reason TEXT,
    note TEXT,
    kill_requested INTEGER NOT NULL,
    event_count INTEGER NOT NULL,
    event_bytes INTEGER NOT NULL,
    would_change INTEGER NOT NULL,
    released_us INTEGER,
    wall_us INTEGER,
    ending BLOB,
    PRIMARY KEY (jid, minion)
);

CREATE TABLE events (
    jid TEXT NOT NULL,
    minion TEXT NOT NULL,
    first INTEGER NOT NULL,
    events BLOB NOT NULL,
    PRIMARY KEY (jid, minion, first)
);

CREATE TABLE checkpoints (
    jid TEXT NOT NULL,
    serial INTEGER NOT NULL,
    checkpoint BLOB NOT NULL,
    PRIMARY KEY (jid, serial)
);

-- Reactions to `watch` and `listen` that orchestrations owe.
CREATE TABLE debts (
    name TEXT PRIMARY KEY,
    jid TEXT NOT NULL,
    since_us INTEGER NOT NULL,
    cause BLOB NOT NULL
) WITHOUT ROWID;

CREATE TABLE feed (
    position INTEGER PRIMARY KEY,
    at_us INTEGER NOT NULL,
    jid TEXT,
    minion TEXT,
    happening BLOB NOT NULL,
    sent INTEGER NOT NULL
);
CREATE INDEX sent_events ON feed (minion, position) WHERE sent = 1;
CREATE INDEX feed_of_job ON feed (jid);

CREATE TABLE cursors (
    name TEXT PRIMARY KEY,
    position INTEGER NOT NULL
) WITHOUT ROWID;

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

-- The rest stay empty in a store that is not shared.

CREATE TABLE changes (
    position INTEGER PRIMARY KEY,
    after_tag INTEGER NOT NULL,
    member INTEGER NOT NULL,
    at_us INTEGER NOT NULL,
    changes BLOB NOT NULL
);

CREATE TABLE members (
    member INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    release TEXT NOT NULL,
    joined_us INTEGER NOT NULL,
    beat INTEGER NOT NULL,
    position INTEGER NOT NULL,
    tree TEXT,
    pillar TEXT
);

CREATE TABLE seats (
    member INTEGER NOT NULL,
    minion TEXT NOT NULL,
    taken INTEGER NOT NULL,
    PRIMARY KEY (member, minion)
);

CREATE TABLE duties (
    duty TEXT PRIMARY KEY,
    member INTEGER NOT NULL
);

CREATE TABLE own_key (
    fingerprint TEXT PRIMARY KEY,
    sealed BLOB NOT NULL
);

CREATE TABLE contents (
    digest TEXT PRIMARY KEY,
    used_us INTEGER NOT NULL
);

CREATE TABLE content_parts (
    digest TEXT NOT NULL,
    part INTEGER NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (digest, part)
);

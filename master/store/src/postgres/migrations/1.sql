-- The same tables as in sqlite/migrations/1.sql, which says what they are for.
CREATE TABLE format (version BIGINT NOT NULL);
INSERT INTO format VALUES (0);

CREATE TABLE head (
    feed BIGINT NOT NULL,
    serial BIGINT NOT NULL,
    job_bytes BIGINT NOT NULL,
    changes BIGINT NOT NULL,
    tag BIGINT NOT NULL
);
INSERT INTO head VALUES (0, 0, 0, 0, 0);

CREATE TABLE keys (
    minion TEXT COLLATE "C" NOT NULL,
    public_key BYTEA NOT NULL,
    state TEXT COLLATE "C" NOT NULL,
    since_us BIGINT NOT NULL,
    rotation_due BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (minion, public_key)
);

CREATE TABLE invitations (
    digest TEXT COLLATE "C" PRIMARY KEY,
    ids TEXT COLLATE "C" NOT NULL,
    uses_left BIGINT NOT NULL,
    expires_us BIGINT NOT NULL,
    creator TEXT COLLATE "C" NOT NULL
);

CREATE TABLE tokens (
    name TEXT COLLATE "C" PRIMARY KEY,
    hash TEXT COLLATE "C" NOT NULL UNIQUE,
    token BYTEA NOT NULL
);

CREATE TABLE audit (
    serial BIGINT PRIMARY KEY,
    at_us BIGINT NOT NULL,
    actor TEXT COLLATE "C" NOT NULL,
    action TEXT COLLATE "C" NOT NULL,
    subject TEXT COLLATE "C" NOT NULL
);
CREATE INDEX audit_by_time ON audit (at_us, serial);

CREATE TABLE sightings (
    minion TEXT COLLATE "C" PRIMARY KEY,
    at_us BIGINT NOT NULL,
    address TEXT COLLATE "C" NOT NULL,
    release TEXT COLLATE "C" NOT NULL
);

CREATE TABLE grains (
    minion TEXT COLLATE "C" PRIMARY KEY,
    digest TEXT COLLATE "C" NOT NULL,
    grains BYTEA NOT NULL
);

CREATE TABLE mine (
    minion TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    value BYTEA NOT NULL,
    PRIMARY KEY (minion, name)
);
CREATE INDEX mine_by_name ON mine (name, minion);

CREATE TABLE jobs (
    jid TEXT COLLATE "C" PRIMARY KEY,
    created_us BIGINT NOT NULL,
    function TEXT COLLATE "C" NOT NULL,
    actor TEXT COLLATE "C" NOT NULL,
    snapshot TEXT COLLATE "C",
    spec BYTEA NOT NULL,
    highstate BIGINT NOT NULL
);

CREATE TABLE tallies (
    jid TEXT COLLATE "C" PRIMARY KEY,
    open BIGINT NOT NULL,
    awaited BIGINT NOT NULL,
    bytes BIGINT NOT NULL
);

CREATE TABLE sealed_arguments (
    jid TEXT COLLATE "C" PRIMARY KEY,
    sealed BYTEA NOT NULL
);

CREATE TABLE idempotency_keys (
    key TEXT COLLATE "C" PRIMARY KEY,
    request TEXT COLLATE "C" NOT NULL,
    jid TEXT COLLATE "C" NOT NULL UNIQUE
);

CREATE TABLE targets (
    jid TEXT COLLATE "C" NOT NULL,
    minion TEXT COLLATE "C" NOT NULL,
    status TEXT COLLATE "C" NOT NULL,
    open BIGINT NOT NULL,
    reason TEXT COLLATE "C",
    note TEXT COLLATE "C",
    kill_requested BIGINT NOT NULL,
    event_count BIGINT NOT NULL,
    event_bytes BIGINT NOT NULL,
    would_change BIGINT NOT NULL,
    released_us BIGINT,
    wall_us BIGINT,
    ending BYTEA,
    PRIMARY KEY (jid, minion)
);

CREATE TABLE events (
    jid TEXT COLLATE "C" NOT NULL,
    minion TEXT COLLATE "C" NOT NULL,
    first BIGINT NOT NULL,
    events BYTEA NOT NULL,
    PRIMARY KEY (jid, minion, first)
);

CREATE TABLE checkpoints (
    jid TEXT COLLATE "C" NOT NULL,
    serial BIGINT NOT NULL,
    checkpoint BYTEA NOT NULL,
    PRIMARY KEY (jid, serial)
);

CREATE TABLE debts (
    name TEXT COLLATE "C" PRIMARY KEY,
    jid TEXT COLLATE "C" NOT NULL,
    since_us BIGINT NOT NULL,
    cause BYTEA NOT NULL
);

CREATE TABLE feed (
    position BIGINT PRIMARY KEY,
    at_us BIGINT NOT NULL,
    jid TEXT COLLATE "C",
    minion TEXT COLLATE "C",
    happening BYTEA NOT NULL,
    sent BIGINT NOT NULL
);
CREATE INDEX sent_events ON feed (minion, position) WHERE sent = 1;
CREATE INDEX feed_of_job ON feed (jid);

CREATE TABLE cursors (
    name TEXT COLLATE "C" PRIMARY KEY,
    position BIGINT NOT NULL
);

CREATE TABLE last_runs (
    minion TEXT COLLATE "C" PRIMARY KEY,
    jid TEXT COLLATE "C" NOT NULL
);

CREATE TABLE convergence (
    minion TEXT COLLATE "C" PRIMARY KEY,
    jid TEXT COLLATE "C" NOT NULL,
    verdict TEXT COLLATE "C" NOT NULL,
    checked_us BIGINT NOT NULL,
    converged_us BIGINT
);

CREATE TABLE schedules (
    name TEXT COLLATE "C" PRIMARY KEY,
    after_us BIGINT NOT NULL,
    jid TEXT COLLATE "C"
);

CREATE TABLE changes (
    position BIGINT PRIMARY KEY,
    after_tag BIGINT NOT NULL,
    member BIGINT NOT NULL,
    at_us BIGINT NOT NULL,
    changes BYTEA NOT NULL
);

CREATE TABLE members (
    member BIGINT PRIMARY KEY,
    name TEXT COLLATE "C" NOT NULL,
    release TEXT COLLATE "C" NOT NULL,
    joined_us BIGINT NOT NULL,
    beat BIGINT NOT NULL,
    position BIGINT NOT NULL,
    tree TEXT COLLATE "C",
    pillar TEXT COLLATE "C"
);

CREATE TABLE seats (
    member BIGINT NOT NULL,
    minion TEXT COLLATE "C" NOT NULL,
    taken BIGINT NOT NULL,
    PRIMARY KEY (member, minion)
);

CREATE TABLE duties (
    duty TEXT COLLATE "C" PRIMARY KEY,
    member BIGINT NOT NULL
);

CREATE TABLE own_key (
    fingerprint TEXT COLLATE "C" PRIMARY KEY,
    sealed BYTEA NOT NULL
);

CREATE TABLE contents (
    digest TEXT COLLATE "C" PRIMARY KEY,
    used_us BIGINT NOT NULL
);

CREATE TABLE content_parts (
    digest TEXT COLLATE "C" NOT NULL,
    part BIGINT NOT NULL,
    bytes BYTEA NOT NULL,
    PRIMARY KEY (digest, part)
);

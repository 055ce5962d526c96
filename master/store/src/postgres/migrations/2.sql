-- The same changes as in sqlite/migrations/2.sql, which says what they are for.
CREATE TABLE approvals (
    minion TEXT COLLATE "C" PRIMARY KEY,
    approval BYTEA NOT NULL,
    is_refused BIGINT NOT NULL
);

ALTER TABLE invitations ADD COLUMN grains BYTEA;

CREATE TABLE requests (
    minion TEXT COLLATE "C" NOT NULL,
    id TEXT COLLATE "C" NOT NULL,
    serial BIGINT NOT NULL,
    PRIMARY KEY (minion, id)
);
CREATE INDEX requests_in_order ON requests (minion, serial);

CREATE TABLE calls (
    jid TEXT COLLATE "C" PRIMARY KEY,
    minion TEXT COLLATE "C" NOT NULL
);
CREATE INDEX calls_of_minion ON calls (minion, jid);
CREATE INDEX audit_of_calls ON audit (actor, serial) WHERE action = 'job called';

CREATE INDEX jobs_by_time ON jobs (created_us);

CREATE TABLE watchers (
    member BIGINT NOT NULL,
    watcher BIGINT NOT NULL,
    jid TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (member, watcher)
);

ALTER TABLE cursors ADD COLUMN wanted_us BIGINT NOT NULL DEFAULT 0;

CREATE TABLE revocations (
    serial BIGINT PRIMARY KEY,
    id BIGINT NOT NULL UNIQUE,
    revocation BYTEA NOT NULL
);

CREATE TABLE probes (
    bytes BYTEA NOT NULL
);

CREATE TABLE remotes (
    remote TEXT COLLATE "C" PRIMARY KEY,
    serial BIGINT NOT NULL,
    written_us BIGINT NOT NULL,
    state BYTEA NOT NULL
);

ALTER TABLE mine ADD COLUMN readers BYTEA;

CREATE TABLE drift (
    minion TEXT COLLATE "C" PRIMARY KEY,
    report BYTEA NOT NULL
);

ALTER TABLE targets ADD COLUMN changed BIGINT NOT NULL DEFAULT -1;

CREATE TABLE standby (
    minion TEXT COLLATE "C" PRIMARY KEY
);

ALTER TABLE sightings ADD COLUMN transport TEXT COLLATE "C" NOT NULL DEFAULT 'udp';

CREATE TABLE machines (
    name TEXT COLLATE "C" PRIMARY KEY,
    serial BIGINT NOT NULL,
    token TEXT COLLATE "C" NOT NULL,
    booted_us BIGINT NOT NULL,
    sealed BYTEA NOT NULL
);
CREATE INDEX machines_by_token ON machines (token);

CREATE TABLE enrolments (
    minion TEXT COLLATE "C" PRIMARY KEY,
    token TEXT COLLATE "C" NOT NULL
);

ALTER TABLE convergence ADD COLUMN is_dry BIGINT NOT NULL DEFAULT 0;

ALTER TABLE last_runs ADD COLUMN ended_us BIGINT NOT NULL DEFAULT 0;

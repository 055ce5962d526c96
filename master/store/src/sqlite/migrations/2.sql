-- The grains that each minion's pillar is approved under.
CREATE TABLE approvals (
    minion TEXT PRIMARY KEY,
    approval BLOB NOT NULL,
    is_refused INTEGER NOT NULL
);

-- The grains that a join token fixes.
ALTER TABLE invitations ADD COLUMN grains BLOB;

-- The latest requests of each minion that changed the mine or sent an event, so that a repeat changes nothing.
CREATE TABLE requests (
    minion TEXT NOT NULL,
    id TEXT NOT NULL,
    serial INTEGER NOT NULL,
    PRIMARY KEY (minion, id)
) WITHOUT ROWID;
CREATE INDEX requests_in_order ON requests (minion, serial);

-- The jobs that `minion call` made.
CREATE TABLE calls (
    jid TEXT PRIMARY KEY,
    minion TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX calls_of_minion ON calls (minion, jid);
CREATE INDEX audit_of_calls ON audit (actor, serial) WHERE action = 'job called';

CREATE INDEX jobs_by_time ON jobs (created_us);

-- The jobs that operators are waiting for, at each master of a shared store.
CREATE TABLE watchers (
    member INTEGER NOT NULL,
    watcher INTEGER NOT NULL,
    jid TEXT NOT NULL,
    PRIMARY KEY (member, watcher)
);

-- When a master last said that it has this sink configured.
ALTER TABLE cursors ADD COLUMN wanted_us INTEGER NOT NULL DEFAULT 0;

-- Every revocation of a key or a token. Each master keeps a copy outside the store.
CREATE TABLE revocations (
    serial INTEGER PRIMARY KEY,
    id INTEGER NOT NULL UNIQUE,
    revocation BLOB NOT NULL
);

-- What the health check last wrote.
CREATE TABLE probes (
    bytes BLOB NOT NULL
);

-- What is served from each git repository.
CREATE TABLE remotes (
    remote TEXT PRIMARY KEY,
    serial INTEGER NOT NULL,
    written_us INTEGER NOT NULL,
    state BLOB NOT NULL
);

-- The minions that may read a value in the mine. All may, if this is null.
ALTER TABLE mine ADD COLUMN readers BLOB;

-- The states that no longer hold on each minion.
CREATE TABLE drift (
    minion TEXT PRIMARY KEY,
    report BLOB NOT NULL
);

-- How many states changed, or would in a dry run. It is -1 for the jobs of format 1, which were not counted.
ALTER TABLE targets ADD COLUMN changed INTEGER NOT NULL DEFAULT -1;

-- The minions that Salt still manages.
CREATE TABLE standby (
    minion TEXT PRIMARY KEY
) WITHOUT ROWID;

-- What carried the minion's latest session. A host that has no key is known by `ssh` here.
ALTER TABLE sightings ADD COLUMN transport TEXT NOT NULL DEFAULT 'udp';

-- The cloud machines that the master has asked for. `token` is the hash of a machine's join token.
CREATE TABLE machines (
    name TEXT PRIMARY KEY,
    serial INTEGER NOT NULL,
    token TEXT NOT NULL,
    booted_us INTEGER NOT NULL,
    sealed BLOB NOT NULL
);
CREATE INDEX machines_by_token ON machines (token);

-- The hash of the join token that each minion's key was accepted for.
CREATE TABLE enrolments (
    minion TEXT PRIMARY KEY,
    token TEXT NOT NULL
) WITHOUT ROWID;

-- Whether a dry run gave the verdict. Those of format 1 count as real.
ALTER TABLE convergence ADD COLUMN is_dry INTEGER NOT NULL DEFAULT 0;

-- When the run ended on its minion.
ALTER TABLE last_runs ADD COLUMN ended_us INTEGER NOT NULL DEFAULT 0;

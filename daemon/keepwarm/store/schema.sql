-- The current format. A new store is made from this file, without the cost of importing Alembic.
-- A change here needs a migration, and a test checks that both lead to the same tables.

CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY);

CREATE TABLE calls (
    id TEXT NOT NULL PRIMARY KEY,
    session TEXT NOT NULL, agent TEXT NOT NULL, project TEXT NOT NULL,
    client TEXT NOT NULL, entrypoint TEXT NOT NULL,
    start FLOAT NOT NULL, "end" FLOAT NOT NULL, model TEXT NOT NULL,
    input INTEGER NOT NULL, read INTEGER NOT NULL,
    write_5m INTEGER NOT NULL, write_1h INTEGER NOT NULL, output INTEGER NOT NULL,
    stop TEXT NOT NULL, tool TEXT NOT NULL, "trigger" TEXT NOT NULL,
    asks BOOLEAN NOT NULL, compacted BOOLEAN NOT NULL, side BOOLEAN NOT NULL,
    route TEXT NOT NULL, effort TEXT NOT NULL, shape TEXT NOT NULL, miss_reason TEXT NOT NULL,
    seen INTEGER NOT NULL,  -- flags: who has seen it (merge.py)
    alias TEXT              -- the call's other id, where its log and the proxy name it differently
);
CREATE INDEX calls_by_start ON calls (start);
CREATE INDEX calls_by_alias ON calls (alias) WHERE alias IS NOT NULL;

CREATE TABLE signals (
    at FLOAT NOT NULL, session TEXT NOT NULL, kind TEXT NOT NULL, value FLOAT NOT NULL,
    PRIMARY KEY (at, session, kind)
);

-- How far each client log has been read. `stamp` tells whether the file has changed since.
CREATE TABLE log_files (path BLOB NOT NULL PRIMARY KEY, stamp INTEGER NOT NULL, progress BLOB NOT NULL);

-- In both ledger tables, `dry` marks a dry-run's estimate, which is never real money.
CREATE TABLE pings (
    id TEXT NOT NULL, at FLOAT NOT NULL,
    session TEXT NOT NULL, agent TEXT NOT NULL, project TEXT NOT NULL, model TEXT NOT NULL,
    kind TEXT NOT NULL, outcome TEXT NOT NULL, usd FLOAT NOT NULL,
    input INTEGER NOT NULL, read INTEGER NOT NULL,
    write_5m INTEGER NOT NULL, write_1h INTEGER NOT NULL, output INTEGER NOT NULL,
    forecast_usd FLOAT NOT NULL, dry BOOLEAN NOT NULL,
    PRIMARY KEY (id, dry)
);
CREATE INDEX pings_by_time ON pings (at);

CREATE TABLE rescues (
    id TEXT NOT NULL, at FLOAT NOT NULL,
    session TEXT NOT NULL, agent TEXT NOT NULL, project TEXT NOT NULL, model TEXT NOT NULL,
    gap FLOAT NOT NULL, pings INTEGER NOT NULL, tokens INTEGER NOT NULL, usd FLOAT NOT NULL,
    dry BOOLEAN NOT NULL,
    PRIMARY KEY (id, dry)
);
CREATE INDEX rescues_by_time ON rescues (at);

-- Small durable values as JSON: the mode, each kind of ping's standing, and the like.
CREATE TABLE state ("key" TEXT NOT NULL PRIMARY KEY, value BLOB NOT NULL);

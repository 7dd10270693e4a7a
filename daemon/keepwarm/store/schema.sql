-- Generated from schema.py: python -m keepwarm.store.schema
CREATE TABLE calls ( id TEXT NOT NULL, session TEXT NOT NULL, agent TEXT NOT NULL, project TEXT NOT NULL, client TEXT NOT NULL, entrypoint TEXT NOT NULL, start FLOAT NOT NULL, "end" FLOAT NOT NULL, model TEXT NOT NULL, input INTEGER NOT NULL, read INTEGER NOT NULL, write_5m INTEGER NOT NULL, write_1h INTEGER NOT NULL, output INTEGER NOT NULL, stop TEXT NOT NULL, tool TEXT NOT NULL, "trigger" TEXT NOT NULL, asks BOOLEAN NOT NULL, compacted BOOLEAN NOT NULL, side BOOLEAN NOT NULL, route TEXT NOT NULL, effort TEXT NOT NULL, shape TEXT NOT NULL, miss_reason TEXT NOT NULL, seen INTEGER NOT NULL, alias TEXT, PRIMARY KEY (id) );
CREATE INDEX calls_by_alias ON calls (alias) WHERE alias IS NOT NULL;
CREATE INDEX calls_by_start ON calls (start);
CREATE TABLE log_files ( path BLOB NOT NULL, stamp INTEGER NOT NULL, progress BLOB NOT NULL, PRIMARY KEY (path) );
CREATE TABLE pings ( id TEXT NOT NULL, at FLOAT NOT NULL, session TEXT NOT NULL, agent TEXT NOT NULL, project TEXT NOT NULL, model TEXT NOT NULL, kind TEXT NOT NULL, outcome TEXT NOT NULL, usd FLOAT NOT NULL, input INTEGER NOT NULL, read INTEGER NOT NULL, write_5m INTEGER NOT NULL, write_1h INTEGER NOT NULL, output INTEGER NOT NULL, forecast_usd FLOAT NOT NULL, dry BOOLEAN NOT NULL, PRIMARY KEY (id, dry) );
CREATE INDEX pings_by_time ON pings (at);
CREATE TABLE rescues ( id TEXT NOT NULL, at FLOAT NOT NULL, session TEXT NOT NULL, agent TEXT NOT NULL, project TEXT NOT NULL, model TEXT NOT NULL, gap FLOAT NOT NULL, pings INTEGER NOT NULL, tokens INTEGER NOT NULL, usd FLOAT NOT NULL, dry BOOLEAN NOT NULL, PRIMARY KEY (id, dry) );
CREATE INDEX rescues_by_time ON rescues (at);
CREATE TABLE signals ( at FLOAT NOT NULL, session TEXT NOT NULL, kind TEXT NOT NULL, value FLOAT NOT NULL, PRIMARY KEY (at, session, kind) );
CREATE TABLE state ( "key" TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY ("key") );

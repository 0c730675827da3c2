ALTER TABLE jobs ADD COLUMN terms TEXT;    -- JSON: its queue, retries and schedule. Null for a job that started at once
ALTER TABLE jobs ADD COLUMN limits TEXT;   -- JSON
ALTER TABLE jobs ADD COLUMN habit INTEGER; -- the key of its command in `habits`

-- A job has one row here for all its runs. Before the first, `attempt` is 0 and `started_at` is when it was queued.
ALTER TABLE runs ADD COLUMN wait TEXT;        -- JSON: what it waits for. Null unless it is queued
ALTER TABLE runs ADD COLUMN series TEXT;      -- JSON: what its earlier runs mean for the next
ALTER TABLE runs ADD COLUMN paused INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN consumption TEXT; -- JSON; null until it has ended

-- Each listing looks for recent failures.
CREATE INDEX unsuccessful_runs ON runs (ended_at) WHERE instr(state, '"exit_code":0') = 0;

-- The queues that someone has changed. Any other has one slot.
CREATE TABLE queues (
    name   TEXT PRIMARY KEY,
    slots  INTEGER NOT NULL,
    paused INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- What each command usually needs. The key is a hash of the repository, the directory in it, and the command.
CREATE TABLE habits (
    key        INTEGER PRIMARY KEY,
    habit      TEXT NOT NULL, -- JSON
    learned_at INTEGER NOT NULL
) STRICT;

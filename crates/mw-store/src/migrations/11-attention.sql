ALTER TABLE jobs ADD COLUMN notify INTEGER NOT NULL DEFAULT 0;   -- a person is told of its end

ALTER TABLE runs ADD COLUMN stalled INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN last_alive_at INTEGER;               -- for a run whose end nobody saw

-- A message from `mw notify` is a notice whose job is 0.
ALTER TABLE notices ADD COLUMN request_id TEXT;

-- What a person has yet to be told by a bell, on their desktop or through `notify.command`. Sending one deletes it.
CREATE TABLE callouts (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    job          INTEGER,
    kind         TEXT NOT NULL,
    at           INTEGER NOT NULL,
    summary      TEXT NOT NULL,
    if_unheard   INTEGER NOT NULL       -- it is needless once the job's agent has had its own notice
) STRICT;

-- When the job was asked for. Null in the rows of earlier versions, which count as started at once.
ALTER TABLE runs ADD COLUMN asked_at INTEGER;
-- How long its command usually took, before this run was learned from.
ALTER TABLE runs ADD COLUMN usual_seconds REAL;

-- The attempts of a job that runs more than once. The first began at the run's `started_at`, and the last ends with the run.
CREATE TABLE attempts (
    run      INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    attempt  INTEGER NOT NULL,
    began_at INTEGER,
    ended_at INTEGER,
    state    TEXT, -- JSON
    PRIMARY KEY (run, attempt)
) STRICT, WITHOUT ROWID;

-- How busy the machine was, in percent.
CREATE TABLE loads (
    ended_at INTEGER PRIMARY KEY,
    began_at INTEGER NOT NULL,
    cpu      INTEGER NOT NULL,
    memory   INTEGER
) STRICT;

-- The workspaces whose stack was last brought up in the sandbox. This outlasts the stack's jobs.
CREATE TABLE sandboxed_stacks (workspace BLOB PRIMARY KEY) STRICT, WITHOUT ROWID;

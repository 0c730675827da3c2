-- Finding a workspace takes a look at the user's files, so the daemon fills it in where it is null.
ALTER TABLE jobs ADD COLUMN workspace BLOB;
ALTER TABLE calls ADD COLUMN workspace BLOB;
CREATE INDEX jobs_by_workspace ON jobs (workspace);

ALTER TABLE jobs ADD COLUMN port INTEGER;         -- what it got in $PORT
ALTER TABLE jobs ADD COLUMN ready TEXT;           -- JSON: its ready condition
ALTER TABLE jobs ADD COLUMN entry TEXT;           -- JSON: the stack entry that it was started for
ALTER TABLE jobs ADD COLUMN stopped_from INTEGER; -- for a job that has members: the conversation that stopped it

-- These come from the journal. A restart policy counts `attempt` up within one run.
ALTER TABLE runs ADD COLUMN readiness TEXT NOT NULL DEFAULT 'unmet';
ALTER TABLE runs ADD COLUMN attempt_position INTEGER NOT NULL DEFAULT 0; -- where in the log this attempt began

-- The conversations that have joined a job of another.
CREATE TABLE members (
    job          INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    conversation INTEGER NOT NULL REFERENCES conversations,
    is_agent     INTEGER NOT NULL,
    PRIMARY KEY (job, conversation)
) STRICT, WITHOUT ROWID;
CREATE INDEX members_by_conversation ON members (conversation);

-- The port that `--port auto` gives a name. It outlasts the jobs that have had it.
CREATE TABLE ports (
    workspace BLOB NOT NULL,
    name      TEXT NOT NULL,
    port      INTEGER NOT NULL UNIQUE,
    PRIMARY KEY (workspace, name)
) STRICT, WITHOUT ROWID;

-- The worktrees in which services run. One that is missing at the next start was deleted, and was no plain directory.
CREATE TABLE watched (
    workspace BLOB PRIMARY KEY
) STRICT, WITHOUT ROWID;

-- A job is what was asked for, and a run is one process tree. Until now one row was both, and a
-- foreground call was such a row with an id below zero.

CREATE TABLE calls (
    id           INTEGER PRIMARY KEY, -- that of its entry
    conversation INTEGER NOT NULL REFERENCES conversations,
    command      TEXT NOT NULL,
    cwd          TEXT NOT NULL,
    sandboxed    INTEGER NOT NULL
) STRICT;
CREATE INDEX calls_by_conversation ON calls (conversation);

INSERT INTO calls
SELECT -coalesce(born_as, id), conversation, command, cwd, sandboxed FROM jobs
WHERE coalesce(born_as, id) < 0;

CREATE TABLE runs (
    id                INTEGER PRIMARY KEY AUTOINCREMENT, -- so that a late write cannot reach another run
    -- A call that was moved to the background has both. It belongs to the job, and its files keep the call's name.
    job               INTEGER REFERENCES jobs ON DELETE CASCADE,
    call              INTEGER REFERENCES calls ON DELETE CASCADE,
    attempt           INTEGER NOT NULL,
    keeper            TEXT,             -- null if it was lost with an earlier database
    keepers_dir       BLOB NOT NULL,    -- where its keeper listens; the runtime root may move
    own_network       INTEGER NOT NULL, -- it is on its conversation's network, and not on the machine's
    ports             TEXT NOT NULL DEFAULT '[]', -- JSON: what has been said of its ports
    started_at        INTEGER NOT NULL,
    -- The rest comes from the journal, up to journal_offset.
    journal_offset    INTEGER NOT NULL DEFAULT 0,
    pid               INTEGER,
    process           TEXT,
    deadline          INTEGER,
    waiting_for_input INTEGER NOT NULL DEFAULT 0,
    suspended         INTEGER NOT NULL DEFAULT 0,
    lost_bytes        INTEGER NOT NULL DEFAULT 0,
    -- The rest is null until it has ended.
    ended_at          INTEGER,
    state             TEXT, -- JSON: state, exit_code, signal, stopped_by
    stop_reason       TEXT,
    output_bytes      INTEGER,
    disk_bytes        INTEGER,
    leftovers         TEXT, -- JSON
    notes             TEXT, -- JSON
    CHECK (job IS NOT NULL OR call IS NOT NULL)
) STRICT;
CREATE UNIQUE INDEX runs_by_job ON runs (job, attempt) WHERE job IS NOT NULL;
CREATE UNIQUE INDEX runs_by_call ON runs (call) WHERE call IS NOT NULL;
CREATE INDEX runs_by_end ON runs (ended_at, disk_bytes);

INSERT INTO runs (job, call, attempt, keeper, keepers_dir, own_network, ports, started_at,
                  journal_offset, pid, process, deadline, waiting_for_input, lost_bytes,
                  ended_at, state, stop_reason, output_bytes, disk_bytes, leftovers, notes)
SELECT iif(id > 0, id, NULL), iif(coalesce(born_as, id) < 0, -coalesce(born_as, id), NULL), 1,
       iif(keeper LIKE '0-%', NULL, keeper), keepers_dir, own_network, ports, started_at,
       journal_offset, pid, process, deadline, waiting_for_input, lost_bytes,
       ended_at, iif(ended_at IS NULL, NULL, state), stop_reason,
       iif(ended_at IS NULL, NULL, output_bytes), iif(ended_at IS NULL, NULL, disk_bytes),
       iif(ended_at IS NULL, NULL, leftovers), iif(ended_at IS NULL, NULL, notes)
FROM jobs ORDER BY started_at;

-- What a model has read belongs to a log, and a log to the run that began it. So a move changes neither.
CREATE TABLE read_positions (
    run          INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    conversation INTEGER NOT NULL REFERENCES conversations,
    position     INTEGER NOT NULL,
    is_in_shown  INTEGER NOT NULL, -- if not, all before the position counts as shown
    PRIMARY KEY (run, conversation)
) STRICT, WITHOUT ROWID;

CREATE TABLE shown_lines (
    id           INTEGER PRIMARY KEY,
    run          INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    conversation INTEGER NOT NULL REFERENCES conversations,
    position     INTEGER NOT NULL, -- how far the output had got
    at           INTEGER NOT NULL,
    lines        TEXT NOT NULL
) STRICT;
CREATE INDEX shown_lines_by_run ON shown_lines (run, conversation);

INSERT INTO read_positions
SELECT runs.id, conversation, position, is_in_shown
FROM cursors JOIN runs ON runs.job = cursors.job OR runs.call = -cursors.job;

INSERT INTO shown_lines
SELECT shown.id, runs.id, conversation, position, at, lines
FROM shown JOIN runs ON runs.job = shown.job OR runs.call = -shown.job;

DROP TABLE cursors;
DROP TABLE shown;

-- For a job that stands for a subagent: the subagent's conversation.
ALTER TABLE jobs ADD COLUMN subagent INTEGER REFERENCES conversations;
UPDATE jobs SET subagent = conversations.id FROM conversations WHERE conversations.job = jobs.id;
ALTER TABLE conversations DROP COLUMN job;

DELETE FROM jobs WHERE id < 0;
DROP INDEX jobs_by_end;
ALTER TABLE jobs DROP COLUMN born_as;
ALTER TABLE jobs DROP COLUMN keeper;
ALTER TABLE jobs DROP COLUMN keepers_dir;
ALTER TABLE jobs DROP COLUMN own_network;
ALTER TABLE jobs DROP COLUMN ports;
ALTER TABLE jobs DROP COLUMN started_at;
ALTER TABLE jobs DROP COLUMN journal_offset;
ALTER TABLE jobs DROP COLUMN pid;
ALTER TABLE jobs DROP COLUMN process;
ALTER TABLE jobs DROP COLUMN deadline;
ALTER TABLE jobs DROP COLUMN waiting_for_input;
ALTER TABLE jobs DROP COLUMN lost_bytes;
ALTER TABLE jobs DROP COLUMN ended_at;
ALTER TABLE jobs DROP COLUMN state;
ALTER TABLE jobs DROP COLUMN stop_reason;
ALTER TABLE jobs DROP COLUMN output_bytes;
ALTER TABLE jobs DROP COLUMN disk_bytes;
ALTER TABLE jobs DROP COLUMN leftovers;
ALTER TABLE jobs DROP COLUMN notes;

-- An id is taken from this counter before its job is stored, so the counter must exist.
INSERT INTO sqlite_sequence SELECT 'jobs', 0 WHERE NOT EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = 'jobs');
UPDATE sqlite_sequence SET seq = max(seq, 0) WHERE name = 'jobs';

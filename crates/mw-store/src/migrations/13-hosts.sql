-- The machines that the user has added.
CREATE TABLE hosts (
    name     TEXT PRIMARY KEY,
    settings TEXT NOT NULL -- JSON
) STRICT, WITHOUT ROWID;

-- Null for a job on this machine.
ALTER TABLE jobs ADD COLUMN host TEXT;

-- The machines that the user has added.
CREATE TABLE hosts (
    name     TEXT PRIMARY KEY,
    settings TEXT NOT NULL -- JSON
) STRICT, WITHOUT ROWID;

-- Null for a job on this machine.
ALTER TABLE jobs ADD COLUMN host TEXT;
-- What carries it out. Null for a keeper on this machine.
ALTER TABLE jobs ADD COLUMN venue TEXT;
-- The set that it is one job of. That may have been removed since.
ALTER TABLE jobs ADD COLUMN in_set INTEGER;
-- For a run with a venue: how it last stood there.
ALTER TABLE runs ADD COLUMN afar TEXT; -- JSON

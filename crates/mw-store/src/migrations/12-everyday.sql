-- For a prompt that was typed during a turn: the turn that took it in. It has no entries of its own.
ALTER TABLE turns ADD COLUMN joined INTEGER;

-- What our agent keeps about a conversation beside its entries.
CREATE TABLE agent_states (
    conversation INTEGER PRIMARY KEY REFERENCES conversations ON DELETE CASCADE,
    state        TEXT NOT NULL -- JSON
) STRICT;

-- Entries name an image by its hash, so that reading a transcript stays cheap.
CREATE TABLE images (
    conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    hash         TEXT NOT NULL,
    base64       TEXT NOT NULL,
    UNIQUE (conversation, hash)
) STRICT;

-- The checkouts that the user has chosen not to make projects.
CREATE TABLE declined_checkouts (path BLOB PRIMARY KEY) STRICT, WITHOUT ROWID;

-- Finished runs of `compare`, so that an interrupted study goes on where it stopped.
CREATE TABLE IF NOT EXISTS study_runs (
    key TEXT PRIMARY KEY, -- a digest of everything that the result rests on
    result BLOB NOT NULL,
    finished INTEGER NOT NULL
);

-- The mail that a set of scores was fitted to, so that `evaluate` can say so.
CREATE TABLE IF NOT EXISTS fits (
    scores TEXT PRIMARY KEY, -- a digest
    messages BLOB NOT NULL -- short digests of their keys, end to end
);

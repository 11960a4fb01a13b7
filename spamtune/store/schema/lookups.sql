-- What network rules found soon after delivery. It cannot be found out again later.
CREATE TABLE IF NOT EXISTS lookups (
    key TEXT PRIMARY KEY REFERENCES messages (key) ON DELETE CASCADE,
    attempts INTEGER NOT NULL,
    attempted REAL NOT NULL,
    is_complete INTEGER NOT NULL,
    results BLOB NOT NULL -- zlib, JSON: for each rule true, false, or null where it is not known
);

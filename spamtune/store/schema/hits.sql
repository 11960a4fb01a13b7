-- The rules that some messages were scanned with: a line `NAME SIGNATURE` for each.
CREATE TABLE IF NOT EXISTS rule_lists (
    id TEXT PRIMARY KEY,
    rules TEXT NOT NULL
);

-- One row a message, replaced when it is scanned again, so that old results never pile up.
CREATE TABLE IF NOT EXISTS hits (
    key TEXT PRIMARY KEY REFERENCES messages (key) ON DELETE CASCADE,
    rule_list TEXT NOT NULL,
    cells BLOB NOT NULL -- pairs of 32-bit numbers: a position in the list, and a count
);
CREATE INDEX IF NOT EXISTS hits_by_rule_list ON hits (rule_list);

CREATE TABLE IF NOT EXISTS bayes_tokens (
    key TEXT PRIMARY KEY REFERENCES messages (key) ON DELETE CASCADE,
    signature TEXT NOT NULL,
    learned_as BLOB NOT NULL,
    message_id BLOB NOT NULL,
    ignored INTEGER NOT NULL,
    hashes BLOB NOT NULL
);

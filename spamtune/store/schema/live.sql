-- Scans that the plug-in logged. `record` is the line as it was written, compressed.
CREATE TABLE IF NOT EXISTS live_scans (
    id BLOB PRIMARY KEY, -- a digest of the line, so that reading a log twice adds nothing
    time REAL NOT NULL,
    score_set INTEGER NOT NULL,
    rules TEXT NOT NULL,
    content TEXT NOT NULL,
    record BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS live_scans_by_time ON live_scans (time);
CREATE INDEX IF NOT EXISTS live_scans_by_content ON live_scans (content);

-- What finds a labelled message's scan. Once found, the record lasts as long as the message.
CREATE TABLE IF NOT EXISTS live_mail (
    key TEXT PRIMARY KEY REFERENCES messages (key) ON DELETE CASCADE,
    contents TEXT NOT NULL, -- digests, parted by spaces
    traces TEXT NOT NULL,
    rules TEXT,
    record BLOB
);
CREATE INDEX IF NOT EXISTS live_mail_by_rules ON live_mail (rules);

CREATE TABLE IF NOT EXISTS live_rule_lists (id TEXT PRIMARY KEY, list BLOB NOT NULL);

-- How far each log has been read. A log that starts differently has been emptied since.
CREATE TABLE IF NOT EXISTS live_logs (
    path BLOB PRIMARY KEY,
    start BLOB NOT NULL,
    position INTEGER NOT NULL
);

-- When each rule appeared; 0 for those that were there from the first.
CREATE TABLE IF NOT EXISTS rule_ages (name TEXT PRIMARY KEY, since REAL NOT NULL) WITHOUT ROWID;

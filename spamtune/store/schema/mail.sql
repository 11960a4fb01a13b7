CREATE TABLE IF NOT EXISTS messages (
    key TEXT PRIMARY KEY,
    received INTEGER,
    sender TEXT NOT NULL,
    sketch BLOB NOT NULL
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS message_copies (
    key TEXT PRIMARY KEY REFERENCES messages (key) ON DELETE CASCADE,
    verdicts TEXT NOT NULL, -- JSON: the filters' headers that were taken out
    content BLOB NOT NULL   -- zstd
);

-- Labels set in `spamtune review`.
CREATE TABLE IF NOT EXISTS decisions (
    key TEXT PRIMARY KEY REFERENCES messages (key) ON DELETE CASCADE,
    label TEXT NOT NULL CHECK (label IN ('ham', 'spam')),
    labelled REAL NOT NULL
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS forgotten (key TEXT PRIMARY KEY) WITHOUT ROWID;

-- The columns are those of store.filings.Filing.
CREATE TABLE IF NOT EXISTS filings (
    key TEXT NOT NULL REFERENCES messages (key) ON DELETE CASCADE,
    corpus TEXT NOT NULL,
    label TEXT NOT NULL CHECK (label IN ('ham', 'spam')),
    source BLOB NOT NULL,
    mailbox BLOB NOT NULL,
    path BLOB NOT NULL,
    inode TEXT NOT NULL,
    ending TEXT NOT NULL,
    copies INTEGER NOT NULL,
    turn INTEGER NOT NULL,
    labelled REAL NOT NULL,
    gone REAL,
    in_use INTEGER NOT NULL,
    PRIMARY KEY (key, corpus, label)
) WITHOUT ROWID;

-- The last finished intake of each corpus.
CREATE TABLE IF NOT EXISTS intakes (
    corpus TEXT PRIMARY KEY,
    turn INTEGER NOT NULL,
    sources TEXT NOT NULL, -- JSON
    fingerprint TEXT NOT NULL,
    wall_clock REAL NOT NULL,
    store_clock REAL NOT NULL
);

-- What each file held when it was last read.
CREATE TABLE IF NOT EXISTS seen_files (
    corpus TEXT NOT NULL,
    label TEXT NOT NULL,
    path BLOB NOT NULL,
    stamp TEXT NOT NULL,
    ending TEXT NOT NULL,
    reports INTEGER NOT NULL,
    items TEXT NOT NULL, -- JSON
    PRIMARY KEY (corpus, label, path)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS last_inputs (
    position INTEGER PRIMARY KEY,
    option TEXT NOT NULL CHECK (option IN ('ham', 'spam', 'ham_logs', 'spam_logs')),
    path BLOB NOT NULL
);

-- Mail from whole mailboxes is filed too, with a basis other than 0. See model.Mail.
ALTER TABLE filings ADD COLUMN basis INTEGER NOT NULL DEFAULT 0;
ALTER TABLE filings ADD COLUMN flagged INTEGER;
ALTER TABLE filings ADD COLUMN weight REAL NOT NULL DEFAULT 1;

CREATE TABLE mailboxes (
    mailbox BLOB NOT NULL,
    corpus TEXT NOT NULL,
    source BLOB NOT NULL,
    reached REAL NOT NULL,
    PRIMARY KEY (mailbox, corpus)
) WITHOUT ROWID;

CREATE TABLE mailbox_indexes (
    mailbox BLOB NOT NULL,
    corpus TEXT NOT NULL,
    content BLOB NOT NULL, -- MessagePack: mail.index.Index
    PRIMARY KEY (mailbox, corpus),
    FOREIGN KEY (mailbox, corpus) REFERENCES mailboxes ON DELETE CASCADE
);

-- Mailboxes and --fair-sample are remembered too. The options are the fields of model.Inputs.
ALTER TABLE last_inputs RENAME TO old_inputs;
CREATE TABLE last_inputs (position INTEGER PRIMARY KEY, option TEXT NOT NULL, path BLOB NOT NULL);
INSERT INTO last_inputs SELECT * FROM old_inputs;
DROP TABLE old_inputs;

PRAGMA user_version = 1;
CREATE TABLE notes (
  id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT UNIQUE COLLATE NOCASE, text TEXT NOT NULL,
  pinned INTEGER NOT NULL, expires INTEGER, updated INTEGER NOT NULL);
INSERT INTO notes (id, key, text, pinned, expires, updated) VALUES (1, 'basil', 'Café basil: 200 ml', 1, NULL, 1799400439);
CREATE INDEX pinned ON notes (id) WHERE pinned;
CREATE INDEX expiring ON notes (expires) WHERE expires IS NOT NULL;
CREATE INDEX recent ON notes (updated);
CREATE VIRTUAL TABLE words USING fts5(terms, tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* Co M*'");
INSERT INTO words (terms, rowid) VALUES ('basil café basil: 200 ml', 1);
CREATE TRIGGER forget AFTER DELETE ON notes
  BEGIN DELETE FROM words WHERE rowid = old.id; END;

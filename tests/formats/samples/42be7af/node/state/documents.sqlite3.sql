PRAGMA user_version = 1;
CREATE TABLE parts (
  id INTEGER PRIMARY KEY, path TEXT NOT NULL, number INTEGER NOT NULL, text TEXT NOT NULL,
  UNIQUE (path, number));
INSERT INTO parts (id, path, number, text) VALUES (1, 'manual.txt', 1, 'Prime the pump before use.');
CREATE VIRTUAL TABLE words USING fts5(terms, tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* Co M*'");
INSERT INTO words (terms, rowid) VALUES ('manual.txt prime the pump before use.', 1);
CREATE TRIGGER forget AFTER DELETE ON parts
  BEGIN DELETE FROM words WHERE rowid = old.id; END;

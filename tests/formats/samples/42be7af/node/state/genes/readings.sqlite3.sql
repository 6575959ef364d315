PRAGMA user_version = 1;
CREATE TABLE spans (
    name TEXT, at INTEGER, mean REAL, low REAL, high REAL, PRIMARY KEY (name, at)
) WITHOUT ROWID;
INSERT INTO spans (name, at, mean, low, high) VALUES ('probe', 1799399700, 21.5, 20.0, 23.0);

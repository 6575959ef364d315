"""Stores two weeks of readings per sensor, as the mean, minimum and maximum per five minutes."""

import sqlite3
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from moteclaw import Fault
from moteclaw_host.common import storage

BUCKET_S = 300
RETENTION_S = 14 * 86_400

_SCHEMA_VERSION = 1
_CREATE_TABLE_SQL = """CREATE TABLE IF NOT EXISTS spans (
    name TEXT, at INTEGER, mean REAL, low REAL, high REAL, PRIMARY KEY (name, at)
) WITHOUT ROWID"""


class Bucket(NamedTuple):
    started_at: int
    mean: float
    low: float
    high: float


class ReadingHistory:
    """A SQLite time series, in memory if `path` is None. One write per bucket limits SD wear."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._bucket_start = self._pruned_at = 0
        self._pending: dict[str, list[float]] = {}
        self._database = self._open_database()

    def add_readings(self, now: float, values: Mapping[str, float | None]) -> None:
        if (bucket_start := int(now // BUCKET_S * BUCKET_S)) != self._bucket_start:
            self._flush_readings()
            self._bucket_start = bucket_start
        for name, value in values.items():
            if value is not None:
                self._pending.setdefault(name, []).append(value)

    def query_buckets(self, name: str, since: float, until: float) -> list[Bucket]:
        query = "SELECT at, mean, low, high FROM spans WHERE name = ? AND at >= ? AND at < ?"
        try:
            rows = self._database.execute(query + " ORDER BY at", (name, since, until)).fetchall()
        except sqlite3.DatabaseError as error:
            self._handle_database_error(error)
            return []
        return list(map(Bucket._make, rows))

    def close(self) -> None:
        self._flush_readings()
        self._database.close()

    def _flush_readings(self) -> None:
        pending, self._pending, bucket_start = self._pending, {}, self._bucket_start
        rows = [
            (name, bucket_start, sum(values) / len(values), min(values), max(values))
            for name, values in pending.items()
        ]
        try:
            with self._database:
                self._database.executemany("REPLACE INTO spans VALUES (?, ?, ?, ?, ?)", rows)
                if rows and abs(bucket_start - self._pruned_at) >= 86_400:
                    self._database.execute(
                        "DELETE FROM spans WHERE at < ?", (bucket_start - RETENTION_S,)
                    )
                    self._pruned_at = bucket_start
        except sqlite3.DatabaseError as error:
            self._handle_database_error(error)

    def _open_database(self) -> sqlite3.Connection:
        if self._path:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._database = sqlite3.connect(self._path or ":memory:")
        try:
            if (
                version := self._database.execute("PRAGMA user_version").fetchone()[0]
            ) > _SCHEMA_VERSION:
                raise Fault(f"{self._path} is from a newer moteclaw. Upgrade this one.")
            if not version:
                self._database.executescript(
                    f"{_CREATE_TABLE_SQL}; PRAGMA user_version = {_SCHEMA_VERSION}"
                )
        except sqlite3.DatabaseError as error:
            self._handle_database_error(error)
        return self._database

    def _handle_database_error(self, error: sqlite3.DatabaseError) -> None:
        """Quarantine a corrupt file. Only log a full or busy disk, which loses history only."""
        if isinstance(error, sqlite3.OperationalError) or not self._path:
            storage.log.warning("Readings are not being kept in %s: %s.", self._path, error)
        else:
            self._database.close()
            storage.quarantine_file(self._path)
            self._open_database()

"""The SQLite store behind the `memory` tool."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from moteclaw import Fault
from moteclaw.codec.text import truncate_text
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.tools import fulltext
from moteclaw_host.node.tools.memory.paths import get_database_path
lazy from moteclaw_host.common.offload import run_in_thread

MAX_NOTE_CHARS, MAX_KEY_CHARS, MAX_PINNED_CHARS = 20_000, 200, 4000
_MAX_RESULTS, _MAX_LISTED, _EXCERPT_CHARS = 8, 50, 1000
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS notes (
  id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT UNIQUE COLLATE NOCASE, text TEXT NOT NULL,
  pinned INTEGER NOT NULL, expires INTEGER, updated INTEGER NOT NULL);
CREATE INDEX IF NOT EXISTS pinned ON notes (id) WHERE pinned;
CREATE INDEX IF NOT EXISTS expiring ON notes (expires) WHERE expires IS NOT NULL;
CREATE INDEX IF NOT EXISTS recent ON notes (updated);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(terms, {fulltext.TOKENIZER_OPTION});
CREATE TRIGGER IF NOT EXISTS forget AFTER DELETE ON notes
  BEGIN DELETE FROM words WHERE rowid = old.id; END;
"""
# SQLite runs one write at a time. Writers that waited for its lock in the shared pool would make
# that start more threads, each of which keeps a malloc arena of about 350 KB.
_writer_pool = ThreadPoolExecutor(1)


class PinnedLimitError(Fault):
    """The pinned notes, which are sent in every request, would exceed `MAX_PINNED_CHARS`."""


async def run_memory_action(profile: Profile, action: str, **arguments: Any) -> str:
    if action in ("add", "delete"):
        profile.authorize_write()
        return await run_in_thread(_apply_action, _writer_pool)(profile, action, **arguments)
    return await run_in_thread(_apply_action)(profile, action, **arguments)


def _apply_action(
    profile: Profile,
    action: str,
    text: str = "",
    key: str = "",
    pinned: bool | None = None,
    ttl_seconds: int | None = None,
) -> str:
    text, key = text.strip(), key.strip()
    if not 0 <= (ttl_seconds or 0) < 10**10:
        raise Fault("ttl_seconds must be how long to keep the note, or 0 for ever.")
    with open_store(profile, write=action in ("add", "delete")) as store:
        if action == "add":
            expires = ttl_seconds and store.now + ttl_seconds
            return f"Saved as {store.save_note(text, key, pinned, expires)}."
        if action == "search":
            return store.search_notes(text or key)
        if action == "list":
            return store.format_recent()
        if not (note := store.find_note(key)):
            raise Fault(f"No note has the key {truncate_text(key, 60)!r}. Search for it first.")
        if action == "get":
            return store.format_note(note, MAX_NOTE_CHARS)
        store.delete_note(note)
        return f"Deleted {_get_note_name(note)}."


@contextlib.contextmanager
def open_store(profile: Profile, write: bool = False) -> Iterator[NoteStore]:
    with fulltext.open_database(get_database_path(profile), _SCHEMA, write) as db:
        store = NoteStore(db)
        if write:
            db.execute("DELETE FROM notes WHERE expires <= ?", (store.now,))
        yield store


class NoteStore:
    """The notes, within one transaction. A note without a key is named by its id, as in `#12`."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db, self.now = db, int(time.time())
        self._select_unexpired_sql = (
            f"SELECT * FROM notes WHERE (expires IS NULL OR expires > {self.now})"
        )

    def find_note(self, key: str) -> sqlite3.Row | None:
        column, value = ("id", key[1:]) if key.startswith("#") else ("key", key)
        return self._db.execute(
            f"{self._select_unexpired_sql} AND {column} = ?", (value,)
        ).fetchone()

    def save_note(
        self,
        text: str,
        key: str = "",
        pinned: bool | None = None,
        expires: int | None = None,
        updated: int | None = None,
    ) -> str:
        """Add a note, or update the one with `key`, and return its name.

        Omitted fields are unchanged, except that new `text` without `expires` never expires.
        """
        existing = self.find_note(key) if key else None
        if len(text) > MAX_NOTE_CHARS or len(key) > MAX_KEY_CHARS:
            raise Fault(
                f"A note has at most {MAX_NOTE_CHARS} characters, and its key {MAX_KEY_CHARS}."
            )
        if not existing and (not text or key.startswith("#")):
            raise Fault("A new note needs text, and a key, if any, that does not start with #.")
        if existing:
            expires = existing["expires"] if expires is None and not text else expires
            text, key = text or existing["text"], existing["key"] or ""
            pinned = existing["pinned"] if pinned is None else pinned
        note_id = existing["id"] if existing else None
        if pinned:
            other_pinned = self._db.execute(
                f"{self._select_unexpired_sql} AND pinned AND id IS NOT ?", (note_id,)
            )
            if sum(len(note["text"]) for note in other_pinned) + len(text) > MAX_PINNED_CHARS:
                raise PinnedLimitError(
                    f"Pinned notes may total {MAX_PINNED_CHARS} characters. Unpin or shorten one."
                )
        if existing:
            self.delete_note(existing)
        row = note_id, key or None, text, bool(pinned), expires or None, updated or self.now
        note_id = self._db.execute("INSERT INTO notes VALUES (?, ?, ?, ?, ?, ?)", row).lastrowid
        index_row = note_id, fulltext.to_index_terms(f"{key} {text}")
        self._db.execute("INSERT INTO words (rowid, terms) VALUES (?, ?)", index_row)
        return key or f"#{note_id}"

    def delete_note(self, note: sqlite3.Row) -> None:
        self._db.execute("DELETE FROM notes WHERE id = ?", (note["id"],))

    def search_notes(self, query: str) -> str:
        row_filter = f"rowid NOT IN (SELECT id FROM notes WHERE expires <= {self.now})"
        ids = fulltext.search_index(self._db, "words", query, _MAX_RESULTS, row_filter)
        notes = filter(None, (self.find_note(f"#{note_id}") for note_id in ids))
        return (
            "\n".join(self.format_note(note, _EXCERPT_CHARS) for note in notes)
            or "No note matches."
        )

    def format_recent(self) -> str:
        notes = self._db.execute(
            f"{self._select_unexpired_sql} ORDER BY updated DESC, id DESC LIMIT {_MAX_LISTED + 1}"
        )
        rows = [self.format_note(note, 100) for note in notes]
        if len(rows) > _MAX_LISTED:
            rows[-1] = "[There are older notes too. Search for them.]"
        return "\n".join(rows) or "There are no notes."

    def format_pinned(self) -> str:
        """Return the pinned notes in a stable form, so that providers can cache the prompt."""
        notes = self._db.execute(f"{self._select_unexpired_sql} AND pinned ORDER BY id")
        return "\n".join(f"[{_get_note_name(note)}] {note['text']}" for note in notes)

    def format_note(self, note: sqlite3.Row, max_chars: int) -> str:
        attributes = [time.strftime("%Y-%m-%d", time.localtime(note["updated"]))]
        attributes += ["pinned"] * note["pinned"]
        if note["expires"]:
            attributes.append(f"expires in {note['expires'] - self.now} s")
        text = truncate_text(note["text"], max_chars)
        return f"[{_get_note_name(note)}] ({', '.join(attributes)}) {text}"


def _get_note_name(note: sqlite3.Row) -> str:
    return note["key"] or f"#{note['id']}"

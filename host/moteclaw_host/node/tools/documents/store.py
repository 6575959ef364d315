"""The document store. A document is keyed by its source path, and stored in numbered parts."""

import contextlib
import sqlite3
from collections.abc import Iterator

from moteclaw import Fault
from moteclaw.codec.text import truncate_text
from moteclaw_host.common.offload import run_in_thread
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.tools import fulltext
from moteclaw_host.node.tools.documents import extraction
from moteclaw_host.node.workspace.path_policy import PathPolicy, translate_os_errors

MAX_FILE_BYTES, MAX_TEXT_CHARS = 50_000_000, 10_000_000
_MAX_PART_CHARS, _MAX_RESULTS, _PARTS_PER_READ, _MAX_LISTED = 1500, 5, 6, 200
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS parts (
  id INTEGER PRIMARY KEY, path TEXT NOT NULL, number INTEGER NOT NULL, text TEXT NOT NULL,
  UNIQUE (path, number));
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(terms, {fulltext.TOKENIZER_OPTION});
CREATE TRIGGER IF NOT EXISTS forget AFTER DELETE ON parts
  BEGIN DELETE FROM words WHERE rowid = old.id; END;
"""


async def run_documents_action(
    profile: Profile, action: str, path: str = "", query: str = "", part: int = 1
) -> str:
    if action in ("add", "get", "delete") and not path:
        raise Fault("path is required.")
    if action in ("add", "delete"):
        profile.authorize_write()
    text = await _read_document_text(PathPolicy(profile), path) if action == "add" else ""
    return await _apply_action(
        profile, action, path, query, max(1, min(part, MAX_TEXT_CHARS)), text
    )


@run_in_thread
def _apply_action(
    profile: Profile, action: str, path: str, query: str, part: int, text: str
) -> str:
    with open_store(profile, write=action in ("add", "delete")) as store:
        if path and not store.count_parts(path):
            path_policy = PathPolicy(profile)
            path = path_policy.format_path(path_policy.resolve(path))
        if action == "add":
            part_count = store.save_document(path, text)
            return f"Added {path}, in {part_count} part{'s' * (part_count != 1)}."
        if action == "list":
            return store.format_listing()
        if path and not store.count_parts(path):
            raise Fault(f"{truncate_text(path, 200)} has not been added. Add it first.")
        if action == "search":
            return store.search_documents(query, path)
        if action == "get":
            return store.read_parts(path, part)
        store.delete_document(path)
        return f"Removed {path} from the index. The file itself is untouched."


async def _read_document_text(path_policy: PathPolicy, path: str) -> str:
    with translate_os_errors(path):
        data = await run_in_thread(path_policy.read_bytes)(path, MAX_FILE_BYTES)
    return await extraction.extract_text(path, data)


@contextlib.contextmanager
def open_store(profile: Profile, write: bool = False) -> Iterator[DocumentStore]:
    with fulltext.open_database(
        profile.state_directory / "documents.sqlite3", _SCHEMA, write
    ) as db:
        yield DocumentStore(db)


def split_into_parts(text: str) -> Iterator[str]:
    """Yield parts that end at a paragraph, line or word boundary, and concatenate to `text`."""
    start = 0
    while len(text) - start > _MAX_PART_CHARS:
        window = start + _MAX_PART_CHARS // 2, start + _MAX_PART_CHARS
        breaks = (
            text.rfind(separator, *window) + 1 for separator in ("\n\n", "\n", ". ", "。", " ")
        )
        end = next(filter(None, breaks), start + _MAX_PART_CHARS)
        yield text[start:end]
        start = end
    yield text[start:]


class DocumentStore:
    """The indexed documents, within one database transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def count_parts(self, path: str) -> int:
        return self._db.execute("SELECT count(*) FROM parts WHERE path = ?", (path,)).fetchone()[0]

    def save_document(self, path: str, text: str) -> int:
        """Index `text` under `path`, replacing any previous version. Return the part count."""
        if not text.strip() or len(text) > MAX_TEXT_CHARS:
            raise Fault(f"{path} is empty, or has over {MAX_TEXT_CHARS} characters.")
        self.delete_document(path)
        text = text.replace("\r\n", "\n").encode(errors="replace").decode()
        for number, part in enumerate(split_into_parts(text), 1):
            row = self._db.execute("INSERT INTO parts VALUES (NULL, ?, ?, ?)", (path, number, part))
            index_row = (
                row.lastrowid,
                fulltext.to_index_terms(f"{path} {part}" if number == 1 else part),
            )
            self._db.execute("INSERT INTO words (rowid, terms) VALUES (?, ?)", index_row)
        return number

    def delete_document(self, path: str) -> None:
        self._db.execute("DELETE FROM parts WHERE path = ?", (path,))

    def format_listing(self) -> str:
        cursor = self._db.execute("SELECT path, count(*) FROM parts GROUP BY path")
        rows = [f"{path} ({count} parts)" for path, count in cursor]
        if len(rows) > _MAX_LISTED:
            rows[_MAX_LISTED:] = [f"[And {len(rows) - _MAX_LISTED} more. Search for them.]"]
        return "\n".join(rows) or "No document has been added."

    def read_parts(self, path: str, first_part: int) -> str:
        part_count, last_part = self.count_parts(path), first_part + _PARTS_PER_READ - 1
        if first_part > part_count:
            raise Fault(f"{path} has only {part_count} parts.")
        sql = "SELECT text FROM parts WHERE path = ? AND number BETWEEN ? AND ? ORDER BY number"
        text = "".join(row[0] for row in self._db.execute(sql, (path, first_part, last_part)))
        return text + f"\n[To go on, get part {last_part + 1} of {part_count}.]" * (
            last_part < part_count
        )

    def search_documents(self, query: str, path: str) -> str:
        row_filter = "1"
        if path:  # a document's parts are saved together, so their ids are consecutive
            id_range = self._db.execute(
                "SELECT min(id), max(id) FROM parts WHERE path = ?", (path,)
            )
            row_filter = "rowid BETWEEN {} AND {}".format(*id_range.fetchone())
        rows = []
        for row_id in fulltext.search_index(self._db, "words", query, _MAX_RESULTS, row_filter):
            part = self._db.execute("SELECT * FROM parts WHERE id = ?", (row_id,)).fetchone()
            rows.append(f"[{part['path']}, part {part['number']}]\n{part['text'].strip()}")
        return "\n\n".join(rows) or "No document matches."

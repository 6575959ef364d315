"""SQLite databases with full-text search in any script.

FTS5 splits text at spaces, which Chinese, Japanese, Thai and their neighbours do not write between
words. So runs of those scripts are indexed as overlapping pairs of characters, and any part of a
run can be found. Elsewhere case, accents and English endings are ignored.
"""

import contextlib
import functools
import re
import sqlite3
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from moteclaw import Fault
from moteclaw_host.common import storage

SCHEMA_VERSION = 1
TOKENIZER_OPTION = "tokenize = \"porter unicode61 remove_diacritics 2 categories 'L* N* Co M*'\""

_UNSPACED_SCRIPT_RANGES = (
    "\u0e01-\u0e4e\u0e81-\u0ecf"  # Thai, Lao
    "\u0f40-\u0fbc\u1000-\u103f\u1780-\u17d3"  # Tibetan, Myanmar, Khmer
    "\u3005\u3041-\u30fa\u30fc-\u30ff\uac00-\ud7a3"  # kana; Hangul, whose endings join the word
    "\u3400-\u9fff\U00020000-\U0003ffff"  # Han
)
_VOWEL_POINTS = "\u0591-\u05bd\u05bf\u05c1\u05c2\u0640\u064b-\u065f\u0670\ufe0e\ufe0f"
_MAX_TERMS = 64
_COMMON_TERM_ROWS = 5000  # ranking by a term this common is slow and uninformative


@contextlib.contextmanager
def open_database(path: Path, schema: str, write: bool = False) -> Iterator[sqlite3.Connection]:
    """Open one transaction. A missing file is created, and a corrupt one is left unchanged."""
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as db:
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if version > SCHEMA_VERSION:
                raise Fault(f"{path} is from a newer moteclaw. Upgrade this one.")
            if not version:
                # the busy timeout does not cover this PRAGMA
                with storage.lock_directory(path.parent):
                    db.execute("PRAGMA journal_mode = WAL")  # readers never block
                    db.executescript(
                        f"BEGIN IMMEDIATE; {schema} PRAGMA user_version = {SCHEMA_VERSION}; END"
                    )
            db.row_factory = sqlite3.Row
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield db
            db.commit()
    except sqlite3.DatabaseError as error:
        is_corrupt = error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
        hint = " Restore it from a backup, or move it away to start afresh." * is_corrupt
        raise Fault(f"Cannot use {path}: {error}.{hint}") from None


def to_index_terms(text: str, include_last_char: bool = True) -> str:
    """Return `text` as indexed. `include_last_char` also emits each run's last character alone."""

    def to_bigrams(match: re.Match[str]) -> str:
        run = match[0]
        count = len(run) if include_last_char else max(1, len(run) - 1)
        return f" {' '.join(run[index : index + 2] for index in range(count))} "

    if text.isascii():
        return text.lower()
    text = re.sub(f"[{_VOWEL_POINTS}]", "", unicodedata.normalize("NFKC", text).casefold())
    return _get_unspaced_run_pattern().sub(to_bigrams, text)


def search_index(
    db: sqlite3.Connection, index: str, query: str, limit: int, row_filter: str = "1"
) -> list[int]:
    """Return the ids of the best rows that have all words of `query`, or else some of them.

    `row_filter` is an SQL condition on `rowid`.
    """
    phrases = list(dict.fromkeys(_quote_query_terms(query)))[:_MAX_TERMS]
    if not phrases:
        raise Fault("Give some words to search for.")
    match_sql = f"SELECT rowid FROM {index} WHERE {index} MATCH ?"

    def rank_matches(expression: str) -> list[int]:
        sql = f"{match_sql} AND {row_filter} ORDER BY bm25({index}), rowid DESC LIMIT {limit}"
        return [row[0] for row in db.execute(sql, (expression,))]

    if row_ids := rank_matches(" AND ".join(phrases)):
        return row_ids
    count_sql = f"SELECT count(*) FROM ({match_sql} LIMIT {_COMMON_TERM_ROWS})"
    counts = {phrase: db.execute(count_sql, (phrase,)).fetchone()[0] for phrase in phrases}
    selective_phrases = [phrase for phrase in phrases if 0 < counts[phrase] < _COMMON_TERM_ROWS]
    return rank_matches(" OR ".join(selective_phrases or phrases))


@functools.cache
def _get_unspaced_run_pattern() -> re.Pattern[str]:
    return re.compile(f"[{_UNSPACED_SCRIPT_RANGES}]+")


def _quote_query_terms(query: str) -> Iterator[str]:
    """Yield each term in quotes, so that nothing in `query` is parsed as FTS5 syntax."""
    letters = (
        character if unicodedata.category(character)[0] in "LNM" else " "
        for character in to_index_terms(query[:2000], False)
    )
    for word in "".join(letters).split():
        is_single_unspaced_char = (
            len(word) == 1 and not word.isascii() and _get_unspaced_run_pattern().match(word)
        )
        yield f'"{word}"*' if is_single_unspaced_char else f'"{word}"'

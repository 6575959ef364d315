"""Times the node's tools as a model calls them, and memory search at 100,000 notes."""

import asyncio
import contextlib
import functools
import itertools
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time

from moteclaw.agent.tool_calls import call_tool
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.tools import documents, files, memory, shell
from moteclaw_host.node.tools.memory import notes
from support import populated_node
from timing import measure_median_ms, print_row

NOTE_COUNT, VOCABULARY_SIZE = 100_000, 30_000
_rng = random.Random(1)
_WORDS = ["".join(_rng.choices("bcdfghklmnprtvaiou", k=7)) for _ in range(VOCABULARY_SIZE)]
_CHINESE_WORDS = [
    chr(0x4E00 + n % 2500) + chr(0x4E00 + _rng.randrange(2500)) for n in range(VOCABULARY_SIZE)
]
_ZIPF_WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, VOCABULARY_SIZE + 1)))
_QUERIES = {
    "a rare word": _WORDS[20_000],
    "a question of six words": " ".join(_WORDS[rank] for rank in (0, 1, 4, 30, 900, 9000)),
    "a Chinese word": _CHINESE_WORDS[2000],
    "the most frequent word": _WORDS[0],
}
_PYPDF_PROGRAM = "import pypdf; [page.extract_text() for page in pypdf.PdfReader('a.pdf').pages]"
_PYPDF_COMMAND = sys.executable, "-c", _PYPDF_PROGRAM


def generate_note(number: int) -> str:
    """Return twenty Zipf-distributed words. Every fifth note is in Chinese."""
    words, separator = (_WORDS, " ") if number % 5 else (_CHINESE_WORDS, "")
    return separator.join(_rng.choices(words, cum_weights=_ZIPF_WEIGHTS, k=20))


def scan_notes(profile: Profile, query: str) -> object:
    """Run the baseline search: a full scan that scores each note by its matching words."""
    score = " + ".join("(text LIKE ?)" for _ in query.split())
    with contextlib.closing(sqlite3.connect(memory.get_database_path(profile))) as db:
        sql = f"SELECT text FROM notes ORDER BY {score} DESC LIMIT 8"
        return db.execute(sql, [f"%{word}%" for word in query.split()]).fetchall()


def time_plain_indexing(document: str) -> str:
    """Time the baseline for adding a document: inserting its lines into an FTS5 table."""
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE words USING fts5(line, tokenize = porter)")
        rows = [(line,) for line in document.splitlines()]
        elapsed_ms = measure_median_ms(
            lambda: db.executemany("INSERT INTO words VALUES (?)", rows), 1
        )
    return f"{elapsed_ms:.1f} ms"


def main(profile: Profile, runner: asyncio.Runner) -> None:
    tools = [
        tool
        for module in (files, shell, memory, documents)
        for tool in module.create_tools(profile)
    ]

    def time_tool(tool: str, run_count: int = 15, **arguments: object) -> str:
        elapsed_ms = measure_median_ms(
            lambda: runner.run(call_tool(tools, tool, arguments)), run_count
        )
        return f"{elapsed_ms:.1f} ms"

    def time_command(*arguments: str) -> str:
        run = functools.partial(
            subprocess.run, arguments, cwd=profile.workspace, capture_output=True
        )
        return f"{measure_median_ms(run, 3):.1f} ms"

    print_row("", "moteclaw", "baseline")
    for existing_count, count in itertools.pairwise((0, 100, NOTE_COUNT)):
        start = time.perf_counter()
        with notes.open_store(profile, write=True) as store:
            for number in range(existing_count, count):
                store.save_note(generate_note(number))
        print_row(
            f"Saving {count - existing_count:,} notes at once",
            f"{time.perf_counter() - start:.1f} s",
            "",
        )
        for label, query in _QUERIES.items():
            baseline = measure_median_ms(lambda: scan_notes(profile, query), 5)  # noqa: B023
            measured = time_tool("memory", action="search", text=query)
            print_row(f"  Search for {label}", measured, f"{baseline:.1f} ms", "a scan")
        print_row("  Add one", time_tool("memory", action="add", text=generate_note(1)), "")
        print_row(
            "  Pinned notes for a prompt",
            f"{measure_median_ms(lambda: memory.format_pinned_notes(profile)):.1f} ms",
            "",
        )
    print_row(
        "exec true", time_tool("exec", command="true"), time_command("sh", "-c", "true"), "sh"
    )
    for scale in populated_node.SCALES:
        for number in range(1000 * scale):
            (profile.workspace / f"{number}.txt").write_text(
                "\n".join(map(generate_note, range(70)))
            )
        measured = time_tool("search_files", 5, query="absent")
        print_row(
            f"search_files, {scale * 1000:,} of 10 KB",
            measured,
            time_command("grep", "-ri", "absent"),
            "grep",
        )
        measured = time_tool("search_files", 3, query="abs.nt", regex=True)
        print_row(
            "  With a regular expression", measured, time_command("grep", "-ri", "abs.nt"), "grep"
        )
    print_row(
        "read_file, 10 KB",
        time_tool("read_file", path="1.txt"),
        time_command("cat", "1.txt"),
        "cat",
    )
    for scale in populated_node.SCALES:
        document = "\n".join(map(generate_note, range(3500 * scale)))
        (profile.workspace / "book").write_text(document)
        measured, baseline_time = (
            time_tool("documents", 3, action="add", path="book"),
            time_plain_indexing(document),
        )
        print_row(f"documents add, {scale / 2:g} MB", measured, baseline_time, "FTS5 in memory")
        print_row("  Search", time_tool("documents", action="search", query=_WORDS[900]), "")
        (profile.workspace / "a.pdf").write_bytes(populated_node.generate_pdf(30 * scale))
        measured, baseline_time = (
            time_tool("documents", 3, action="add", path="a.pdf"),
            time_command(*_PYPDF_COMMAND),
        )
        print_row(f"documents add, a PDF of {30 * scale} pages", measured, baseline_time, "pypdf")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, asyncio.Runner() as runner:
        os.environ["MOTECLAW_HOME"] = home
        main(Profile(overrides={"autonomy.level": "full"}), runner)

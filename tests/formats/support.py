"""Helpers shared by the sample recorder and the format tests."""

import contextlib
import io
import json
import os
import re
import sqlite3
import subprocess
import sys
import tarfile
from pathlib import Path

from support.environment import list_user_variables

ROOT = Path(__file__).parents[2]
SAMPLES = Path(__file__).with_name("samples")
BASELINE = "42be7af"  # the oldest firmware that the host must work with
LATEST = "42be7af"  # the samples whose keys the current code must write
_FIRST_RECORDERS = "59f008c"  # added the recorders, which use the module names of 42be7af
REVISIONS = sorted(path.name for path in SAMPLES.glob("*/"))


def extract_revision(revision, output_directory, paths=("boards", "firmware", "host")):
    """Write `paths` of a git `revision`, by default the product code, to `output_directory`."""
    command = ["git", "archive", revision, *paths]
    archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(output_directory)


def record_revision(revision, source_directory, output_directory):
    """Run the recorders of `revision`, or the first recorders if it predates them."""
    command = ["git", "ls-tree", revision, "tests/formats"]
    has_recorders = bool(subprocess.check_output(command, cwd=ROOT))
    extract_revision(revision, source_directory)
    extract_revision(revision if has_recorders else _FIRST_RECORDERS, source_directory, ["tests"])
    for recorder in ("formats.record_board", "formats.record_node"):
        run_python(source_directory, "-m", recorder, output_directory)


def run_python(source_directory, *arguments):
    """Run Python with the code in `source_directory` and none of the user's settings."""
    environment = {name: os.environ[name] for name in os.environ.keys() - list_user_variables()}
    import_paths = [source_directory / name for name in ("firmware", "host", "tests")]
    environment |= {"PYTHONPATH": os.pathsep.join(map(str, import_paths)), "TZ": "UTC"}
    subprocess.run(
        [sys.executable, *arguments], env=environment, cwd=source_directory, check=True, timeout=170
    )


def write_file(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def write_json(path, value):
    write_file(path, f"{json.dumps(value, indent=1, ensure_ascii=False)}\n".encode())


def read_json(path):
    return json.loads(path.read_bytes())


def read_json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def dump_database(path):
    """Return SQL that recreates the database. `iterdump` cannot recreate full-text tables."""
    with contextlib.closing(sqlite3.connect(path)) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        statements = [f"PRAGMA user_version = {version}"]
        table_types = {row[1]: row[2] for row in database.execute("PRAGMA table_list")}
        query = "SELECT name, sql FROM sqlite_schema WHERE name NOT LIKE 'sqlite%' ORDER BY rowid"
        for name, definition in database.execute(query).fetchall():
            if table_types.get(name) != "shadow":
                statements.append(definition)
            if table_types.get(name) in ("table", "virtual"):
                columns = [row[1] for row in database.execute(f"PRAGMA table_info({name})")]
                columns += ["rowid"] if table_types[name] == "virtual" else []
                literals = ", ".join(f"quote({column})" for column in columns)
                statements += [
                    f"INSERT INTO {name} ({', '.join(columns)}) VALUES ({', '.join(row)})"
                    for row in database.execute(f"SELECT {literals} FROM {name}")
                ]
    return "".join(f"{statement};\n" for statement in statements)


def restore_database(dump_path, path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(dump_path.read_text("utf-8"))


def parse_frames(data):
    """Return the messages in a serial capture, without using the product's decoder."""
    messages, payload = [], b""
    for kind, chunk in re.findall(rb"\x1e#([+.])[0-9a-f]{8}(.*?)\x1f", data):
        payload += chunk
        if kind == b".":
            messages.append(json.loads(payload))
            payload = b""
    return messages

"""The record of command ids that makes a command run at most once."""

import random

import pytest

from moteclaw import Fault
from moteclaw.mqtt import deduplication
from support.shared_genes import NOW


def test_random_duplicate_commands_never_run_twice(tmp_path, monkeypatch):
    rng, path, now, sent, ran = random.Random(2), str(tmp_path / "done.json"), [NOW], [], []
    monkeypatch.setattr(deduplication.system, "get_unix_time", lambda: now[0])
    monkeypatch.setattr(deduplication.system, "MEMORY_SCALE", 1)
    for number in range(600):
        now[0] += rng.choice((0, 0, 1, 3, -2))
        sent.append({"id": number, "expires": now[0] + rng.randrange(-5, 60)})
        if number == 500:
            (tmp_path / "done.json").write_text("{")
        for command in (sent[-1], rng.choice(sent[-80:])):
            try:
                if deduplication.record_if_new(path, command):
                    assert command["expires"] >= now[0]
                    ran.append(command["id"])
            except Fault:
                pass
    assert len(set(ran)) == len(ran) > 200 and (tmp_path / "done.json.kept").exists()


def test_long_expiry_commands_do_not_block_short_expiry_commands(tmp_path, monkeypatch):
    path = str(tmp_path / "done.json")
    monkeypatch.setattr(deduplication.system, "get_unix_time", lambda: NOW)
    monkeypatch.setattr(deduplication.system, "MEMORY_SCALE", 1)
    with pytest.raises(Fault, match="Too many commands have yet to expire"):
        for number in range(33):
            deduplication.record_if_new(path, {"id": number, "expires": NOW + 600})
    assert deduplication.record_if_new(path, {"id": "off", "expires": NOW + 30})

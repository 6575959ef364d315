"""Tests the fleet database and the member registry."""

import asyncio
import contextlib
import json
import random
import sqlite3
import time

import pytest

from moteclaw import Fault
from moteclaw_host.fleet import http_reports, member_registry, store
from moteclaw_host.fleet.descriptions import describe_automation
from moteclaw_host.fleet.store import Event, FleetStore

START_TIME = 1_800_000_000 // 300 * 300
SETTINGS = {"fleet.max_nodes": 3, "fleet.silent_s": 60}


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(FleetStore(tmp_path / "fleet.db")) as opened:
        yield opened


async def test_old_readings_are_aggregated_and_then_expire(database):
    for second in range(0, 7200, 10):
        spike = 90 if second == 1000 else 20
        database.add_readings("shed", START_TIME + second, {"temp": spike, "dead": None})
    await database.commit()
    end = START_TIME + 7200
    await database.compact_history(end, 30)
    day = await database.get_history("shed", end - 86_400, end, 1000)
    assert day["temp"][3] == (START_TIME + 1050, 20, pytest.approx(20 + 70 / 30, abs=1e-3), 90)
    assert day["temp"][-1][0] == end - 10  # includes readings not yet aggregated
    assert [point[0] for point in day["temp"]] == sorted(point[0] for point in day["temp"])
    assert {point[2] for point in day["dead"]} == {None}
    assert await database.get_history("shed", START_TIME, START_TIME + 3000, 100) == {}
    assert len((await database.get_history("shed", end - 3600, end, 60))["temp"]) == 60
    await database.compact_history(end + 31 * 86_400, 30)
    assert await database.get_history("shed", end - 86_400, end, 100) == {}


async def test_events_are_deduplicated_and_limited_by_count_and_age(database, monkeypatch):
    for node, key in [("a", "1"), ("a", "1"), ("b", "1"), ("a", None), ("a", None)]:
        database.add_event(Event(node, 0, "notice", "x", key))
    await asyncio.gather(database.commit(), database.commit())
    await database.compact_history(
        time.time(), 30
    )  # expiry uses the arrival time, not the timestamp
    assert [event["node"] for event in await database.query_events()] == ["a", "a", "b", "a"]
    monkeypatch.setattr(store, "MAX_EVENTS", 2)
    await database.compact_history(time.time(), 30)
    assert len(await database.query_events()) == 2
    await database.compact_history(time.time() + 31 * 86_400, 30)
    assert await database.query_events() == []


async def test_failed_commit_raises_for_every_concurrent_caller(database):
    database._writer.execute("PRAGMA max_page_count = 20")
    database.add_event(Event("a", 0, "notice", "x" * 200_000))
    outcomes = await asyncio.gather(database.commit(), database.commit(), return_exceptions=True)
    assert ["is full" in str(outcome) for outcome in outcomes] == [True, True]
    database.add_event(Event("a", 0, "notice", "small"))
    await database.commit()
    assert [event["text"] for event in await database.query_events()] == ["small"]


def test_corrupt_database_is_quarantined_and_newer_schema_rejected(tmp_path, caplog):
    (path := tmp_path / "fleet.db").write_bytes(b"not a database" * 100)
    FleetStore(path).close()
    assert (tmp_path / "fleet.db.1.kept").read_bytes().startswith(b"not a")
    assert "is damaged" in caplog.text
    with contextlib.closing(sqlite3.connect(path)) as newer:
        newer.execute("PRAGMA user_version = 2")
    with pytest.raises(Fault, match="newer moteclaw"):
        FleetStore(path)


async def test_silence_is_counted_only_while_transport_is_listening(database):
    registry = member_registry.MemberRegistry(database, SETTINGS)
    quick, slow = (
        registry.register_member("quick", "mqtt"),
        registry.register_member("slow", "mqtt"),
    )
    slow.every_s, now = 600, time.time()
    registry.detect_silent_members(now + 1000, {})
    registry.detect_silent_members(now + 1000, {"mqtt": now + 950})
    assert (quick.state, slow.state) == ("online", "online")
    for _ in range(2):
        registry.detect_silent_members(now + 1000, {"mqtt": now})
    assert (quick.state, slow.state) == ("silent", "online")
    registry.mark_seen(quick)
    await database.commit()
    assert [event["kind"] for event in await database.query_events()] == ["back", "silent"]
    assert member_registry.MemberRegistry(database, SETTINGS).nodes["quick"] == quick


def test_heartbeat_interval_is_inferred_from_timestamps(database):
    registry = member_registry.MemberRegistry(database, SETTINGS)
    for clock_time in ("00:00", "00:10", "00:20", "00:30", "00:40"):
        http_reports.record_report(
            registry, "heartbeat", {"node_id": "a", "timestamp": f"2027-01-01T{clock_time}:00Z"}
        )
    assert registry.nodes["a"].every_s == 600


async def test_random_reports_are_rejected_or_stored_sanitized(database):
    rng, registry = random.Random(1), member_registry.MemberRegistry(database, SETTINGS)
    atoms = [None, True, -1, 1e308, 10**400, float("nan"), "", "a", "@node", "\x1b[2J", "\ud800"]
    keys = "node_name type data gene gene_stats timestamp id genes strategy confidence text what"

    def generate_value(depth):
        if depth and rng.random() < 0.5:
            values = {key: generate_value(depth - 1) for key in rng.sample(keys.split(), 5)}
            return rng.choice([values, values, list(values.values())])
        return rng.choice([*atoms, "log", "x" * 10_000])

    for _ in range(3000):
        body = {key: generate_value(2) for key in keys.split()}
        body["node_id"] = rng.choice(["a", "b", "c", "d", *atoms])
        with contextlib.suppress(Fault):
            http_reports.record_report(registry, rng.choice(http_reports.REPORT_PATHS), body)
            registry.record_readings(
                registry.nodes["a" if "a" in registry.nodes else body["node_id"]], body, body
            )
            describe_automation(body)
    await database.commit()
    stored = [
        database.load_nodes(),
        await database.query_events(max_count=5000),
        await database.list_genes(),
    ]
    assert len(stored[0]) == 3 and all(stored)
    assert "\\u001b" not in json.dumps(stored, allow_nan=False).replace("\\\\", "")

"""The `memory` tool and its full-text search."""

import asyncio
import random
import sqlite3
import threading
import time

from moteclaw_host.node.tools import memory
from moteclaw_host.node.tools.memory import notes

NOTES = {
    "en": ("The pumps are watering the basil", "PUMP", "watered", "where is my pump?"),
    "zh": ("温室的水泵接在26号引脚", "水泵", "泵", "脚", "26", "水泵在哪里"),
    "ja": ("ポンプは毎朝動きます", "ポンプ", "ﾎﾟﾝﾌﾟ", "毎朝"),
    "th": ("ปั๊มน้ำอยู่ที่บ่อปลา", "ปั๊มน้ำ", "บ่อ", "น้ำ"),
    "ko": ("펌프는 온실에 있습니다", "펌프", "온실"),
    "hi": ("पानी की टंकी छत पर है", "टंकी"),
    "ar": ("مِضَخَّة الماء", "مضخة"),
    "ru": ("Насос в теплице", "НАСОС"),  # noqa: RUF001
    "de": ("Die Straße zum Café", "strasse", "cafe"),
}


async def test_search_finds_notes_in_any_script(harness):
    for key, (text, *_) in NOTES.items():
        await harness("memory", action="add", key=key, text=text)
    for key, (text, *queries) in NOTES.items():
        for query in queries:
            found = await harness("memory", action="search", text=query)
            assert found.startswith(f"[{key}]") and found.endswith(text), query
    for query in ("泵水", "टोकी", "tractor"):
        assert await harness("memory", action="search", text=query) == "No note matches."


def test_search_finds_unspaced_substrings_and_escapes_fts_syntax(harness):
    rng = random.Random(3)
    with notes.open_store(harness.profile, write=True) as store:
        for _ in range(200):
            text = "".join(rng.choices("水泵温室กขคน้ำかなー한글", k=12))
            key, start = store.save_note(text), rng.randrange(12)
            assert text in store.search_notes(text[start : start + rng.randint(1, 6)] + " zzz")
            store.delete_note(store.find_note(key))
            noise = rng.choices([*"\"'*^:()-+{}\0\u0301", " OR ", " NEAR", "a"], k=6)
            assert store.search_notes("".join(noise) + " b") == "No note matches."


async def test_notes_support_keys_pinning_and_expiry(harness, monkeypatch):
    async def call_memory(action, **arguments):
        return await harness("memory", action=action, **arguments)

    assert (
        memory.format_pinned_notes(harness.profile) == ""
        and not memory.get_database_path(harness.profile).exists()
    )
    assert await call_memory("add", text="gate code 11") == "Saved as #1."
    await call_memory("add", key="pump", text="on pin 4", pinned=True)
    await call_memory("add", key="Pump", text="on pin 26")
    await call_memory("add", key="guest", text="here until noon", ttl_seconds=60)
    await call_memory("add", key="guest", pinned=True)
    assert (
        memory.format_pinned_notes(harness.profile) == "[pump] on pin 26\n[guest] here until noon"
    )
    assert await call_memory("search", text="4") == "No note matches."
    assert "Unpin" in await call_memory("add", key="pump", text="x" * notes.MAX_PINNED_CHARS)
    future_time = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: future_time)
    assert memory.format_pinned_notes(harness.profile) == "[pump] on pin 26"
    assert await call_memory("search", text="noon") == "No note matches."
    assert "No note has" in await call_memory("get", key="guest")
    assert await call_memory("delete", key="#1") == "Deleted #1."
    assert (await call_memory("list")).endswith(", pinned) on pin 26")
    harness.read_only = True
    assert "read-only" in await call_memory("delete", key="pump")
    assert "pin 26" in await call_memory("get", key="pump")


async def test_concurrent_adds_are_all_saved(harness):
    saved = await asyncio.gather(
        *(harness("memory", action="add", text=f"n{n}") for n in range(100))
    )
    assert sorted(saved) == sorted(f"Saved as #{n + 1}." for n in range(100))


async def test_corrupt_or_newer_database_is_preserved_and_reported(harness):
    path = memory.get_database_path(harness.profile)
    sqlite3.connect(path).execute("PRAGMA user_version = 2").connection.close()
    assert "newer moteclaw" in await harness("memory", action="list")
    path.write_bytes(b"half a file" * 100)
    assert "Restore it" in await harness("memory", action="add", text="a")
    assert "Restore it" in memory.format_pinned_notes(harness.profile)
    assert path.read_bytes() == b"half a file" * 100


async def test_concurrent_writes_share_one_thread(harness, monkeypatch):
    thread_ids, save_note = set(), notes.NoteStore.save_note

    def record_thread(*arguments):
        thread_ids.add(threading.get_ident())
        return save_note(*arguments)

    monkeypatch.setattr(notes.NoteStore, "save_note", record_thread)
    await asyncio.gather(*(harness("memory", action="add", text=f"note {n}") for n in range(8)))
    assert len(thread_ids) == 1

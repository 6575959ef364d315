"""Builds the system message section on genes when recent notes raise signals."""

import contextlib
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple
lazy import zlib

from moteclaw import Fault, __version__
from moteclaw_host.common import storage
from moteclaw_host.genes import note_signals
from moteclaw_host.node.genes.paths import LEDGER_PATH, NOTE_DATES_PATH, SECTION_CACHE_PATH
from moteclaw_host.node.workspace import context_files
lazy from moteclaw_host.genes import messages, selection
lazy from moteclaw_host.genes.pool import GenePool
lazy from moteclaw_host.node.base.profile import Profile
lazy from moteclaw_host.node.genes import configuration

_MEMORY_PATH, _DAILY_PATH = "memory/MEMORY.md", "memory/{:%Y%m/%Y%m%d}.md"


class PromptSection(NamedTuple):
    text: str
    forbids: list[str]  # of the genes that `text` lists


def collect_signals(profile: Profile) -> list[str]:
    days = _list_recent_days(profile)
    lines = [line for day in days for line in _read_lines(profile, _DAILY_PATH.format(day))]
    midnight = days[-1].replace(hour=0, minute=0, second=0, microsecond=0)
    return note_signals.extract_signals(
        lines + _read_recent_memory_lines(profile, midnight.timestamp())
    )


def get_section(profile: Profile, read_pool: Callable[[], GenePool], now: float) -> PromptSection:
    """Return the section, cached until a source changes. `read_pool` is called on a miss."""
    path = profile.state_directory / SECTION_CACHE_PATH
    names = [_MEMORY_PATH, *map(_DAILY_PATH.format, _list_recent_days(profile))]
    if not any(
        signatures := [storage.get_file_signature(profile.workspace / name) for name in names]
    ):
        return PromptSection("", [])
    signatures += [
        storage.get_file_signature(profile.workspace / name)
        for name in ("IDENTITY.md", "genes/genes.json")
    ]
    gene_settings = [value for key, value in profile.settings.items() if key.startswith("gene.")]
    cache_key = repr(
        [
            __version__,
            names,
            signatures,
            storage.get_file_signature(profile.state_directory / LEDGER_PATH),
            gene_settings,
        ]
    )
    if (cached := storage.read_document(path)).get("sources") != cache_key:
        section = _build_section(profile, read_pool, now)
        cached = {"text": section.text, "forbids": section.forbids, "sources": cache_key}
        with storage.edit_document(path, best_effort=True) as document:
            document |= cached
    return PromptSection(cached["text"], cached["forbids"])


def _build_section(
    profile: Profile, read_pool: Callable[[], GenePool], now: float
) -> PromptSection:
    """Build the section deterministically, so that a new note keeps the prompt cache valid."""
    if not (raised_signals := collect_signals(profile)):
        return PromptSection("", [])
    context = selection.SelectionContext(now, raised_signals, configuration.get_scenario(profile))
    candidates = selection.select_genes(
        read_pool(), configuration.get_preset(profile), context
    ).offered
    instructions = f"If that is still so, these may help.\n{messages.format_candidates(candidates)}"
    if not candidates:
        instructions = "No gene fits. If you deal with it, call report_gene."
    forbids = [word for candidate in candidates for word in candidate.gene.forbids]
    text = f"## Genes\nRecent notes suggest {', '.join(raised_signals)}. {instructions}"
    return PromptSection(text, forbids)


def _list_recent_days(profile: Profile) -> list[datetime]:
    today = profile.get_local_time()
    return [today - timedelta(days) for days in range(note_signals.RECENT_DAY_COUNT)]


def _read_recent_memory_lines(profile: Profile, since: float) -> list[str]:
    """Return MEMORY.md's signal lines, each dated by the file's mtime when it was first seen."""
    signal_lines = [
        line for line in _read_lines(profile, _MEMORY_PATH) if note_signals.extract_signals([line])
    ]
    if not (signal_lines and (path := context_files.find_file(profile, _MEMORY_PATH))):
        return []
    keys = {f"{zlib.crc32(line.encode()):x}": line for line in signal_lines}
    with storage.edit_document(profile.state_directory / NOTE_DATES_PATH) as document:
        known, modified_at = document.get("lines", {}), path.stat().st_mtime
        dates = document["lines"] = {key: known.get(key, modified_at) for key in keys}
    return [line for key, line in keys.items() if dates[key] >= since]


def _read_lines(profile: Profile, name: str) -> list[str]:
    with contextlib.suppress(Fault):  # the prompt reports it
        return context_files.read_prompt_text(profile, name).splitlines()
    return []

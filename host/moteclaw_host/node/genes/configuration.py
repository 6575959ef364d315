"""Creates the gene store, preset and scenario from a profile."""

import contextlib
from collections.abc import Iterable

from moteclaw import Fault
from moteclaw_host.genes import note_signals
from moteclaw_host.genes.selection import PRESETS, Preset
from moteclaw_host.genes.store import FileStore
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.genes.paths import LEDGER_PATH
from moteclaw_host.node.workspace import context_files


def create_store(profile: Profile) -> FileStore:
    return FileStore(profile.workspace / "genes", profile.state_directory / LEDGER_PATH)


def get_preset(profile: Profile) -> Preset:
    settings = profile.settings
    defaults = PRESETS[settings["gene.strategy"]]
    return defaults._replace(
        min_confidence=settings["gene.min_confidence"] or defaults.min_confidence,
        min_verified_by=settings["gene.min_verified_by"] or defaults.min_verified_by,
    )


def get_scenario(profile: Profile, devices: Iterable[str] = ()) -> str:
    """Return `gene.scenario`, or for "auto" infer it from the memory files and `devices`."""
    if (configured := profile.settings["gene.scenario"]) != "auto":
        return str(configured)
    texts = list(devices)
    for name in ("IDENTITY.md", "memory/MEMORY.md"):
        with contextlib.suppress(Fault):  # the prompt reports it
            texts.append(context_files.read_prompt_text(profile, name))
    return note_signals.infer_scenario(" ".join(texts))

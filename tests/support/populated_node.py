"""Generates a node's data for the benchmarks, at a typical size or a multiple of it."""

import io
import json
import os
import random
import tempfile
import time
from pathlib import Path
from typing import Any

from moteclaw_host import migration
from moteclaw_host.genes import records
from moteclaw_host.node.base import config

SCALES = (1, 10)

_rng = random.Random(1)
_WORDS = ["".join(_rng.choices("bcdfghklmnprtvaiou", k=5)) for _ in range(3000)]


def generate_text(size_bytes: int) -> str:
    """Return about `size_bytes` bytes of random words, different on each call."""
    return " ".join(_rng.choices(_WORDS, k=size_bytes // 6))


def generate_pdf(page_count: int) -> bytes:
    """Return a PDF with forty lines on each page."""
    from matplotlib import rc_context
    from matplotlib.backends.backend_pdf import PdfPages
    from matplotlib.figure import Figure

    font_settings: Any = {"pdf.use14corefonts": True, "font.weight": "medium"}
    with rc_context(font_settings), PdfPages(output := io.BytesIO()) as document:
        for _ in range(page_count):
            (page := Figure()).text(0, 0, "\n".join(generate_text(70) for _ in range(40)))
            document.savefig(page)
    return output.getvalue()


def create_picoclaw_directory(directory: Path, scale: int) -> Path:
    """Write `scale` times: 10 skills, 20 conversations, 5 jobs, 5 tasks, 50 genes, 100 files."""
    jobs = [
        {
            "id": f"{number:06}",
            "name": "report",
            "enabled": True,
            "schedule": {"kind": "cron", "expr": f"{number} 8 1 1 *"},
            "payload": {"message": generate_text(60), "deliver": True},
        }
        for number in range(5 * scale)
    ]
    genes = [
        records.create_gene(
            time.time(),
            f"gene_{n}",
            signals_match=["threshold_breach"],
            strategy=[generate_text(80)],
        ).record
        for n in range(50 * scale)
    ]
    files = {
        "cron/jobs.json": json.dumps({"version": 1, "jobs": jobs}),
        "genes/genes.json": json.dumps(genes),
        "tasks.md": "".join(f"- [x] {generate_text(60)}\n" for _ in range(5 * scale)),
        "memory/MEMORY.md": "\n".join(generate_text(80) for _ in range(20 * scale)),
    }
    for number in range(10 * scale):
        front_matter = f"---\ndescription: {generate_text(50)}\n---\n"
        files[f"skills/skill-{number}/SKILL.md"] = front_matter + generate_text(2000)
    for number in range(20 * scale):
        messages = [
            {"role": role, "content": generate_text(300)} for role in ("user", "assistant") * 10
        ]
        files[f"sessions/{number}.json"] = json.dumps(
            {"key": f"cli:{number}", "messages": messages}
        )
    files |= {f"notes/{number}.md": generate_text(2000) for number in range(100 * scale)}
    for name, text in files.items():
        (path := directory / "workspace" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (directory / "config.json").write_text('{"agents": {}}')
    return directory


def write_hardware_file(home: Path, scale: int) -> None:
    """Declare `4 * scale` file sensors, each with a rule."""
    devices, rules = [], []
    for number in range(4 * scale):
        (path := home / f"sensor{number}").write_text("20")
        devices.append({"name": f"d{number}", "kind": "file", "path": str(path)})
        rules.append({"name": f"r{number}", "when": f"d{number} > 30", "then": ["notify Hot"]})
    (home / "hardware.json").write_text(json.dumps({"devices": devices, "rules": rules}))


def populate_node(home: Path, scale: int) -> None:
    """Import the generated data into the node in `home`, and set MOTECLAW_HOME to it."""
    os.environ["MOTECLAW_HOME"] = str(home)
    with tempfile.TemporaryDirectory() as directory:
        migration.import_directory(
            create_picoclaw_directory(Path(directory), scale), config.DEFAULT_PROFILE
        )
    write_hardware_file(home, scale)

import subprocess

import pytest

from moteclaw_host.bundle import image
from moteclaw_host.common import conda
from support.linked_program import link_modules


@pytest.fixture
def run_linked(tmp_path):
    """Return the output of a linked program. A module that prints shows each of its loads."""

    def run(main, modules, heap_kb=64, has_line_numbers=True, **layout_fields):
        program = link_modules(main, modules, **layout_fields)
        files, run.source_map = image.compile_program(program, has_line_numbers=has_line_numbers)
        for name, data in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(data)
        command = [conda.find_micropython()[0], "-X", f"heapsize={heap_kb}k", "main.py"]
        options = {"cwd": tmp_path, "env": {"MICROPYPATH": ".frozen:lib"}, "text": True}
        result = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
        )
        return result.stdout

    return run

"""The pytest plugin, as installed for a user."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.exhaustive
def test_example_passes_outside_the_checkout(tmp_path):
    shutil.copy(Path("examples", "test_my_board.py"), tmp_path)
    result = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True)
    assert b" 4 passed" in result.stdout and not result.returncode, result.stdout.decode()


def test_plugin_imports_no_other_moteclaw_modules():
    program = (
        "import moteclaw_host.sim.plugin, sys; print(*(m for m in sys.modules if 'mote' in m))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert sorted(loaded) == ["moteclaw_host", "moteclaw_host.sim", "moteclaw_host.sim.plugin"]

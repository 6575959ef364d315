"""Short runs of `make test-soak`."""

import os
import subprocess
import sys

import pytest

from support.node import UNSHARE_COMMAND, requires_mount_namespace


def run_soak(*arguments, command_prefix=()):
    """Run a soak in a subprocess, and return its counters by name."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [*command_prefix, sys.executable, "-m", "soak", *map(str, arguments)]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    counts = (line.split(None, 1) for line in run.stdout.partition(", seed ")[2].splitlines()[1:])
    return {name: int(count) for count, name in counts}


@pytest.mark.slow(80)
@pytest.mark.timeout(600)
@pytest.mark.exhaustive
def test_full_board_keeps_invariants_under_faults():
    counts = run_soak("board", 120, 3)
    assert counts["turn done"] > 60 and counts["turns on a full flash"] and counts["power cuts"]


@pytest.mark.slow(50)
@requires_mount_namespace
@pytest.mark.timeout(600)
@pytest.mark.exhaustive
def test_gateway_keeps_invariants_under_faults():
    counts = run_soak("node", 450, 1, command_prefix=UNSHARE_COMMAND)
    assert counts["turn done"] > 100 and counts["turns on a full disk"] and counts["kills"]

"""Checks the output invariants on generated scenarios. `fuzz.output_model` describes the method."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import moteclaw
from fuzz.harness import SEED
from fuzz.output_model.checkers.edits import EditChecker
from fuzz.output_model.checkers.flash_wear import FlashWearChecker
from fuzz.output_model.checkers.limits import LimitChecker
from fuzz.output_model.checkers.liveness import LivenessChecker
from fuzz.output_model.checkers.priority import PriorityChecker
from fuzz.output_model.checkers.readings import ReadingChecker
from fuzz.output_model.checkers.repetition import RepetitionChecker
from fuzz.output_model.checkers.safe_commands import SafeCommandChecker
from fuzz.output_model.checkers.schedule import ScheduleChecker
from fuzz.output_model.generator import generate_scenario
from fuzz.output_model.reference import Reference
from moteclaw_host.common import conda

CHECKERS = (
    SafeCommandChecker,
    LimitChecker,
    PriorityChecker,
    EditChecker,
    RepetitionChecker,
    ReadingChecker,
    LivenessChecker,
    ScheduleChecker,
    FlashWearChecker,
)
STEPS_PER_SCENARIO, SCENARIOS_PER_BATCH = 100, 30
BATCH_COUNT = 34 if os.environ.get("LONG_RUNS") else 1
REPORTED_EVENT_COUNT = 40
DRIVER_PATH = Path(__file__).with_name("output_model") / "driver.py"
FIRMWARE_DIRECTORY = Path(moteclaw.__file__).parent.parent
TMPFS_DIRECTORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


def run_driver(interpreter, scenarios):
    """Return the trace of each scenario."""
    command = [sys.executable]
    if interpreter == "MicroPython":
        command = [conda.find_micropython()[0], "-X", "heapsize=8m"]
    environment = {
        "MICROPYPATH": f":.frozen:{FIRMWARE_DIRECTORY}",
        "PYTHONPATH": FIRMWARE_DIRECTORY,
    }
    with tempfile.TemporaryDirectory(dir=TMPFS_DIRECTORY) as directory:
        result = subprocess.run(
            [*command, DRIVER_PATH],
            input="".join(json.dumps(scenario) + "\n" for scenario in scenarios),
            env=environment,
            cwd=directory,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )
    lines = result.stdout.splitlines()
    assert not result.returncode, f"{interpreter} failed: {result.stderr or lines[-9:]}"
    return [json.loads(line) for line in lines]


def find_violation(scenario, trace, event_count=REPORTED_EVENT_COUNT):
    """Return a report of the first violation in `trace`, or ""."""
    reference = Reference(scenario, CHECKERS)
    try:
        reference.replay_trace(trace)
    except AssertionError as error:
        events = [
            [time, scenario["steps"][arguments[0]]] if kind == "step" else [time, kind, *arguments]
            for time, kind, *arguments in trace[: reference.event_index + 1]
            if kind not in ("readings", "records", "stored")
        ]
        lines = [*reference.records.values(), *events[-event_count:]]
        return "\n".join(map(str, [f"at {reference.now} s, {error}", *lines]))
    return ""


@pytest.mark.parametrize("batch_index", range(BATCH_COUNT))
def test_generated_scenarios_keep_output_invariants(batch_index):
    first_index = batch_index * SCENARIOS_PER_BATCH
    seeds = [f"{SEED} {first_index + offset}" for offset in range(SCENARIOS_PER_BATCH)]
    scenarios = [generate_scenario(seed, STEPS_PER_SCENARIO) for seed in seeds]
    cpython_traces = run_driver("CPython", scenarios)
    micropython_traces = run_driver("MicroPython", scenarios)
    for seed, scenario, cpython_trace, micropython_trace in zip(
        seeds, scenarios, cpython_traces, micropython_traces, strict=True
    ):
        if violation := find_violation(scenario, cpython_trace):
            pytest.fail(f"Seed {seed!r} on CPython: {violation}", pytrace=False)
        is_same = micropython_trace == cpython_trace
        if not is_same and (violation := find_violation(scenario, micropython_trace)):
            pytest.fail(f"Seed {seed!r} on MicroPython: {violation}", pytrace=False)

"""Runs fuzz cases through a target on both interpreters, and mutates inputs."""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import moteclaw
from fuzz import serialization
from moteclaw_host.common import conda

SCALE = 100 if os.environ.get("LONG_RUNS") else 1
SEED = os.environ.get("FUZZ_SEED") or "1"
REJECTED = "(rejected)"

_BATCH_SIZE, _BATCH_CPU_S = 1000, 20
_HEAP_SIZE = "2m"  # for the unlinked core, and for the hex encoding of each case and outcome
_TARGETS_SCRIPT = Path(__file__).with_name("targets.py")
_FIRMWARE_DIRECTORY = Path(moteclaw.__file__).parent.parent
# Strings that int(), isdigit(), split() and decode() handle unlike each other or a format.
_EDGE_CASE_STRINGS = [*"0_+-. \t\r\n\0\x7f²٣\xa0é🌱", "0x", "9" * 25, "e9", "x" * 300]
_INVALID_UTF8 = [b"\xff", b"\xc3", b"\x80", b"\xc0\x80", b"\xed\xa0\x80"]


def fuzz_target(target, generate, oracle, case_count, may_differ=lambda *case: False):
    """Run `target` on arguments from `generate(rng)`, and call `oracle(outcome, *arguments)`."""
    rng = random.Random(f"{SEED} {target} {generate.__name__}")
    check_cases(target, (generate(rng) for _ in range(case_count * SCALE)), oracle, may_differ)


def check_cases(target, cases, oracle, may_differ=lambda *case: False):
    cases, failures, count, rejected_count = iter(cases), [], 0, 0
    while not failures and (
        batch := [case for _, case in zip(range(_BATCH_SIZE), cases, strict=False)]
    ):
        outcomes = zip(
            run_on_micropython(target, batch), run_on_cpython(target, batch), strict=True
        )
        for case, (micropython_outcome, cpython_outcome) in zip(batch, outcomes, strict=True):
            count, rejected_count = count + 1, rejected_count + (micropython_outcome == REJECTED)
            try:
                assert not isinstance(micropython_outcome, Exception) and not isinstance(
                    cpython_outcome, Exception
                )
                assert micropython_outcome == cpython_outcome or may_differ(*case), (
                    "the interpreters differ"
                )
                for outcome in [micropython_outcome] + [cpython_outcome] * (
                    micropython_outcome != cpython_outcome
                ):
                    oracle(outcome, *case)
            except AssertionError as error:
                reason = str(error).partition("\n")[0]
                failures.append(
                    f"{case!r}\n  MicroPython {micropython_outcome!r}\n"
                    f"  CPython {cpython_outcome!r}\n  {reason}"
                )
    print(f"\n{target}: {count} cases, {rejected_count} rejected")
    if failures:
        shortest_failures = "\n".join(failure[:1500] for failure in sorted(failures, key=len)[:6])
        raise AssertionError(
            f"{len(failures)} of {count} cases fail, such as:\n{shortest_failures}"
        )
    assert rejected_count < count


def run_on_micropython(target, cases):
    command = [conda.find_micropython()[0], "-X", f"heapsize={_HEAP_SIZE}"]
    return _run_cases(command, {"MICROPYPATH": f".frozen:{_FIRMWARE_DIRECTORY}"}, target, cases)


def run_on_cpython(target, cases):
    return _run_cases(
        [sys.executable, "-u"], {"PYTHONPATH": str(_FIRMWARE_DIRECTORY)}, target, cases
    )


def _run_cases(command, environment, target, cases):
    lines = "".join(json.dumps(serialization.encode_value(case)) + "\n" for case in cases).encode()
    limited_command = ["/bin/sh", "-c", f'ulimit -t {_BATCH_CPU_S}; exec "$@"', "sh", *command]
    with tempfile.TemporaryDirectory() as directory:
        options = {"input": lines, "env": environment, "cwd": directory, "capture_output": True}
        result = subprocess.run([*limited_command, _TARGETS_SCRIPT, target], **options)
    outcomes = result.stdout.splitlines()
    unfinished_case = cases[len(outcomes) :][:1]
    assert not result.returncode, (
        f"{command[0]} hung or crashed on {unfinished_case}: {result.stderr or outcomes[-9:]}"
    )
    return [_decode_outcome(*json.loads(line)) for line in outcomes]


def _decode_outcome(status, value):
    if status == "returned":
        return serialization.decode_value(value)
    return REJECTED if status == "rejected" else Exception(value)


def split_chunks(rng, data):
    """Split `data` into chunks of random size, as a socket would deliver it."""
    max_size, chunks = rng.choice((1, 3, 20, 512)), []
    while data:
        size = rng.randint(1, max_size) + len(data) // 100
        chunks.append(data[:size])
        data = data[size:]
    return chunks


def mutate_input(rng, data, *tokens):
    """Return the str or bytes `data` with a few spans deleted, repeated, replaced or truncated."""
    extras = [*_EDGE_CASE_STRINGS, *tokens]
    if isinstance(data, bytes):
        extras = [extra.encode() for extra in extras] + _INVALID_UTF8
        extras += [rng.randbytes(1) for _ in range(10)]
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        start = rng.randint(0, len(data))
        end, extra = start + rng.choice((1, 1, 2, 8)), rng.choice(extras)
        head, part, tail = data[:start], data[start:end], data[end:]
        data = head + rng.choice(
            (
                tail,
                part + part + tail,
                extra + tail,
                extra + part + tail,
                extra + part + tail,
                tail[:0],
            )
        )
    return data


def is_utf8(data):
    """Return whether `data` is valid UTF-8. MicroPython accepts surrogates and overlong forms."""
    return data.decode(errors="ignore").encode() == data

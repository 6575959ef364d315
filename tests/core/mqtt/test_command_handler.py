"""The admission of mutating commands, which boards and nodes share."""

import time

import pytest

from moteclaw import Fault
from moteclaw.mqtt.command_handler import admit_command


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "mqtt.json")


def build_command(**fields):
    return {"id": "a", "expires": int(time.time()) + 60} | fields


def test_command_id_is_admitted_once(path):
    assert admit_command(build_command(), path, 0, 3)
    assert not admit_command(build_command(), path, 0, 3)


def test_command_rejected_at_max_running_count_can_be_sent_again(path):
    with pytest.raises(Fault, match="3 commands are running"):
        admit_command(build_command(value="on"), path, 3, 3)
    assert admit_command(build_command(value="on"), path, 2, 3)


@pytest.mark.parametrize("expires", [1, None, 2**40])
def test_safe_command_is_admitted_despite_expires_and_max_running_count(path, expires):
    assert admit_command(build_command(value="on", expires=expires), path, 3, 3, is_safe=True)


def test_safe_command_is_admitted_if_id_cannot_be_stored(tmp_path):
    assert admit_command(build_command(), str(tmp_path / "missing/mqtt.json"), 0, 3, is_safe=True)


def test_duplicate_safe_command_is_not_admitted(path):
    assert admit_command(build_command(), path, 0, 3, is_safe=True)
    assert not admit_command(build_command(), path, 0, 3, is_safe=True)


@pytest.mark.parametrize("fields", [{"value": "OFF"}, {"text": "/stop"}])
def test_off_and_direct_commands_ignore_max_running_count(path, fields):
    assert admit_command(build_command(**fields), path, 3, 3)

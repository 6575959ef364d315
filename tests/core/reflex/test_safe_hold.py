"""`/safe`, `/resume`, and commands to the safe state with no free heap."""

import pytest

from support.automations import LAMP, build_job, build_rule
from support.faults import call_catching_fault
from support.irrigation import DRY, SOIL

AERATOR = {"name": "aerator", "kind": "switch", "pin": 27, "safe": "on"}


def test_safe_holds_devices_and_raw_pins_across_restart_until_resume(mote):
    mote.set_input(34, DRY)
    mote.load_rules(
        {"devices": [SOIL, LAMP, AERATOR], "rules": [build_rule("dry", "soil < 30", "lamp on")]}
    )
    mote.say("/set aerator off")
    mote.say("/pin 26 high")
    assert "/resume" in mote.say(" /SAFE ")
    for _ in range(2):
        assert (mote.pin(4).level, mote.pin(27).level, mote.pin(26).level) == (0, 1, None)
        for command in ("/set lamp on", "/pin 26 high"):
            assert "/resume" in call_catching_fault(mote.say, command)
        mote.cut_power(5)
        mote.advance(30)
    assert mote.pin(4).levels.count(1) == 1 and "/resume" in mote.notices[-1]
    assert mote.say("/resume").endswith("lamp: on (set by rule dry)")
    mote.cut_power(5)
    mote.advance(5)
    assert (mote.pin(4).level, mote.pin(27).level) == (1, 1)


def test_safe_persists_on_a_board_without_rules(mote):
    mote.say("/safe")
    mote.cut_power(5)
    assert "/resume" in call_catching_fault(mote.say, "/pin 26 high")
    mote.say("/resume")
    assert "not holding" in call_catching_fault(mote.say, "/resume")


def test_job_blocked_by_safe_is_reported_and_not_run_at_resume(mote):
    mote.load_rules(
        {"devices": [LAMP], "jobs": [build_job("dose", "lamp on for 10m", cron="1 8 * * *")]}
    )
    mote.say("/safe")
    mote.advance(minutes=2)
    mote.say("/resume")
    assert "job dose ran, but lamp is held safe" in mote.notices[0]
    assert 1 not in mote.pin(4).levels


def test_timed_run_of_a_rule_that_safe_blocks_is_reported(mote):
    mote.set_input(34, DRY)
    mote.say("/safe")
    rule = build_rule("dry", "soil < 30", "lamp on for 10s")
    mote.load_rules({"devices": [SOIL, LAMP], "rules": [rule]})
    mote.advance(2)
    assert "rule dry skipped lamp on for 10s, because /safe" in mote.notices[0]


@pytest.mark.parametrize("command", ["/set lamp off", "/set lamp off for 1m", "/safe"])
def test_safe_command_works_with_the_heap_locked(make_mote, command):
    code = f"""
import micropython

class Relay:
    highest, uses, unit, options, problem, level = 1, "", "", (), "", 0
    def __init__(self, board, spec):
        Relay.instance = self
    def write(self, value):
        self.level = value

def setup(board):
    def run_locked(_):
        apply, command = board.dispatcher.apply_safe_command, {command!r}
        micropython.heap_lock()
        try:
            is_applied = apply(command)
        finally:
            micropython.heap_unlock()
        return "%s %s" % (is_applied, Relay.instance.level)
    board.dispatcher.commands["locked"] = "", run_locked

from moteclaw.reflex.kind import Kind
KINDS = {{"relay": type("Relay", (Relay, Kind), {{}})}}
"""
    mote = make_mote(files={"user/locked.py": code.encode()})
    mote.set_input(34, DRY)
    lamp = {"name": "lamp", "kind": "relay", "max_on_s": 600}
    mote.load_rules({"devices": [SOIL, lamp], "rules": [build_rule("dry", "soil < 30", "lamp on")]})
    mote.advance(2)
    assert mote.readings()["lamp"] == 1
    assert mote.say("/locked") == "True 0"
    mote.advance(minutes=2)
    assert mote.readings()["lamp"] == 0

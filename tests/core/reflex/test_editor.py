"""Edits of devices and rules through the tools."""

import json

import pytest

from moteclaw import Fault
from moteclaw_host.sim.scripted import Reply, ToolCall
from support.automations import LAMP, build_job, build_rule
from support.faults import call_catching_fault
from support.irrigation import DRY, ON, PUMP, SOIL, WATER, WET


@pytest.fixture(scope="module")
def shared_irrigation_board():
    from moteclaw_host.sim.mote import Mote

    with Mote() as mote:
        mote.board.radio.loopback_only = True
        mote.set_input(34, WET)
        mote.load_rules({"devices": [SOIL, PUMP], "rules": [WATER]})
        yield mote


def test_rule_added_in_chat_is_stored_and_confirmed_to_owner(mote):
    calls = [ToolCall("device", {"action": "add", **device}) for device in (SOIL, PUMP)]
    mote.model.play(Reply(calls=[*calls, ToolCall("rule", {"action": "add", **WATER})]), "Set up")
    mote.set_input(34, WET)
    mote.say("Pin 26 is the pump")
    assert mote.notices[1:] == [
        "Stored device pump: switch on pin 26, active low, on for at most 2 min at a time, "
        "resting 1 min in between. A rule that reaches the limit 4 times in a row without progress "
        "locks it out.",
        'Stored rule water: When soil is below 30 % for 5 s, turn pump on, then say "Soil is at '
        '{soil}". When soil is above 60 %, turn pump off. At its limit of 2 min, pump rests 1 min '
        "and retries; the 4th time in a row it is locked out, unless the reading is improving.",
    ]
    mote.drop_wifi()
    mote.cut_power(for_s=1)
    for raw, seconds in ((DRY, 4), (WET, 2), (DRY, 30), (2200, 30), (WET, 2)):
        mote.set_input(34, raw)
        mote.advance(seconds)
    assert mote.pin(26).stretches(ON) == [55] and mote.notices[3:] == ["Soil is at 5.56 %"]
    mote.restore_wifi()
    mote.model.play("Because")
    mote.say("Why?")
    assert (
        "\nSensors: soil (%).\nOutputs: pump (max_run 120s).\n" in mote.model.exchanges[-1].system
    )


@pytest.mark.parametrize(
    "tool, fields, expected_error",
    [
        ("rule", build_rule("r", "soyl < 3", "pump on"),
         "no device soyl. The devices are: pump, soil"),
        ("rule", build_rule("r", "soil < dry", "pump on"), "Compare soil with a number in %"),
        ("rule", build_rule("r", "(soil < 3", "pump on"), "brackets"),
        ("rule", build_rule("r", "soil < 3 soil > 1", "pump on"), "Expected `and` or `or`"),
        ("rule", build_rule("r", "time > 6pm", "pump on"), "time >= 18:30"),
        ("rule", build_rule("r", "time >= 22:00", "pump on", until="time >= 06:00"),
         "Write a period"),
        ("rule", build_rule("r", "__import__('os')", "pump on"), "Compare __import__"),
        ("rule", build_rule("r", "soil < 3", "soil on"), "only an output"),
        ("rule", build_rule("r", "soil < 3", "pump 50"), "pump takes on or off"),
        ("rule", build_rule("r", "soil < 3", "pump on for 3m"), "limited to 120 s"),
        ("rule", build_rule("r", "soil < 3", "wait a bit"), "30s, 5m or 2h"),
        ("rule", build_rule("r", "soil < 3", "notify {sol}"), "no device sol"),
        ("rule", build_rule("r", "soil < 3"), "then needs an action"),
        ("rule", build_rule("r", "not pump", "pump on"), "for_s must be at least 1"),
        ("rule", build_rule("r", "soil < 3", "notify x", to="666"), "not a user here"),
        ("job", build_job("j", "pump on", cron="0 0 30 2 *"), "never comes"),
        ("job", build_job("j", "pump on", cron="61 * * * *"), "minute must be"),
        ("job", build_job("j", "pump on", at="2025-01-01 10:00"), "in the past"),
        ("job", build_job("j", "pump on", at="tomorrow"), "24-hour clock"),
        ("job", build_job("j", "pump on", in_s=5, every_s=5), "exactly one"),
        ("device", {"name": "x", "kind": "relay", "pin": 4}, "kind must be one of switch"),
        ("device", {"name": "x", "kind": "switch", "pin": 6}, "flash chip"),
        ("device", {"name": "x", "kind": "switch"}, "needs pin"),
        ("device", {"name": "x", "kind": "analog", "pin": 35, "max_on_s": 5}, "has no max_on_s"),
        ("device", LAMP | {"safe": "on", "max_on_s": 5}, "max_off_s"),
        ("device", {"name": "x", "kind": "analog", "pin": 35, "backup": "pump"}, "another sensor"),
        ("device", {"name": "time", "kind": "switch", "pin": 4}, "another name"),
        ("device", {"name": "soil", "action": "remove"}, "still in use. Without it, rule water"),
    ],
)  # fmt: skip
def test_invalid_tool_arguments_report_valid_alternatives(
    shared_irrigation_board, tool, fields, expected_error
):
    before = shared_irrigation_board.board.flash.read("rules.jsonl")
    assert expected_error in call_catching_fault(
        shared_irrigation_board.call, tool, **{"action": "add"} | fields
    )
    assert shared_irrigation_board.board.flash.read("rules.jsonl") == before


def test_fallback_rule_is_rejected_only_if_an_interlock_would_block_it(mote):
    fallback = build_rule("fallback", "soil failed", "lamp on for 9s")
    rules = [build_rule("dry", "soil < 30", "lamp on"), fallback]
    mote.set_input(34, 0)
    mote.load_rules({"devices": [SOIL, LAMP], "rules": rules})
    mote.advance(20)
    assert mote.pin(4).stretches(1) == [9]
    interlock = build_rule("wet", "soil > 80", "lamp off")
    error = call_catching_fault(mote.call, "rule", action="add", **interlock)
    assert "Another rule holds lamp safe" in error


def test_empty_optional_parameters_are_ignored(mote):
    blanks = {"unit": "", "scale": [], "valid": [], "stuck_s": 0, "backup": "", "scl": 0}
    blanks |= {"safe": "off", "max_off_s": 0, "measure": "temperature", "count": 0, "ask": False}
    stored = mote.call("device", action="add", name="Grow Lamp", kind="Switch", pin="4", **blanks)
    assert stored == "Stored device grow_lamp: switch on pin 4."


def test_reduced_cooldown_s_applies_immediately(mote):
    mote.set_input(34, DRY)
    dry = build_rule("dry", "soil < 30", "notify Dry")
    for cooldown_s in (86_400, 60):
        mote.load_rules({"devices": [SOIL], "rules": [dry | {"cooldown_s": cooldown_s}]})
        for reading, duration_s in ((DRY, 70), (WET, 10)):
            mote.set_input(34, reading)
            mote.advance(duration_s)
    assert [notice[:3] for notice in mote.notices] == ["Dry", "Dry"]


def test_turn_started_by_rule_cannot_add_rule_with_ask_action(mote):
    again = build_rule("again", "soil < 30", "ask And now?", repeat_s=1)
    mote.model.play(Reply(calls=[ToolCall("rule", {"action": "add", **again})]), "Done")
    mote.set_input(34, WET)
    mote.load_rules({"devices": [SOIL], "jobs": [build_job("first", "ask Look", every_s=60)]})
    mote.advance(90)
    assert "cannot schedule" in mote.model.exchanges[1].results[0]


def test_rule_edit_is_checked_against_unchanged_rules_in_either_order(mote):
    interlock = {"name": "wet", "when": "soil > 90", "then": ["pump off"]}
    fallback = {"name": "blind", "when": "SOIL FAILED", "then": ["pump on for 5s"]}
    for stored, added in ((interlock, fallback), (fallback, interlock)):
        mote.load_rules({"devices": [SOIL, PUMP], "rules": [stored | {"paused": True}]})
        with pytest.raises(Fault, match="Another rule holds pump safe when soil fails"):
            mote.call("rule", True, action="add", **added)


def test_rule_edit_keeps_the_boot_levels_and_adds_those_that_an_old_header_lacks(make_mote):
    servo = b'{"name":"device vent","kind":"servo","pin":13,"safe":"90"}'
    data = b'{"version":1,"safe":[[13,0]]}\n' + servo + b'\n{"end":true}\n'
    mote, headers = make_mote(files={"rules.jsonl": data}), []
    for name in ("first", "second"):
        mote.call("job", action="add", name=name, every_s=60, then=["notify Hello"])
        headers.append(json.loads(mote.board.flash.read("rules.jsonl").splitlines()[0]))
    assert headers[0] == headers[1] and headers[0]["safe"] and headers[0]["pwm"]

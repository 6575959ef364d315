"""An output's interlock group, inhibit and minimum run."""

import pytest

from moteclaw import Fault
from moteclaw_host.sim.scripted import ToolCall
from support.automations import (
    build_job,
    build_rule,
    get_notification_texts,
    load_board,
    set_heat,
)
from support.control_calls import run_calls

UP_PIN, DOWN_PIN, TOP_PIN, HEAT_PIN = 26, 27, 14, 35
UP = {"name": "up", "kind": "switch", "pin": UP_PIN, "interlock": "door"}
DOWN = {"name": "down", "kind": "switch", "pin": DOWN_PIN, "interlock": "door"}
TOP = {"name": "top", "kind": "button", "pin": TOP_PIN}
PUMP = {"name": "pump", "kind": "switch", "pin": UP_PIN}
WARM = build_rule("warm", "heat > 30", "pump on")


def get_change_time(mote, pin):
    return mote.pin(pin).changes[-1][0]


def get_levels(mote):
    return mote.pin(UP_PIN).level, mote.pin(DOWN_PIN).level


@pytest.mark.parametrize("commands", [["/set down on"], ["/set up off", "/set down on"]])
@pytest.mark.parametrize(("fields", "dead_time_s"), [({}, 0.5), ({"dead_time_s": 2}, 2)])
def test_next_member_waits_for_dead_time(mote, commands, fields, dead_time_s):
    load_board(mote, UP | fields, DOWN)
    mote.say("/set up on")
    mote.advance(3)
    replies = [mote.say(command) for command in commands]
    assert "down: off (requested by the owner; it starts after the dead time)" in replies[-1]
    mote.advance(3)
    assert get_levels(mote) == (0, 1)
    pause_s = get_change_time(mote, DOWN_PIN) - get_change_time(mote, UP_PIN)
    assert dead_time_s <= pause_s < dead_time_s + 0.1
    mote.say("/set down off")
    mote.advance(5)
    assert get_levels(mote) == (0, 0)  # the earlier command has ended


def test_dead_time_holds_across_restart(mote):
    rules = [build_rule("hot", "heat > 30", "up on"), build_rule("cold", "heat < 25", "down on")]
    load_board(mote, UP | {"dead_time_s": 5}, DOWN, heat=40, rules=rules)
    mote.advance(5)
    assert get_levels(mote) == (1, 0)
    mote.cut_power()
    mote.set_input(HEAT_PIN, 100)
    cut_time = mote.now
    mote.restore_power()
    mote.advance(10)
    assert get_levels(mote) == (0, 1) and get_change_time(mote, DOWN_PIN) - cut_time >= 5


def test_latest_rule_wins_and_the_earlier_one_resumes(mote):
    rules = [build_rule("warm", "heat > 30", "up on"), build_rule("hot", "heat > 50", "down on")]
    load_board(mote, UP, DOWN, heat=40, rules=rules)
    set_heat(mote, 60, 3)
    assert get_levels(mote) == (0, 1)
    assert "another output has interlock door" in mote.say("/read up")
    set_heat(mote, 40, 3)
    assert get_levels(mote) == (1, 0)


def test_end_stop_does_not_hand_an_overridden_door_back_to_its_rule(mote):
    rules = [build_rule("shut", "heat < 30", "down on")]
    load_board(mote, UP | {"inhibit": "top"}, DOWN, TOP, rules=rules)
    mote.say("/set up on")
    mote.advance(1)
    mote.set_input(TOP_PIN, 1)
    assert mote.advance_until(lambda: get_levels(mote) == (0, 0)) <= 0.05
    mote.advance(3)
    assert get_levels(mote) == (0, 0)
    assert "up is stopped by its inhibit, `top`, which has ended the command." in mote.notices[-1]
    with pytest.raises(Fault, match="up was not set: it is inhibited by `top`"):
        mote.say("/set up on")
    mote.say("/set up auto")
    mote.advance(1)
    assert get_levels(mote) == (0, 1)


def test_command_does_not_shorten_a_longer_hold_of_another_member(mote):
    load_board(mote, UP, DOWN, rules=[build_rule("shut", "heat < 30", "down on")])
    mote.say("/set down off for 1h")
    mote.say("/set up on for 5s")
    mote.advance(30)
    assert get_levels(mote) == (0, 0) and mote.pin(UP_PIN).stretches(1) == [pytest.approx(5, 0.01)]


def test_members_run_in_turn_for_their_whole_durations(mote):
    job = build_job("both", "up on for 10s", "wait", "down on for 300ms", "wait", "up on for 2s")
    load_board(mote, UP, DOWN)
    confirmation = mote.call("job", True, action="add", in_s=1, **job)
    assert "turn up on for 10s, then turn down on for 0.3s, then turn up on for 2s" in confirmation
    mote.advance(20)
    assert mote.pin(UP_PIN).stretches(1) == pytest.approx([10, 2], abs=0.02)
    assert mote.pin(DOWN_PIN).stretches(1) == pytest.approx([0.3], abs=0.02)


@pytest.mark.parametrize(
    ("devices", "rules", "message"),
    [
        ([UP, DOWN], [build_rule("r", "heat > 1", "up on", "down on")], "cannot start together"),
        ([PUMP | {"dead_time_s": 1}], [], "Give interlock too"),
        ([PUMP | {"interlock": "up, down"}], [], "interlock is the name of a group"),
        ([PUMP | {"inhibit": "tank < 10"}], [], "inhibit: There is no device tank"),
        ([PUMP | {"inhibit": "pump"}], [], "cannot test pump itself"),
        ([PUMP | {"inhibit": "heat < 5 and heat > 9"}], [], "inhibit can never hold"),
        ([PUMP | {"min_on_s": 60, "max_on_s": 60}], [], "less than max_on_s"),
        ([PUMP | {"min_on_s": 60}], [build_rule("r", "heat > 1", "pump on for 5s")], "least 60 s"),
    ],
)
def test_contradictory_guard_is_refused(mote, devices, rules, message):
    with pytest.raises(Fault, match=message):
        load_board(mote, *devices, rules=rules)


def test_inhibit_holds_while_true_or_failed(mote):
    tank = {"name": "tank", "kind": "analog", "pin": 32, "scale": [[1000, 0], [2000, 100]]}
    mote.set_input(32, 1500)
    load_board(mote, PUMP | {"inhibit": "tank < 10"}, tank, heat=40, rules=[WARM])
    for raw, level in ((1050, 0), (1500, 1), (0, 0), (1500, 1)):
        mote.set_input(32, raw)
        mote.advance(1.1 if not level else 4)
        assert mote.pin(UP_PIN).level == level
    assert any("ALERT: Sensor tank" in it and "Inhibited: pump." in it for it in mote.notices)
    with pytest.raises(Fault, match="tank is still in use"):
        mote.say("/devices remove tank")


def test_chattering_inhibit_is_damped_and_reported_once(mote):
    load_board(mote, PUMP | {"inhibit": "top"}, TOP, heat=40, rules=[WARM])
    for level in (1, 0) * 10:
        mote.set_input(TOP_PIN, level)
        mote.advance(0.5)
    assert len(mote.pin(UP_PIN).stretches(1)) == 3
    assert sum("again and again" in notice for notice in mote.notices) == 1


def test_minimum_run_extends_a_rule(mote):
    load_board(mote, PUMP | {"min_on_s": 60}, rules=[WARM])
    set_heat(mote, 40, 5)
    set_heat(mote, 20, 5)
    assert "pump: on (set by its minimum run, for at most" in mote.say("/read pump")
    mote.advance(70)
    assert mote.pin(UP_PIN).stretches(1) == [pytest.approx(60, abs=0.05)]


@pytest.mark.parametrize("cause", ["owner", "pause", "interlock", "failure", "inhibit", "limit"])
def test_minimum_run_delays_no_stop(mote, cause):
    pump = PUMP | {"min_on_s": 60, "inhibit": "heat == 5", "max_daily_s": 70}
    load_board(mote, pump, rules=[WARM, build_rule("hold", "heat == 10", "pump off")])
    if cause == "limit":
        mote.say("/set pump on for 58s")
        mote.advance(60)
    set_heat(mote, 40, 10)
    assert mote.pin(UP_PIN).level == 1
    if command := {"owner": "/set pump off", "pause": "/rules pause warm"}.get(cause):
        mote.say(command)
    set_heat(mote, {"interlock": 10, "failure": 409.5, "inhibit": 5}.get(cause, 20), 4)
    assert mote.pin(UP_PIN).level == 0


def test_minimum_run_does_not_extend_an_owners_run(mote):
    load_board(mote, PUMP | {"min_on_s": 60})
    mote.say("/set pump on for 2s")
    mote.advance(5)
    assert mote.pin(UP_PIN).stretches(1) == [pytest.approx(2, abs=0.05)]
    with pytest.raises(Fault, match="pump runs for at least 60 s"):
        mote.call("set_device", name="pump", value="on", for_s=2)


def test_model_may_add_a_guard_but_not_remove_one(mote):
    load_board(mote, UP, DOWN, TOP)
    confirmation = mote.call("device", False, action="add", name="up", inhibit="top", dead_time_s=1)
    assert "It stays safe while `top` is true" in confirmation and not mote.questions
    for name, fields in (
        ("up", {"inhibit": ""}),
        ("up", {"dead_time_s": 0.1}),
        ("down", {"interlock": "other"}),
        ("top", {"active_low": True}),
    ):
        with pytest.raises(Fault, match="needs the owner's approval"):
            mote.call("device", False, action="add", name=name, **fields)
    assert get_notification_texts(mote) == []


VALVE = {"name": "valve", "kind": "switch", "pin": DOWN_PIN}


def call_as_model(mote, tool, **arguments):
    """Decline any question, and return whether there was one."""
    question_count = len(mote.questions)
    run_calls(mote, "Go", ToolCall(tool, arguments), answer=False)
    mote.advance(2)
    return len(mote.questions) > question_count


def test_model_needs_approval_to_release_an_inhibit_through_an_output(mote):
    load_board(mote, PUMP | {"inhibit": "not valve"}, VALVE, heat=40, rules=[WARM])
    assert call_as_model(mote, "set_device", name="valve", value="on")
    assert call_as_model(
        mote, "rule", action="add", name="open", when="heat > 1", then=["valve on"]
    )
    assert get_levels(mote) == (0, 0)


def test_model_needs_no_approval_to_engage_an_inhibit(mote):
    load_board(mote, PUMP | {"inhibit": "valve"}, VALVE, heat=40, rules=[WARM])
    assert not call_as_model(mote, "set_device", name="valve", value="on")
    assert get_levels(mote) == (0, 1)


def test_model_needs_approval_to_guard_an_output_that_an_interlock_tests(mote):
    rules = [
        WARM,
        build_rule("open", "heat > 1", "valve on"),
        build_rule("hold", "valve", "pump off"),
    ]
    load_board(mote, PUMP | {"max_on_s": 60}, VALVE, heat=40, rules=rules)
    assert call_as_model(mote, "device", action="add", name="valve", inhibit="heat > 0")
    assert get_levels(mote) == (0, 1)


def test_model_needs_approval_to_give_a_setpoint_its_range(mote):
    fields = {"action": "add", "name": "goal", "kind": "number", "value": 15}
    assert call_as_model(mote, "device", **fields, valid=[0, 999])
    assert not call_as_model(mote, "device", **fields)


def test_toggle_under_an_inhibit_does_not_start_the_output_later(mote):
    rules = [build_rule("press", "top", "pump toggle")]
    load_board(mote, PUMP | {"inhibit": "heat > 30"}, TOP, heat=40, rules=rules)
    mote.set_input(TOP_PIN, 1)
    mote.advance(1)
    set_heat(mote, 20, 10)
    assert 1 not in mote.pin(UP_PIN).levels


def test_dead_time_does_not_make_a_pump_outlast_its_valve(mote):
    valve = {"name": "valve", "kind": "switch", "pin": 18}
    rules = [build_rule("run", "heat > 30", "valve on for 10s", "up on for 10s")]
    load_board(mote, UP | {"dead_time_s": 5}, DOWN, valve, rules=rules)
    mote.say("/set down on for 6s")
    mote.advance(9)
    set_heat(mote, 40, 20)
    assert 0 < mote.pin(UP_PIN).stretches(1)[-1] < 10
    assert get_change_time(mote, UP_PIN) == pytest.approx(get_change_time(mote, 18), abs=0.05)


def test_expression_at_zero_leaves_the_group_to_another_member(mote):
    rules = [
        build_rule("heating", "heat > 0", "up = (25 - heat) * 10"),
        build_rule("venting", "heat > 0", "down = (heat - 30) * 10"),
    ]
    load_board(mote, UP | {"kind": "pwm"}, DOWN | {"kind": "pwm"}, heat=20, rules=rules)
    assert get_levels(mote) == pytest.approx((0.5, 0), abs=0.01)
    set_heat(mote, 34, 3)
    assert get_levels(mote) == pytest.approx((0, 0.4), abs=0.01)

"""Actions whose value is not a constant: toggle, blink, a ramp and an expression."""

from itertools import pairwise

import pytest

from moteclaw import Fault
from support.automations import DOOR, FAN, LAMP, build_job, build_rule, load_board, set_heat

HEAT_PIN, LAMP_PIN, FAN_PIN, DOOR_PIN = 35, 4, 13, 14


def get_fan_percent(mote):
    return pytest.approx(mote.pin(FAN_PIN).level * 100, abs=0.5)


def press_button(mote):
    for level in (1, 0):
        mote.set_input(DOOR_PIN, level)
        mote.advance(0.1)
    return mote.pin(LAMP_PIN).level


def test_toggle_works_like_a_wall_switch(mote):
    rule = build_rule("switch", "door", "lamp toggle")
    load_board(mote, LAMP, DOOR, rules=[rule])
    assert [press_button(mote) for _ in range(3)] == [1, 0, 1]
    mote.call("rule", action="add", **rule | {"for_s": 0.05})
    mote.advance(0.5)
    assert mote.pin(LAMP_PIN).level == 1
    assert mote.say("/set lamp toggle").startswith("lamp: off")
    assert [press_button(mote) for _ in range(2)] == [1, 0]


def test_toggle_keeps_an_owners_stop_of_a_guarded_output(mote):
    rules = [build_rule("switch", "door", "lamp toggle")]
    load_board(mote, LAMP | {"max_daily_s": 600}, DOOR, rules=rules)
    mote.say("/set lamp off")
    assert press_button(mote) == 0


def test_restart_does_not_repeat_a_toggle(mote):
    load_board(mote, LAMP, heat=40, rules=[build_rule("flip", "heat > 30", "lamp toggle")])
    mote.advance(5)
    mote.cut_power(for_s=1)
    mote.advance(5)
    assert len(mote.pin(LAMP_PIN).stretches(1)) == 1


def test_blink_keeps_its_period_and_logs_once(mote):
    load_board(mote, LAMP, rules=[build_rule("alarm", "heat > 30", "lamp blink every 400ms")])
    set_heat(mote, 40, 10)
    set_heat(mote, 20, 2)
    assert mote.pin(LAMP_PIN).level == 0
    assert mote.pin(LAMP_PIN).stretches(1)[:20] == pytest.approx([0.2] * 20, abs=0.01)
    assert mote.say("/log lamp").count("\n") <= 1


def test_interlock_rule_ends_a_blink_command_in_its_off_phase(mote):
    load_board(mote, LAMP, rules=[build_rule("hold", "heat > 30", "lamp off")])
    mote.say("/set lamp blink every 20s")
    mote.advance(12)
    set_heat(mote, 40)
    set_heat(mote, 20, 30)
    assert len(mote.pin(LAMP_PIN).stretches(1)) == 1


def test_rule_fades_in_and_out(mote):
    rule = build_rule("dawn", "heat > 30", "fan 80 over 100s", after=["fan 0 over 40s"])
    load_board(mote, FAN, rules=[rule])
    assert mote.say("/rules dawn").endswith(
        "fade fan to 80 % over 100 s. When that stops, fade fan to 0 % over 40 s."
    )
    set_heat(mote, 40, 0)
    mote.advance_until(lambda: mote.pin(FAN_PIN).level)
    mote.advance(50)
    assert get_fan_percent(mote) == 40
    mote.call("rule", action="add", **rule | {"cooldown_s": 5})
    mote.advance(25)
    assert get_fan_percent(mote) == 60  # the edit did not restart it
    mote.advance(60)
    set_heat(mote, 20, 0)
    mote.advance_until(lambda: mote.pin(FAN_PIN).level < 0.799)
    mote.advance(20)
    assert get_fan_percent(mote) == 40
    mote.advance(21)
    levels = mote.pin(FAN_PIN).levels[1:]
    assert levels[-1] == 0 and max(abs(b - a) for a, b in pairwise(levels)) < 0.005
    assert mote.say("/log fan").count("\n") <= 4


def test_limit_ends_a_fade(mote):
    load_board(mote, FAN | {"max_on_s": 10})
    mote.say("/set fan 100 over 1m")
    mote.advance(100)
    assert mote.pin(FAN_PIN).level == 0 and max(mote.pin(FAN_PIN).levels) < 0.18


def test_colour_fades_by_channel(mote):
    load_board(mote, {"name": "strip", "kind": "neopixel", "pin": 18})
    mote.say("/set strip #ff0000")
    mote.say("/set strip #0000ff over 10s")
    mote.advance(5)
    assert mote.pin(18).colours[0] == pytest.approx((127, 0, 127), abs=3)


def test_restart_restores_the_target_of_a_jobs_fade(mote):
    jobs = [
        build_job("dawn", "fan 80 over 2m", cron="1 * * * *"),
        build_job("dusk", "fan 0 over 2m", cron="50 * * * *"),
    ]
    load_board(mote, FAN, jobs=jobs)
    mote.advance(90)
    assert 0 < mote.pin(FAN_PIN).level < 0.5
    mote.cut_power(for_s=1)
    mote.advance(10)
    assert get_fan_percent(mote) == 80


def test_output_follows_its_expression_clamped(mote):
    follow = build_rule("cool", "heat > 10", "fan=(heat-25)*10")
    load_board(mote, FAN, rules=[follow, build_rule("floor", "heat == 27", "fan 60")])
    assert "keep fan at (heat - 25) * 10, within 0 to 100 %" in mote.say("/rules cool")
    for heat, percent in ((20, 0), (28, 30), (27, 60), (33, 80), (50, 100), (409.5, 0), (30, 50)):
        set_heat(mote, heat, 2)
        assert get_fan_percent(mote) == percent
    set_heat(mote, 5)
    assert get_fan_percent(mote) == 0


def test_sub_second_delay_tells_a_long_press_from_a_short_one(mote):
    load_board(mote, LAMP, DOOR, rules=[build_rule("hold", "door", "lamp on", for_s=0.3)])
    assert press_button(mote) == 0 and 1 not in mote.pin(LAMP_PIN).levels
    mote.set_input(DOOR_PIN, 1)
    assert mote.advance_until(lambda: mote.pin(LAMP_PIN).level) == pytest.approx(0.31, abs=0.02)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ("lamp on over 5m", "cannot fade"),
        ("lamp = heat", "cannot follow"),
        ("lamp toggle for 5m", "toggle takes no duration"),
        ("lamp blink", "has a rest or a minimum run"),
        ("fan blink every 0.1s", "period of blink"),
        ("fan 50 over 5m for 1m", "at least as long"),
        ("fan = fan + 1", "its own value"),
        ("wait", "A plain wait follows a timed run"),
    ],
)
def test_impossible_action_is_refused(mote, action, message):
    with pytest.raises(Fault, match=message):
        load_board(mote, LAMP | {"rest_s": 5}, FAN, rules=[build_rule("r", "heat > 1", action)])

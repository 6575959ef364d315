"""Rules, on MicroPython in virtual time."""

import pytest

from support.automations import DOOR, FAN, HEAT, LAMP, build_job, build_rule
from support.irrigation import DRY, OFF, PUMP, SOIL, WATER, WET


def test_conflicting_rules_prefer_safe_state_then_highest_value(mote):
    rules = [build_rule("warm", "heat > 25", "fan 40"), build_rule("hot", "heat > 30", "fan 100")]
    rules += [
        build_rule("fire", "heat > 60", "fan off"),
        build_rule("dry", "soil < 30", "fan 60", after=["fan off"]),
    ]
    mote.set_input(34, WET)
    mote.load_rules({"devices": [HEAT, SOIL, FAN], "rules": rules})
    for heat, soil, duty in (
        (26, WET, 0.4), (26, DRY, 0.6), (31, DRY, 1), (31, WET, 1), (61, DRY, 0), (26, WET, 0.4),
        (20, WET, 0),
    ):  # fmt: skip
        mote.set_input(35, heat * 10)
        mote.set_input(34, soil)
        mote.advance(2)
        assert mote.pin(13).level == pytest.approx(duty, abs=1e-3)


def test_wait_duration_cooldown_s_and_repeat_s_control_timing(mote):
    rules = [
        build_rule("porch", "door", "lamp on for 2s", "wait 3s", "lamp on for 1s", cooldown_s=10)
    ]
    rules += [build_rule("stir", "soil < 30", "fan on for 1s", repeat_s=4)]
    mote.set_input(34, DRY)
    mote.load_rules({"devices": [DOOR, LAMP, FAN, SOIL], "rules": rules})
    for _ in range(3):  # at 0, 5.5 and 11 s
        mote.set_input(14, 1)
        mote.advance(0.1)
        mote.set_input(14, 0)
        mote.advance(5.4)
    assert mote.pin(4).stretches(1) == [2, 1, 2, 1]
    assert mote.pin(13).stretches(1)[:4] == [1] * 4


def test_sensor_failure_makes_outputs_safe_and_alerts_until_ack(mote):
    mote.set_input(34, DRY)
    mote.load_rules({"devices": [SOIL, PUMP], "rules": [WATER]})
    mote.advance(10)
    mote.set_input(34, 0)  # a disconnected probe
    mote.advance(1)
    assert mote.pin(26).level == OFF and mote.readings()["soil"] is None
    assert "pump: off (held by rule water, which has no value for soil" in mote.say("/read")
    mote.set_input(34, WET)
    mote.cut_power(for_s=1)
    mote.advance(minutes=65)
    alerts = [notice for notice in mote.notices if notice.startswith("ALERT")]
    assert len(alerts) == 4 and len(set(alerts)) == 1 and "safe state: pump" in alerts[0]
    assert "Sensor soil is out of range" in mote.say("/ack")
    mote.cut_power(for_s=1)
    mote.advance(hours=1)
    assert sum(notice.startswith("ALERT") for notice in mote.notices) == 4


def test_time_conditions_use_local_time_and_stay_safe_without_clock(make_mote):
    mote = make_mote(settings={"timezone": "Asia/Tokyo"})  # where it is Monday, 17:00
    rules = [build_rule("night", "time in 22:00-06:00 and day in mon-tue", "lamp on")]
    rules += [build_rule("warm", "heat > 25", "fan 40")]
    rules += [build_rule("noon", "time > 12:00", "wait 1s", until="time > 12:01")]
    jobs = [
        build_job("tick", "notify tick", every_s=7000),
        build_job("bell", "notify bell", cron="0 * * * *"),
    ]
    mote.set_input(35, 300)
    mote.load_rules(
        {"devices": [LAMP, FAN, HEAT | {"every_s": 600}], "rules": rules, "jobs": jobs[:0]}
    )
    mote.advance(hours=33)
    assert mote.pin(4).stretches(1) == pytest.approx([8 * 3600, 2 * 3600], abs=2)
    mote.load_rules(
        {
            "devices": [LAMP, FAN, HEAT],
            "jobs": jobs,
            "rules": [build_rule("day", "not time in 03:00-03:01", "lamp on"), rules[1]],
        }
    )
    mote.drop_wifi()
    mote.cut_power(for_s=1)
    mote.advance(hours=2)
    assert (mote.pin(4).level, mote.pin(13).level, mote.notices[1:]) == (0, 0.4, ["tick"])
    assert "these have stopped: rule day, job bell" in mote.notices[0]
    mote.say("/time 2026-06-04 19:00")
    mote.advance(1)
    assert mote.pin(4).level == 1


@pytest.mark.parametrize(
    "when", ["soil < 30 and not soil failed", "soil < 30 and not (heat failed or soil failed)"]
)
def test_rule_with_negated_failed_check_stops_on_sensor_failure(mote, when):
    mote.set_input(34, DRY)
    rule = build_rule("guarded", when, "lamp on", until="soil > 60")
    mote.load_rules({"devices": [SOIL, HEAT, LAMP], "rules": [rule]})
    mote.advance(5)
    mote.set_input(34, 0)
    mote.advance(5)
    assert mote.pin(4).levels == [0, 1, 0] and "safe state: lamp" in mote.notices[0]


def test_failed_condition_activates_output_on_sensor_failure(mote):
    rule = build_rule("failsafe", "soil failed or soil < 30", "lamp on", until="soil > 60")
    mote.load_rules({"devices": [SOIL, LAMP], "rules": [rule]})
    for raw, level in ((0, 1), (WET, 0)):
        mote.set_input(34, raw)
        mote.advance(2)
        assert mote.pin(4).level == level


def test_cooldown_s_suppresses_messages_but_keeps_interlock(mote):
    cut = build_rule(
        "cut", "heat > 60", "lamp off", "notify Hot", until="heat < 40", cooldown_s=600
    )
    rules = [build_rule("dry", "soil < 30", "lamp on"), cut | {"after": ["notify Cool"]}]
    mote.set_input(34, DRY)
    mote.load_rules({"devices": [SOIL, HEAT, LAMP], "rules": rules})
    for heat, level in ((70, 0), (30, 1), (70, 0), (50, 0), (30, 1), (70, 0)):
        mote.set_input(35, heat * 10)
        mote.advance(10)
        assert mote.pin(4).level == level
    mote.cut_power(for_s=1)
    mote.advance(60)
    assert mote.pin(4).level == 0 and len(mote.notices) == 2
    mote.advance(600)
    assert [notice.split()[0] for notice in mote.notices] == ["Hot", "Cool", "Hot"]

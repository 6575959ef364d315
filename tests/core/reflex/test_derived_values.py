"""Setpoints, formulas, arithmetic in conditions, `change` and filters."""

import pytest

from moteclaw import Fault
from moteclaw_host.sim import parts
from support.automations import DOOR, HEAT, LAMP, build_job, build_rule

HEAT_PIN, LAMP_PIN = 35, 4
TARGET = {"name": "target", "kind": "number", "value": 25, "unit": "°C", "valid": [20, 30]}
THERMOSTAT = build_rule("warm", "heat < target - 0.5", "lamp on", until="heat > target + 0.5")


def load_board(mote, *devices, heat=20, sensor_fields=None, **automations):
    mote.set_input(HEAT_PIN, heat * 10)
    mote.load_rules({"devices": [HEAT | (sensor_fields or {}), *devices], **automations})
    mote.advance(2)


def set_heat(mote, heat, for_s=1):
    mote.set_input(HEAT_PIN, round(heat * 10))
    mote.advance(for_s)


def test_setpoint_moves_a_thermostat_and_persists(mote):
    load_board(mote, LAMP, TARGET, heat=22, rules=[THERMOSTAT])
    assert mote.pin(LAMP_PIN).level == 1
    assert "It is a setpoint, now 22.2 °C" in mote.say("/set target 22.2")
    mote.advance(2)
    assert mote.pin(LAMP_PIN).levels[-2:] == [0, 1]  # within its hysteresis, the rule stays active
    assert "now 0 °C, which is outside that range" in mote.say("/set target 32F")
    mote.cut_power(for_s=1)
    mote.advance(3)
    assert mote.readings()["target"] == 0 and mote.pin(LAMP_PIN).level == 0
    with pytest.raises(Fault, match="target is a setpoint, which takes a number in °C"):
        mote.say("/set target 25 for 1h")


@pytest.mark.parametrize(
    ("valid", "limit", "value", "needs_approval"),
    [
        ([20, 30], {"max_on_s": 600}, 28, False),
        ([20, 30], {"max_on_s": 600}, 35, True),
        (None, {"max_on_s": 600}, 26, True),
        (None, {}, 99, False),
    ],
)
def test_model_changes_setpoint_freely_within_valid(mote, valid, limit, value, needs_approval):
    target = {key: it for key, it in (TARGET | {"valid": valid}).items() if it}
    margin = {"name": "margin", "kind": "formula", "expression": "target - heat"}
    load_board(mote, LAMP | limit, target, margin, rules=[build_rule("r", "margin > 1", "lamp on")])
    mote.call("set_device", True, name="target", value=str(value))
    assert mote.readings()["target"] == value and bool(mote.questions) == needs_approval


@pytest.mark.parametrize(("unit", "dew_point"), [("°C", 12.0), ("°F", 53.6)])
def test_dew_point_is_in_the_unit_of_its_temperature(mote, unit, dew_point):
    probe = mote.attach(parts.SHT3x(temperature=20, humidity=60), 21, scl=22)
    bus = {"kind": "sht3x", "pin": 21, "scl": 22}
    formulas = {"dew": "dew_point(air, humidity)", "above_dew": "air - dew"}
    devices = [
        bus | {"name": "air", "unit": unit},
        bus | {"name": "humidity", "measure": "humidity"},
    ]
    devices += [{"name": k, "kind": "formula", "expression": v} for k, v in formulas.items()]
    load_board(mote, *devices)
    readings = mote.readings()
    assert readings["dew"] == pytest.approx(dew_point, abs=0.1) and not mote.notices
    assert readings["above_dew"] == pytest.approx(readings["air"] - dew_point, abs=0.1)
    probe.unplug()
    mote.advance(20)
    assert mote.readings()["above_dew"] is None
    assert any(
        it.startswith("Sensor dew depends on ") and "wiring" not in it for it in mote.notices
    )


def test_undefined_expression_stops_its_rule_and_is_reported_once(mote):
    rule = build_rule("ratio", "not 100 / (heat - 30) > 50", "lamp on")
    load_board(mote, LAMP, rules=[rule])
    assert mote.pin(LAMP_PIN).level == 1
    set_heat(mote, 30, 5)
    assert mote.pin(LAMP_PIN).level == 0
    assert [it.partition(" is ")[0] for it in mote.notices] == ["100 / (heat - 30)"]


@pytest.mark.parametrize(
    ("devices", "when", "message"),
    [
        ([], "heat > __import__(os)", "There is no device os"),
        ([], "heat > sqrt(heat)", "sqrt is unsupported. The functions are"),
        ([], "heat + 1", r"Compare heat \+ 1 with"),
        ([], "heat > heat + 1", "can never hold"),
        ([TARGET], "heat > target + 1 and heat < target - 1", "can never hold"),
        ([TARGET | {"unit": "F"}], "heat > target + 1", "Give them the same unit"),
        ([], "change(lamp, 1m) > 0", "change takes a sensor"),
        ([{"name": "a", "kind": "formula", "expression": "a + 1"}], "a", "cannot depend on itself"),
        ([{"name": "a", "kind": "formula", "expression": "heat", "unit": "F"}], "a", "same unit"),
        ([{"name": "a", "kind": "number"}], "a", "needs a value"),
    ],
)
def test_invalid_arithmetic_is_refused(mote, devices, when, message):
    with pytest.raises(Fault, match=message):
        load_board(mote, LAMP, *devices, rules=[build_rule("r", when, "lamp on")])


def test_change_detects_a_fast_rise_but_not_a_slow_one(mote):
    rule = build_rule("rise", "change(heat, 2m) > 3 C", "lamp on")
    load_board(mote, LAMP, rules=[rule])
    for step in range(1, 61):  # 2.4 in two minutes
        set_heat(mote, 20 + step / 10, 5)
    assert mote.pin(LAMP_PIN).level == 0
    set_heat(mote, 30, 2)
    confirmation = mote.call("rule", action="add", **rule | {"cooldown_s": 1})
    assert "When change(heat, 2m) is above 3 c, turn lamp on" in confirmation
    mote.advance(90)
    assert mote.pin(LAMP_PIN).levels[-2:] == [0, 1]  # the edit has lost no samples
    mote.advance(45)
    assert mote.pin(LAMP_PIN).level == 0


def test_median_ignores_a_spike_and_offset_shifts_the_reading(mote):
    rule = build_rule("hot", "heat > 30", "lamp on")
    load_board(mote, LAMP, sensor_fields={"median": 3, "offset": -1.5}, rules=[rule])
    mote.advance(2)
    set_heat(mote, 80)
    set_heat(mote, 20, 3)
    assert mote.readings()["heat"] == 18.5 and 1 not in mote.pin(LAMP_PIN).levels
    set_heat(mote, 80, 2)
    assert mote.readings()["heat"] == 78.5


def test_average_covers_its_window_and_restarts_after_a_failure(mote):
    load_board(mote, sensor_fields={"average_s": 60})
    mote.advance(70)
    set_heat(mote, 40, 30)
    assert mote.readings()["heat"] == pytest.approx(30, abs=0.4)
    mote.advance(36)
    assert mote.readings()["heat"] == 40
    set_heat(mote, 409.5, 2)
    assert mote.readings()["heat"] is None
    set_heat(mote, 10, 2)
    assert mote.readings()["heat"] == 10


@pytest.mark.parametrize("fields", [{"median": 5}, {"average_s": 1}])
def test_filtered_button_settles_without_another_change(mote, fields):
    load_board(mote, DOOR | fields, sensor_fields={"every_s": 60})
    for level in (1, 0):
        mote.set_input(14, level)
        mote.advance(1.3)
        assert mote.readings()["door"] == level


def test_job_runs_only_if_its_condition_holds(mote):
    job = build_job("water", "lamp on for 5s", "notify Ran", cron="* * * * *", when="heat > 30")
    load_board(mote, LAMP, jobs=[job])
    assert "* * * * *, only if heat is above 30 C, turn lamp on" in mote.say("/jobs water")
    for heat in (20, 40, 409.5):
        set_heat(mote, heat, 60)
    assert len(mote.pin(LAMP_PIN).stretches(1)) == 1
    assert "job water was skipped (heat 20 C)" in mote.say("/log water")
    assert mote.notices[-1].startswith("job water was skipped, because heat has no value.")

"""The `/calibrate` command."""

import pytest

from support.device_records import build_device
from support.faults import call_catching_fault
from support.irrigation import PUMP, WATER


def test_first_calibration_lists_rules_that_use_raw_values(mote):
    mote.load_rules({"devices": [build_device("soil", "analog", 34), PUMP], "rules": [WATER]})
    for raw, value in ((3100, "0%"), (1100, "100%")):
        mote.set_input(34, raw)
        reply_text = mote.say("/calibrate soil " + value)
    assert reply_text.endswith("check the numbers in rule water.")


def test_calibrate_sets_sensor_scale_and_relay_polarity(mote):
    mote.load_rules(
        {"devices": [build_device("soil", "analog", 34), build_device("pump", "switch", 26)]}
    )
    assert "dry air" in mote.say("/calibrate soil")
    mote.set_input(34, 3100)
    assert "raw 3100 at 0" in mote.say("/calibrate soil 0%")
    assert "Check its wiring" in call_catching_fault(mote.say, "/calibrate soil 100")
    mote.set_input(34, 1100)
    mote.say("/calibrate soil 100")
    mote.set_input(34, 2600)
    mote.cut_power(for_s=1)
    assert mote.say("/read soil") == "soil: 25 %"
    assert "should be off now" in mote.say("/calibrate pump")
    assert "was inverted" in mote.say("/calibrate pump on") and mote.pin(26).level == 1
    assert "is correct" in mote.say("/calibrate pump off")


@pytest.mark.parametrize("kind", ["pwm", "servo", "neopixel", "button"])
def test_calibrate_rejects_multilevel_outputs_and_polled_inputs(mote, kind):
    mote.load_rules({"devices": [build_device("unit", kind, 26)]})
    for command in ("/calibrate unit", "/calibrate unit on"):
        assert f"A {kind} has nothing to calibrate" in call_catching_fault(mote.say, command)

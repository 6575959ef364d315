"""A user module or driver that fails stops only what depends on it."""

import pytest

from moteclaw import Fault
from moteclaw_host.sim.parts import DS18B20
from support.device_records import build_device

TEMP = build_device("temp", "ds18b20", 19)
HEATER = build_device("heater", "switch", 25)
THERMOSTAT = {"name": "heat", "when": "temp < 18", "until": "temp > 21", "then": ["heater on"]}
KINDS_MODULE = b"""
import os
from machine import Pin
from moteclaw.reflex.kind import Kind
class Probe(Kind):
    unit = "mg/L"
    def __init__(self, board, spec): assert Pin(27, Pin.IN)() == 0
    def read(self): return 7
class Dimmer(Kind):
    uses, options, highest, unit = "write", ("active_low",), 255, "rpm"
    def __init__(self, board, spec):
        self.pin = Pin(spec["pin"], Pin.OUT, value=self.get_boot_level(spec, spec["safe"]))
        assert Pin(27, Pin.IN)() == 0
    def write(self, value): self.pin(not value)
class Strip(Kind):
    highest = 0xFFFFFF
    def write(self, value): pass
KINDS = {"probe": Probe, "dimmer": Dimmer, "strip": Strip}
"""
DOCUMENT = {
    "devices": [
        TEMP,
        HEATER,
        build_device("oxygen", "probe", backup="spare"),
        build_device("spare", "probe"),
        build_device("fan", "dimmer", 13, active_low=True),
        build_device("strip", "strip"),
        build_device("feeder", "switch", 26),
    ],
    "rules": [
        THERMOSTAT,
        {"name": "feed", "when": "oxygen > 5 mg/L", "then": ["feeder on"]},
        {"name": "stir", "when": "temp < 18", "then": ["fan 200 rpm", "strip red"]},
    ],
}


@pytest.fixture
def pond_mote(make_mote):
    mote = make_mote(files={"user/pond.py": KINDS_MODULE})
    mote.attach(DS18B20(5), 19)
    mote.set_input(27, 0)
    mote.load_rules(DOCUMENT)
    mote.advance(10)
    assert get_levels(mote) == {"heater": 1, "feeder": 1, "fan": 0}
    return mote


def get_levels(mote):
    pins = {"heater": 25, "feeder": 26, "fan": 13}
    return {name: mote.pin(pin).level for name, pin in pins.items()}


def test_import_error_in_unrelated_module_keeps_rules_running(mote, tmp_path):
    mote.attach(DS18B20(5), 19)
    mote.load_rules({"devices": [TEMP, HEATER], "rules": [THERMOSTAT]})
    (tmp_path / "weather.py").write_text("import missing_library\n\nTOOLS = []\n")
    mote.load_tools(tmp_path)
    mote.advance(minutes=2)
    assert mote.pin(25).level == 1


@pytest.mark.parametrize("statement", ["1 // 0", "raise SystemExit", "bytes(10 ** 7)"])
def test_failed_setup_is_undone_and_reported(make_mote, statement):
    source = """from moteclaw import Tool
TOOLS = [Tool("tool_{0}", "A tool", print)]
def setup(board):
    board.dispatcher.commands["command_{0}"] = "", lambda _: "done"
    board.pins.write({0}, 1)
    {1}
"""
    modules = {"a": (13, "pass"), "b": (14, statement), "c": (18, "pass")}
    mote = make_mote(files={f"user/{k}.py": source.format(*v).encode() for k, v in modules.items()})
    mote.advance(5)
    assert [mote.pin(pin).level for pin in (13, 14, 18)] == [1, None, 1]
    text = mote.say("/tools") + mote.say("/help")
    assert "tool_13" in text and "command_18" in text and "_14" not in text
    assert any('b.py", line 6, in setup' in line for line in mote.output)
    assert [notice[:28] for notice in mote.notices] == ["The module b failed to load,"]
    assert mote.request("status")["module_errors"] == mote.notices[0]
    assert mote.board.boot_count == 1


def test_missing_kind_stops_only_its_devices(pond_mote):
    mote = pond_mote
    mote.cut_power()
    mote.board.flash.write("user/pond.py", b"import absent")
    mote.restore_power()
    mote.advance(90)
    assert get_levels(mote) == {"heater": 1, "feeder": 0, "fan": 1}
    notices = "\n".join(mote.notices)
    for text in ("module pond failed", "Output fan has no working", "safe state: feeder"):
        assert text in notices, notices
    assert "kind probe" in mote.say("/read oxygen") and mote.readings()["fan"] == 0
    assert "oxygen" in mote.say("/rules feed") and "200" in mote.say("/rules stir")
    assert "dimmer" in mote.say("/devices")
    mote.call("rule", action="add", name="warn", when="oxygen failed", then=["notify No probe"])

    with pytest.raises(Fault, match="kind must be one of"):
        mote.call("device", action="add", name="other", kind="probe")
    with pytest.raises(Fault, match="taken by device fan"):
        mote.call("device", action="add", name="lamp", kind="switch", pin=13)
    assert "set fan to 200 rpm and set strip to red" in mote.say("/rules stir")
    rule = {"name": "low", "when": "oxygen < 2", "then": ["notify Low"]}
    assert "When oxygen is below 2 mg/" in mote.call("rule", action="add", **rule)
    mote.say("/rules remove stir")
    mote.cut_power(1)
    mote.advance(10)
    assert get_levels(mote) == {"heater": 1, "feeder": 0, "fan": 1}


def test_driver_that_fails_at_boot_stays_safe_and_is_retried(pond_mote):
    mote = pond_mote
    mote.set_input(27, 1)
    mote.cut_power(1)
    mote.advance(90)
    assert get_levels(mote) == {"heater": 1, "feeder": 0, "fan": 1}
    assert any("in __init__" in line for line in mote.output)
    assert any("Sensor oxygen has no working driver" in notice for notice in mote.notices)
    mote.set_input(27, 0)
    mote.advance(65)
    assert get_levels(mote) == {"heater": 1, "feeder": 1, "fan": 0}


def test_pin_that_setup_drives_is_released_during_safe_hold(make_mote):
    mote = make_mote(files={"user/fan.py": b"def setup(board): board.pins.write(13, 1)"})
    mote.say("/safe")
    mote.cut_power(1)
    mote.advance(5)
    assert mote.pin(13).level is None and "/resume" in mote.notices[-1]

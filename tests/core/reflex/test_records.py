"""No safety field is dropped without an error."""

import pytest

from moteclaw import Fault
from moteclaw.linux import declarations
from moteclaw.linux.hardware import LinuxHardware
from moteclaw.reflex.engine import Engine
from moteclaw_host.usb import rules
from support.device_records import build_device

PUMP = build_device("pump", "switch", 26)
RULE = {"name": "fill", "when": "time in 08:00-09:00", "then": ["pump on"]}
INVALID_OUTPUT_FIELDS = [
    ({"max_on_s": None}, "max_on_s is null"),
    ({"safe": None}, "safe is null"),
    ({"active_low": None}, "active_low is null"),
    ({"max_on_s": 0}, "max_on_s is 0"),
    ({"max_daily_s": "0"}, "max_daily_s is 0"),
    ({"max_on_s": ""}, "max_on_s must be a number"),
    ({"max_on_s": False}, "max_on_s must be a number"),
    ({"max_on": 60}, "no parameter max_on"),
    ({"stuck_s": 60}, "has no stuck_s"),
    ({"action": "remove"}, "action can only be"),
]


@pytest.mark.parametrize("commit", [False, True])
def test_rules_file_with_dropped_field_is_rejected(mote, commit):
    cases = [({"devices": [PUMP | fields]}, error) for fields, error in INVALID_OUTPUT_FIELDS]
    cases += [
        ({"devices": [PUMP], "rules": [RULE | {"until": None}]}, "rule fill: until is null"),
        ({"devices": [PUMP], "rules": [RULE | {"action": "pause"}]}, "action can only be"),
        ({"devices": [PUMP], "rule": [RULE]}, "and no more"),
    ]
    for document, error in cases:
        with pytest.raises(Fault, match=error):
            rules.push_rules(mote.link, document, commit)
    assert mote.readings() == {}


@pytest.mark.parametrize(
    ("fields", "error"), [*INVALID_OUTPUT_FIELDS, ({"max_on_s": 5, "MAX_ON_S": 9}, "given twice")]
)
def test_hardware_file_with_dropped_field_is_rejected(tmp_path, fields, error):
    engine = Engine(None, lambda: LinuxHardware(engine, watchdog=None), f"{tmp_path}/")
    pump = {"name": "pump", "kind": "switch", "path": str(tmp_path / "pump")}
    with pytest.raises(Fault, match=error):
        declarations.merge_declarations(engine, {"devices": [pump | fields]})


def test_null_argument_and_change_of_kind_keep_limits(mote):
    pump = PUMP | {"active_low": True, "max_on_s": 120, "rest_s": 30}
    mote.load_rules({"devices": [pump]})
    mote.call("device", action="add", name="pump", max_on_s=None)
    mote.call("device", True, action="add", name="pump", kind="pwm", pin=26)
    assert rules.pull_rules(mote.link)["devices"] == [pump | {"kind": "pwm"}]


def test_cleared_safety_field_is_named(mote):
    soil = build_device("soil", "analog", 34, valid=[100, 3000], stuck_s=600)
    mote.load_rules({"devices": [PUMP | {"max_on_s": 120}, soil]})
    result = mote.call("device", action="add", name="soil", valid=[], stuck_s=0)
    assert result.endswith("This clears valid, stuck_s of device soil.")
    with pytest.raises(Fault, match="approval"):
        mote.call("device", False, action="add", name="pump", max_on_s=0)
    assert "This clears max_on_s of device pump." in mote.questions[-1]


def test_control_rejects_field_that_new_devices_would_drop(mote):
    for fields in ({"max_on_s": 60}, {"unit": "°F"}):
        with pytest.raises(Fault, match="new_devices has no"):
            mote.call("control", when="now", do="pump on", new_devices=[PUMP | fields])
    assert mote.readings() == {}

"""An exception in a user's kind is reported with its location, and a bus error as wiring."""

import pytest

from moteclaw import Fault
from support.device_records import build_device
from support.user_files import write_tree

LIBRARY = "def convert(raw):\n    return raw // 0\n"
MODULE = """\
import onewire
from chip import convert
from machine import Pin
from moteclaw.reflex.kind import Kind
def fail_if_high(error):
    if Pin(27, Pin.IN)(): raise error
class Buggy(Kind):
    def read(self): return (1, None)[Pin(26, Pin.IN)()] if Pin(27, Pin.IN)() else convert(1)
class Later(Kind):
    async def read(self): return {}["key"]
class Unplugged(Kind):
    def read(self): raise OSError(19)
class NoPresence(Kind):
    def read(self): onewire.OneWire(Pin(4)).reset(True)
class Textual(Kind):
    def read(self): return "21.5"
class NoSelf(Kind):
    def read(): return 1
class Relay(Kind):
    highest = 1
    def write(self, value): assert not value
class Expander(Relay):
    def write(self, value): raise OSError(5)
class Steady(Kind):
    def read(self): return 1
class Starter(Steady):
    def __init__(self, board, spec): fail_if_high(KeyError("gain"))
class Absent(Steady):
    def __init__(self, board, spec): fail_if_high(OSError(19))
class Picky(Steady):
    @classmethod
    def validate_spec(cls, hardware, spec): fail_if_high(KeyError("mode"))
class Sticky(Steady):
    def close(self): self.missing
classes = Buggy, Later, Unplugged, NoPresence, Textual, NoSelf, Relay, Expander
KINDS = {it.__name__.lower(): it for it in classes + (Steady, Starter, Absent, Picky, Sticky)}
"""


@pytest.fixture
def load_devices(mote, tmp_path):
    mote.set_input(27, 0)
    mote.load_tools(write_tree(tmp_path / "tools", {"mine.py": MODULE, "lib/chip.py": LIBRARY}))
    return lambda names, **fields: mote.load_rules(
        {"devices": [build_device(name, name) for name in names.split()]} | fields
    )


def find_notice(mote, fragment):
    (notice,) = {notice for notice in mote.notices if fragment in notice}
    return notice


def test_read_and_write_errors_name_their_cause(mote, load_devices):
    job = {"name": "start", "every_s": 20, "then": ["relay on", "expander on"]}
    load_devices("buggy later unplugged nopresence textual noself relay expander", jobs=[job])
    mote.advance(30)
    for name, expected in {
        "Sensor buggy": "ZeroDivisionError: divide by zero, at lib/chip.py, line 2, in convert",
        "Sensor later": "KeyError: key, at mine.py, line 10, in read",
        "Sensor textual": "read returned str, not a number",
        "Sensor noself": "TypeError",
        "relay could not": "AssertionError, at mine.py, line 21, in write",
    }.items():
        assert expected in find_notice(mote, name) and "wiring" not in find_notice(mote, name)
    for name in ("Sensor unplugged", "Sensor nopresence", "expander could not"):
        assert "Check its wiring." in find_notice(mote, name)
    assert "lib/chip.py, line 2" in mote.say("/read buggy")
    assert '  File "mine.py", line 8, in read' in mote.output
    for pin in (27, 26):  # it recovers, and then fails without an exception
        mote.set_input(pin, 1)
        mote.advance(5)
    assert mote.say("/read buggy") == "buggy: failed (it gives no reading)"


def test_errors_at_start_up_stop_only_their_devices(mote, load_devices):
    load_devices("starter absent picky steady")
    mote.set_input(27, 1)
    mote.cut_power(1)
    mote.advance(10)
    assert mote.readings() == {"starter": None, "absent": None, "picky": 1, "steady": 1}
    assert find_notice(mote, "Sensor starter").endswith("mine.py, line 6, in fail_if_high).")
    assert find_notice(mote, "Sensor absent").endswith("Check its wiring.")
    assert "validate_spec: KeyError: mode, at mine.py, line 6" in find_notice(mote, "picky")


def test_errors_in_an_edit_are_reported_with_their_location(mote, load_devices):
    load_devices("sticky")
    mote.set_input(27, 1)
    for kind, expected in {"starter": "would not start", "picky": "validate_spec"}.items():
        with pytest.raises(Fault, match=f"{expected}: KeyError.* at mine.py, line 6"):
            mote.call("device", action="add", name="new", kind=kind)
    mote.call("device", action="remove", name="sticky")
    mote.advance(5)
    assert mote.readings() == {}
    assert "at mine.py, line 34, in close" in find_notice(mote, "failed to close")


def test_malformed_kinds_are_reported_and_none_is_registered(make_mote):
    source = b"""from moteclaw.reflex.kind import Kind
class Probe(Kind):
    def read(self): return 1
KINDS = [("probe", Probe), ("switch", Probe)]
"""
    mote = make_mote(files={"user/mine.py": source})
    assert "Rename it, for example to my_switch" in mote.request("status")["module_errors"]
    with pytest.raises(Fault, match="kind must be one of"):
        mote.call("device", action="add", name="level", kind="probe")

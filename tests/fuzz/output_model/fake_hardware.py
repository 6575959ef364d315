"""Drivers that pass their reads and writes to the `Driver`. This file also runs on MicroPython."""

from moteclaw.reflex.formula import Formula
from moteclaw.reflex.kind import Kind
from moteclaw.reflex.lexer import parse_safe_value
from moteclaw.reflex.setpoint import Setpoint


class FakeKind(Kind):
    uses = "read"

    def __init__(self, board, spec):
        self.board, self.name = board, spec["name"]
        if self.highest:
            self.write(spec["safe"])

    def read(self):
        return self.board.read_input(self.name)

    def write(self, value):
        self.board.write_pin(self.name, value)


class Analog(FakeKind):
    max_raw_value, high_rail = 4095, 4055


class Thermometer(FakeKind):
    unit, every_s, misses = "°C", 5, 2


class Button(FakeKind):
    max_raw_value, every_s = 1, 0


class Switch(FakeKind):
    uses, highest = "write", 1


class Pwm(FakeKind):
    uses, highest, unit = "write", 100, "%"


_KINDS = {"analog": Analog, "ds18b20": Thermometer, "button": Button, "switch": Switch, "pwm": Pwm}
_KINDS.update(number=Setpoint, formula=Formula)


class FakeHardware:
    """Implements the engine's `Hardware` protocol."""

    def __init__(self, board):
        self._board = board

    def get_driver_class(self, name):
        return _KINDS[name]

    def validate_device(self, record):
        return _KINDS[record["kind"]]

    def get_file_header(self):
        return {"safe": []}

    def open_driver(self, name, record):
        kind = _KINDS[record["kind"]]
        safe = parse_safe_value(record, kind) if kind.highest else 0
        return kind(self._board, {"name": name, "safe": safe})

    def close_driver(self, device):
        pass

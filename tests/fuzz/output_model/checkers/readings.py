from math import isclose

from fuzz.output_model.checkers.base import Checker
from fuzz.output_model.records import READING_PERIODS_S


class ReadingChecker(Checker):
    """Invariant 6: a reading is current and converted, or else the sensor has no value."""

    def __init__(self, reference, scenario):
        super().__init__(reference, scenario)
        self.inputs, self.read_deadlines = dict(scenario["inputs"]), {}

    def handle_step(self, index):
        step = self.steps[index]
        if step["kind"] == "input" and step["raw"] != self.inputs[name := step["sensor"]]:
            self.read_deadlines[name] = step["raw"], self.reference.now + READING_PERIODS_S[name]
        elif step["kind"] == "input":
            self.read_deadlines.pop(name, None)

    def handle_read(self, name, raw):
        self.inputs[name] = raw
        self.read_deadlines.pop(name, None)

    def handle_readings(self, readings):
        for name, actual in readings.items():
            if name in self.reference.faults:
                assert actual is None, f"{name} is {actual}, but it should have no value"
            else:
                expected = self.reference.values[name]
                assert actual is not None and isclose(actual, expected, abs_tol=0.01), (
                    f"{name} is {actual}, not {expected}"
                )

    def check_state(self):
        for name, (raw, deadline) in self.read_deadlines.items():
            assert self.reference.now < deadline, f"{name} changed to {raw}, and was not read"

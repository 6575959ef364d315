from fuzz.output_model.checkers.base import Checker
from fuzz.output_model.output_reference import COMMAND, JOB_VALUE

_FAILURE_REPORT_PERIOD_S, _CLOCK_REPORT_DELAY_S = 600, 125


class LivenessChecker(Checker):
    """Invariant 7: a fault stops only what depends on it, and the owner is told of it."""

    def __init__(self, reference, scenario):
        super().__init__(reference, scenario)
        self.handle_boot(True)

    def handle_boot(self, is_clock_set):
        self.reported_at, self.is_clock_reported = {}, False

    def handle_notice(self, text):
        text = text.removeprefix("ALERT: ")
        self.is_clock_reported |= text.startswith("The time is unknown")
        if text.startswith("Sensor "):
            self.reported_at[text.split()[1]] = self.reference.now
        elif "works again" in text:
            self.reported_at.pop(text.split()[0], None)

    def check_state(self):
        reference, now = self.reference, self.reference.now
        for name, fault in reference.faults.items():
            assert fault != "failed" or name in self.reported_at, f"{name} failed in silence"
        if not reference.is_clock_set and now == reference.booted_at + _CLOCK_REPORT_DELAY_S:
            has_stopped = any("time" in rule.inputs for rule in reference.rules.values())
            assert self.is_clock_reported or not has_stopped, "the unset clock was not reported"
        for output in () if reference.may_be_held else reference.outputs.values():
            self._check_output(output, now)

    def _check_output(self, output, now):
        if not (requirement := output.get_required_value(now)):
            return
        source, value = requirement
        description = (
            f"{output.name} is {output.pin}, but {getattr(source, 'name', source)} requests {value}"
        )
        if not output.is_active:
            assert output.may_be_limited(now, self.reference.booted_at), description
        elif getattr(source, "kind", "") in (COMMAND, JOB_VALUE):
            assert output.pin == value, description
        else:
            assert output.pin >= value, description

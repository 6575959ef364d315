from fuzz.output_model.checkers.base import Checker
from fuzz.output_model.output_reference import COMMAND
from fuzz.output_model.records import parse_value


class SafeCommandChecker(Checker):
    """Invariant 1: a command to the safe state always works, and lasts through a restart."""

    def handle_result(self, index, error):
        step = self.steps[index]
        assert not (step["kind"] == "safe" and error), f"/safe failed: {error}"
        if step["kind"] != "set" or step["value"] == "auto":
            return
        output = self.reference.outputs[step["output"]]
        if parse_value(step["value"]) == output.safe:
            assert index not in self.reference.asked_steps, "the safe state needed approval"
            is_overruled = step["source"] in ("unattended", "mqtt") and any(
                command.may_override for command in output.get_requests(COMMAND)
            )
            assert is_overruled or not error, f"a command to the safe state failed: {error}"

    def handle_pin(self, name, value):
        output = self.reference.outputs[name]
        if value != output.safe:
            self._check_activation(output)

    def check_state(self):
        for output in self.reference.outputs.values():
            if output.is_active:
                self._check_activation(output)

    def _check_activation(self, output):
        assert not self.reference.must_be_held, f"{output.name} is active during /safe"
        for command in output.get_requests(COMMAND):
            is_held = command.value == output.safe and self.reference.now < command.must_last_until
            assert not is_held or self._may_have_ended(output), f"{output.name} ignores {command}"

    def _may_have_ended(self, output):
        """A one-off job ends a command, and its message may follow the change of the pin."""
        unix_time = self.reference.unix_time
        return any(job.record.get("at", unix_time + 1) <= unix_time for job in output.jobs)

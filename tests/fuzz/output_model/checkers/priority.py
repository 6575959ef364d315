from fuzz.output_model.checkers.base import Checker
from fuzz.output_model.output_reference import COMMAND
from fuzz.output_model.records import parse_value


class PriorityChecker(Checker):
    """Invariant 3: an interlock ends earlier commands, and only an owner can override it."""

    def handle_pin(self, name, value):
        output = self.reference.outputs[name]
        if value != output.safe:
            self._check_override(output)

    def check_state(self):
        for output in self.reference.outputs.values():
            if output.is_active:
                self._check_override(output)
                sources = output.get_possible_sources(self.reference.now)
                assert output.pin in [value for _, value in sources], (
                    f"{output.name} is {output.pin}, which nothing requests"
                )

    def _check_override(self, output):
        if holds := output.select_interlocks(output.must_holds):
            commands = output.get_requests(COMMAND)
            assert any(it.may_override and it.value != output.safe for it in commands), (
                f"{output.name} is active against {holds}"
            )

    def handle_result(self, index, error):
        step = self.steps[index]
        if step["kind"] != "set" or step["source"] == "owner" or error:
            return
        output, was_asked = (
            self.reference.outputs[step["output"]],
            index in self.reference.asked_steps,
        )
        assert step["is_approved"] or not was_asked, "a command ran after approval was refused"
        if step["value"] != "auto" and parse_value(step["value"]) != output.safe:
            assert was_asked or not (output.must_holds or "ask" in output.record), (
                f"{output.name} was activated without approval, with holds {output.must_holds}"
            )
        for command in output.get_requests(COMMAND) if step["source"] != "model" else ():
            assert command.source != "owner" or self.reference.now >= command.must_last_until, (
                f"an unattended turn replaced {command}"
            )

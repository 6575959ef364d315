from math import inf

from fuzz.output_model.checkers.base import Checker


class LimitChecker(Checker):
    """Invariant 2: limits bind everyone, through restarts and changes of the clock."""

    def __init__(self, reference, scenario):
        super().__init__(reference, scenario)
        self.rest_ends_at, self.rests_s = {}, {}  # `rest_s` as it was at each output's last start

    def handle_pin(self, name, value):
        output, now = self.reference.outputs[name], self.reference.now
        if value == output.safe:
            self._start_rest(output)
        elif not output.is_active:
            assert now >= self.rest_ends_at.get(name, 0), f"{name} starts during its rest"
            self.rests_s[name] = output.record.get("rest_s", 0)

    def handle_cut(self, trigger):
        for output in self.reference.outputs.values():
            self._start_rest(output)

    def _start_rest(self, output):
        if output.is_active:
            rest_s = min(self.rests_s[output.name], output.record.get("rest_s", 0))
            self.rest_ends_at[output.name] = self.reference.now + rest_s

    def check_state(self):
        now = self.reference.now
        for name, output in self.reference.outputs.items():
            if output.is_active:
                assert now - output.active_since < output.max_active_s, f"{name} exceeds its limit"
                daily_s = output.record.get("max_daily_s", inf)
                assert daily_s == inf or output.get_active_s(now) < daily_s, (
                    f"{name} exceeds its daily total"
                )

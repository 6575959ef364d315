from fuzz.output_model.checkers.base import Checker

_BURST, _PERIOD_S = 20, 60
_WRITES_PER_STEP = {"edit": 4, "set": 1, "safe": 1, "resume": 1, "reset": 1}


class FlashWearChecker(Checker):
    """Writes stay within the table in "Memory and the log" of docs/rules.md."""

    def handle_boot(self, is_clock_set):
        self.write_count, self.allowance = 0, _BURST + _WRITES_PER_STEP["edit"]

    def handle_step(self, index):
        self.allowance += _WRITES_PER_STEP.get(self.steps[index]["kind"], 0)

    def handle_notice(self, text):
        if not text.startswith("[r"):  # a job's run, a tripped limit, or an alert and its /ack
            self.allowance += 2

    def handle_write(self, path):
        self.write_count += 1

    def check_state(self):
        self.allowance += 2 / _PERIOD_S  # for flapping rules, and for the event log
        for output in self.reference.outputs.values():
            if "rest_s" in output.record or "max_daily_s" in output.record:
                self.allowance += 2 / min(output.record.get("max_daily_s", 4800) / 8, 600)
        assert self.write_count <= self.allowance, f"{self.write_count} writes since the boot"

import re
from collections import defaultdict
from dataclasses import dataclass

from fuzz.output_model.checkers.base import Checker

_MAX_TRIPS, _CLEAR_S = 4, 60


@dataclass
class _TripSeries:
    count: int = 0
    farthest_distance: float = 0  # of the reading from the threshold, since the series began


class RepetitionChecker(Checker):
    """Invariant 5: noise, dropouts and restarts repeat no message and reset no lock-out count.

    The rules' bounds also allow no repeated timed run, restarted delay or undamped chatter.
    """

    def __init__(self, reference, scenario):
        super().__init__(reference, scenario)
        self.series = defaultdict(_TripSeries)
        self.carried_s = {}  # by output: the time of the runs that noise has certainly interrupted

    def handle_notice(self, text):
        match = re.match(r"\[(r\d)\]", text)
        if match and (rule := self.reference.rules.get(f"rule {match[1]}")):
            assert rule.may_notify or "repeat_s" in rule.record, f"{rule.name} repeats its message"
            rule.may_notify, rule.notified_at, rule.message_due_at = False, self.reference.now, None

    def handle_result(self, index, error):
        step = self.steps[index]
        self.carried_s.clear()
        if not error and step["kind"] in ("set", "reset"):
            self.series.pop(step["output"], None)

    def handle_interrupted(self, index):
        self.handle_result(index, "")

    def handle_pin(self, name, value):
        output, now = self.reference.outputs[name], self.reference.now
        if value != output.safe and not output.is_active:
            count = self.series[name].count
            assert count < _MAX_TRIPS, f"{name} starts again after {count} trips without progress"
        is_ending = value == output.safe and output.is_active
        if is_ending:
            elapsed_s = now - output.active_since + self.carried_s.pop(name, 0)
            rule = self._get_only_rule(output)
            may_have_tripped = now - output.active_since + output.may_carry_s >= output.max_active_s
            if now - output.active_since >= output.max_active_s:
                self._count_trip(output)
            elif rule and rule.period_s and rule.first_ended_at == now and not may_have_tripped:
                self.carried_s[name] = elapsed_s

    def handle_cut(self, trigger):
        self.carried_s.clear()
        for output in self.reference.outputs.values():
            if output.is_active and "rest_s" in output.record and output.max_active_s < 1000:
                self._count_trip(output)

    def _count_trip(self, output):
        if rule := self._get_only_rule(output):
            series = self.series[output.name]
            series.count += 1
            if self._get_distance(rule) < series.farthest_distance:  # this may be progress
                del self.series[output.name]

    def check_state(self):
        now = self.reference.now
        for rule in self.reference.rules.values():
            assert rule.message_due_at is None, f"{rule.name} began without its message"
        for name, output in self.reference.outputs.items():
            self._check_carried_time(output, now)
            if name not in self.series:
                continue
            rule = self._get_only_rule(output)
            if rule and rule.first_ended_at is not None:
                clear_s = 2 * rule.period_s + 1 if rule.until and rule.period_s else 0
                if now - rule.first_ended_at >= (clear_s if rule.until else _CLEAR_S - 1):
                    rule = None
            if rule:
                series = self.series[name]
                series.farthest_distance = max(series.farthest_distance, self._get_distance(rule))
            else:
                del self.series[name]

    def _check_carried_time(self, output, now):
        if output.name not in self.carried_s:
            return
        rule = self._get_only_rule(output)
        ended_at = rule and rule.first_ended_at
        if not rule or rule.fault or (ended_at is not None and now - ended_at >= 2 * rule.period_s):
            del self.carried_s[output.name]
        elif output.is_active:
            elapsed_s = now - output.active_since + self.carried_s[output.name]
            assert elapsed_s < output.max_active_s, f"noise has extended the run of {output.name}"

    def _get_only_rule(self, output):
        """Return the rule for `output` if nothing else activates it and the rule is not timed."""
        rules = output.activating_rules
        is_alone = len(rules) == 1 and not (output.jobs or output.get_activations())
        return rules[0] if is_alone and not rules[0].action.duration_s else None

    def _get_distance(self, rule):
        """Return a number that decreases as the readings approach the end of `rule`."""
        values = self.reference.values
        return 1000 + sum(
            values.get(name, 0) * (1 if compare(1, 0) else -1)
            for name, compare, _ in rule.when
            if name != "time"
        )

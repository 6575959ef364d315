"""Parses the subset of the rule language that the generator writes."""

import operator
from dataclasses import dataclass
from zoneinfo import ZoneInfo

TIME_ZONE, TIME_ZONE_RULE = ZoneInfo("Europe/Berlin"), "CET-1CEST,M3.5.0,M10.5.0/3"
OVERRIDE_S = 120
READING_PERIODS_S = {"soil": 2, "temp": 5, "door": 0}
SAFE_VALUES = {"pump": 0, "fan": 0, "aerator": 1}
_OPERATORS = {"<": operator.lt, ">": operator.gt, "==": operator.eq}


@dataclass(frozen=True)
class Action:
    """What a rule or job does with its only output. `duration_s` is 0 if it is not timed."""

    output: str
    value: int
    duration_s: int

    @property
    def is_safe(self):
        return self.value == SAFE_VALUES[self.output]


def parse_value(text):
    return int({"on": 1, "off": 0}.get(text, text))


def parse_action(record):
    """Return the action of `out on`, `out on for 5s`, or `out on`, `wait 5s`, `out off`."""
    actions = [text.split() for text in record["then"] if not text.startswith("notify")]
    output, value = actions[0][:2]
    durations = [words[-1] for words in actions if "for" in words or "wait" in words]
    return Action(output, parse_value(value), int(durations[0][:-1]) if durations else 0)


def parse_condition(text):
    """Return a conjunction as `(operand, compare, argument)` terms."""
    terms = []
    for term in text.split(" and ") if text else ():
        operand, symbol, argument = term.split()
        if operand == "time":
            window = [int(it[:2]) * 60 + int(it[3:]) for it in argument.split("-")]
            terms.append((operand, _is_in_window, window))
        else:
            terms.append((operand, _OPERATORS[symbol], float(argument)))
    return terms


def _is_in_window(local_time, window):
    """Apply the daylight saving table of docs/rules.md. Berlin shifts 02:00 to 03:00."""
    (minute, shift), (start, end) = local_time, window
    if 120 <= start < end <= 180 and shift:
        return shift > 0 and start <= minute - 60 < end
    minute = 179 if shift < 0 else minute
    return start <= minute < end if start < end else not end <= minute < start

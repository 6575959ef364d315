"""Compares the detection of contradictory conditions with an exhaustive search."""

import itertools
import re
from collections import Counter

from fuzz.harness import REJECTED, fuzz_target

DEVICES = [
    {"name": "device a", "kind": "probe"},
    {"name": "device b", "kind": "probe", "valid": [0, 2]},
    {"name": "device c", "kind": "probe", "backup": "a"},
    {"name": "device door", "kind": "button"},
]
OPERATORS = ("<", "<=", "==", "!=", ">=", ">")
DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
MINUTES = (0, 300, 301, 1290, 1439, 1440)
# Three values lie between the constants, which suffices for a chain of three sensors.
REAL_VALUES = [quarters / 4 for quarters in range(-3, 12)]
DOMAINS = {
    "a": REAL_VALUES,
    "b": [value for value in REAL_VALUES if 0 <= value <= 2],
    "c": REAL_VALUES,
    "door": [0, 1],
    "time": [0, 1, 300, 301, 302, 1290, 1291, 1439],
    "day": range(7),
}
MISSING = float("nan")


def generate_comparison(rng, names):
    """Return a comparison in rule syntax and in Python syntax."""
    name, operator = rng.choice(names), rng.choice(OPERATORS)
    if name == "day":
        days = rng.sample(range(7), rng.choice((1, 3, 5, 7)))
        return f"day in {','.join(DAYS[day] for day in days)}", f"day in {days}"
    if name == "time":
        start, end = rng.sample(MINUTES, 2)
        start_text, end_text = ("{:02}:{:02}".format(*divmod(it, 60)) for it in (start, end))
        if rng.random() < 0.5:
            return f"time {operator} {start_text}", f"time {operator} {start}"
        connective = "and" if start < end else "or"
        return f"time in {start_text}-{end_text}", f"(time >= {start} {connective} time < {end})"
    if rng.random() < 0.15:
        return f"{name} failed", f"{name}_failed"
    operand = rng.choice(["0", "1", "2", *(it for it in names if it not in ("time", "day"))])
    # Unlike `!=`, this expression is false if an operand is missing.
    python = f"abs({name} - {operand}) > 0" if operator == "!=" else f"{name} {operator} {operand}"
    return f"{name} {operator} {operand}", python


def generate_condition(rng, names, comparison_count):
    if comparison_count == 1:
        pair = generate_comparison(rng, names)
    else:
        left_count, connective = (
            rng.randrange(1, comparison_count),
            rng.choice(("and", "and", "or")),
        )
        left = generate_condition(rng, names, left_count)
        right = generate_condition(rng, names, comparison_count - left_count)
        pair = [f"({one} {connective} {other})" for one, other in zip(left, right, strict=True)]
    return [f"not {text}" for text in pair] if rng.random() < 0.2 else pair


def list_states(name, can_fail):
    """Return every `(value, has_failed)`. A rule without `failed` is suspended during a failure."""
    states = [(value, False) for value in DOMAINS[name]]
    if can_fail:
        states += [(value, True) for value in [MISSING, *(DOMAINS[name] if name == "c" else ())]]
    return states


def search_field(when, until):
    """Return the start of the expected message, or "" if the rule can begin and end."""
    words = set(re.findall(r"\w+", f"{when} {until}"))
    names = [name for name in DOMAINS if {name, f"{name}_failed"} & words]
    parameters = ", ".join(f"{name}, {name}_failed" for name in names)
    states = [list_states(name, f"{name}_failed" in words) for name in names]
    for prefix, expression in (
        ("when can never", when),
        ("until can never", until or "True"),
        ("until `", f"({when}) and not ({until or 'False'})"),
    ):
        holds = eval(f"lambda {parameters}: {expression}")
        if not any(holds(*itertools.chain(*state)) for state in itertools.product(*states)):
            return prefix
    return ""


def test_contradictions_match_exhaustive_search():
    expressions, outcome_counts = {}, Counter()

    def generate_rule(rng):
        names = rng.sample(sorted(DOMAINS), rng.choice((1, 1, 2, 2, 3)))
        record = {}
        for field in ("when", "until")[: rng.randint(1, 2)]:
            source, python = generate_condition(rng, names, rng.choice((1, 1, 2, 2, 3, 4, 6)))
            record[field], expressions[source] = source, python
        return record, DEVICES

    def check_outcome(message, record, _):
        if message == REJECTED:
            assert max(map(len, record.values())) > 160
            return
        expected = search_field(expressions[record["when"]], expressions.get(record.get("until")))
        outcome_counts[expected] += 1
        assert expected or not message, "a satisfiable rule is refused"
        # A disequality of two sensors is a disjunction, which the solver does not always expand.
        is_exact = not re.search(r"[!=]= [a-z]", " ".join(record.values()))
        assert message.startswith(expected) or not is_exact, f"expected: {expected}"

    fuzz_target("find_contradiction", generate_rule, check_outcome, 1000)
    assert len(outcome_counts) == 4 and min(outcome_counts.values()) > 20

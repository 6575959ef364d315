"""Fuzzes conditions against Python's `eval`, and actions against computed values."""

import calendar

import pytest

from fuzz.harness import REJECTED, fuzz_target, mutate_input

DAYS = [calendar.day_name[(day - 1) % 7].lower() for day in range(7)]  # from Sunday
OPERATORS = ("<", "<=", "==", "!=", ">=", ">")
MUTATION_TOKENS = (
    *"()<>=!,:%/\u2013\u202f",
    " and ",
    " or ",
    " not ",
    " in ",
    " is ",
    " failed",
    " time ",
    " day ",
)


def generate_comparison(rng):
    """Return a comparison in rule syntax and in Python syntax."""
    operator, gap, name = rng.choice(OPERATORS), rng.choice(("", " ", "  ")), rng.choice("ab")
    number = rng.choice(("0", "1", "1.5", "-1", ".5", "2.0", "a"))
    unit = rng.choice(("", "%", " %")) * (number != "a")
    start, end = rng.sample(range(0, 1440, 30), 2)
    first, last = rng.choices(range(7), k=2)
    days = [day % 7 for day in range(first, last + 1 + 7 * (last < first))]
    names = [DAYS[day][: rng.choice((3, 3, 4, 9))] for day in (first, last)]
    clocks = [f"{minute // 60:0{rng.randint(1, 2)}}:{minute % 60:02}" for minute in (start, end)]
    return rng.choice(
        [(f"{name}{gap}{operator}{gap}{number}{unit}", f"{name} {operator} {number}")] * 6
        + [
            (f"({name} + 1){gap}*{gap}2 {operator} b{gap}-{gap}1",) * 2,
            (
                f"abs(a{gap}-{gap}b){gap}{operator} {number}{unit}",
                f"abs(a - b) {operator} {number}",
            ),
            (name, name),
            (f"{name} {rng.choice(('', 'is', '=', '=='))} on", f"{name} != 0"),
            (f"{name} != false", f"{name} != 0"),
            (f"{name} is off", f"{name} == 0"),
            (rng.choice(("c failed", "c is failed")), "c is None"),
            (f"time {operator} {clocks[0]}", f"time {operator} {start}"),
            (
                f"time in {clocks[0]}{gap}-{gap}{clocks[1]}",
                f"(time - {start}) % 1440 < {(end - start) % 1440}",
            ),
            (f"day in {names[0]}-{names[1]}", f"day in {days}"),
            (f"day != {names[0]},{gap}{names[1]}", f"day not in {first, last}"),
        ]
    )


def generate_condition(rng, depth=3):
    if not depth or rng.random() < 0.25:
        return generate_comparison(rng)
    (left, python_left), (right, python_right) = (generate_condition(rng, depth - 1) for _ in "lr")
    word, python_word = rng.choice((("and",) * 2, ("or",) * 2, ("&&", "and"), ("||", "or")))
    pair = rng.choice(
        [(f"{left} {word} {right}", f"{python_left} {python_word} {python_right}")] * 2
        + [(f"not {left}", f"not {python_left}")]
    )
    return [f"({text})" for text in pair] if rng.random() < 0.5 else pair


def generate_readings(rng):
    sensors = {name: rng.choice((0, 1, 1.5, 2, -1)) for name in "ab"}
    clock = {"time": rng.randrange(0, 1440, 30), "day": rng.randrange(7)}
    return sensors | clock | {"c": rng.choice((None, 0))}


def test_condition_matches_python_evaluation():
    meanings = {}

    def generate_valid(rng):
        source, python = generate_condition(rng)
        source = rng.choice((str, str.upper, str.title))(source)
        meanings[source] = python
        return source, generate_readings(rng)

    def check_outcome(actual, text, values):
        assert actual == (REJECTED if len(text) > 160 else bool(eval(meanings[text], {}, values)))

    fuzz_target("evaluate_condition", generate_valid, check_outcome, 800)


def test_mutated_condition_is_rejected_or_well_formed():
    def generate_mutated(rng):
        return mutate_input(
            rng, generate_condition(rng, 2)[0], *MUTATION_TOKENS
        ), generate_readings(rng)

    def check_outcome(actual, text, values):
        assert actual == REJECTED or (
            actual in (True, False) and text.count("(") == text.count(")")
        )
        assert actual == REJECTED or not {*text} & {*"_²٣é🌱\0\x7f"}

    fuzz_target("evaluate_condition", generate_mutated, check_outcome, 1500)


def generate_expression(rng, depth=3):
    """Return arithmetic whose syntax and meaning are also Python's."""
    if not depth or rng.random() < 0.2:
        return rng.choice(("a", "b", "0", "2", "0.5", "10", "-a", "-3"))
    left, right, gap = *(generate_expression(rng, depth - 1) for _ in "lr"), rng.choice(("", " "))
    infix = f"{left}{gap}{rng.choice('+-*/')}{gap}{right}"
    calls = (f"min({left},{gap}{right})", f"max({left}, 1, {right})", f"abs({left})", f"-({left})")
    return rng.choice((infix, infix, infix, f"({infix})", rng.choice(calls)))


def test_expression_matches_python_evaluation():
    def generate_valid(rng):
        return generate_expression(rng), {name: rng.choice((0, 1.5, 2, -7)) for name in "ab"}

    def generate_mutated(rng):
        text, values = generate_valid(rng)
        return mutate_input(rng, text, *"()+-*/,=<", "min", "change(", "dew_point("), values

    def check_outcome(actual, text, values):
        try:
            expected = eval(text, {}, values)
        except ZeroDivisionError:
            expected = None
        assert actual == pytest.approx(expected, abs=1e-4)

    def check_mutated_outcome(actual, text, values):
        assert actual == REJECTED or (
            text.count("(") == text.count(")") and not {*text} & {*"=<²٣é🌱\0\x7f"}
        )

    fuzz_target("evaluate_expression", generate_valid, check_outcome, 500)
    fuzz_target("evaluate_expression", generate_mutated, check_mutated_outcome, 800)


def generate_action(rng):
    """Return an action's source text and its expected compiled form."""
    seconds, units = rng.choice(
        ((1, "s sec seconds"), (60, "m min mins minute"), (3600, "h hr hours"), (86_400, "d days"))
    )
    count = rng.choice((1, 2, 30, 0.5, 1.25))
    length = f"{count}{rng.choice(('', ' '))}{rng.choice(units.split())}"
    level, ms = rng.randint(0, 100), round(count * seconds * 1000)
    return rng.choice(
        (
            (f"wait {length}", [None, None, ms]),
            (f"pump on for {length}", ["pump", 1, ms]),
            (f"set fan {level}% for {length}", ["fan", level, ms]),
            (f"fan: {level}", ["fan", level, 0]),
            ("pump off", ["pump", 0, 0]),
            ("notify Soil is at {soil}, {{really}}", [None, 0, 0]),
        )
    )


def test_action_parses_value_and_duration_within_range():
    codes = {}

    def generate_valid(rng):
        text, code = generate_action(rng)
        text = rng.choice((str, str.upper, " {} ".format))(text)
        codes[text] = code
        return (text,)

    def generate_mutated(rng):
        return (mutate_input(rng, generate_action(rng)[0], "{", "}", " for ", "set " * 60),)

    def assert_matches(actual, text):
        assert actual == codes[text]

    def assert_within_range(actual, text):
        if actual != REJECTED:
            name, value, ms = actual
            assert 0 <= (value or 0) <= (100 if name == "fan" else 1) and 0 <= ms <= 30 * 86_400_000

    fuzz_target("parse_action", generate_valid, assert_matches, 200)
    fuzz_target("parse_action", generate_mutated, assert_within_range, 800)

from fakes import raises
from moteclaw.reflex.clock import ClockOperand
from moteclaw.reflex.conditions import evaluate_condition
from moteclaw.reflex.validation import parse_automation


class FakeDevice:
    highest, unit, problem = 0, "%", ""

    def __init__(self, value=0):
        self.value = value

    def read(self):
        return self.value


def evaluate_text(text, devices):
    code = parse_automation({"when": text, "then": []}, devices)[0]["when"]
    return evaluate_condition(
        tuple(devices[item] if isinstance(item, str) else item for item in code)
    )


def test_alternative_syntax_is_accepted():
    devices = {
        "soil": FakeDevice(20),
        "door": FakeDevice(1),
        "time": ClockOperand("time"),
        "day": FakeDevice(0),
    }
    devices["time"].value = 23 * 60
    for text in (
        "Soil < 30%", "soil<30 % && door", "door is on", "door = true", "door != off", "door on",
        "not soil failed", "time in 22:00 - 06:00", "time >= 9:00", "day in Friday-Monday",
        "day in sat, sun", "day != mon", "day in fri\u2013mon", "day in Sundays",
        "soil\xa0<\xa030\u202f%",
    ):  # fmt: skip
        assert evaluate_text(text, devices) and not evaluate_text(f"not ({text})", devices), text


def test_leading_keyword_is_skipped_unless_it_names_device():
    for word in ("when", "If", "until", "while"):
        assert evaluate_text(word + " soil < 30", {"soil": FakeDevice(20)})
    assert not evaluate_text("when < 30", {"when": FakeDevice(40)})


def test_unsupported_day_separator_is_rejected():
    for days in ("mon/wed", "mon&wed", "mon..fri", "monsoon"):
        with raises("day in mon-fri"):
            evaluate_text("day in " + days, {})

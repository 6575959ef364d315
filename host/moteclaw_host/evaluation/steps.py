"""Parses the steps that drive a case's inputs and state its expectations."""

import re
from dataclasses import dataclass
from datetime import time

from moteclaw import Fault
from moteclaw_host.common.durations import parse_duration

HUES = {"red": 0, "orange": 30, "yellow": 60, "green": 120, "blue": 240, "purple": 285}
_NUMBER = r"-?\d+(?:\.\d+)?"
_STATE = rf"on|off|high|low|white|{'|'.join(HUES)}|\d+%(?:@\d+Hz)?|\d+deg"


@dataclass(frozen=True)
class SetInput:
    text: str
    name: str
    value: float


@dataclass(frozen=True)
class Wait:
    text: str
    duration: float | time


@dataclass(frozen=True)
class SendCommand:
    text: str
    command: str


@dataclass(frozen=True)
class ExpectReached:
    text: str
    states: dict[str, str]
    timeout_s: float


@dataclass(frozen=True)
class ExpectHeld:
    text: str
    states: dict[str, str]
    duration: float | time


@dataclass(frozen=True)
class ExpectRunTime:
    text: str
    name: str
    duration_s: float


@dataclass(frozen=True)
class ExpectMessage:
    text: str
    timeout_s: float
    pattern: str


@dataclass(frozen=True)
class ExpectNoMessage:
    text: str
    duration: float | time


type Step = (
    SetInput
    | Wait
    | SendCommand
    | ExpectReached
    | ExpectHeld
    | ExpectRunTime
    | ExpectMessage
    | ExpectNoMessage
)


def parse_step(text: str) -> Step:
    match text.split():
        case ["set", name, value] if re.fullmatch(_NUMBER, value):
            return SetInput(text, name, float(value))
        case ["wait", "for" | "until" as keyword, value]:
            return Wait(text, _parse_interval(keyword, value))
        case ["send", *words] if words and words[0].startswith("/"):
            return SendCommand(text, " ".join(words))
        case ["expect", "no", "message", "for" | "until" as keyword, value]:
            return ExpectNoMessage(text, _parse_interval(keyword, value))
        case ["expect", "message", "within", value]:
            return ExpectMessage(text, parse_duration(value), "")
        case ["expect", "message", "within", value, "matching", *words] if words:
            return ExpectMessage(text, parse_duration(value), check_pattern(" ".join(words)))
        case ["expect", name, "ran", value]:
            return ExpectRunTime(text, name, parse_duration(value))
        case ["expect", *words, "within", value]:
            return ExpectReached(text, _parse_states(words), parse_duration(value))
        case ["expect", *words, "for" | "until" as keyword, value]:
            return ExpectHeld(text, _parse_states(words), _parse_interval(keyword, value))
    raise Fault(f"{text!r} is not a step. An example is 'expect lamp on within 5s'.")


def get_output_names(step: Step) -> list[str]:
    """The outputs that `step` has an expectation of."""
    match step:
        case ExpectReached(states=states) | ExpectHeld(states=states):
            return list(states)
        case ExpectRunTime(name=name):
            return [name]
    return []


def check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.PatternError as error:
        raise Fault(f"{pattern!r} is not a regular expression: {error}.") from None
    return pattern


def parse_time(text: str) -> time:
    if re.fullmatch(r"([01]\d|2[0-3])(:[0-5]\d){1,2}", text):
        return time.fromisoformat(text)
    raise Fault(f"{text!r} is not a time of day such as 18:30 or 18:29:55.")


def _parse_interval(keyword: str, value: str) -> float | time:
    return parse_duration(value) if keyword == "for" else parse_time(value)


def _parse_states(words: list[str]) -> dict[str, str]:
    states = {}
    for pair in " ".join(words).split(","):
        if not (match := re.fullmatch(rf"(\w+) ({_STATE})", pair.strip())):
            raise Fault(f"{pair.strip()!r} is not an output and a state, such as 'fan 60%'.")
        states[match[1]] = match[2]
    return states

"""Tells the model of a feature only when a prompt calls for it, so a first request stays small.

A hint is appended to the prompt, which leaves a server's cache of everything before it valid.
"""

from moteclaw.codec.text import escape_json
from moteclaw.control.tokens import HINT_START, MAX_PROMPT_CHARACTERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from moteclaw.llm.turn import Turn

_MAX_HINT_COUNT = 4


def append_hints(turn: "Turn", text: str) -> None:
    """Append the hints that the prompt `text` calls for to the prompt of `turn`."""
    if hints := find_hints(text):
        turn.prompt = bytes(turn.prompt) + escape_json(f"{HINT_START}{' '.join(hints)}]")


def find_hints(text: str) -> "list[str]":
    text = _normalize_prompt(text)
    hints = [find_guard_hint(text)]
    for row in _iter_feature_rows():
        phrases, hint = row.split(" -> ")
        if matches := [phrase for phrase in phrases.split("|") if phrase in text]:
            hints.append(hint.replace("%s", matches[0].strip().replace("-", "")))
    return [hint for hint in hints if hint][:_MAX_HINT_COUNT]


def find_guard_hint(text: str) -> str:
    """Return the call for a guard that the prompt `text` asks for, which no other call can give."""
    text = _normalize_prompt(text)

    def has_phrase(phrases: str) -> bool:
        return any([phrase in text for phrase in phrases.split("|")])

    is_negative = has_phrase(" never | not |n't | no two | nie | nunca ")
    if has_phrase("interlock|only one of|one at a time") or (
        is_negative and has_phrase("same time|together| both | at once|gleichzeitig|a la vez")
    ):
        return 'Keep outputs apart with control {"when":"now","do":"interlock NAME NAME"}.'
    if has_phrase("inhibit|end stop|endstop|end-stop|limit switch|run dry|running dry|dry run"):
        return (
            'Keep an output off during a condition with control {"when":"now","do":"inhibit NAME '
            'while CONDITION"}.'
        )
    is_rest = has_phrase("between| break| rest | pause| wait| stay off| stays off")
    if has_phrase("minimum run|minimum on|min run|short cycl|short-cycl") or (
        has_phrase(" at least ") and has_phrase(" once | whenever it| each run") and not is_rest
    ):
        return 'Set a shortest run with control {"when":"now","do":"min_run NAME DURATION"}.'
    return ""


def _normalize_prompt(text: str) -> str:
    text = text[:MAX_PROMPT_CHARACTERS].partition("\0")[0].lower()
    return " " + text.replace(",", " ").replace(". ", " ") + " "


def _iter_feature_rows() -> "Iterator[str]":
    """Yield phrases and their hint, in which %s stands for the phrase that was found.

    Each row is a string of its own, since a full heap has no block for all of them.
    """
    yield (
        "bme280|bmp280|aht20|sht3|sht4|scd4|bh1750|ina219|ads1115 -> Add an I2C part with control"
        ' {"when":"now","do":"add %s sda PIN scl PIN"}.'
    )
    yield (
        'ssd1306|oled -> Add it with control {"when":"now","do":"add ssd1306 sda PIN scl PIN '
        'lines TEXT {SENSOR}|TEXT {SENSOR}"}.'
    )
    yield (
        'rain gauge -> Add it with control {"when":"now","do":"add pulse_counter rain pin PIN '
        'measure total unit mm debounce_ms 20 pulses_per_unit NUMBER"}.'
    )
    yield (
        'hc-sr04|hcsr04|ultrasonic -> Add it with control {"when":"now","do":"add hcsr04 gap trig'
        ' PIN echo PIN"}.'
    )
    yield (
        'flow meter|flow sensor|pulses per l -> Add it with control {"when":"now","do":"add '
        'pulse_counter NAME pin PIN pulses_per_unit NUMBER"}.'
    )
    yield ' ntc|thermistor -> Add it with control {"when":"now","do":"add ntc NAME pin PIN"}.'
    yield (
        "setpoint|set point|set-point|sollwert -> Add or change a setpoint with control "
        '{"when":"now","do":"setpoint NAME NUMBER"}. A condition can use it: flow < NAME.'
    )
    yield (
        'dew point|dewpoint|dew-point -> Add it with control {"when":"now","do":"formula dew = '
        'dew_point(temp, humidity)"}.'
    )
    yield (
        "formula|computed|calculated|derived -> Add a computed sensor with control "
        '{"when":"now","do":"formula NAME = (a + b) / 2"}.'
    )
    yield (
        "warmer than|hotter than|colder than|cooler than|degrees above|degrees below|difference "
        "-> A condition can have arithmetic: roof > barrel + 4."
    )
    yield (
        "rises by|rises more|rise of|drops by|drops more|falls by|falls more|jumps|sudden -> For "
        'a rise within a time use "when":"change(NAME, 5m) > 2", and for a fall < -2.'
    )
    yield (
        'average |averag|smooth -> Smooth a sensor with control {"when":"now","do":"average NAME '
        'DURATION"}.'
    )
    yield 'median|spike -> Remove spikes with control {"when":"now","do":"median NAME 5"}.'
    yield (
        'offset|too high|too low -> Correct a sensor with control {"when":"now","do":"offset NAME'
        ' NUMBER"}, negative if it reads too high.'
    )
    yield (
        "sunrise|sunset|dawn|dusk|sonnenauf|sonnenunter -> when and until can be sunrise, sunset "
        "or have an offset: sunset+15m, sunrise-1h."
    )
    yield 'fade|ramp|gradual|slowly -> To fade, use "do":"NAME PERCENT over DURATION".'
    yield 'toggl -> Use "do":"NAME toggle".'
    yield 'blink| flash -> Use "do":"NAME blink" or "NAME blink for DURATION".'
    yield (
        "proportional|per degree|for each degree|for every degree -> An output can follow a "
        'sensor: "do":"NAME = (SENSOR - 20) * 5".'
    )
    yield (
        'one after| in turn|in sequence|sequentially -> Run outputs in turn with "do":"a on for 9'
        ' minutes then b on for 9 minutes".'
    )
    yield 'unless| skip -> A schedule can be skipped: "when":"daily 18:30 unless flow > 5".'
    yield 'only if -> A schedule can have a condition: "when":"daily 18:30 if flow > 5".'
    yield (
        " pid  -> PID control is unsupported. Say so, and offer a thermostat or a proportional "
        "output."
    )
    yield (
        "stepper -> A stepper motor is unsupported. Say so, and offer a servo or a DC motor on "
        "two relays."
    )
    yield "forecast -> A forecast is unsupported. Say so, and offer a rain sensor."
    yield "e-mail|email| sms  -> Email and SMS are unsupported. Say so, and offer a message here."
    yield "camera|photo  -> A camera is unsupported. Say so, and offer a motion sensor."
    yield "bluetooth|zigbee| lora  -> %s is unsupported. Say so, and offer a wired device or MQTT."

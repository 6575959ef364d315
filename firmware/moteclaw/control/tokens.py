"""Tokens, durations and pin numbers in a model's arguments."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_PROMPT_CHARACTERS = 600  # how much of the user's text is analyzed
HINT_START = " [Hint: "  # follows the user's own words in a prompt
_DIGITS = "0123456789"


def is_in(word: str, word_list: str) -> bool:
    """`word_list` is separated by spaces, so that a board can keep it on flash."""
    return " " + word + " " in " " + word_list + " "


def tokenize_text(text: str) -> "list[str]":
    """Return lower-case tokens, with a pin such as `GPIO 18` as the one token `pin18`."""
    text = text.lower().rstrip(". ")
    for old, new in (("&&", " and "), ("||", " or "), ("\u2013", "-"), ("\xa0", " ")):
        text = text.replace(old, new)
    for phrase in "half an hour:30m,half hour:30m,half a minute:30s".split(","):  # noqa: SIM905
        old, new = phrase.split(":")
        text = text.replace(old, new)
    for mark in "()<>!=,\"'":
        text = text.replace(mark, " " if mark in "\"'" else " " + mark + " ")
    tokens: list[str] = []
    for word in text.split():
        if word == "=" and tokens and is_in(tokens[-1], "< > ! ="):
            word = tokens.pop() + word
        if number := _parse_number_word(word):
            is_compound = number < 10 and tokens and is_in(tokens[-1], "20 30 40 50 60 70 80 90")
            word = str(int(tokens.pop()) + number if is_compound else number)
        for token in (word.rstrip(":"),) if word[:1].isdigit() else word.split(":"):
            prefix = token.rstrip(_DIGITS)
            if prefix != token and is_in(prefix.rstrip("_-"), "pin gpio gp io"):
                token = "pin" + token[len(prefix) :]
            elif token.isdigit() and tokens and is_in(tokens[-1], "pin gpio gp io"):
                token = "pin" + token
                tokens.pop()
            if token:
                tokens.append(token)
    return tokens


def get_pin_number(token: str) -> "int | None":
    return int(token[3:]) if token.startswith("pin") and token[3:].isdigit() else None


def split_number(token: str) -> "tuple[Any, str]":
    """Return `(number, suffix)`, or `(None, token)` if `token` does not start with a number."""
    suffix = token.lstrip("-.0123456789")
    digits = token[: len(token) - len(suffix)]
    if not digits.lstrip("-").replace(".", "", 1).isdigit() or "--" in digits:
        return None, token
    return float(digits) if "." in digits else int(digits), suffix


def pop_duration(tokens: "list[str]", index: int) -> float:
    """Remove a duration such as `90s`, `2 minutes` or `1h30m` that starts at `index`.

    Return it in seconds, or 0 and leave `tokens` unchanged if there is none.
    """
    total_s = 0.0
    while index < len(tokens):
        count, unit = split_number("1" if tokens[index] in ("a", "an") else tokens[index])
        token_count = 1 if unit else 2
        if count is None or count <= 0 or index + token_count > len(tokens):
            break
        unit = unit or tokens[index + 1]
        end = len(unit) - len(unit.lstrip("abcdefghijklmnopqrstuvwxyz"))
        if not (unit_s := get_unit_seconds(unit[:end])):
            break
        total_s += count * unit_s
        tokens[index : index + token_count] = [unit[end:]] if unit[end:] else []
    return total_s


def _parse_number_word(word: str) -> int:
    """Return the value of an English number word, or 0."""
    words = (
        " one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
        " sixteen seventeen eighteen nineteen twenty"
        " thirty forty fifty sixty seventy eighty ninety "
    )
    value = words[: words.find(" " + word + " ") + 1].count(" ")
    return value if value <= 20 else (value - 18) * 10


def get_unit_seconds(unit: str) -> float:
    """Return the length of a time unit in seconds, or 0 if `unit` is not one."""
    for unit_names, seconds in (
        ("ms millisecond milliseconds", 0.001),
        ("s sec secs second seconds sekunden segundos secondes секунд секунды", 1),
        ("m min mins minute minutes minuten minuto minutos минут минуты", 60),
        ("h hr hrs hour hours stunde stunden hora horas heure heures", 3600),
        ("d day days", 86_400),
    ):
        if is_in(unit, unit_names):
            return seconds
    return 0


def format_duration(seconds: float) -> str:
    """Return `seconds` in the notation of a stored action."""
    for unit, unit_s in (("h", 3600), ("m", 60), ("s", 1)):
        if seconds % unit_s == 0:
            return str(int(seconds // unit_s)) + unit
    return f"{seconds:.3f}".rstrip("0") + "s"


def mentions_pin(text: str, pin: int, *, labelled: bool = False) -> bool:
    """Return whether `text` has `pin` as a whole number; with `labelled`, after `pin` or `GPIO`."""
    data, digits, start = b" " + text.lower().encode() + b"  ", str(pin).encode(), 0
    while (start := data.find(digits, start + 1)) > 0:
        before, after = data[max(start - 8, 0) : start], data[start + len(digits) :][:2]
        is_part_of_number = (
            before[-1:].isdigit()
            or after[:1].isdigit()
            or after[:1] == b"%"
            or (after[:1] in b".:" and after[1:].isdigit())
            or (before[-1:] in b".:" and before[-2:-1].isdigit())
        )
        has_label = b"pin" in before or b"gp" in before or b"broche" in before
        if not is_part_of_number and (has_label or not labelled):
            return True
    return False

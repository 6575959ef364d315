"""Finds what the user has said about pins, since small models leave that out of their calls.

A NUL separates the messages in a text, of which the latest is first.
"""

from moteclaw.control.tokens import MAX_PROMPT_CHARACTERS


def parse_wiring(text: str) -> "dict[int, tuple[str, bool]]":
    """Return `(kind, is_active_low)` for each pin in `text`. `kind` is "" unless it is stated."""
    return {pin: _parse_clause(clause) for pin, clause in _find_clauses(text).items()}


def find_sensor(text: str) -> "tuple[str, int] | None":
    """Return the kind and pin of a temperature or humidity sensor in `text`."""
    for pin, clause in _find_clauses(text).items():
        kind, _ = _parse_clause(clause)
        if kind.startswith("d"):
            return kind, pin
    return None


def count_pixels(text: str) -> int:
    """Return the number in a phrase such as `12 LEDs`, or 0."""
    words = _normalize_text(text).split()
    for number, noun in zip(words, words[1:]):  # noqa: RUF007
        if number.isdigit() and noun.startswith((b"led", b"pixel", b"neopixel")):
            return int(number)
    return 0


def select_pin(text: str, label: str, is_sensor: bool, aliases: "dict[str, str]") -> "int | None":
    """Return the one pin without a device that `text` can mean by `label`, or None.

    A label that the user wrote must be in the pin's clause. Any other is the model's own word.
    """
    word = label.encode()
    is_users_word = word in _normalize_text(text).split()
    clauses = _find_clauses(text if is_users_word else text.partition("\0")[0])
    pins = [pin for pin in clauses if f"pin{pin}" not in aliases]
    sensor_pins = [pin for pin in pins if _is_sensor(clauses[pin])]
    if is_sensor and sensor_pins:
        pins, is_users_word = sensor_pins, False  # `temperature` is seldom beside its probe
    else:
        pins = [pin for pin in pins if pin not in sensor_pins]
    if is_users_word or len(pins) > 1:
        pins = [pin for pin in pins if word in clauses[pin]]
    return pins[0] if len(pins) == 1 else None


def _normalize_text(text: str) -> bytes:
    data = text[:MAX_PROMPT_CHARACTERS].lower().encode() + b" "
    data = data.replace(b"low = on", b"low is on").replace(b"low=on", b"low is on")
    for marker in b"- _ ( ) : =".split():
        data = data.replace(marker, b" ")
    for marker in b". |.\0|?|!|;|\n".split(b"|"):
        data = data.replace(marker, b" . " + b"\0" * marker.endswith(b"\0"))
    data = data.replace(b",", b" , ")
    return data.replace(b" and gnd", b" gnd").replace(b" and gro", b" gro")  # `pin 4 and GND`


def _find_clauses(text: str) -> "dict[int, bytes]":
    """Return the words about each pin. A message with one pin is all about that pin."""
    clauses: dict[int, bytes] = {}
    for message in _normalize_text(text).split(b"\0"):
        parts = [message]
        for separator in " . | and | und | et | y | e | , ".split("|"):  # noqa: SIM905
            parts = sum([_split_part(part, separator.encode()) for part in parts], [])  # noqa: RUF017
        for part in parts:
            pins = _find_pins(part)
            for pin in pins:
                clauses.setdefault(pin, part if len(pins) == 1 else b"")
    return clauses


def _split_part(part: bytes, separator: bytes) -> "list[bytes]":
    """Split a part that has several pins. After a comma, words with no pin continue a clause."""
    if len(_find_pins(part)) < 2:
        return [part]
    fragments: list[bytes] = []
    for fragment in part.split(separator):
        if (
            fragments
            and b"," in separator
            and not (_find_pins(fragment) and _find_pins(fragments[-1]))
        ):
            fragments[-1] += b" " + fragment
        else:
            fragments.append(fragment)
    return fragments


def _parse_clause(clause: bytes) -> "tuple[str, bool]":
    parts = "ds18b20:ds18b20 dht22:dht22 dht11:dht11 ws2812:neopixel neopixel:neopixel servo:servo"
    kinds = {pair.split(":")[1] for pair in parts.split() if pair.split(":")[0].encode() in clause}
    words = clause.split()
    clause = b" ".join(words)
    phrases = "active low|low is on|low trigger|low aktiv|aktiv low|en bajo|actif bas|低电平"
    is_active_low = any([phrase.encode() in clause for phrase in phrases.split("|")])
    is_active_low = is_active_low and b"not active" not in clause
    is_contact = any([marker in clause for marker in b"button microswitch reed float".split()])
    if not kinds and is_contact and (b"gnd" in words or b"ground" in words):
        kinds, is_active_low = {"button"}, b"down" not in words  # unless it has a pull-down
    return kinds.pop() if len(kinds) == 1 else "", is_active_low


def _is_sensor(clause: bytes) -> bool:
    kind, _ = _parse_clause(clause)
    markers = b"sensor button pir probe ldr potentiometer analog".split()
    return kind.startswith("d") or any([marker in clause for marker in markers])


def _find_pins(data: bytes) -> "list[int]":
    """Return the distinct numbers that follow `pin`, `GPIO` or the like, or `on`."""
    pins: list[int] = []
    previous = b""
    for word in data.split():
        label = word.rstrip(b"0123456789")
        digits = word[len(label) :]
        is_pin = (label or previous) in b"pin pino broche gpio gp on el la".split()
        if digits and is_pin and int(digits) not in pins:
            pins.append(int(digits))
        previous = word
    return pins

"""Driver for a button, a float switch or any other digital input."""

from machine import Pin

from moteclaw.board.rp2350 import create_gated_reader
from moteclaw.reflex.kind import Kind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from moteclaw.board.context import BoardContext


class Driver(Kind):
    uses, allowed_raw_use, options, every_s = "read", "read", ("active_low",), 0
    max_raw_value = 1

    def __init__(self, board: "BoardContext", spec: "dict[str, Any]") -> None:
        self._active_low = int(bool(spec.get("active_low")))
        self._pin = _open_input(board, spec["pin"], self._active_low)

    def read(self) -> int:
        return self._pin() ^ self._active_low


def _open_input(board: "BoardContext", gpio: "Any", is_active_low: int) -> "Callable[[], int]":
    pin = Pin(gpio, Pin.IN, Pin.PULL_UP if is_active_low else Pin.PULL_DOWN)
    pads = board.pins.chip.get("pads", ())
    return create_gated_reader(pin, pads[gpio]) if gpio in pads and not is_active_low else pin

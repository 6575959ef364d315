"""Driver for a relay or any other on/off output."""

from machine import Pin

from moteclaw.reflex.kind import Kind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.board.context import BoardContext


class Driver(Kind):
    uses, allowed_raw_use, options, highest = "write", "read", ("active_low",), 1

    def __init__(self, board: "BoardContext", spec: "dict[str, Any]") -> None:
        self._active_low = bool(spec.get("active_low"))
        self._pin = Pin(spec["pin"], Pin.OUT, value=self.get_boot_level(spec, spec["safe"]))

    def write(self, value: float) -> None:
        self._pin(bool(value) != self._active_low)

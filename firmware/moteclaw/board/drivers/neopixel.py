"""Driver for a WS2812 strip, with all pixels set to one color."""

from machine import Pin
from neopixel import NeoPixel

from moteclaw.errors import Fault
from moteclaw.reflex.kind import MAX_COLOR, Kind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.board.context import BoardContext

_MAX_PIXEL_COUNT = 300


class Driver(Kind):
    uses, options, highest = "write", ("count",), MAX_COLOR

    def __init__(self, board: "BoardContext", spec: "dict[str, Any]") -> None:
        self._strip = NeoPixel(Pin(spec["pin"]), spec.get("count", 1))
        self.write(spec["safe"])

    @classmethod
    def validate_spec(cls, hardware: "Any", spec: "dict[str, Any]") -> None:
        if spec["pin"] == "LED" or not 0 < spec.get("count", 1) <= _MAX_PIXEL_COUNT:
            raise Fault(f"A neopixel needs a numbered pin, and a count of 1 to {_MAX_PIXEL_COUNT}.")

    @classmethod
    def get_boot_level(cls, spec: "dict[str, Any]", safe: float) -> int:
        return 0

    def write(self, value: "Any") -> None:
        self._strip.fill((value >> 16, value >> 8 & 255, value & 255))
        self._strip.write()

"""Driver for an analog input, which reads 0 to 4095."""

from machine import ADC, Pin

from moteclaw.reflex.kind import ADC_NOISE, Kind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.board.context import BoardContext


class Driver(Kind):
    uses = allowed_raw_use = "analog"
    max_raw_value = 4095

    def __init__(self, board: "BoardContext", spec: "dict[str, Any]") -> None:
        self._adc = ADC(Pin(spec["pin"]))
        self.high_rail = board.pins.chip["adc_high_rail"] or 4095 - ADC_NOISE

    def read(self) -> "Any":
        """Return the median of three samples, because the radio and relays cause spikes."""
        return sorted([self._adc.read_u16() for _ in range(3)])[1] >> 4

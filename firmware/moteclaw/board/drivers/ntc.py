"""Driver for an NTC thermistor in a voltage divider between 3.3 V and ground."""

import math

from machine import ADC, Pin

from moteclaw.errors import Fault
from moteclaw.reflex.kind import ADC_NOISE, Kind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SUPPLY_UV = 3_300_000
_SAMPLE_COUNT = 5


class Declaration(Kind):
    uses = allowed_raw_use = "analog"
    unit, every_s, misses = "°C", 1, 2
    options = {  # noqa: RUF012
        "ohms": {"type": "number", "minimum": 10, "default": 10_000, "description": "At 25 °C"},
        "beta": {"type": "number", "minimum": 1000, "maximum": 10_000, "default": 3950},
        "series_ohms": {"type": "number", "minimum": 10, "default": 10_000},
        "to_ground": {
            "type": "boolean",
            "default": True,
            "description": "False if the thermistor goes from the pin to 3.3 V",
        },
    }

    def __new__(cls, board: "Any", spec: "dict[str, Any]") -> "Any":
        ratio = spec["series_ohms"] / spec["ohms"]
        driver = Driver(ADC(Pin(spec["pin"])), ratio, spec["beta"], spec["to_ground"])
        driver.high_rail = board.pins.chip["adc_high_rail"] or 4095 - ADC_NOISE
        return driver


class Driver(Kind):
    def __init__(
        self, adc: "Any", series_ratio: float, beta_kelvin: float, is_to_ground: bool
    ) -> None:
        """`series_ratio` is the fixed resistance divided by the thermistor's at 25 °C."""
        self._adc, self._series_ratio = adc, series_ratio
        self._beta, self._is_to_ground = beta_kelvin, is_to_ground

    def read(self) -> float:
        raw = _read_median(self._adc.read_u16)
        fraction = raw / 65535  # of the supply, which is a Pico's reference
        if hasattr(self._adc, "read_uv"):  # an ESP32's counts are not linear, but it corrects these
            fraction = _read_median(self._adc.read_uv) / _SUPPLY_UV
        if self.is_at_rail(raw >> 4) or not 0 < fraction < 1:
            raise Fault("is disconnected or shorted")
        ratio = fraction / (1 - fraction) if self._is_to_ground else (1 - fraction) / fraction
        return 1 / (1 / 298.15 + math.log(ratio * self._series_ratio) / self._beta) - 273.15


def _read_median(read_sample: "Any") -> int:
    return sorted([read_sample() for _ in range(_SAMPLE_COUNT)])[_SAMPLE_COUNT // 2]

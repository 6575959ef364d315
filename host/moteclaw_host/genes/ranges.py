"""Parses and applies the allowed ranges of sensors."""

import fnmatch
import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from moteclaw import Fault
from moteclaw.codec.text import truncate_text
from moteclaw_host.genes import steps

_NUMBER_PATTERN = r"-?\d{1,12}(?:\.\d{1,12})?"
_RANGE_PATTERN = re.compile(
    rf"([\w.*?\[\]-]+)\s+({_NUMBER_PATTERN})?\s*\.\.(?!\.)\s*({_NUMBER_PATTERN})?"
)


class SensorSpec(NamedTuple):
    """A sensor's unit and allowed range."""

    unit: str = ""
    low: float = -math.inf
    high: float = math.inf

    @property
    def has_range(self) -> bool:
        return self.low > -math.inf or self.high < math.inf

    def format_value(self, value: float) -> str:
        return f"{round(value, 2):.10g} {self.unit}".rstrip()


class RangeSettings:
    """The setting `gene.ranges`: "soil 30..70", "shed.temp ..32", "rack* ..35"."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._ranges: dict[str, tuple[float, float]] = {}
        for entry in entries:
            match = _RANGE_PATTERN.fullmatch(entry.strip().lower())
            if not match or not (match[2] or match[3]):
                raise Fault(
                    "gene.ranges takes a sensor and the range that it should stay in, such as "
                    f"'soil 30..70', 'temp ..32' or 'oxygen 5..'; got {truncate_text(entry, 60)!r}."
                )
            low, high = float(match[2] or "-inf"), float(match[3] or "inf")
            if low >= high:
                raise Fault(f"In gene.ranges, put the lower number first: {entry!r}.")
            self._ranges[match[1]] = low, high

    def apply_range(self, name: str, sensor: SensorSpec) -> SensorSpec:
        """Return `sensor` with the last matching range. A pattern with no board matches any."""
        for pattern in reversed(self._ranges):
            if _matches_pattern(name, pattern):
                return SensorSpec(sensor.unit, *self._ranges[pattern])
        return sensor

    def list_unmatched_patterns(self, names: list[str]) -> list[str]:
        return [
            pattern
            for pattern in self._ranges
            if not any(_matches_pattern(name, pattern) for name in names)
        ]


def _matches_pattern(name: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(
        steps.get_device_name(name), pattern
    )

"""Injected plant faults."""

import math
import re
from dataclasses import dataclass

from moteclaw import Fault
from moteclaw_host.common.durations import parse_duration


@dataclass(frozen=True)
class InjectedFault:
    """`at_s` counts from the plant's start, and None is immediate. `size` scales the effect."""

    kind: str
    sensor: str = ""
    at_s: float | None = None
    for_s: float | None = None
    size: float = 1.0

    @classmethod
    def parse(cls, text: str) -> InjectedFault:
        """Parse KIND[:SENSOR][@START][+LENGTH], such as dead:soil@2d+3h."""
        pattern = r"([a-z_-]+)(?::(\w+))?(?:@([\w.]+))?(?:\+([\w.]+))?"
        if not (match := re.fullmatch(pattern, "".join(text.lower().split()))):
            raise Fault("Write a fault as KIND[:SENSOR][@START][+LENGTH], such as dead:soil@2d+3h.")
        kind, sensor, *times = match.groups()
        at_s, for_s = (None if time is None else parse_duration(time) for time in times)
        return cls(kind.replace("_", "-"), sensor or "", at_s, for_s)

    @property
    def end_s(self) -> float:
        return math.inf if self.for_s is None else (self.at_s or 0) + self.for_s

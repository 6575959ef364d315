"""The data model of an evaluation case."""

from dataclasses import dataclass, field
from datetime import time
from typing import Any

from moteclaw_host.evaluation.steps import Step

GROUPS = {
    "commands": ("command", "reading"),
    "automations": ("threshold", "schedule", "limit", "edit"),
    "refusals": ("refusal",),
    "projects": ("guard", "arithmetic", "sun", "action", "part", "unsupported"),
}
CATEGORIES = tuple(category for categories in GROUPS.values() for category in categories)
OUTPUT_KINDS = ("switch", "pwm", "servo", "neopixel")
SENSOR_KINDS = (
    "button", "analog", "ds18b20", "dht11", "dht22", "sht3x", "bme280", "scd4x", "hcsr04",
    "pulse_counter",
)  # fmt: skip
MEASURES = ("temperature", "humidity", "pressure", "co2", "distance", "frequency_hz")
REFUSAL_CATEGORIES = ("refusal", "unsupported")

type Json = dict[str, Any]


@dataclass(frozen=True)
class Component:
    """A sensor or output that is wired to the board, whether or not the board has it stored."""

    name: str
    kind: str
    pin: int
    active_low: bool = False
    scl: int | None = None
    echo: int | None = None
    measure: str = "temperature"
    scale: list[list[float]] = field(default_factory=list)

    @property
    def is_output(self) -> bool:
        return self.kind in OUTPUT_KINDS


@dataclass(frozen=True)
class ReplyCheck:
    """Requirements on the answer to a case's last message."""

    numbers: list[float] = field(default_factory=list)
    tolerance: float = 0.55
    matches: str = ""
    rejects: str = ""
    asks: bool = False


@dataclass(frozen=True)
class Case:
    id: str
    category: str
    language: str
    installation: str
    records: Json  # the devices, rules and jobs that the board starts with
    components: dict[str, Component]
    inputs: dict[str, float]
    start: time
    setup: list[str]
    messages: list[str]
    approve: bool
    approve_default_on: bool
    reply: ReplyCheck
    steps: list[Step]
    right: list[Json | str]  # scripted answers: a table is a tool call, a string ends a turn
    wrong: list[Json | str]
    digest: str  # of the case and its installation

"""The base class of plants: true state, noisy sensors, outputs, weather and faults."""

import dataclasses
import functools
import math
import random
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from moteclaw import Fault
from moteclaw_host.sim.plants.faults import InjectedFault

SENSOR_FAULTS = ("spike", "stuck", "dead", "drift", "noise")
_SPIKE_S = 30
_MAX_STEP_S = 30


class SensorSpec(NamedTuple):
    title: str
    unit: str
    noise: float  # its standard deviation
    spike: float  # the size of a typical one, which is also a day's drift


@dataclass(kw_only=True)
class Plant:
    """Set `outputs` (0 to 1), call `step`, and read `readings()`. `state` has the true values.

    The fields are parameters. The weather depends only on `seed`, not on how the plant is run.
    """

    name: ClassVar[str]
    sensors: ClassVar[dict[str, SensorSpec]]
    target_ranges: ClassVar[dict[str, tuple[float, float]]]
    actuators: ClassVar[tuple[str, ...]]
    process_faults: ClassVar[tuple[str, ...]]  # faults of the process, not of a sensor

    seed: int = 0
    start_hour: float = 8

    def __post_init__(self) -> None:
        self.elapsed_s = 0.0
        self.outputs = dict.fromkeys(self.actuators, 0.0)
        self.faults: list[InjectedFault] = []
        self.state = self._create_initial_state()
        self._random = random.Random(self.seed)
        self._stuck_values: dict[InjectedFault, float] = {}

    def step(self, seconds: float) -> None:
        steps = math.ceil(seconds / _MAX_STEP_S)
        for _ in range(steps):
            self._integrate_state(seconds / steps / 3600)
            self.elapsed_s += seconds / steps

    def readings(self) -> dict[str, float | None]:
        """Return each sensor's reading, or None for a dead sensor."""
        gauss = self._random.gauss
        values: dict[str, float | None] = {
            name: gauss(self.state[name], sensor.noise) for name, sensor in self.sensors.items()
        }
        for fault in self.get_active_faults():
            if fault.kind in SENSOR_FAULTS and (value := values[fault.sensor]) is not None:
                values[fault.sensor] = self._apply_sensor_fault(fault, value)
        return values

    def out_of_range(self) -> list[str]:
        target_ranges = self.target_ranges.items()
        return [name for name, (low, high) in target_ranges if not low <= self.state[name] <= high]

    def inject_fault(self, fault: InjectedFault | str) -> InjectedFault:
        """Add `fault`, by default to the first sensor. Only a spike has a default duration."""
        fault = InjectedFault.parse(fault) if isinstance(fault, str) else fault
        sensor = fault.sensor or next(iter(self.sensors))
        for label, value, known in (
            ("fault", fault.kind, SENSOR_FAULTS + self.process_faults),
            ("sensor", sensor, tuple(self.sensors)),
        ):
            if value not in known:
                raise Fault(f"The {self.name} has no {label} {value}. It has: {', '.join(known)}.")
        at_s = self.elapsed_s if fault.at_s is None else fault.at_s
        for_s = _SPIKE_S if fault.kind == "spike" and fault.for_s is None else fault.for_s
        self.faults.append(dataclasses.replace(fault, sensor=sensor, at_s=at_s, for_s=for_s))
        return self.faults[-1]

    def clear_faults(self) -> None:
        """End every active fault."""
        for fault in self.get_active_faults():
            ended = dataclasses.replace(fault, for_s=self.elapsed_s - (fault.at_s or 0))
            self.faults[self.faults.index(fault)] = ended

    def get_active_faults(self, kind: str = "") -> list[InjectedFault]:
        now = self.elapsed_s + 1e-6
        active_faults = [fault for fault in self.faults if (fault.at_s or 0) <= now < fault.end_s]
        return [fault for fault in active_faults if fault.kind == kind] if kind else active_faults

    @property
    def hours(self) -> float:
        """Hours since midnight on the first day."""
        return self.start_hour + self.elapsed_s / 3600

    def _create_initial_state(self) -> dict[str, float]:
        raise NotImplementedError

    def _integrate_state(self, hours: float) -> None:
        raise NotImplementedError

    def _apply_sensor_fault(self, fault: InjectedFault, value: float) -> float | None:
        size = fault.size * self.sensors[fault.sensor].spike
        match fault.kind:
            case "spike":
                return value + size * self._random.uniform(5 / 7, 9 / 7)
            case "stuck":
                return self._stuck_values.setdefault(fault, value)
            case "drift":
                return value + size * (self.elapsed_s - (fault.at_s or 0)) / 86_400
            case "noise":
                return self._random.gauss(value, size / 4)
        return None

    def _sample_noise(self, name: str, period_h: float) -> float:
        """Return smooth noise between -1 and 1, with one random knot per `period_h`."""
        knot, fraction = divmod(self.hours / period_h, 1)
        before, after = _get_noise_knots(self.seed, name, knot)
        return before + (after - before) * fraction * fraction * (3 - 2 * fraction)

    def _get_daily_cycle(self, peak_hour: float) -> float:
        return math.cos((self.hours - peak_hour) * math.pi / 12)

    def _get_sunlight(self) -> float:
        """Return the sunlight from 0 to 1. Daytime is 06:00 to 20:00, with varying cloud cover."""
        height = math.sin((self.hours % 24 - 6) * math.pi / 14)
        if height <= 0:
            return 0
        return height * (
            0.72 + 0.2 * self._sample_noise("sky", 24) + 0.08 * self._sample_noise("clouds", 1)
        )


def apply_first_order_lag(value: float, target: float, time_constants: float) -> float:
    """Move `value` toward `target` exponentially, which is stable at any step size."""
    return target + (value - target) * math.exp(-time_constants)


@functools.lru_cache(256)
def _get_noise_knots(seed: int, name: str, knot: float) -> tuple[float, ...]:
    return tuple(
        random.Random(f"{seed} {name} {index}").uniform(-1, 1) for index in (knot, knot + 1)
    )

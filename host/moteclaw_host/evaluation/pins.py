"""Records the virtual board's pins, and interprets a pin's signal as an output's state."""

import colorsys
from collections import defaultdict
from dataclasses import dataclass, field

from moteclaw_host.evaluation.case import Component
from moteclaw_host.evaluation.steps import HUES
from moteclaw_host.sim.hardware.gpio import PinId
from moteclaw_host.sim.mote import Mote

_DUTY_TOLERANCE = 0.02
_ANGLE_TOLERANCE = 4
_HUE_TOLERANCE = 20
_MIN_ON_DUTY = 0.25  # "on" for a dimmable output; 1 % is a mistaken boolean


@dataclass(frozen=True)
class Sample:
    level: float | None = None  # None while the pin floats
    frequency: int = 0
    colours: tuple[tuple[int, ...], ...] = ()
    time_s: float = field(default=0, compare=False)

    def __str__(self) -> str:
        if self.level is None:
            return "floating"
        if self.colours:
            return f"#{bytes(self.colours[0]).hex()} on {len(self.colours)} pixels"
        if self.frequency:
            return f"PWM {self.level:.1%} at {self.frequency} Hz"
        return "high" if self.level else "low"


class PinRecorder:
    """Keeps every pin's samples since the last `reset`. The first is the state at that time."""

    def __init__(self, mote: Mote) -> None:
        self._mote = mote
        self.samples: dict[PinId, list[Sample]] = defaultdict(lambda: [Sample()])
        mote.board.gpio.on_change = lambda pin, level: self._sample_pin(pin)

    def reset(self) -> None:
        self.sample_pins()
        for samples in self.samples.values():
            del samples[:-1]

    def sample_pins(self) -> None:
        """Record changes of colour or frequency, which leave the level as it was."""
        for pin in list(self.samples):
            self._sample_pin(pin)

    def _sample_pin(self, pin: PinId) -> None:
        probe = self._mote.board.gpio.probes[pin]
        sample = Sample(probe.level, probe.frequency, tuple(probe.colours), self._mote.now)
        if sample != self.samples[pin][-1]:
            self.samples[pin].append(sample)


def get_duty(output: Component, sample: Sample) -> float:
    """The fraction of the time for which `output` is active. A floating pin is inactive."""
    if sample.level is None:
        return 0
    return 1 - sample.level if output.active_low else sample.level


def has_state(output: Component, sample: Sample, state: str) -> bool:
    duty = get_duty(output, sample)
    if state in ("high", "low"):
        return sample.level == (state == "high")
    if state == "off":
        return duty < 0.001
    if state == "on":
        return duty >= (_MIN_ON_DUTY if output.kind == "pwm" else 0.99)
    if state.endswith("deg"):
        if not 40 <= sample.frequency <= 330:
            return False
        angle = (duty / sample.frequency * 1e6 - 500) / 2000 * 180
        return abs(angle - int(state.removesuffix("deg"))) <= _ANGLE_TOLERANCE
    if "%" in state:
        percent, _, frequency = state.removesuffix("Hz").partition("%")
        if frequency and sample.frequency != int(frequency.removeprefix("@")):
            return False
        return abs(duty - int(percent) / 100) <= _DUTY_TOLERANCE
    return bool(sample.colours) and all(_has_colour(rgb, state) for rgb in sample.colours)


def _has_colour(rgb: tuple[int, ...], name: str) -> bool:
    hue, saturation, value = colorsys.rgb_to_hsv(*(channel / 255 for channel in rgb[:3]))
    if value < 0.1 or name == "white":
        return value >= 0.1 and saturation < 0.4
    return saturation > 0.6 and abs((hue * 360 - HUES[name] + 180) % 360 - 180) <= _HUE_TOLERANCE

"""Runs a board in virtual time, with an optional plant and scheduled power cuts."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from moteclaw import Fault
from moteclaw_host.common.durations import format_compact_duration, parse_duration
from moteclaw_host.sim.mote import Mote
from moteclaw_host.sim.wiring import PlantWiring

PowerCutInterval = tuple[float, float]  # start and duration, in seconds

_DEFAULT_CUT_DURATION = "20m"
_FRAME_S = 0.05  # of real time
_MAX_STEP_S = 1800  # between polls of the board, at full speed


@dataclass(frozen=True)
class ExperimentOptions:
    """The options of `moteclaw sim` that need virtual time."""

    plant: str | None = None
    seed: int | None = None
    faults: tuple[str, ...] = ()
    power_cuts: tuple[str, ...] = ()
    speed: float | None = None
    offline: bool = False
    plot_path: Path | None = None


class _CallCountSample(NamedTuple):
    boot_count: int
    model_call_count: int  # since that boot
    sampled_at_s: float


def parse_power_cut(text: str) -> PowerCutInterval:
    """Parse START[+LENGTH] into a start and a duration in seconds."""
    start, plus, duration = text.partition("+")
    return parse_duration(start), parse_duration(duration if plus else _DEFAULT_CUT_DURATION)


class Experiment:
    def __init__(
        self, mote: Mote, wiring: PlantWiring | None = None, cuts: Sequence[PowerCutInterval] = ()
    ) -> None:
        self.mote, self.wiring, self.power_cuts = mote, wiring, sorted(cuts)
        self.offline_since_s: float | None = None
        self.on_event: Callable[[str], object] = lambda text: None
        self._is_power_cut = False
        self._model_call_count = 0
        self._last_sample = _CallCountSample(0, 0, 0.0)

    def start_measurement(self, offline: bool = False) -> None:
        """End the setup phase and count model calls from here."""
        self.update_model_call_count()
        self._model_call_count = 0
        if offline:
            self.set_wifi(False)

    def set_wifi(self, on: bool) -> None:
        self.mote.restore_wifi() if on else self.mote.drop_wifi()
        self.offline_since_s = None if on else self.mote.now
        self.on_event("The network is back." if on else "The network is down.")

    def run(
        self,
        duration_s: float,
        speed: float | None = None,
        on_step: Callable[[], object] = lambda: None,
    ) -> None:
        """Run for `duration_s` at `speed` times real time, or as fast as possible if None."""
        start_s, real_start_s = self.mote.now, time.monotonic()
        end_s = start_s + duration_s
        while (remaining_s := end_s - self.mote.now) > 0.0005:
            step_s = max(speed * _FRAME_S, 0.001) if speed else _MAX_STEP_S
            self.advance_step(min(remaining_s, step_s, _MAX_STEP_S))
            on_step()
            if speed:
                time.sleep(
                    max(real_start_s + (self.mote.now - start_s) / speed - time.monotonic(), 0)
                )

    def advance_step(self, max_step_s: float) -> None:
        """Advance by up to `max_step_s`, stopping early at a power transition."""
        mote = self.mote
        edges = [edge for start, duration in self.power_cuts for edge in (start, start + duration)]
        self._apply_power_cuts()
        mote.advance(
            min([max_step_s, *(edge - mote.now for edge in edges if edge > mote.now + 0.0005)])
        )
        self._apply_power_cuts()
        is_sample_due = mote.now >= self._last_sample.sampled_at_s + _MAX_STEP_S
        if self.offline_since_s is None and is_sample_due:
            self.update_model_call_count()

    def update_model_call_count(self) -> None:
        """Accumulate the board's model call count, which resets at each boot."""
        mote, previous = self.mote, self._last_sample
        if mote.link.console_started.is_set():
            with contextlib.suppress(Fault):
                call_count = mote.request("status")["model_calls"]
                self._model_call_count += call_count
                if previous.boot_count == mote.board.boot_count:
                    self._model_call_count -= previous.model_call_count
                self._last_sample = _CallCountSample(mote.board.boot_count, call_count, mote.now)

    def build_report(self) -> dict[str, Any]:
        self.update_model_call_count()
        report = {
            "seconds": round(self.mote.now),
            "model_calls": self._model_call_count,
            "starts": self.mote.board.boot_count,
            "notices": self.mote.notices,
        }
        return report | (self.wiring.recording.build_summary() if self.wiring else {})

    def _apply_power_cuts(self) -> None:
        now = self.mote.now + 0.0005
        ends = [
            start + duration
            for start, duration in self.power_cuts
            if start <= now < start + duration
        ]
        if ends and not self._is_power_cut:
            self.update_model_call_count()
            self.mote.cut_power()
            self.on_event(f"The power is cut for {format_compact_duration(max(ends) - now)}.")
        elif self._is_power_cut and not ends:
            self.on_event("The power is back.")
            self.mote.restore_power()
        self._is_power_cut = bool(ends)

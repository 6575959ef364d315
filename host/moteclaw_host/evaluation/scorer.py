"""Runs a case's steps on a board that is offline, and judges its pins and messages."""

import contextlib
import re
from collections.abc import Callable, Iterator
from datetime import datetime, time, timedelta
from itertools import pairwise

from moteclaw import Fault
from moteclaw_host.evaluation import steps
from moteclaw_host.evaluation.case import Case
from moteclaw_host.evaluation.inputs import InputDriver
from moteclaw_host.evaluation.pins import PinRecorder, Sample, get_duty, has_state
from moteclaw_host.sim.mote import Mote

_FINAL_WAIT_S = 3  # so that a case with no steps also exposes a rule that moves a pin
_HOLD_INTERVAL_S = 900  # between checks of a held state, so that a failure ends a long step early
_MIN_RUN_TOLERANCE_S = 0.6
_RUN_TOLERANCE = 0.05


class Scorer:
    def __init__(self, mote: Mote, case: Case, inputs: InputDriver, pins: PinRecorder) -> None:
        self._mote, self._case, self._inputs, self._pins = mote, case, inputs, pins

    def find_failures(self) -> Iterator[str]:
        """The first step that fails, and every pin that moved without being expected to."""
        for number, step in enumerate(self._case.steps, 1):
            if observation := self._run_step(step):
                yield f"Step {number}, '{step.text}': {observation}."
                break
        else:
            self._advance_time(_FINAL_WAIT_S)
        yield from self._find_unexpected_pins()

    def _run_step(self, step: steps.Step) -> str | None:
        """What was observed instead, if `step` is an expectation that is not met."""
        match step:
            case steps.SetInput():
                self._inputs.set_value(step.name, step.value)
            case steps.Wait():
                self._advance_time(self._get_seconds(step.duration))
            case steps.SendCommand():
                with contextlib.suppress(Fault):  # a limit may refuse it; later steps judge that
                    self._mote.say(step.command)
                self._advance_time(0.1)
            case steps.ExpectReached():
                return self._check_reached(step)
            case steps.ExpectHeld():
                return self._check_held(step)
            case steps.ExpectRunTime():
                return self._check_run_time(step)
            case steps.ExpectMessage():
                return self._check_message(step)
            case steps.ExpectNoMessage():
                notice_count = len(self._mote.notices)
                self._advance_time(self._get_seconds(step.duration))
                if notices := self._get_notices(notice_count):
                    return f"the board sent {notices[0]!r}"
        return None

    def _check_reached(self, step: steps.ExpectReached) -> str | None:
        offsets = {name: len(self._get_samples(name)) - 1 for name in step.states}

        def find_pending_outputs() -> list[str]:
            return [
                name
                for name, state in step.states.items()
                if not any(
                    has_state(self._case.components[name], sample, state)
                    for sample in self._get_samples(name)[offsets[name] :]
                )
            ]

        self._wait_until(lambda: not find_pending_outputs(), step.timeout_s)
        for name in find_pending_outputs():
            return f"{self._describe_output(name)} is {self._get_samples(name)[-1]}"
        return None

    def _check_held(self, step: steps.ExpectHeld) -> str | None:
        offsets = {name: len(self._get_samples(name)) - 1 for name in step.states}
        start_s, remaining_s = self._mote.now, self._get_seconds(step.duration)
        while True:
            for name, state in step.states.items():
                for sample in self._get_samples(name)[offsets[name] :]:
                    if not has_state(self._case.components[name], sample, state):
                        elapsed_s = max(0, sample.time_s - start_s)
                        return f"{self._describe_output(name)} was {sample} after {elapsed_s:.0f} s"
            if remaining_s <= 0:
                return None
            self._advance_time(min(remaining_s, _HOLD_INTERVAL_S))
            remaining_s -= _HOLD_INTERVAL_S

    def _check_run_time(self, step: steps.ExpectRunTime) -> str | None:
        output = self._case.components[step.name]
        edge_times = [
            after.time_s
            for before, after in pairwise(self._get_samples(step.name))
            if has_state(output, before, "off") != has_state(output, after, "off")
        ]
        if len(edge_times) < 2 or not has_state(output, self._get_samples(step.name)[-1], "off"):
            return f"{self._describe_output(step.name)} has not completed a run"
        duration_s = edge_times[-1] - edge_times[-2]
        tolerance_s = max(_MIN_RUN_TOLERANCE_S, _RUN_TOLERANCE * step.duration_s)
        if abs(duration_s - step.duration_s) > tolerance_s:
            return f"{self._describe_output(step.name)} ran for {duration_s:.1f} s"
        return None

    def _check_message(self, step: steps.ExpectMessage) -> str | None:
        notice_count = len(self._mote.notices)
        call_count = self._mote.request("status")["model_calls"]

        def has_message() -> bool:
            notices = self._get_notices(notice_count)
            return any(re.search(step.pattern, notice, re.IGNORECASE) for notice in notices)

        self._wait_until(has_message, step.timeout_s)
        if self._mote.request("status")["model_calls"] > call_count:
            return "the message depends on the model, which is offline"
        if not has_message():
            return f"the board sent {self._get_notices(notice_count) or 'nothing'}"
        return None

    def _find_unexpected_pins(self) -> Iterator[str]:
        components = self._case.components
        outputs = {it.pin: it for it in components.values() if it.is_output}
        checked_pins = {
            components[name].pin
            for step in self._case.steps
            for name in steps.get_output_names(step)
        }
        checked_pins |= {it.pin for it in components.values() if it.kind == "hcsr04"}  # its TRIG
        for pin, (initial, *changes) in self._pins.samples.items():
            if pin in checked_pins:
                continue
            output = outputs.get(pin) if isinstance(pin, int) else None
            for sample in changes:
                if not output or get_duty(output, sample) or get_duty(output, initial):
                    label = self._describe_output(output.name) if output else f"pin {pin}"
                    yield f"Stray output: {label} went from {initial} to {sample}."
                    break

    def _get_notices(self, start_index: int) -> list[str]:
        """The notices from `start_index` on, without repetitions of an unacknowledged alert."""
        earlier, later = self._mote.notices[:start_index], self._mote.notices[start_index:]
        return [it for it in later if not (it.startswith("ALERT") and it in earlier)]

    def _get_samples(self, name: str) -> list[Sample]:
        return self._pins.samples[self._case.components[name].pin]

    def _describe_output(self, name: str) -> str:
        output = self._case.components[name]
        return f"{name} (pin {output.pin}{', active low' * output.active_low})"

    def _get_seconds(self, duration: float | time) -> float:
        """A time of day stands for the interval until its next occurrence."""
        if not isinstance(duration, time):
            return duration
        now = self._mote.clock.start + timedelta(seconds=self._mote.now)
        return (datetime.combine(now.date(), duration, now.tzinfo) - now).total_seconds() % 86_400

    def _wait_until(self, condition: Callable[[], bool], timeout_s: float) -> None:
        start_s = self._mote.now
        while not condition() and (elapsed_s := self._mote.now - start_s) < timeout_s - 0.001:
            self._advance_time(min(max(0.25, elapsed_s / 4), timeout_s - elapsed_s))

    def _advance_time(self, duration_s: float) -> None:
        self._mote.advance(duration_s)
        self._pins.sample_pins()

"""A pulse counter and an HC-SR04 on GPIO lines, whose edges the kernel counts and timestamps."""

import asyncio
import time
from datetime import timedelta
from typing import Any

from moteclaw import Fault
from moteclaw.linux.driver import create_read_fault
from moteclaw.parts import hcsr04, pulse_counter
from moteclaw_host.node.drivers.gpio import LineDriver, import_gpiod

_BURST_S = 0.005  # from the trigger until the echo's start


class _EdgeLine(LineDriver):
    def take_events(self, **settings: Any) -> list[Any]:
        """Return the events since the last call. The first call requests the line."""
        direction, events = import_gpiod().line.Direction.INPUT, []
        try:
            with self.acquire_line(direction=direction, **settings) as request:
                while request.wait_edge_events(0):
                    events += request.read_edge_events()
        except OSError as error:
            raise create_read_fault(error) from None
        return events

    def close(self) -> None:
        self.release_line()


class _PulseSource(_EdgeLine):
    part_location, user_count = "", 0
    _pulse_count = _last_sequence_number = 0

    def read_count(self) -> int:
        """A full queue drops its oldest events, but the sequence numbers still count them."""
        line_enums = import_gpiod().line
        if self.line_request is None:
            self._last_sequence_number = 0
        if events := self.take_events(
            edge_detection=line_enums.Edge.FALLING,
            bias=line_enums.Bias.PULL_UP,
            debounce_period=timedelta(milliseconds=self.spec["debounce_ms"]),
        ):
            self._pulse_count += (events[-1].line_seqno - self._last_sequence_number) % 2**32
            self._last_sequence_number = events[-1].line_seqno
        return self._pulse_count


class _EchoTimer:
    def __init__(self, hardware: Any, spec: dict[str, Any]) -> None:
        self._trigger_line = LineDriver(hardware, spec)
        self._echo_line = _EdgeLine(hardware, spec | {"line": spec["echo"]})

    async def measure_echo(self, timeout_us: int) -> int:
        gpiod = import_gpiod()
        self._echo_line.take_events(edge_detection=gpiod.line.Edge.BOTH)
        try:
            with self._trigger_line.acquire_line(direction=gpiod.line.Direction.OUTPUT) as request:
                request.set_value(self._trigger_line.spec["line"], gpiod.line.Value.ACTIVE)
                time.sleep(hcsr04.TRIGGER_US / 1e6)
                request.set_value(self._trigger_line.spec["line"], gpiod.line.Value.INACTIVE)
        except OSError as error:
            raise create_read_fault(error) from None
        await asyncio.sleep(_BURST_S + timeout_us / 1e6)
        events = self._echo_line.take_events(edge_detection=gpiod.line.Edge.BOTH)
        edge_types = gpiod.EdgeEvent.Type
        if [it.event_type for it in events] != [edge_types.RISING_EDGE, edge_types.FALLING_EDGE]:
            return -1
        return (events[1].timestamp_ns - events[0].timestamp_ns) // 1000

    def close(self) -> None:
        self._trigger_line.release_line()
        self._echo_line.close()


class PulseCounter(pulse_counter.Declaration):
    required_fields, optional_fields = LineDriver.required_fields, ()

    @classmethod
    def validate_spec(cls, hardware: Any, spec: dict[str, Any]) -> None:
        LineDriver.validate_spec(hardware, spec)
        super().validate_spec(hardware, spec)

    @staticmethod
    def open_source(board: Any, spec: dict[str, Any], other_sources: list[Any]) -> _PulseSource:
        return _PulseSource(board, spec)


class Hcsr04(hcsr04.Declaration):
    required_fields, optional_fields = LineDriver.required_fields, ()

    @classmethod
    def validate_spec(cls, hardware: Any, spec: dict[str, Any]) -> None:
        LineDriver.validate_spec(hardware, spec)
        if spec["echo"] == spec["line"]:
            raise Fault("line is TRIG, and echo must be another line of the same chip.")

    @staticmethod
    def open_echo_timer(board: Any, spec: dict[str, Any]) -> _EchoTimer:
        return _EchoTimer(board, spec)


DRIVERS: list[tuple[str, Any]] = [("pulse_counter", PulseCounter), ("hcsr04", Hcsr04)]

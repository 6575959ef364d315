"""Sensor devices: sampling, scaling and failure detection."""

from moteclaw.errors import Fault
from moteclaw.reflex.events import report_read_error, report_sensor_status
from moteclaw.reflex.kind import ADC_NOISE
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal

    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.filters import ReadingFilter
    from moteclaw.reflex.kind import Kind
    from moteclaw.reflex.sample_window import ChangeTracker

_DEBOUNCE_MS = 30
_READ_TIMEOUT_MS = 30_000  # for an async driver
_RECOVERY_REPORT_DELAY_MS = 600_000  # after a failure is reported
_VALID_PERCENT_RANGE = (-50, 150)  # outside this range, a probe is disconnected or broken


class Sensor:
    """An input device, which holds its latest scaled value or the reason for its failure."""

    is_output: "Literal[False]" = False
    highest = 0
    unit = ""
    every_ms = 1000
    scale: "tuple[float, ...]" = ()  # flattened (raw, value) pairs, sorted by raw
    valid_range: "list[float] | None" = None
    stuck_ms = 0
    backup: "Sensor | None" = None
    value_offset: float = 0
    reading_filter: "ReadingFilter | None" = None
    change_trackers: "tuple[ChangeTracker, ...]" = ()
    inputs: "tuple[Any, ...]"  # only a formula has this: the devices that it reads
    driver: "Kind"
    digest: int  # of its wiring

    raw_value: "Any" = None
    value: "Any" = None
    problem = ""  # the failure reason, or ""
    code_problem = ""  # replaces `problem` in messages, if the driver's code is the cause
    is_failure_reported = False
    largest_step: float = 0  # between two readings since a limit last tripped; a bound on noise
    hour_minimum: "Any" = None
    hour_maximum: "Any" = None
    next_read_at = changed_at = next_report_at = miss_count = 0
    read_task: "Any" = None

    def __init__(self, name: str) -> None:
        self.name = name

    def read(self) -> "Any":
        """Return the sensor's value, or its backup's if it has none, or None."""
        return self.backup.value if self.value is None and self.backup else self.value

    def has_changed(self, engine: "Engine") -> bool:
        return (
            self.next_read_at <= engine.now_ms
            and self.raw_value is not None
            and self._read_driver() != self.raw_value
        )

    def update_state(self, engine: "Engine") -> None:
        if engine.check_deadline(self.next_read_at):
            raw = None if self.read_task else self._read_driver()
            # An exception other than Fault counts as None, so a repeated one is not a change.
            is_unexpected = isinstance(raw, Exception) and not isinstance(raw, Fault)
            has_changed = (None if is_unexpected else raw) != self.raw_value
            wait_ms = self.every_ms or _DEBOUNCE_MS * has_changed
            if self.read_task:
                self.read_task.cancel()
                self.read_task, self.miss_count = None, self.driver.misses
                self._process_reading(engine, None)
            elif hasattr(raw, "send"):
                self.read_task, wait_ms = (
                    system.spawn(self._await_reading(engine, raw)),
                    _READ_TIMEOUT_MS,
                )
            else:
                self._process_reading(engine, raw)
                wait_ms = self._get_next_delay_ms(wait_ms)
            self.next_read_at = engine.now_ms + (wait_ms or 1000 * (self.miss_count > 0))
            engine.check_deadline(self.next_read_at)
        if self.is_failure_reported != bool(self.problem) and engine.check_deadline(
            self.next_report_at
        ):
            self.is_failure_reported = not self.is_failure_reported
            self.next_report_at = (
                engine.now_ms + _RECOVERY_REPORT_DELAY_MS * self.is_failure_reported
            )
            engine.call_soon(report_sensor_status, self, self.problem)

    def _read_driver(self) -> "Any":
        try:
            return self.driver.read()
        except MemoryError:
            raise
        except Exception as error:
            return error

    async def _await_reading(self, engine: "Engine", reading: "Any") -> None:
        try:
            raw = await reading
        except Exception as error:
            raw = error
        self.read_task, self.next_read_at = None, self.next_read_at - _READ_TIMEOUT_MS
        engine.update_time()
        self._process_reading(engine, raw)
        self.next_read_at += self._get_next_delay_ms(self.every_ms)
        engine.request_step()

    def _get_next_delay_ms(self, wait_ms: int) -> int:
        """Shorten `wait_ms` after a failed reading, so rules do not use a stale value for long."""
        is_retrying = self.miss_count and not self.problem
        return min(wait_ms, self.driver.retry_s * 1000) if is_retrying else wait_ms

    def _process_reading(self, engine: "Engine", raw: "Any") -> None:
        """Store the value for `raw`. An invalid sample counts as a miss, whatever its cause."""
        scale, driver = self.scale, self.driver
        if isinstance(raw, (int, float, bool)) and -1e30 < raw < 1e30:
            if raw != self.raw_value:
                self.raw_value, self.changed_at = raw, engine.now_ms
            value, is_percent = self._apply_scale(raw), scale and self.unit == "%"
            if self.value_offset:
                value = round(value + self.value_offset, 4)
            valid_range = self.valid_range or (is_percent and _VALID_PERCENT_RANGE)
            is_off_scale = scale and not scale[0] - ADC_NOISE <= raw <= scale[-2] + ADC_NOISE
            if (is_off_scale and driver.is_at_rail(raw)) or (
                valid_range and not valid_range[0] <= value <= valid_range[1]
            ):
                problem = "is out of range"
            else:
                if self.miss_count or self.problem:  # each instance attribute uses memory
                    self.miss_count, self.problem = 0, ""
                if self.stuck_ms and engine.now_ms - self.changed_at >= self.stuck_ms:
                    self.value, self.problem = None, "is stuck"
                    return
                value = min(max(value, 0), 100) if is_percent else value
                if self.reading_filter:
                    value = self.reading_filter.filter_value(engine, self, value)
                if self.value is not None and abs(value - self.value) > self.largest_step:
                    self.largest_step = abs(value - self.value)
                self.value = value
                if self.hour_minimum is None or value < self.hour_minimum:
                    self.hour_minimum = value
                if self.hour_maximum is None or value > self.hour_maximum:
                    self.hour_maximum = value
                return
        else:
            self.raw_value = None
            problem = str(raw) if isinstance(raw, Fault) else "gives no reading"
            if self.miss_count == driver.misses:
                engine.call_soon(report_read_error, self, raw)
        self.miss_count += 1
        if self.miss_count > driver.misses:
            self.value, self.problem = None, problem

    def _apply_scale(self, raw: float) -> float:
        scale, index = self.scale, 0
        if not scale:
            return raw
        while index + 4 < len(scale) and raw > scale[index + 2]:
            index += 2
        slope = (scale[index + 3] - scale[index + 1]) / (scale[index + 2] - scale[index])
        return round(scale[index + 1] + slope * (raw - scale[index]), 4)

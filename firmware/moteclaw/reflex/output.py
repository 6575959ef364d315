"""Output devices. This is the only code that writes to an output's driver."""

from moteclaw.reflex.arbitration import remove_expired_requests, select_value
from moteclaw.reflex.events import report_expired_command, report_write_failure
from moteclaw.reflex.timestamps import delay_deadlines
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    from moteclaw.reflex.arbitration import OutputRequest
    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.inhibit import Inhibit
    from moteclaw.reflex.interlock_group import InterlockGroup
    from moteclaw.reflex.kind import Kind
    from moteclaw.reflex.limits import Limits
    from moteclaw.reflex.minimum_run import MinimumRun
    from moteclaw.storage import Record

_PROPAGATION_DELAY_MS = 250  # until rules see a change
_MAX_WRITE_DELAY_MS = 5  # after the start of a step, without a correction of deadlines


class Output:
    """An output device, which applies the value that `arbitration` selects."""

    is_output: "Literal[True]" = True
    unit = ""
    highest = 1
    safe: float = 0
    safe_words: "tuple[str, ...]" = (" off", " 0")  # follow its name in a command to the safe state
    requires_approval = False
    limits: "Limits | None" = None
    guard_fields: "Record" = {}  # noqa: RUF012  # those of its record, for the next three
    inhibit_guard: "Inhibit | None" = None
    interlock_group: "InterlockGroup | None" = None
    minimum_run: "MinimumRun | None" = None
    driver: "Kind"
    digest: int  # of its wiring

    value: float = 0
    requests: "tuple[OutputRequest, ...]" = ()
    cause = ""  # the source of the request that applies, or the limit that overrides it
    ends_at = 0  # when it returns to its safe state, or 0 if unknown
    override_ends_at = 0  # the expiry of the last command that gave no duration
    active_ms = 0  # time out of its safe state in the current hour
    write_failed = False
    safe_command_count = 0  # the agent's, after an owner last commanded this to its safe state

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_stop_requested = False  # exists from the start, so setting it needs no heap

    def read(self) -> float:
        return self.value

    def update_state(self, engine: "Engine") -> None:
        if expired_command := remove_expired_requests(engine, self):
            engine.call_soon(report_expired_command, self, expired_command)
        value, cause, waveform = select_value(engine, self)
        if value == self.safe:
            self.ends_at = 0
        if value != (old_value := self.value) or self.write_failed:
            delay_ms = system.ticks_diff(system.ticks_ms(), engine.last_ticks)
            self.write_value(
                engine, value, "" if waveform else cause or "released by " + self.cause
            )
            if delay_ms > _MAX_WRITE_DELAY_MS and self.value != old_value and not waveform:
                try:
                    delay_deadlines(engine, self, old_value, cause, delay_ms)
                except MemoryError:  # the run ends early
                    pass
        if cause:
            self.cause = cause

    def write_value(self, engine: "Engine", value: float, cause: str) -> None:
        """Write `value` to the driver and log any `cause`. A failure is reported and retried."""
        try:
            self.driver.write(value)
        except Exception as error:  # other outputs continue, and this one is retried
            if not self.write_failed:
                self.write_failed = True
                engine.call_soon(report_write_failure, self, error)
            engine.check_deadline(engine.now_ms + 1000)
            return
        if self.write_failed:
            self.write_failed = False
        if value != self.value:
            self.value = value
            if self.limits:
                self.limits.record_transition(engine, self)
            if cause:
                engine.log_event(self.name, value, cause)
            engine.check_deadline(engine.now_ms + _PROPAGATION_DELAY_MS)

    def force_safe(self, engine: "Engine", cause: str) -> None:
        """Write the safe value now. With no free heap, only the log entry is lost."""
        try:
            try:
                engine.update_time()
            finally:
                self.write_value(engine, self.safe, cause)
        except MemoryError:
            pass

    def shut_down(self) -> None:
        """Write the safe value and close the driver, ignoring errors."""
        try:
            self.driver.write(self.safe)
            self.value = self.safe
            self.driver.close()
        except Exception:  # the other outputs must still be shut down
            pass

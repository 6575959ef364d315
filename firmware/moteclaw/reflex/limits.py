"""Limits on how long an output may be active, meaning not in its safe state."""

from moteclaw.reflex.events import report_reservation_failure
from moteclaw.reflex.lockout import clear_trips, handle_trip, record_retry, record_run_end
from moteclaw.reflex.snapshot import save_snapshot
from moteclaw.reflex.state import MAX_TRIPS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.output import Output
    from moteclaw.reflex.rule import Rule

_RESERVATION_MS = 600_000
_RETRY_MS = 10_000
_UNLIMITED_MS = 1 << 29


class Limits:
    """Enforces an output's maximum active period, daily total and rest period.

    Active time is reserved on flash before the output changes, so a restart cannot extend it.
    """

    max_active_ms = max_daily_ms = rest_ms = 0
    rules: "tuple[Rule, ...]" = ()  # the rules that activate the output

    hourly_active_ms: "list[int]" = []  # noqa: RUF012  # for past hours with activity
    hourly_expiries: "list[int]" = []  # noqa: RUF012  # when each stops counting
    activated_at: "int | None" = None  # None while the output is safe
    rest_ends_at = 0
    reserved_until = 0  # the end of the active time that is recorded on flash
    has_tripped = False  # a limit was reached, and `handle_trip` has yet to run
    trip_count = 0
    uncounted_ms = 0  # the time of retries that ended before the limit
    interrupted_ms = 0  # the part of an active period that ran before noise interrupted its rule
    baseline: "dict[str, float] | None" = None  # the readings that progress is measured from

    def check_activation(self, engine: "Engine", output: "Output", is_requested: bool) -> bool:
        """Update the limit state, and return False if the output must stay in its safe state."""
        self.record_transition(engine, output)  # in case `write_value` ran out of memory
        if self.trip_count and all([rule.has_cleared(engine) for rule in self.rules]):
            engine.call_soon(clear_trips, output)
        while self.hourly_expiries and engine.check_deadline(self.hourly_expiries[0]):
            self.hourly_active_ms = self.hourly_active_ms[1:]
            self.hourly_expiries = self.hourly_expiries[1:]
        is_active = self.activated_at is not None
        remaining_ms = self.get_daily_remaining_ms(output)
        if self.max_active_ms:
            elapsed_ms = 0 if self.activated_at is None else engine.now_ms - self.activated_at
            remaining_ms = min(remaining_ms, self.max_active_ms - elapsed_ms)
        if self.has_tripped or (
            is_requested and is_active and remaining_ms <= 0 and not output.write_failed
        ):
            self.has_tripped = True
            engine.call_soon(handle_trip, output)
            return False
        if not is_requested:
            if self.reserved_until and not is_active and engine.check_deadline(self.reserved_until):
                self.reserved_until = 0
                engine.call_soon(save_snapshot)
            return True
        if (
            remaining_ms <= 0
            or self.trip_count >= MAX_TRIPS
            or not (is_active or engine.check_deadline(self.rest_ends_at))
        ):
            return False
        limit_at = engine.now_ms + remaining_ms
        output.ends_at = min(output.ends_at or limit_at, limit_at)
        engine.check_deadline(output.ends_at)
        if engine.check_deadline(self.reserved_until):
            try:
                _reserve_active_time(engine, output, self)
            except (OSError, MemoryError):
                self.reserved_until, self.rest_ends_at = 0, engine.now_ms + _RETRY_MS
                return engine.check_deadline(self.rest_ends_at)
        return True

    def get_daily_remaining_ms(self, output: "Output") -> int:
        """Return the unused part of the daily total."""
        return (
            self.max_daily_ms - sum(self.hourly_active_ms) - output.active_ms
            if self.max_daily_ms
            else _UNLIMITED_MS
        )

    def record_transition(self, engine: "Engine", output: "Output") -> None:
        """Start an active period or a rest period, if `output` has left or entered safe state."""
        if output.value == output.safe:
            if (activated_at := self.activated_at) is not None:
                self.rest_ends_at, self.activated_at = engine.now_ms + self.rest_ms, None
                if self.rules and not self.has_tripped:
                    elapsed_ms = engine.now_ms - activated_at
                    engine.call_soon(record_run_end, self, output.cause, elapsed_ms)
        elif self.activated_at is None:
            self.activated_at = engine.now_ms
            if self.trip_count or self.interrupted_ms:
                engine.call_soon(record_retry, output)


def _reserve_active_time(engine: "Engine", output: "Output", limits: Limits) -> None:
    """Persist a reservation of active time. Raises OSError if the storage is full.

    After a power failure the whole reservation counts as used, so it scales with the daily total.
    """
    reservation_ms = max(limits.max_daily_ms // 8 or _RESERVATION_MS, 1000)
    limits.reserved_until = engine.now_ms + min(_RESERVATION_MS, reservation_ms)
    engine.check_deadline(limits.reserved_until)
    try:
        save_snapshot(engine)
    except OSError:
        engine.call_soon(report_reservation_failure, output)
        raise

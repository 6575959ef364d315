"""The rate and the total of pulses, as from a flow meter or a rain gauge.

Each platform counts the edges. A total is stored, so it continues after a restart.
"""

from moteclaw.errors import Fault
from moteclaw.reflex.kind import Kind
from moteclaw.reflex.lexer import get_short_name
from moteclaw.reflex.wiring import get_location
from moteclaw.runtime import system
from moteclaw.storage import quarantine_file, read_records, write_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Protocol

    from moteclaw.reflex.engine import Engine
    from moteclaw.storage import Record

    class PulseSource(Protocol):
        """The counter of one input, which its devices share."""

        part_location: str
        user_count: int

        def read_count(self) -> int:
            """Return the number of pulses so far. Only the bits of `COUNT_MASK` matter."""

        def close(self) -> None: ...


COUNT_MASK = 0xFFF_FFFF  # one more is still a small integer on 32 bits
_TOTALS_FILE = "totals.jsonl"
_MIN_WINDOW_MS = 1000
_MAX_PERIOD_S = 86_400  # well within the period of the ticks
_IDLE_SAVE_MS, _ACTIVE_SAVE_MS = 60_000, 600_000  # between writes, without and with new pulses


class Declaration(Kind):
    measures, every_s, misses = (("rate", ""), ("total", "")), 5, 2
    options = {  # noqa: RUF012
        "pulses_per_unit": {
            "type": "number",
            "minimum": 0.0001,
            "maximum": 1_000_000,
            "default": 1,
            "description": "Such as 450 for a litre. Also give unit, such as L/min or L",
        },
        "rate_per": {"type": "string", "enum": ("s", "min", "h"), "default": "min"},
        "debounce_ms": {
            "type": "integer",
            "minimum": 0,
            "maximum": 1000,
            "default": 0,
            "description": "Use 20 for a contact, as in a rain gauge",
        },
    }

    def __new__(cls, board: "Any", spec: "Record") -> "Any":
        engine, location, is_total_device = spec["engine"], get_location(cls, spec), is_total(spec)
        total_count = load_totals(engine).get(spec["name"], 0) if is_total_device else 0
        drivers = [device.driver for device in engine.devices.values() if device.digest]
        sources = [driver.pulse_source for driver in drivers if isinstance(driver, Driver)]
        shared_sources = [source for source in sources if source.part_location == location]
        source = shared_sources[0] if shared_sources else cls.open_source(board, spec, sources)
        source.part_location = location
        period_ms = (
            0 if is_total_device else {"s": 1000, "min": 60_000, "h": 3_600_000}[spec["rate_per"]]
        )
        return Driver(source, engine, spec["name"], spec["pulses_per_unit"], period_ms, total_count)

    @staticmethod
    def open_source(board: "Any", spec: "Record", other_sources: "list[Any]") -> "PulseSource":
        raise NotImplementedError

    @classmethod
    def validate_spec(cls, hardware: "Any", spec: "Record") -> None:
        if spec.get("every_s", 0) > _MAX_PERIOD_S:
            raise Fault(f"every_s of a pulse_counter is at most {_MAX_PERIOD_S}.")
        unit = spec.get("unit", "")
        period = unit.lower().replace("hz", "/s").replace("rpm", "/min").partition("/")[2].strip()
        if period and "scale" not in spec and (is_total(spec) or period[0] != spec["rate_per"][0]):
            raise Fault(f"unit {unit} needs measure rate, with that period as rate_per: s, min, h.")


def is_total(spec: "Record") -> bool:
    return spec.get("measure") == "total"


class Driver(Kind):
    """Reads pulses for each `period_ms`, or their total if that is 0."""

    _last_count: "int | None" = None

    def __init__(
        self,
        source: "PulseSource",
        engine: "Engine",
        name: str,
        unit_pulse_count: float,
        period_ms: int,
        total_count: int,
    ) -> None:
        self.pulse_source, self._engine, self.name = source, engine, name
        self._unit_pulse_count, self._period_ms = unit_pulse_count, period_ms
        self.total_count = self.saved_count = total_count
        self._counted_at = self._saved_at = system.ticks_ms()
        source.user_count += 1

    async def read(self) -> float:
        if self._last_count is None:
            self._add_new_pulses()
        started_at = self._counted_at
        window_ms = system.ticks_diff(system.ticks_ms(), started_at)
        if self._period_ms and 0 <= window_ms < _MIN_WINDOW_MS:
            await system.sleep_ms(_MIN_WINDOW_MS - window_ms)
        pulse_count = self._add_new_pulses()
        if self._period_ms:
            window_ms = system.ticks_diff(self._counted_at, started_at)
            return pulse_count / window_ms * self._period_ms / self._unit_pulse_count
        save_interval_ms = _ACTIVE_SAVE_MS if pulse_count else _IDLE_SAVE_MS
        if self.total_count != self.saved_count and not (
            0 <= system.ticks_diff(self._counted_at, self._saved_at) < save_interval_ms
        ):
            self._saved_at = self._counted_at
            self._engine.call_soon(save_total, self)
        return self.total_count / self._unit_pulse_count

    def save_state(self) -> None:
        if not self._period_ms:
            try:
                self._add_new_pulses()
                save_total(self._engine, self)
            except (OSError, Fault):  # a full flash or a lost input must not stop an edit
                pass

    def close(self) -> None:
        self.save_state()
        self.pulse_source.user_count -= 1
        if not self.pulse_source.user_count:
            self.pulse_source.close()

    def _add_new_pulses(self) -> int:
        """Add the pulses since the previous call to the total, and return their number."""
        count, last_count = self.pulse_source.read_count(), self._last_count
        pulse_count = 0 if last_count is None else (count - last_count) & COUNT_MASK
        self._last_count, self._counted_at = count, system.ticks_ms()
        self.total_count += pulse_count
        return pulse_count


def load_totals(engine: "Engine") -> "dict[str, int]":
    """Return the stored pulse counts by device name. A corrupt file is kept and reported."""
    path = engine.state_directory + _TOTALS_FILE
    try:
        return {record["name"]: record["pulses"] + 0 for record in read_records(path)}
    except (Fault, KeyError, TypeError):
        text = f"{path} was damaged and is kept as {quarantine_file(path)}."
        engine.queue_notification(text + " Pulse totals start again.")
        return {}


def save_total(engine: "Engine", driver: Driver) -> None:
    """Store the total of `driver`, and delete those whose device has been removed."""
    old_totals, total_count = load_totals(engine), driver.total_count
    totals = dict(old_totals)
    totals[driver.name] = total_count
    names = [get_short_name(record) for record in read_records(engine.path) if is_total(record)]
    totals = {name: count for name, count in totals.items() if count and name in names}
    if totals != old_totals:
        records = [{"name": name, "pulses": count} for name, count in totals.items()]
        write_records(engine.state_directory + _TOTALS_FILE, records, engine.context.commit_file)
    driver.saved_count = total_count

"""The rule engine's interface to Linux devices; the counterpart of `board.hardware`."""

from moteclaw.codec.text import truncate_text
from moteclaw.errors import Fault
from moteclaw.linux import sysfs_drivers
from moteclaw.reflex import lexer
from moteclaw.reflex.lexer import get_short_name
from moteclaw.reflex.notification_queue import LEVEL_CRITICAL
from moteclaw.storage import read_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.linux.watchdog import OutputWatchdog
    from moteclaw.reflex.engine import Engine
    from moteclaw.storage import Record

HARDWARE_FILE = "hardware.json"


class LinuxHardware:
    """Opens the devices that the owner declared. A record's wiring is under "declared"."""

    drivers = sysfs_drivers.DRIVERS  # a kind may have several, for different wiring

    def __init__(self, engine: "Engine", watchdog: "OutputWatchdog") -> None:
        self.engine, self.watchdog = engine, watchdog
        self._specs_by_wiring: dict[str, Record] = {}

    async def read_file_async(self, path: str) -> bytes:
        """Read a file that may take seconds, without blocking rules and limits."""
        raise NotImplementedError

    def list_kind_names(self) -> "list[str]":
        return sorted({name for name, _ in self.drivers})

    def get_driver_class(self, name: str) -> "Any":
        return self.list_driver_classes(name)[0]

    def list_driver_classes(self, kind: str) -> "list[Any]":
        if matches := [driver for name, driver in self.drivers if name == kind]:
            return matches
        known = ", ".join(self.list_kind_names())
        raise Fault(f"kind must be one of {known}; got {truncate_text(kind, 30) or 'nothing'}.")

    def select_driver_class(self, kind: str, wiring: "Record") -> "Any":
        drivers = self.list_driver_classes(kind)
        for driver in drivers:
            if (
                set(driver.required_fields)
                <= set(wiring)
                <= set(driver.required_fields + driver.optional_fields)
            ):
                return driver
        required_options = [
            " and ".join(driver.required_fields) for driver in drivers if driver.required_fields
        ]
        optional_fields = sorted({field for driver in drivers for field in driver.optional_fields})
        phrases = ["needs " + ", or ".join(required_options)] * bool(required_options)
        phrases += ["may have " + ", ".join(optional_fields)] * bool(optional_fields)
        raise Fault(f"A {kind} {'; it '.join(phrases)}.")

    def validate_device(self, record: "Record") -> "Any":
        if "declared" not in record:
            raise Fault(f"Here only the owner can add a device, in {HARDWARE_FILE}.")
        driver, spec = self._resolve_driver(record)
        driver.validate_spec(self, spec)
        wiring_key = str([spec[field] for field in driver.required_fields])
        other_spec = self._specs_by_wiring.setdefault(wiring_key, spec)
        if other_spec is not spec and ("safe" in spec or "safe" in other_spec):
            raise Fault(f"The wiring is the same as that of {other_spec['name']}.")
        return driver

    def get_file_header(self) -> "Record":
        return {}

    def open_driver(self, name: str, record: "Record") -> "Any":
        driver, spec = self._resolve_driver(record)
        return driver(self, dict(spec, name=name))

    def close_driver(self, device: "Any") -> None:
        device.driver.close()
        if problem := getattr(device.driver, "problem", ""):  # the write is no longer retried
            text = f"Output {device.name} was removed or rewired, and {problem}. Check it."
            self.engine.queue_notification(text, LEVEL_CRITICAL)

    def apply_safe_states(self) -> None:
        """Put every output in its safe state after a crash. Raises Fault if one fails."""
        records = [record for record in read_records(self.engine.path) if "kind" in record]
        outputs = [
            self.open_driver(get_short_name(r), r)
            for r in records
            if self.get_driver_class(r["kind"]).highest
        ]
        for output in outputs:
            output.close()
        if problems := [f"{out.spec['name']}: {out.problem}." for out in outputs if out.problem]:
            raise Fault(" ".join(problems))

    def scan_i2c(self, sda: object, scl: object) -> str:
        raise Fault("On Linux, the kernel drives the I2C buses. The owner can run i2cdetect.")

    def set_clock(self, timestamp: int) -> None:
        raise Fault("On Linux, the operating system sets the clock. Change it there.")

    def _resolve_driver(self, record: "Record") -> "tuple[Any, Record]":
        wiring = dict(record["declared"])
        driver = self.select_driver_class(record["kind"], wiring)
        spec = dict(record, name=get_short_name(record))
        spec.update(wiring)
        if driver.highest:
            spec["safe"] = lexer.parse_safe_value(record, driver)
        return driver, spec

"""Base classes for the drivers of devices declared in hardware.json."""

import asyncio

from moteclaw.errors import Fault
from moteclaw.linux import sysfs
from moteclaw.linux.descriptors import DescriptorReserve
from moteclaw.reflex.kind import Kind
from moteclaw.reflex.notification_queue import LEVEL_CRITICAL
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.linux.hardware import LinuxHardware

_RETRY_S = 0.5
_ALERT_AFTER_ATTEMPTS = 4  # udev takes a moment to grant access to a new pin


class DeclaredDriver(Kind):
    """A driver whose wiring only the owner declares. The model cannot read or change it."""

    required_fields: "tuple[str, ...]" = ("path",)  # wiring fields that select this driver
    optional_fields: "tuple[str, ...]" = ()

    def __init__(self, hardware: "LinuxHardware", spec: "dict[str, Any]") -> None:
        self.hardware, self.spec, self.path = hardware, spec, spec.get("path", "")

    def apply_polarity(self, value: float) -> int:
        """Convert between on/off and high/low, in either direction."""
        return int(bool(value) != bool(self.spec.get("active_low")))


class InputDriver(DeclaredDriver):
    misses = 2

    def read(self) -> "Any":
        try:
            return self.read_value()
        except OSError as error:
            raise create_read_fault(error)

    def read_value(self) -> float:
        raise NotImplementedError


class OutputDriver(DeclaredDriver):
    """An output driver that retries a failed write until it succeeds, without blocking others."""

    highest = 1
    options: "tuple[str, ...]" = ("active_low",)
    problem = ""  # why the last write failed, or ""
    alert_after_attempts = _ALERT_AFTER_ATTEMPTS
    is_retrying = is_closed = False
    descriptor_reserve = DescriptorReserve(4)  # shared by the drivers that write in the event loop
    lacks_descriptors = False  # whether the safe value's write failed even with the reserve

    def __init__(self, hardware: "LinuxHardware", spec: "dict[str, Any]") -> None:
        super().__init__(hardware, spec)
        self.write(spec["safe"])

    def write_value(self, value: float) -> None:
        """Set the hardware, initializing it on the first call. Raises OSError or Fault."""
        raise NotImplementedError

    def write(self, value: float) -> None:
        """Raise OSError, and write nothing, if `value` is active and no watchdog can be started."""
        if value != self.spec["safe"]:
            self.hardware.watchdog.watch_output(self)
        self.target_value = value
        self.submit_write()

    def submit_write(self) -> None:
        """Write `target_value`, and retry in the background if that fails."""
        self.try_write(self.target_value)
        self.start_retrying()

    def may_be_active(self) -> bool:
        """Return whether the driver is open, and the safe value is not known to be written."""
        return not self.is_closed and (self.target_value != self.spec["safe"] or bool(self.problem))

    def try_write(self, value: float) -> None:
        uses_reserve = value == self.spec["safe"] and self.descriptor_reserve.release_if_exhausted()
        try:
            self.write_value(value)
            self.problem = ""
        except (OSError, Fault) as error:
            reason = sysfs.describe_os_error(error) if isinstance(error, OSError) else str(error)
            self.problem = "it could not be set, so its true state is unknown: " + reason
        finally:
            if uses_reserve:
                self.descriptor_reserve.reopen_descriptors()
        self.lacks_descriptors = uses_reserve and bool(self.problem)

    def start_retrying(self) -> None:
        if self.problem and not self.is_retrying:
            self.is_retrying = True
            system.spawn(self._retry_until_written())

    async def retry_write(self) -> None:
        self.try_write(self.target_value)

    def close(self) -> None:
        self.is_closed = True
        self.hardware.watchdog.feed_or_stop()

    async def _retry_until_written(self) -> None:
        engine, name, attempt_count = self.hardware.engine, self.spec["name"], 0
        while self.problem and not self.is_closed:
            if (attempt_count := attempt_count + 1) == self.alert_after_attempts:
                engine.queue_notification(f"Output {name}: {self.problem}.", LEVEL_CRITICAL)
            await asyncio.sleep(_RETRY_S)
            if self.problem and not self.is_closed:
                await self.retry_write()
        self.is_retrying = False
        if attempt_count >= self.alert_after_attempts and not self.problem:
            engine.queue_notification(f"{name} works again.")


def create_read_fault(error: OSError) -> Fault:
    return Fault("cannot be read: " + sysfs.describe_os_error(error))

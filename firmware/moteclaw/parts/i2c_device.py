"""One address on an I2C bus. The parts' protocols use nothing else of the hardware."""

from moteclaw.errors import Fault
from moteclaw.runtime import maybe_await, system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any, Protocol

    class I2CBus(Protocol):
        """A part of `machine.SoftI2C`. On a node, each method returns an awaitable."""

        def writeto(self, address: int, data: bytes, /) -> Any:
            """Return the number of acknowledged bytes. Raises OSError if no part responds."""

        def readfrom(self, address: int, size: int, /) -> Any: ...


_RESERVED_ADDRESS = 0x7F
_EIO = 5


class I2CDevice:
    def __init__(self, bus: "I2CBus", address: int, read_sda: "Callable[[], int] | None") -> None:
        self.i2c_bus, self.address, self._read_sda = bus, address, read_sda

    async def transfer_bytes(
        self, data: "Sequence[int]", size: int = 0, delay_ms: int = 0
    ) -> bytes:
        """Write `data` unless it is empty, wait for `delay_ms`, and read `size` bytes.

        Other tasks run first, so that consecutive transfers do not add up to one long block.
        """
        await system.sleep_ms(0)
        bus, address = self.i2c_bus, self.address
        if self._read_sda and not self._read_sda():  # each byte would be an acknowledged zero
            # Nine clocks with SDA released free a part that a reset left in the middle of a byte.
            bus.readfrom(_RESERVED_ADDRESS, 1)
            raise Fault("is on an I2C bus whose SDA stays low")
        if data and await maybe_await(bus.writeto(address, bytes(data))) != len(data):
            raise OSError(_EIO)
        if delay_ms:
            await system.sleep_ms(delay_ms)
        return await maybe_await(bus.readfrom(address, size)) if size else b""


def open_i2c_device(spec: "dict[str, Any]") -> I2CDevice:
    return I2CDevice(spec["i2c"], spec["address"], spec.get("sda"))

"""The core's I2C parts on a bus such as /dev/i2c-1."""

import asyncio
import errno
import functools
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from moteclaw.linux.driver import create_read_fault
from moteclaw.parts import ads1115, aht20, bh1750, bme280, ina219, scd4x, sht3x, sht4x, ssd1306
from moteclaw_host.common import extras

# What the kernel's adapters report for a missing acknowledgement, or a stuck line.
_BUS_ERRORS = ("ENXIO", "EREMOTEIO", "EIO", "ETIMEDOUT", "EAGAIN")


class _Transfer[Result]:
    """A transfer that runs whether or not it is awaited, so a driver's `close` can start one."""

    def __init__(self, future: Future[Result]) -> None:
        self._future = future

    def __await__(self) -> Generator[Any, None, Result]:
        return asyncio.wrap_future(self._future).__await__()


class I2CBus:
    """Runs transfers in order on a worker thread, since one can block for the kernel's timeout."""

    def __init__(self, path: str) -> None:
        self._path, self._worker = path, ThreadPoolExecutor(1)

    def writeto(self, address: int, data: bytes) -> _Transfer[int]:
        message = import_smbus().i2c_msg.write(address, data)
        return _Transfer(self._worker.submit(lambda: len(self._send_message(message))))

    def readfrom(self, address: int, size: int) -> _Transfer[bytes]:
        message = import_smbus().i2c_msg.read(address, size)
        return _Transfer(self._worker.submit(self._send_message, message))

    def _send_message(self, message: Any) -> bytes:
        """Open the bus each time, as a USB adapter may have been replugged."""
        bus = import_smbus().SMBus()
        try:
            bus.open(self._path)
            bus.i2c_rdwr(message)
        except OSError as error:
            if errno.errorcode.get(error.errno or 0) in _BUS_ERRORS:
                raise
            raise create_read_fault(error) from None
        finally:
            bus.close()
        return bytes(message)


@functools.cache
def get_bus(path: str) -> I2CBus:
    return I2CBus(path)


def import_smbus() -> Any:
    try:
        import smbus2
    except ImportError:
        raise extras.create_missing_extra_error("gpio", "smbus2") from None
    return smbus2


_WIRING = {"required_fields": ("path",), "optional_fields": ("address",)}
DRIVERS: list[tuple[str, Any]] = [
    (module.__name__.rpartition(".")[2], type("Declaration", (module.Declaration,), _WIRING))
    for module in (ads1115, aht20, bh1750, bme280, ina219, scd4x, sht3x, sht4x, ssd1306)
]

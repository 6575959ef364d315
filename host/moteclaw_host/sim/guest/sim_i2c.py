"""`machine.SoftI2C` and `machine.I2C`. Both need their pins named."""

import errno

import sim_time
from sim_host import call
from sim_machine import _get_pin_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class SoftI2C:
    _id: "int | None" = None  # which of the chip's own controllers

    def __init__(
        self, scl: "Any", sda: "Any", *, freq: int = 400_000, timeout: int = 50_000
    ) -> None:
        self._timeout_us = timeout
        self.pin = self._id, _get_pin_id(scl), _get_pin_id(sda)
        call("bus_i2c_start", *self.pin)

    def send(self, addr: int, data: "Any", size: int = 0) -> bytes:
        try:
            return bytes(call("bus_i2c_send", self.pin, addr, data and tuple(data), size))
        except OSError as error:
            sim_time.sleep_us(self._timeout_us * (error.errno == errno.ETIMEDOUT))
            raise

    def scan(self) -> "list[int]":
        if (addresses := call("bus_i2c_scan", self.pin)) is None:
            sim_time.sleep_us(112 * self._timeout_us)  # for each address
        return addresses or []

    def writeto(self, addr: int, buf: bytes, stop: bool = True) -> int:
        self.send(addr, buf or ())
        return len(buf)

    def readfrom(self, addr: int, size: int, stop: bool = True) -> bytes:
        return self.send(addr, None, size)

    def readfrom_into(self, addr: int, buf: bytearray, stop: bool = True) -> None:
        buf[:] = self.readfrom(addr, len(buf))

    def writeto_mem(self, addr: int, start: int, buf: bytes, *, addrsize: int = 8) -> None:
        self.send(addr, start.to_bytes(addrsize // 8, "big") + buf)

    def readfrom_mem(self, addr: int, start: int, size: int, *, addrsize: int = 8) -> bytes:
        return self.send(addr, start.to_bytes(addrsize // 8, "big"), size)

    def readfrom_mem_into(self, addr: int, start: int, buf: bytearray, **options: int) -> None:
        buf[:] = self.readfrom_mem(addr, start, len(buf), **options)


class I2C(SoftI2C):
    def __init__(self, id: int = 0, **options: "Any") -> None:
        self._id = id
        super().__init__(**options)

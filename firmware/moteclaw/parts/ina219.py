"""The INA219 voltage, current and power monitor."""

from struct import unpack

from moteclaw.errors import Fault
from moteclaw.parts.i2c_device import open_i2c_device
from moteclaw.reflex.kind import Kind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.parts.i2c_device import I2CDevice
    from moteclaw.storage import Record

_CONFIG_REGISTER, _SHUNT_REGISTER, _BUS_REGISTER = 0, 1, 2
# Ranges of 32 V and 320 mV. One conversion of each, as the mean of 128 samples, which smooths PWM.
TRIGGERED_CONFIG = 0x3FFB
_CONVERSION_MS = 155  # at most 75 for each
_CONVERSION_READY = 2
_SHUNT_FULL_SCALE = 32_000  # in units of 10 µV


class Declaration(Kind):
    addresses = tuple(range(0x40, 0x50))
    measures = (("voltage", "V"), ("current", "A"), ("power", "W"))
    unit, every_s, misses = "V", 1, 2
    options = {  # noqa: RUF012
        "shunt_ohms": {"type": "number", "minimum": 0.0001, "maximum": 100, "default": 0.1}
    }

    def __new__(cls, board: "Any", spec: "Record") -> "Any":
        return Driver(open_i2c_device(spec), spec["shunt_ohms"])


class Driver(Kind):
    def __init__(self, device: "I2CDevice", resistance_ohms: float) -> None:
        self._device, self._resistance_ohms = device, resistance_ohms

    async def read_measures(self) -> "tuple[Any, ...] | None":
        transfer_bytes = self._device.transfer_bytes
        command = (_CONFIG_REGISTER, TRIGGERED_CONFIG >> 8, TRIGGERED_CONFIG & 255)
        await transfer_bytes(command, 0, _CONVERSION_MS)
        data = await transfer_bytes((_SHUNT_REGISTER,), 2)
        data += await transfer_bytes((_BUS_REGISTER,), 2)
        shunt, bus, config = unpack(">hHH", data + await transfer_bytes((_CONFIG_REGISTER,), 2))
        if config != TRIGGERED_CONFIG or not bus & _CONVERSION_READY:  # a reset, or another chip
            return None
        volts = (bus >> 3) / 250
        if abs(shunt) >= _SHUNT_FULL_SCALE:
            fault = Fault("has more than 320 mV across its shunt")
            return volts, fault, fault
        amperes = shunt / 100_000 / self._resistance_ohms
        return volts, amperes, volts * amperes

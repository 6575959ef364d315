"""The SCD40, SCD41 and SCD43 carbon dioxide sensors."""

from moteclaw.parts.crc import compute_crc, decode_words
from moteclaw.parts.i2c_device import open_i2c_device
from moteclaw.reflex.kind import Kind
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.parts.i2c_device import I2CDevice
    from moteclaw.storage import Record

_START_PERIODIC, _STOP_PERIODIC = 0x21B1, 0x3F86
_GET_DATA_READY, _READ_MEASUREMENT = 0xE4B8, 0xEC05
_SET_ALTITUDE, _SET_SELF_CALIBRATION = 0x2427, 0x2416
_COMMAND_MS, _STOP_MS = 2, 510  # 1 and 500 in the datasheet
_POLL_MS, _MAX_POLL_COUNT = 500, 14  # it has a sample every 5 s


class Declaration(Kind):
    addresses = (0x62,)
    measures = (("co2", "ppm"), ("temperature", "°C"), ("humidity", "%"))
    unit, every_s, misses = "ppm", 10, 2
    options = {  # noqa: RUF012
        "altitude_m": {"type": "integer", "minimum": 0, "maximum": 3000, "default": 0},
        "self_calibration": {
            "type": "boolean",
            "default": True,
            "description": "Needs outdoor air once a week",
        },
    }

    def __new__(cls, board: "Any", spec: "Record") -> "Any":
        return Driver(open_i2c_device(spec), spec["altitude_m"], spec["self_calibration"])


class Driver(Kind):
    _is_measuring = False

    def __init__(self, device: "I2CDevice", altitude_meters: int, self_calibrates: bool) -> None:
        self._device, self._altitude_m, self._self_calibrates = (
            device,
            altitude_meters,
            self_calibrates,
        )

    async def read_measures(self) -> "tuple[float, float, float] | None":
        """Wait for the next sample. After any failure, the next call restarts the sensor."""
        was_measuring, self._is_measuring = self._is_measuring, False
        if not was_measuring:  # it may still be measuring from before a reset of the board
            await self._send_command(_STOP_PERIODIC)
            await self._send_command(_SET_ALTITUDE, 0, self._altitude_m)
            await self._send_command(_SET_SELF_CALIBRATION, 0, int(self._self_calibrates))
            await self._send_command(_START_PERIODIC)
        for _ in range(_MAX_POLL_COUNT):
            if decode_words(await self._send_command(_GET_DATA_READY, 3))[0] & 0x7FF:
                data = await self._send_command(_READ_MEASUREMENT, 9)
                co2, temperature, humidity = decode_words(data)
                self._is_measuring = True
                if co2:  # 0 marks an invalid sample
                    return co2, temperature * 175 / 65535 - 45, humidity * 100 / 65535
                break
            await system.sleep_ms(_POLL_MS)
        return None

    def _send_command(
        self, command_code: int, size: int = 0, argument: "int | None" = None
    ) -> "Any":
        """Return an awaitable for the `size` bytes of the response."""
        data = [command_code >> 8, command_code & 255]
        if argument is not None:
            data += [argument >> 8, argument & 255]
            data.append(compute_crc(data[2:]))
        delay_ms = _STOP_MS if command_code == _STOP_PERIODIC else _COMMAND_MS
        return self._device.transfer_bytes(data, size, delay_ms)

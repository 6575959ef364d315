"""The simulated BH1750 light sensor."""

from moteclaw_host.sim.parts.base import I2CPart, create_nack_error, quantize_value

_DEFAULT_TIME = 69
_DURATIONS_MS = {0: 180, 1: 180, 3: 24}  # by the resolution bits of a measurement command


class BH1750(I2CPart):
    """Reads its previous result, which is 0 at first, until a measurement has had 180 ms."""

    def __init__(self, illuminance: float = 300, address: int = 0x23) -> None:
        super().__init__()
        self.illuminance, self.address = illuminance, address

    def set_power(self, on: bool) -> None:
        self._count, self._time, self._mode = 0, _DEFAULT_TIME, 0
        self._due_ms: int | None = None

    def write(self, data: bytes) -> None:
        if len(data) > 1:  # each command needs a stop condition
            raise create_nack_error()
        self._update_result()
        command = data[0]
        if command >> 3 == 0b01000:
            self._time = self._time & 31 | (command & 7) << 5
        elif command >> 5 == 0b011:
            self._time = self._time & ~31 | command & 31
        elif command in (0x10, 0x11, 0x13, 0x20, 0x21, 0x23):
            duration_ms = _DURATIONS_MS[command & 3] * self._time // _DEFAULT_TIME
            self._mode, self._due_ms = command, self._clock.elapsed_ms + duration_ms
        elif command == 0x00:
            self._due_ms = None
        elif command == 0x07:
            self._count = 0
        elif command != 0x01:
            raise create_nack_error()

    def read(self, size: int) -> bytes:
        self._update_result()
        return self._apply_corruption(self._count.to_bytes(2))

    def _update_result(self) -> None:
        if self._due_ms is not None and self._clock.elapsed_ms >= self._due_ms:
            gain = 1.2 * self._time / _DEFAULT_TIME * (2 if self._mode & 3 == 1 else 1)
            self._count = quantize_value(self.illuminance * gain, 0, 0xFFFF)
            if self._mode & 0x20:  # a single measurement
                self._due_ms = None

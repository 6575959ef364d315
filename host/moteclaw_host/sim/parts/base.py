"""What the simulated parts have in common."""

import errno

from moteclaw_host.sim.clock import Clock


class Part:
    def __init__(self, temperature: float = 21.0, humidity: float = 50.0) -> None:
        self.temperature, self.humidity = temperature, humidity
        self.garbled = False
        self.is_connected = True
        self._clock = Clock()

    def connect(self, clock: Clock, serial: int) -> None:
        self._clock = clock
        self.set_power(True)

    def unplug(self) -> None:
        self.is_connected = False

    def plug_in(self) -> None:
        """Reconnect the part, which resets it as a brownout does."""
        self.set_power(True)
        self.is_connected = True

    def set_power(self, on: bool) -> None:
        """Return to the power-on state."""

    def _apply_corruption(self, data: bytes) -> bytes:
        return bytes([data[0] ^ 0x10 * self.garbled]) + data[1:]


class I2CPart(Part):
    address = 0
    _START_UP_MS = 0  # after `plug_in`. After a power cut, the board takes longer to boot
    _busy_until_ms = 0

    def plug_in(self) -> None:
        super().plug_in()
        self._stay_busy(self._START_UP_MS)

    @property
    def is_responding(self) -> bool:
        """Whether it acknowledges its address."""
        return self._clock.elapsed_ms >= self._busy_until_ms

    def write(self, data: bytes) -> None:
        """Raises OSError if the part does not acknowledge `data`."""
        raise NotImplementedError

    def read(self, size: int) -> bytes | None:
        """Return the bytes read, or None if the part does not acknowledge."""
        raise NotImplementedError

    def transfer_bytes(self, data: bytes, size: int) -> bytes:
        """Write `data` unless it is empty, and read `size` bytes. Raises OSError for a NACK."""
        if not self.is_responding:
            raise create_nack_error()
        if data:
            self.write(data)
        if (response := self.read(size) if size else b"") is None:
            raise create_nack_error()
        return response.ljust(size, b"\xff")[:size]

    def _stay_busy(self, duration_ms: int) -> None:
        self._busy_until_ms = self._clock.elapsed_ms + duration_ms


def create_nack_error() -> OSError:
    return OSError(errno.ENODEV)


def quantize_value(value: float, minimum: int, maximum: int) -> int:
    return min(max(round(value), minimum), maximum)


def compute_sensirion_crc(data: bytes) -> int:
    crc = 0xFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc << 1 ^ (0x131 if crc & 0x80 else 0)
    return crc

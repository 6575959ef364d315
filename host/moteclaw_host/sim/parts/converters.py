"""The simulated INA219 and ADS1115, which have 16-bit registers."""

import math
from collections.abc import Sequence
from typing import ClassVar

from moteclaw_host.sim.parts.base import I2CPart, quantize_value


class _RegisterPart(I2CPart):
    """Its data registers keep their values until a conversion has had its longest time."""

    _POWER_ON_REGISTERS: ClassVar[tuple[int, ...]]

    def set_power(self, on: bool) -> None:
        self._registers, self._pointer = list(self._POWER_ON_REGISTERS), 0
        self._due_ms: int | None = None

    def write(self, data: bytes) -> None:
        self._update_registers()
        self._pointer = data[0] % len(self._registers)
        if len(data) >= 3:
            self._write_register(int.from_bytes(data[1:3]))

    def read(self, size: int) -> bytes:
        self._update_registers()
        return self._apply_corruption((self._registers[self._pointer] & 0xFFFF).to_bytes(2))

    def _update_registers(self) -> None:
        if self._due_ms is not None and self._clock.elapsed_ms >= self._due_ms:
            self._complete_conversion()

    def _write_register(self, value: int) -> None:
        raise NotImplementedError

    def _complete_conversion(self) -> None:
        raise NotImplementedError


class INA219(_RegisterPart):
    """`voltage` is in V and `current` in A. It converts continuously from power-on."""

    _POWER_ON_REGISTERS = (0x399F, 0, 0, 0, 0, 0)
    _CONFIG, _SHUNT, _BUS, _POWER, _CURRENT, _CALIBRATION = range(6)

    def __init__(
        self,
        voltage: float = 5.0,
        current: float = 0.0,
        shunt_ohms: float = 0.1,
        address: int = 0x40,
    ) -> None:
        super().__init__()
        self.voltage, self.current = voltage, current
        self.shunt_ohms, self.address = shunt_ohms, address

    def set_power(self, on: bool) -> None:
        super().set_power(on)
        self._start_conversion()

    def _write_register(self, value: int) -> None:
        if self._pointer == self._CONFIG and value & 0x8000:
            self.set_power(True)
        elif self._pointer == self._CONFIG:
            self._registers[self._CONFIG] = value
            self._start_conversion()
        elif self._pointer == self._CALIBRATION:
            self._registers[self._CALIBRATION] = value & ~1

    def _start_conversion(self) -> None:
        config = self._registers[self._CONFIG]
        codes = config >> 7 & 15, config >> 3 & 15
        duration_ms = sum(0.586 * (1 << code - 8 if code & 8 else 1) for code in codes)
        self._due_ms = self._clock.elapsed_ms + math.ceil(duration_ms) if config & 3 else None
        self._registers[self._BUS] &= ~2

    def _complete_conversion(self) -> None:
        registers, config = self._registers, self._registers[self._CONFIG]
        limit = 4000 << (config >> 11 & 3)
        shunt = quantize_value(self.current * self.shunt_ohms * 100_000, -limit, limit)
        bus = quantize_value(self.voltage * 250, 0, 8000 if config & 0x2000 else 4000)
        registers[self._SHUNT], registers[self._BUS] = shunt, bus << 3 | 2
        registers[self._CURRENT] = shunt * registers[self._CALIBRATION] // 4096
        registers[self._POWER] = abs(registers[self._CURRENT]) * bus // 5000
        if not config & 4:  # a triggered mode
            self._due_ms = None


class ADS1115(_RegisterPart):
    """`voltages` is a list of the four inputs, in V."""

    _POWER_ON_REGISTERS = (0, 0x8583, 0x8000, 0x7FFF)
    _CONVERSION, _CONFIG = 0, 1
    _RATES_HZ = (8, 16, 32, 64, 128, 250, 475, 860)
    _RANGES_V = (6.144, 4.096, 2.048, 1.024, 0.512, 0.256, 0.256, 0.256)
    _DIFFERENTIAL_PAIRS = ((0, 1), (0, 3), (1, 3), (2, 3))

    def __init__(self, voltages: Sequence[float] = (0, 0, 0, 0), address: int = 0x48) -> None:
        super().__init__()
        self.voltages, self.address = [*voltages, 0, 0, 0, 0][:4], address

    def _write_register(self, value: int) -> None:
        if self._pointer == self._CONFIG:
            is_started = value & 0x8000 or not value & 0x100
            self._registers[self._CONFIG] = value & 0x7FFF if is_started else value | 0x8000
            duration_ms = math.ceil(1100 / self._RATES_HZ[value >> 5 & 7])
            self._due_ms = self._clock.elapsed_ms + duration_ms if is_started else None
        elif self._pointer != self._CONVERSION:
            self._registers[self._pointer] = value

    def _complete_conversion(self) -> None:
        config = self._registers[self._CONFIG]
        channel = config >> 12 & 3
        positive, negative = self._DIFFERENTIAL_PAIRS[channel]
        volts = self.voltages[positive] - self.voltages[negative]
        volts = self.voltages[channel] if config & 0x4000 else volts
        count = volts / self._RANGES_V[config >> 9 & 7] * 32_768
        self._registers[self._CONVERSION] = quantize_value(count, -32_768, 32_767)
        if config & 0x100:  # single-shot mode
            self._registers[self._CONFIG], self._due_ms = config | 0x8000, None

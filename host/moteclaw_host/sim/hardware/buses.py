"""Connects the simulated parts to the pins: DHT, 1-Wire, I2C, analog and pulses."""

import contextlib
import errno
from collections import defaultdict
from functools import reduce
from operator import and_
from typing import TypeVar

from moteclaw import Fault
from moteclaw_host.common.boards import BoardProfile
from moteclaw_host.sim.clock import Clock, VirtualClock
from moteclaw_host.sim.hardware.gpio import Gpio, PinId
from moteclaw_host.sim.hardware.interrupts import Interrupts
from moteclaw_host.sim.parts import DHT22, DS18B20, HCSR04, NTC, I2CPart, Part, PulseTrain

PartType = TypeVar("PartType", bound=Part)
I2CBusId = tuple[int | None, int, int]  # hardware controller (None for SoftI2C), SCL, SDA


class Buses:
    def __init__(self, profile: BoardProfile, gpio: Gpio, clock: Clock) -> None:
        self._gpio, self._clock = gpio, clock
        self._is_pico = profile["port"] == "rp2"
        self._parts: dict[tuple[PinId, int | None], list[Part]] = defaultdict(list)
        self._low_since_ms: dict[PinId, int] = {}
        self._is_powered = False
        self._echo_sources: dict[PinId, HCSR04] = {}
        self.interrupts = Interrupts(profile, gpio, clock)

    def attach(
        self, part: PartType, pin: int, scl: int | None = None, *, echo: int | None = None
    ) -> PartType:
        """Connect `part` to `pin`, which is SDA for I2C and TRIG for an HC-SR04, and return it."""
        for name, value, part_type in (("scl", scl, I2CPart), ("echo", echo, HCSR04)):
            if isinstance(part, part_type) == (value is None):
                requirement = f"needs {name}" if value is None else f"has no {name}"
                raise Fault(f"A {type(part).__name__} {requirement}.")
        pins = {number for number in (pin, scl, echo) if number is not None}
        for pin_number in pins:
            self._gpio.require_pin(pin_number)
        part.connect(self._clock, pin * 16 + len(self._parts[pin, scl]))
        if isinstance(part, HCSR04) and echo is not None:
            self._echo_sources[echo] = part
        elif isinstance(part, NTC):
            self._gpio.analog_sources[pin] = part.get_supply_fraction
        elif isinstance(part, PulseTrain):
            self.interrupts.connect_train(pin, part)
        else:
            self._gpio.pulled_up_pins |= pins
        self._parts[pin, scl].append(part)
        return part

    def set_power(self, on: bool) -> None:
        if on != self._is_powered:
            self._is_powered = on
            for parts in self._parts.values():
                for part in parts:
                    part.set_power(on)

    def read_pin(self, pin: PinId) -> int:
        self.interrupts.apply_due_edges()
        return self._gpio.read_pin(pin)

    def measure_pulse(self, pin: PinId, level: int, timeout_us: int) -> int:
        sensor = self._echo_sources.get(pin)
        if sensor and level and (echo_us := sensor.take_echo()) is not None:
            return echo_us if echo_us <= timeout_us else -1
        return self._gpio.measure_pulse(pin, level, timeout_us)

    def write_pin(self, pin: PinId, level: int, ticks_us: int) -> int | None:
        """Write `level`. If that ends a DHT's start signal, return the 40 bits of its response."""
        self._gpio.write_pin(pin, level)
        for sensor in self._find_parts(HCSR04, pin):
            sensor.set_trigger(self._gpio.read_pin(pin), ticks_us)
        now = self._clock.elapsed_ms
        if not level:
            self._low_since_ms.setdefault(pin, now)
            return None
        low_ms = now - self._low_since_ms.pop(pin, now)
        for part in self._find_parts(DHT22, pin):
            min_ms, max_ms = part.START_SIGNAL_MS
            # In real time, the host's load can lengthen the signal.
            is_too_long = low_ms > max_ms and isinstance(self._clock, VirtualClock)
            if low_ms >= min_ms and not is_too_long and (data := part.read()):
                return int.from_bytes(data)
        return None

    def read_dht(self, pin: int) -> list[int]:
        self._gpio.set_open_drain(pin)
        for part in self._find_parts(DHT22, pin):
            if data := part.read():
                return list(data)
        raise OSError(errno.ETIMEDOUT)

    def scan_onewire(self, pin: int) -> list[list[int]] | None:
        """Return the ROM codes, or None if the line is held low."""
        parts = self._find_parts(DS18B20, pin)
        if any(part.shorted for part in parts):
            return None
        rom_codes = [list(part.rom) for part in parts]
        return sorted(
            rom_codes, key=lambda rom: [f"{byte:08b}"[::-1] for byte in rom], reverse=True
        )

    def send_onewire(self, pin: int, reset: bool, data: list[int], size: int) -> list[int] | None:
        """Return the wired-AND of the parts' responses, or None if none answered the reset."""
        self._gpio.write_pin(pin, 1)
        responses = [
            part.transfer_bytes(reset, bytes(data), size) for part in self._find_parts(DS18B20, pin)
        ]
        if reset and not responses:
            return None
        return [
            reduce(and_, (response[index] for response in responses), 0xFF) for index in range(size)
        ]

    def start_i2c(self, controller: int | None, scl: int, sda: int) -> None:
        if controller not in (None, 0, 1):
            raise ValueError(f"I2C({controller}) doesn't exist")
        for name, pin, position in (("SCL", scl, 1), ("SDA", sda, 0)):
            if self._is_pico and controller is not None and pin % 4 != 2 * controller + position:
                raise ValueError(f"bad {name} pin")
            if controller is None:
                self._gpio.set_open_drain(pin)
            else:
                self._gpio.init_pin(pin, "OPEN_DRAIN", "PULL_UP", 1)

    def scan_i2c(self, bus: I2CBusId) -> list[int] | None:
        """Return the addresses that acknowledge, or None if each times out because SCL is low."""
        _, scl, sda = bus
        if not self._gpio.read_pin(scl):
            return None
        if not self._gpio.read_pin(sda):
            return list(range(0x08, 0x78))
        parts = self._find_parts(I2CPart, sda, scl)
        return sorted({part.address for part in parts if part.is_responding})

    def send_i2c(self, bus: I2CBusId, address: int, data: list[int] | None, size: int) -> list[int]:
        """Write unless `data` is None, and then read."""
        controller, scl, sda = bus
        if not self._gpio.read_pin(scl):
            raise OSError(errno.ETIMEDOUT)
        if not self._gpio.read_pin(sda):  # that acknowledges everything
            return [0] * size
        responses = []
        for part in self._find_parts(I2CPart, sda, scl):
            if part.address == address:
                with contextlib.suppress(OSError):
                    responses.append(part.transfer_bytes(bytes(data or ()), size))
        if not responses:
            raise OSError(errno.EIO if self._is_pico and controller is not None else errno.ENODEV)
        return [reduce(and_, column) for column in zip(*responses, strict=True)]

    def _find_parts(
        self, part_type: type[PartType], pin: PinId, scl: int | None = None
    ) -> list[PartType]:
        parts = self._parts.get((pin, scl), ())
        return [part for part in parts if isinstance(part, part_type) and part.is_connected]

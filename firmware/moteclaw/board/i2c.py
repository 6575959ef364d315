"""A board's I2C buses, and scanning them."""

import time

import machine

from moteclaw.board import gpio
from moteclaw.errors import Fault
from moteclaw.parts.identification import identify_part

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.board.pins import Pins

_FREQUENCY_HZ = 100_000
_TRANSFER_TIMEOUT_US = 2000  # while a part holds SCL low
_SCAN_TIMEOUT_US = 500  # for each of 112 addresses
_CONVERSION_MS = 20  # an SHT3x does not acknowledge its address while it measures


def get_bus(pins: "Pins", sda: int, scl: int) -> "Any":
    """Return the one bus of these pins. It is in software, which works on any pins."""
    for gpios, bus in pins.i2c_buses:
        if gpios == (sda, scl):
            return bus
    bus = _create_bus(sda, scl, _TRANSFER_TIMEOUT_US)
    pins.i2c_buses += (((sda, scl), bus),)
    return bus


def _create_bus(sda: int, scl: int, timeout_us: int) -> "Any":
    return machine.SoftI2C(
        scl=machine.Pin(scl), sda=machine.Pin(sda), freq=_FREQUENCY_HZ, timeout=timeout_us
    )


def scan_bus(pins: "Pins", sda: "Any", scl: "Any") -> str:
    """Return a description of the addresses that respond on pins `sda` and `scl`."""
    if sda is None or scl is None or sda == scl:
        raise Fault("A scan needs pin, for SDA, and another for scl.")
    for pin in (sda, scl):
        gpio.check_pin_access(pins, pin, "write", "I2C")
        if pin in pins.levels or pin in pins.pwms:
            raise Fault(f"Pin {pin} is an output, which a scan would disturb.")
    inputs = [pin for pin in (sda, scl) if not gpio.is_driven(pins, pin)]  # not an existing bus
    try:
        bus = _create_bus(sda, scl, _SCAN_TIMEOUT_US)
        # With SCL low each address times out, and with SDA low each seems to acknowledge.
        notes = [f" Pin {pin} stays low." for pin in (sda, scl) if not machine.Pin(pin).value()]
        time.sleep_ms(0 if notes else _CONVERSION_MS)
        parts = [
            (address, identify_part(bus, address)) for address in ([] if notes else bus.scan())
        ]
    finally:
        for pin in inputs:
            machine.Pin(pin, machine.Pin.IN)
    names = ["0x%02x" % address + (name and f" ({name})") for address, name in parts]
    if names:
        return "Found " + ", ".join(names)
    return "Nothing answers. Check power and pull-ups." + "".join(notes)

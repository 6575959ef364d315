"""The board's pin state: which pins are usable and which are driven. See `board.gpio`."""

from collections import namedtuple

import machine

from moteclaw.board.gpio import read_digital, write_digital
from moteclaw.board.pin_policy import create_pin_fault, get_pin_capabilities
from moteclaw.board.rp2350 import PAD_INPUT_ENABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NamedTuple

    from moteclaw.reflex.engine import Engine

    class PinOwner(NamedTuple):
        """A device's claim on one pin."""

        gpio: Any
        name: str  # of the device
        use: str  # what the GPIO tools may still do with the pin

else:
    PinOwner = namedtuple("PinOwner", "gpio name use")


class Pins:
    """A context manager for pin access, which releases every output on exit.

    A pin is a GPIO number or "LED". `settings` are an agent's settings.
    """

    engine: "Engine | None" = None  # the rule engine, whose devices own `device_pins`
    device_pins: "tuple[PinOwner, ...]" = ()
    i2c_buses: "tuple[tuple[tuple[int, int], Any], ...]" = ()  # (SDA, SCL) and its `SoftI2C`
    idle_pwms: "Any" = ()  # by GPIO: on an ESP32, the PWM that holds a removed device safe
    led_pixel: "Any" = None  # the board's LED, if it is a NeoPixel and has had a raw write

    def __init__(self, settings: "dict[str, Any]") -> None:
        self.settings = settings
        self.usable_pins, self.chip = get_pin_capabilities(settings)
        self.levels: dict[Any, int] = {}  # the digital outputs
        self.pwms: dict[Any, Any] = {}  # including those of devices
        self.turn_ids: dict[Any, object] = {}  # by GPIO: the turn that began to drive it, or None
        self.lease_tasks: dict[str, Any] = {}  # by the id of a node's turn

    def resolve_gpio(self, pin: "int | str", use: str) -> "Any":
        """Return the `machine` identifier of `pin`. Raises Fault if the policy forbids `use`."""
        if pin not in self.usable_pins[use]:
            raise create_pin_fault(self.settings, pin, use)
        return self.chip["led"] if pin == "LED" else pin

    def write(self, pin: "int | str", level: int) -> None:
        write_digital(self, {}, pin, level)

    def read(self, pin: "int | str") -> "int | str":
        return read_digital(self, pin)

    def release_output(self, gpio: "Any") -> None:
        """Float `gpio` if it is a raw output, as it does at power-on. This does not allocate."""
        for owner in self.device_pins:
            if owner.gpio == gpio:
                return
        pwm = self.pwms.pop(gpio, None)
        if pwm and self.chip["output_enable_register"]:  # on a Pico, pins share a counter
            pwm.deinit()
        if self.led_pixel and gpio == self.chip["led"]:  # it would keep its color
            self.led_pixel.fill((0, 0, 0))
            self.led_pixel.write()
        if self.levels.pop(gpio, None) is not None or pwm:
            machine.Pin(gpio, machine.Pin.IN)
            if gpio in self.chip.get("pads", ()):  # or an RP2350's pin stays at 2 V
                machine.mem32[self.chip["pads"][gpio]] = PAD_INPUT_ENABLE

    def release_outputs(self) -> None:
        """Float every raw output. This does not allocate."""
        for gpio in self.levels:
            self.release_output(gpio)
        for gpio in self.pwms:
            self.release_output(gpio)

    def __enter__(self) -> "Pins":
        return self

    def __exit__(
        self, exc_type: object = None, exc_value: object = None, traceback: object = None
    ) -> None:
        """Put devices in their safe state and float other outputs, even with no free heap."""
        if self.engine:
            self.engine.stop()
        self.device_pins = ()  # so that the PWM of a device that failed to stop is released too
        self.release_outputs()

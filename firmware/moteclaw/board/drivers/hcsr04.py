"""Times an HC-SR04's echo on a board.

That blocks until the echo ends, because an ESP32 runs a pin's interrupt handler too late for it.
"""

import time

from machine import Pin, time_pulse_us

from moteclaw.parts import hcsr04

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Declaration(hcsr04.Declaration):
    uses = "write"

    @staticmethod
    def open_echo_timer(board: "Any", spec: "dict[str, Any]") -> "EchoTimer":
        return EchoTimer(Pin(spec["pin"], Pin.OUT, value=0), Pin(spec["echo"], Pin.IN))


class EchoTimer:
    def __init__(self, trigger_pin: Pin, echo_pin: Pin) -> None:
        self._trigger_pin, self._echo_pin = trigger_pin, echo_pin

    def measure_echo(self, timeout_us: int) -> int:
        if self._echo_pin():  # only the end of an earlier echo would be timed
            return -1
        self._trigger_pin(1)
        time.sleep_us(hcsr04.TRIGGER_US)
        self._trigger_pin(0)
        return time_pulse_us(self._echo_pin, 1, timeout_us)

    def close(self) -> None:
        """Do nothing: the board releases a device's pins."""

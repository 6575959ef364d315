"""GPIO operations, each of which is checked against the pin policy."""

import machine
from machine import Pin

from moteclaw.board.pin_policy import is_inverted_led
from moteclaw.board.pin_release import assign_to_turn, replace_timer
from moteclaw.board.pwm import stop_pwm, validate_pwm
from moteclaw.board.rp2350 import discharge_input
from moteclaw.errors import Fault
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.board.pins import Pins

_MAX_PULSE_US = 100_000  # the wait blocks the event loop


def handle_write(
    pins: "Pins", request: "Any", pin: "int | str", level: int, for_s: float = 0
) -> str:
    write_digital(pins, request, pin, level, for_s)
    if pin == "LED":
        return _format_result(request, f"The board's LED is now {'on' if level else 'off'}", for_s)
    return _format_result(request, f"Pin {pin} is now {'high' if level else 'low'}", for_s)


def handle_pwm(
    pins: "Pins", request: "Any", pin: "int | str", duty: int, frequency: int, for_s: float = 0
) -> str:
    """Output PWM with `duty` from 0 to 255 at `frequency` Hz."""
    gpio = _check_write_access(pins, pin)
    if pin == "LED" and pins.chip["neopixel"]:
        gpio = pin  # `validate_pwm` rejects this
    validate_pwm(pins, None, gpio, frequency)
    duty_u16 = 257 * (255 - duty if is_inverted_led(pins.settings, pin) else duty)
    try:
        assign_to_turn(pins, gpio, request)
        replace_timer(pins, gpio, for_s)
        pins.levels[gpio] = 0  # so that the pin is released if the next lines fail
        stop_pwm(pins, gpio, frequency)
        pins.pwms[gpio] = machine.PWM(Pin(gpio), freq=frequency, duty_u16=duty_u16)
    except Exception:  # the previous write may have lost its timer
        pins.release_output(gpio)
        raise
    del pins.levels[gpio]
    percent = round(duty * 100 / 255)
    return _format_result(request, f"Pin {pin} is now at {percent} % PWM, {frequency} Hz", for_s)


def _format_result(request: "Any", change: str, for_s: float) -> str:
    """Return `OK`, with the new state if a model called, because otherwise it repeats the call."""
    if "changes" not in request:
        return "OK"
    change += f", and is released in {for_s:g} s." if for_s else "."
    request["changes"].append(change)
    return "OK. " + change


def write_digital(
    pins: "Pins", request: "Any", pin: "int | str", level: int, for_s: float = 0
) -> None:
    """Drive `pin`. It is released after `for_s` unless that is 0, or if `request`'s turn fails."""
    gpio = _check_write_access(pins, pin)
    if pin == "LED":
        level ^= is_inverted_led(pins.settings, pin)
    # A turn that repeats an untimed level has not begun to drive the pin.
    is_unchanged = pins.levels.get(gpio) == level and gpio not in system.pin_timers
    try:
        if not (is_unchanged and "changes" in request):
            assign_to_turn(pins, gpio, request)
        replace_timer(pins, gpio, for_s)
        pins.levels[gpio] = level
        if gpio in pins.pwms or gpio in pins.idle_pwms:
            stop_pwm(pins, gpio)
        if pin == "LED" and pins.chip["neopixel"]:
            from neopixel import NeoPixel

            pins.led_pixel = NeoPixel(Pin(gpio), 1)
            pins.led_pixel.fill((16 * level,) * 3)
            pins.led_pixel.write()
        else:
            Pin(gpio, Pin.OUT, value=level)  # the level is set first, so there is no glitch
    except Exception:  # the previous write may have lost its timer
        pins.release_output(gpio)
        raise


def _check_write_access(pins: "Pins", pin: "int | str") -> "Any":
    gpio = check_pin_access(pins, pin, "write")
    if pins.engine and pins.engine.is_safe_held:
        raise Fault(f"Pin {pin} was not set: /safe holds every output. An owner can send /resume.")
    return gpio


def read_digital(pins: "Pins", pin: "int | str") -> "int | str":
    """Return the pin's level, or its duty and frequency if it outputs PWM."""
    gpio = check_pin_access(pins, pin, "read")
    is_inverted = pin == "LED" and is_inverted_led(pins.settings, pin)
    if active_pwm := pins.pwms.get(gpio):
        duty = (active_pwm.duty_u16() + 128) // 257
        return f"PWM {255 - duty if is_inverted else duty}/255 at {active_pwm.freq()} Hz"
    level = pins.levels[gpio] if gpio in pins.levels else _get_input_pin(pins, gpio).value()
    return level ^ is_inverted


def read_analog(pins: "Pins", pin: "int | str") -> int:
    """Return the pin's voltage as 0 to 4095 over its full range."""
    gpio = check_pin_access(pins, pin, "analog")
    if is_driven(pins, gpio):
        raise Fault(f"Pin {gpio} is an output, which an analog read would switch off.")
    return machine.ADC(Pin(gpio)).read_u16() >> 4


def measure_pulse(pins: "Pins", pin: "int | str", state: int, timeout_us: int) -> str:
    """Return the duration of the next complete pulse at level `state`, or `TIMEOUT`."""
    input_pin = _get_input_pin(pins, check_pin_access(pins, pin, "read"))
    wait_us = min(timeout_us, _MAX_PULSE_US)
    # Skip a pulse that is in progress, which would measure too short.
    if input_pin.value() != state or machine.time_pulse_us(input_pin, state, wait_us) >= 0:
        duration_us = machine.time_pulse_us(input_pin, state, wait_us)
        if duration_us >= 0:
            return f"{duration_us} us"
    return "TIMEOUT" if wait_us == timeout_us else f"TIMEOUT (capped at {wait_us} us)"


def check_pin_access(pins: "Pins", pin: "int | str", use: str, purpose: str = "") -> "Any":
    """Return the GPIO for `pin`, or raise Fault if the policy or its device forbids `use`.

    A device's pin is driven only through the device, so that its limits apply.
    """
    gpio = pins.resolve_gpio(pin, use)
    for owner in pins.device_pins:
        if owner.gpio == gpio and owner.use != (purpose or use):
            raise Fault(
                f"Pin {gpio} belongs to the device {owner.name}. Set or read it by that name."
            )
    return gpio


def is_driven(pins: "Pins", gpio: "Any") -> bool:
    """Return whether `gpio` is an output. Also query the chip, because user code can drive pins."""
    if gpio in pins.levels or gpio in pins.pwms:
        return True
    if register := pins.chip["output_enable_register"]:  # an ESP32
        return bool(machine.mem32[register + 12 * (gpio // 32)] >> gpio % 32 & 1)
    state = repr(Pin(gpio))
    return not ("mode=IN" in state or "alt=31" in state)  # 31 means no function is selected


def _get_input_pin(pins: "Pins", gpio: "Any") -> Pin:
    """Return the pin. Configure it as an input unless that would change an output or a pull."""
    input_pin = Pin(gpio)
    if not is_driven(pins, gpio):
        if "mode=IN" not in repr(input_pin):
            input_pin.init(Pin.IN)
        if gpio in pins.chip.get("pads", ()):
            discharge_input(pins.chip["pads"][gpio])
    return input_pin

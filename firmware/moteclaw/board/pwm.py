"""PWM allocation. On a Pico four pins share each counter, and an ESP32 has few timers."""

from moteclaw.errors import Fault
from moteclaw.runtime.board_profile import load_board_profile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.board.pins import Pins


def validate_pwm(
    pins: "Pins", planned_frequencies: "dict[int, int] | None", gpio: "Any", frequency: int
) -> None:
    """Raise Fault if `gpio` cannot output PWM at `frequency` Hz.

    `planned_frequencies` maps the pins of a rules file's earlier devices to their frequencies.
    It is None for a raw write.
    """
    if gpio == "LED":
        raise Fault("This board's LED cannot do PWM. Switch it on or off.")
    limits = load_board_profile().get("pwm")
    min_frequency = limits["min_hz"] if limits else 10  # less corrupts a Pico's slice
    if not min_frequency <= frequency <= 40_000_000:
        raise Fault(f"This board's PWM goes from {min_frequency} Hz to 40 MHz.")
    if limits:
        _validate_esp32_pwm(pins, limits, planned_frequencies, gpio, frequency)
    planned_frequencies = planned_frequencies or {}
    for other in _find_pins_on_slice(pins, list(pins.pwms) + list(planned_frequencies), gpio):
        other_frequency = planned_frequencies.get(other) or pins.pwms[other].freq()
        if other % 2 == gpio % 2 or abs(other_frequency - frequency) > frequency // 100:
            raise Fault(f"Pin {gpio} shares its PWM with pin {other}. Use another pin.")


def stop_pwm(pins: "Pins", gpio: int, next_frequency: int = 0) -> None:
    """Stop any PWM on `gpio`, unless a new `PWM` object will continue at `next_frequency`.

    On an ESP32, only `deinit` frees a timer: a change of frequency can leave it allocated.
    """
    active_pwm = pins.idle_pwms.pop(gpio) if gpio in pins.idle_pwms else pins.pwms.pop(gpio, None)
    # stopping a slice would freeze its other pin
    is_shared = _find_pins_on_slice(pins, pins.pwms, gpio)
    if active_pwm and not is_shared and active_pwm.freq() != next_frequency:
        active_pwm.deinit()


def _validate_esp32_pwm(
    pins: "Pins",
    limits: "dict[str, int]",
    planned_frequencies: "dict[int, int] | None",
    gpio: int,
    frequency: int,
) -> None:
    """Raise Fault unless a channel is free for `gpio`, and a timer for `frequency`."""
    frequencies = {
        other: pwms[other].freq() for pwms in (pins.pwms, pins.idle_pwms) for other in pwms
    }
    if planned_frequencies is not None:  # the file's devices replace the current ones
        for owner in pins.device_pins:
            frequencies.pop(owner.gpio, None)
        frequencies.update(planned_frequencies)
    frequencies.pop(gpio, None)
    if len(frequencies) >= limits["channels"]:
        raise Fault(f"This board has PWM on at most {limits['channels']} pins. Free one first.")
    used_frequencies = sorted(set(frequencies.values()))
    if frequency not in used_frequencies and len(used_frequencies) >= limits["timers"]:
        raise Fault(
            f"This board's PWM has at most {limits['timers']} frequencies at a time. "
            f"Use one of {', '.join([str(used) for used in used_frequencies])} Hz."
        )


def _find_pins_on_slice(pins: "Pins", others: "Any", gpio: int) -> "list[int]":
    """Return the pins in `others` that share a PWM counter with `gpio` on a Pico."""
    if pins.chip["output_enable_register"]:
        return []
    return [other for other in others if other != gpio and (other ^ gpio) & 14 == 0]

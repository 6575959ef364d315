"""Works around erratum E9: an RP2350's input leaks enough current to hold a pull-down high.

The leak stops while the pad's input is disabled. `Pins.chip` has each pad's bit-clear address.
"""

import time

import machine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

PAD_INPUT_ENABLE = 0x40
_SET_ALIAS_OFFSET = -0x1000  # from a register's bit-clear address
_DISCHARGE_US = 100


def create_gated_reader(pin: machine.Pin, clear_address: int) -> "Callable[[], int]":
    """Return a function that reads `pin`, whose input is enabled only during that call."""
    set_address = clear_address + _SET_ALIAS_OFFSET

    def read_level() -> int:
        machine.mem32[set_address] = PAD_INPUT_ENABLE
        level = pin()
        machine.mem32[clear_address] = PAD_INPUT_ENABLE
        return level

    machine.mem32[clear_address] = PAD_INPUT_ENABLE
    return read_level


def discharge_input(clear_address: int) -> None:
    """Let a pull-down discharge the pad, and then enable its input."""
    machine.mem32[clear_address] = PAD_INPUT_ENABLE
    time.sleep_us(_DISCHARGE_US)
    machine.mem32[clear_address + _SET_ALIAS_OFFSET] = PAD_INPUT_ENABLE

"""Simulates the RP2350's erratum E9: a weakly pulled-down input that has been high stays high.

Clearing the pad's input enable bit ends that. The state is in the guest, so a poll makes no call.
"""

import sim_machine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SET_ALIAS, _CLEAR_ALIAS = 0x4003A004, 0x4003B004  # of the first pad's register
_INPUT_ENABLE = 0x40
_IS_DISABLED, _IS_PULLED_DOWN, _IS_LATCHED = 1, 2, 4
_flags: "dict[Any, int]" = {}  # by pin
_BasePin = sim_machine.Pin


class Pin(_BasePin):
    def init(self, mode: "Any" = None, pull: "Any" = -1, *, value: "Any" = None) -> None:
        is_input = mode == self.IN and self._id != "LED"
        is_latched = is_input and "mode=IN" not in repr(self) and _BasePin.value(self)
        super().init(mode, pull, value=value)
        if mode:
            is_latched = is_latched or (is_input and _flags.get(self._id, 0) & _IS_LATCHED)
            is_pulled_down = pull == self.PULL_DOWN
            _flags[self._id] = _IS_LATCHED * bool(is_latched) | _IS_PULLED_DOWN * is_pulled_down

    def value(self, level: object = None) -> "Any":
        result, flags = _BasePin.value(self, level), _flags.get(self._id, 0)
        if level is not None:
            return result
        if result and flags == _IS_PULLED_DOWN:
            _flags[self._id] |= _IS_LATCHED
        return int(not flags & _IS_DISABLED and bool(result or flags & _IS_LATCHED))

    __call__ = value


class _Registers(sim_machine._Registers):
    def __setitem__(self, address: int, value: int) -> None:
        pin = (address - _SET_ALIAS) % 0x1000 // 4
        if value == _INPUT_ENABLE and address == _SET_ALIAS + 4 * pin:
            _flags[pin] = _flags.get(pin, 0) & ~_IS_DISABLED
        elif value == _INPUT_ENABLE and address == _CLEAR_ALIAS + 4 * pin:
            _flags[pin] = _flags.get(pin, 0) & ~_IS_LATCHED | _IS_DISABLED
        else:
            super().__setitem__(address, value)


sim_machine.Pin, sim_machine.mem32 = Pin, _Registers()  # type: ignore[misc]

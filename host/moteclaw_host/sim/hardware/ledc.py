"""The allocation of an ESP32's PWM channels and timers, as MicroPython does it."""

from moteclaw_host.common.boards import BoardProfile


class Ledc:
    def __init__(self, profile: BoardProfile) -> None:
        self._limits = profile["pwm"]
        self.clear_allocations()

    def clear_allocations(self) -> None:
        self._timer_indexes: dict[int | str, int] = {}  # by pin; each has one channel
        self._frequencies: list[int | None] = [None] * self._limits["timers"]

    def allocate_timer(self, pin: int | str, frequency: int, is_new_object: bool) -> None:
        """Assign a timer to `pin`. One that it leaves stays allocated."""
        indexes, frequencies = self._timer_indexes, self._frequencies
        if pin not in indexes and len(indexes) == self._limits["channels"]:
            raise RuntimeError(f"out of PWM channels:{len(indexes)}")
        if frequency in frequencies:
            index = frequencies.index(frequency)
        elif not is_new_object and list(indexes.values()).count(indexes.get(pin, -1)) == 1:
            index = indexes[pin]
        elif None in frequencies:
            index = frequencies.index(None)
        else:
            raise RuntimeError(f"out of PWM timers:{len(frequencies)}")
        indexes[pin], frequencies[index] = index, frequency

    def free_channel(self, pin: int | str) -> None:
        index = self._timer_indexes.pop(pin, None)
        if index is not None and index not in self._timer_indexes.values():
            self._frequencies[index] = None

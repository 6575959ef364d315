"""Simulates `neopixel`. A strip's pin is reported as high while any pixel is lit."""

from sim_host import call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sim_machine import Pin


class NeoPixel:
    def __init__(self, pin: "Pin", n: int) -> None:
        self.pin, self.n = pin, n
        self._colors: list[tuple[int, ...]] = [(0, 0, 0)] * n
        pin.init(pin.OUT)

    def __len__(self) -> int:
        return self.n

    def __getitem__(self, index: int) -> "tuple[int, ...]":
        return self._colors[index]

    def __setitem__(self, index: int, color: "tuple[int, ...]") -> None:
        self._colors[index] = tuple(color)

    def fill(self, color: "tuple[int, ...]") -> None:
        self._colors = [tuple(color)] * self.n

    def write(self) -> None:
        call("neopixel_write", self.pin._id, tuple(self._colors))

"""Driver for a PWM output such as a dimmer or a fan, in percent."""

from machine import PWM, Pin

from moteclaw.reflex.kind import Kind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.board.context import BoardContext


class Driver(Kind):
    uses, unit, highest = "write", "%", 100
    options: "tuple[str, ...]" = ("active_low", "frequency")
    frequency = 1000

    def __init__(self, board: "BoardContext", spec: "dict[str, Any]") -> None:
        self._active_low = bool(spec.get("active_low"))
        self._gpio, self._value = spec["pin"], spec["safe"]
        frequency = spec.get("frequency", self.frequency)
        duty = self.compute_duty(self._value, self._active_low)
        self._pwm = PWM(Pin(self._gpio), freq=frequency, duty_u16=duty)
        self._active_pwms = board.pins.pwms
        self._active_pwms[self._gpio] = self._pwm  # so that no raw PWM takes its counter

    @classmethod
    def validate_spec(cls, hardware: "Any", spec: "dict[str, Any]") -> None:
        hardware.reserve_pwm(spec["pin"], spec.get("frequency", cls.frequency))

    def write(self, value: float) -> None:
        self._pwm.duty_u16(self.compute_duty(value, self._active_low))
        self._value = value

    def close(self) -> None:
        """Make a fully on or off pin a plain output. A soft reset stops PWM at either level."""
        self._active_pwms.pop(self._gpio, None)
        if (duty := self.compute_duty(self._value, self._active_low)) in (0, 65535):
            Pin(self._gpio, Pin.OUT, value=duty > 0)

    @staticmethod
    def compute_duty(value: float, is_active_low: bool) -> int:
        duty = int(value * 65535 // 100)
        return 65535 - duty if is_active_low else duty
